//! Keeps every lock sound across `fork`, and keeps the child off memory that it shares.
//!
//! In the child, the other threads' slots stay taken for good: their bins may be half written.

use super::Pool;
use super::arena::Usage;
use super::atlas::ATLAS;
use super::chunk::Chunk;
use pool_base::sys::lock::RawLock;
use pool_base::sys::{process, tls};
use pool_base::{Range, Ref, library_heap, records};
use pool_error::thread::{self, report};
use pool_error::{Site, symbols};
use pool_provider::registry;
use std::sync::atomic::Ordering::Relaxed;

pub fn install_handlers() {
    process::on_fork(before, in_parent, in_child);
}

/// The locks that guard the lists of other locks, and those below them all.
fn global_locks() -> [&'static RawLock; 8] {
    [
        symbols::raw_lock(),
        ATLAS.raw(),
        thread::raw_lock(),
        registry::raw_lock(),
        Site::raw_lock(),
        library_heap::raw_lock(),
        report::raw_lock(),
        records::library_heap::raw_lock(),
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
    let [symbols, atlas, threads, providers, sites, heap, handler, records] = global_locks();
    // SAFETY: each list's lock is taken before the list is walked.
    unsafe {
        [symbols, atlas, threads].into_iter().for_each(RawLock::acquire);
        each_pool_lock(RawLock::acquire);
        providers.acquire();
        registry::each_source_lock(RawLock::acquire);
        [sites, heap, handler, records].into_iter().for_each(RawLock::acquire);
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

/// A loan that another thread was taking or ending has nobody left to end it. So only those count
/// that a pool or a provider is seen to have.
///
/// # Safety
/// This thread holds every lock.
unsafe fn recount_loans() {
    // SAFETY: the caller's promise.
    unsafe {
        // Inside a callback, a loan in transit may be this thread's own.
        if tls::IN_CALLBACK.is_raised() || pools().all(|pool| pool.loans.load(Relaxed) == 0) {
            return;
        }
        pools().for_each(|pool| pool.loans.store(0, Relaxed));
        let count = |range: Range, holder: Option<Ref<Pool>>| {
            let has_lent = |chunk: &Ref<Chunk>| {
                let extent = chunk.pool.arena.held().extents().find(range.start);
                Some(chunk.pool) != holder
                    && extent.is_some_and(|extent| {
                        extent.range().start == range.start
                            && matches!(extent.usage(), Some(Usage::Lent))
                    })
            };
            // A loan may be the whole of a larger one, so the holder's own and all within it are skipped.
            let outward = || ATLAS.held().outward_from(range.start);
            let within =
                outward().position(|chunk| Some(chunk.pool) == holder && chunk.range() == range);
            let lender = outward().skip(within.unwrap_or(0)).find(has_lent);
            lender.inspect(|chunk| _ = chunk.pool.loans.fetch_add(1, Relaxed));
        };
        for pool in pools() {
            let arena = pool.arena.held();
            arena.chunks().for_each(|chunk| count(chunk.range(), Some(pool)));
            arena.heap.given().for_each(|segment| count(segment, None));
        }
        registry::each_direct_allocation(|range| count(range, None));
    }
}

pub extern "C" fn in_child() {
    // SAFETY: `before` took every lock, and this is the only thread.
    unsafe {
        registry::disown_shared();
        recount_loans();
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
