//! Types that have the standard library's layout, and a twin that loom watches.
//!
//! Loom's own types cannot be zeroed or static, as tables and records are. So memory always holds
//! the latest value, and during a [`race`] each access also goes to a twin that is found by address.
//! Outside one, loom sees nothing, so setting up a model adds nothing to its search.
//!
//! All of a model's threads run on one real thread. Models that share statics must take turns.

mod atomic;
mod cell;
mod exit;
mod futex;
pub mod race;

pub use atomic::*;
pub use cell::{Cell, note_read, note_write};
pub(crate) use cell::{note_allocated, note_freed};
pub use exit::{ExitHook, exit_thread};
pub(crate) use futex::futex_wake_one;
pub use futex::{futex_wait, futex_wake_all};
pub use loom::sync::{Condvar, Mutex, MutexGuard};

/// Loom's would yield, and so hide the interleavings in which a spin runs out.
pub fn spin_loop() {}
