//! Containers and text that need no allocator but their own.
//!
//! Rust aborts when its allocator fails, so nothing that pools and errors depend on may use it.

mod address;
pub mod bitmap;
pub mod records;
pub mod sync;
pub mod sys;
mod text;

pub use address::{Address, Range};
pub use text::{Bytes, Cursor, Escaped, Lossy, Text};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;
