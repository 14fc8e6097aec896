//! The standard library's types, and the kernel's futex.

use crate::Range;
use std::time::Duration;

pub use std::cell::Cell;
pub use std::hint::spin_loop;
pub use std::sync::atomic::{
    AtomicBool, AtomicIsize, AtomicPtr, AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize,
    fence,
};
pub use std::sync::{Condvar, Mutex, MutexGuard};

/// Sleeps if `word` is `expected`, until a wake, the timeout or a signal.
#[cold]
pub fn futex_wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) {
    let timeout = timeout.map(|time| libc::timespec {
        tv_sec: time.as_secs() as _,
        tv_nsec: time.subsec_nanos().into(),
    });
    futex(word, libc::FUTEX_WAIT, expected, timeout.as_ref());
}

#[cold]
pub(crate) fn futex_wake_one(word: &AtomicU32) {
    futex(word, libc::FUTEX_WAKE, 1, None);
}

#[cold]
pub fn futex_wake_all(word: &AtomicU32) {
    futex(word, libc::FUTEX_WAKE, i32::MAX as u32, None);
}

fn futex(word: &AtomicU32, operation: libc::c_int, value: u32, timeout: Option<&libc::timespec>) {
    let operation = operation | libc::FUTEX_PRIVATE_FLAG;
    let timeout = timeout.map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: waiting and waking at most read the word.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, timeout) };
}

/// Reads a word that no other thread writes to, so that loom need not try every order.
#[inline(always)]
pub fn load_own(word: &AtomicU64) -> u64 {
    word.load(std::sync::atomic::Ordering::Relaxed)
}

// These tell loom of what is no atomic.

#[inline(always)]
pub fn note_read<T>(_data: *const T) {}

#[inline(always)]
pub fn note_write<T>(_data: *const T) {}

#[inline(always)]
pub(crate) fn note_allocated(_record: Range) {}

#[inline(always)]
pub(crate) fn note_freed(_record: Range) {}
