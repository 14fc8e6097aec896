//! Takes the locks round a fork, when and where glibc would take its own malloc's.

use crate::{cpp_runtime, statistics};
use pool_base::sys::process;
use pool_engine::fork as pools;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8};

/// glibc's `__libc_single_threaded`. Written while the library is loaded.
static IS_ONLY_THREAD: AtomicPtr<AtomicU8> = AtomicPtr::new(std::ptr::null_mut());
/// Of the fork in progress. Threads that fork at once all write the same.
static HAS_LOCKED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn _IO_list_resetlock();
}

pub fn install_handlers() {
    process::on_fork(before, in_parent, in_child);
    cpp_runtime::first_definition(c"__libc_single_threaded")
        .inspect(|flag| IS_ONLY_THREAD.store(flag.pointer(), Relaxed));
}

/// A lone thread takes no lock, so it may fork in a signal handler that has interrupted malloc.
extern "C" fn before() {
    // SAFETY: null, or a byte of the C library's.
    let flag = unsafe { IS_ONLY_THREAD.load(Relaxed).as_ref() };
    let must_lock = flag.is_none_or(|flag| flag.load(Relaxed) == 0);
    HAS_LOCKED.store(must_lock, Relaxed);
    if must_lock {
        // fork takes the lock on the list of streams after the handlers have run, and its holder
        // may be waiting for a thread that is in malloc. So take it first. It is recursive.
        // SAFETY: one of the two below undoes it.
        unsafe { _IO_list_lock() };
        pools::before();
    }
}

extern "C" fn in_parent() {
    if HAS_LOCKED.load(Relaxed) {
        pools::in_parent();
        // SAFETY: `before` took it.
        unsafe { _IO_list_unlock() };
    }
}

extern "C" fn in_child() {
    if HAS_LOCKED.load(Relaxed) {
        pools::in_child();
        // SAFETY: this is the only thread.
        unsafe { _IO_list_resetlock() };
    }
    statistics::drop_stderr();
}
