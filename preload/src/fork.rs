//! Takes the locks round a fork, when and where glibc would take its own malloc's.

use crate::{cpp_runtime, reporter, statistics};
use pool_base::sys::{process, tls};
use pool_engine::fork::{self as pools, Interruption};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8};

/// glibc's `__libc_single_threaded`. Written while the library is loaded.
static IS_ONLY_THREAD: AtomicPtr<AtomicU8> = AtomicPtr::new(std::ptr::null_mut());
/// Of the fork in progress. Threads that fork at once all write the same.
static HAS_LOCKED: AtomicBool = AtomicBool::new(false);

static HAS_PAUSED: AtomicBool = AtomicBool::new(false);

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

/// As a crash handler's fork may. glibc allows that in a program with one thread, which the
/// background thread must not spoil.
fn has_interrupted_malloc() -> bool {
    tls::CALL_FRAME.is_raised()
}

fn end_interruption(is_child: bool) {
    Interruption { has_paused: HAS_PAUSED.load(Relaxed) }.after(is_child);
}

extern "C" fn before() {
    // SAFETY: null, or a byte of the C library's.
    let flag = unsafe { IS_ONLY_THREAD.load(Relaxed).as_ref() };
    let must_lock = flag.is_none_or(|flag| flag.load(Relaxed) == 0);
    HAS_LOCKED.store(must_lock, Relaxed);
    if has_interrupted_malloc() {
        HAS_PAUSED.store(Interruption::before().has_paused, Relaxed);
    } else if must_lock {
        // fork takes the lock on the list of streams after the handlers have run, and its holder
        // may be waiting for a thread that is in malloc. So take it first. It is recursive.
        // SAFETY: one of the two below undoes it.
        unsafe { _IO_list_lock() };
        pools::before();
    }
}

extern "C" fn in_parent() {
    if has_interrupted_malloc() {
        end_interruption(false);
    } else if HAS_LOCKED.load(Relaxed) {
        pools::in_parent();
        // SAFETY: `before` took it.
        unsafe { _IO_list_unlock() };
    }
}

extern "C" fn in_child() {
    if has_interrupted_malloc() {
        end_interruption(true);
    } else if HAS_LOCKED.load(Relaxed) {
        pools::in_child();
        // SAFETY: this is the only thread.
        unsafe { _IO_list_resetlock() };
    }
    statistics::drop_stderr();
    reporter::note_fork();
}
