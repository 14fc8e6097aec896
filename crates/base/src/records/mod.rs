//! Bookkeeping: a heap of its own, and containers that own what they hold.
//!
//! Rust aborts when its allocator fails, and that allocator may be a pool. So a record starts as a
//! [`Blank`], which is the only step that can fail. Whatever adds a record to a container takes the
//! blank as an argument, so no change stops half done. A reference to a record borrows its
//! container, and through that the guard of the lock that the container is in.

mod chain;
mod heap;
pub mod library_heap;
mod link;
mod list;
mod map;
mod owned;
mod pages;
mod ranges;
mod stock;
mod table;
#[cfg(test)]
mod tests;
mod tree;

pub use heap::{Heap, HeapFull, StateLines};
pub use list::{Item, List, Position};
pub use map::{Map, Node};
pub use owned::{Blank, Owned};
pub use pages::LINE;
pub use ranges::{Cursor, Ranges, Region, Search, Side, Span, Spares};
pub use stock::Stock;
pub use table::{Row, Table};
