//! What keeps records of single blocks: debug mode and the checkers, and the heap profiler.
//!
//! Such a block is tracked, so its free misses the fast path and comes to end the record.

mod guarded;
mod profiler;
mod quarantine;
mod watcher;

pub use profiler::{Profiler, Tally};
pub use watcher::Watcher;
