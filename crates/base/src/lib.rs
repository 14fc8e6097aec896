//! Containers and text that need no allocator but their own.
//!
//! Rust aborts when its allocator fails, so nothing that pools and errors depend on may use it.

mod address;
pub mod bitmap;
pub mod bits;
mod heap;
pub mod library_heap;
mod list;
mod ranges;
mod record;
pub mod records;
pub mod sync;
pub mod sys;
mod text;
mod tree;

pub use address::{Address, Range};
pub use heap::{Heap, HeapFull, Kind, LINE};
pub use list::{List, ListLinks, Listed};
pub use ranges::{Ranges, Search, Span};
pub use record::Ref;
pub use text::{Bytes, Cursor, Escaped, Lossy, Text};
pub use tree::{Order, Tree, TreeLinks};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;

pub mod testing;
