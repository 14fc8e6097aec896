//! Keeps every lock sound across `fork`, and keeps the child off memory that it shares.
//!
//! In the child, the other threads' slots stay taken for good: their bins may be half written.

use super::Pool;
use super::atlas::ATLAS;
use crate::base::{Ref, library_heap};
use crate::error::Trace;
use crate::provider::registry;
use crate::sys::lock::RawLock;
use crate::sys::process;
use crate::thread::{self, report};

pub fn install_handlers() {
    process::on_fork(before, in_parent, in_child);
}

/// The locks that guard the lists of other locks, and those below them all.
fn global_locks() -> [&'static RawLock; 6] {
    [
        Trace::raw_lock(),
        ATLAS.raw(),
        thread::raw_lock(),
        registry::raw_lock(),
        library_heap::raw_lock(),
        report::raw_lock(),
    ]
}

/// # Safety
/// This thread holds the atlas's lock.
unsafe fn pools() -> impl Iterator<Item = Ref<Pool>> {
    // SAFETY: the caller's promise.
    unsafe { ATLAS.held() }.pools.iter()
}

/// # Safety
/// This thread holds the locks of the atlas and the thread registry.
unsafe fn each_pool_lock(visit: impl Fn(&RawLock)) {
    // SAFETY: the caller's promise.
    for pool in unsafe { pools() } {
        pool.caches.iter().for_each(|cache| visit(cache.rings.raw()));
        visit(pool.arena.raw());
    }
}

pub extern "C" fn before() {
    let [symbols, atlas, threads, providers, heap, handler] = global_locks();
    // SAFETY: each list's lock is taken before the list is walked.
    unsafe {
        [symbols, atlas, threads].into_iter().for_each(RawLock::acquire);
        each_pool_lock(RawLock::acquire);
        providers.acquire();
        registry::each_source_lock(RawLock::acquire);
        [heap, handler].into_iter().for_each(RawLock::acquire);
    }
}

pub extern "C" fn in_parent() {
    // SAFETY: `before` took every one of these, and each list is walked before its lock is released.
    unsafe {
        registry::each_source_lock(|lock| lock.release());
        each_pool_lock(|lock| lock.release());
        global_locks().into_iter().for_each(|lock| lock.release());
    }
}

pub extern "C" fn in_child() {
    // SAFETY: `before` took every lock, and this is the only thread.
    unsafe {
        registry::disown_shared();
        for pool in pools() {
            pool.transfers.abandon();
            if pool.pass_gate().is_err() {
                pool.caches.divert();
                pool.arena.held().withdraw_slabs();
            }
        }
    }
    in_parent();
}
