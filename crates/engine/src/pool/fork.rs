//! Keeps every lock sound across `fork`, and keeps the child off memory that it shares.
//!
//! In the child, the other threads' slots stay taken for good: their bins may be half written.

use super::{Pool, background};
use crate::map::chunks::{self, CHUNK_MAP, ChunkMap};
use pool_base::records::library_heap;
use pool_base::sync::Ordering::Relaxed;
use pool_base::sys::lock::RawLock;
use pool_base::sys::{process, tls};
use pool_base::{Address, Range};
use pool_error::thread::{self, report};
use pool_error::{Site, symbols};
use pool_provider::registry;

pub fn install_handlers() {
    process::on_fork(before, in_parent, in_child);
}

/// The locks that guard the lists of other locks, and those below them all.
fn global_locks() -> [&'static RawLock; 8] {
    [
        background::raw_lock(),
        symbols::raw_lock(),
        CHUNK_MAP.raw(),
        thread::raw_lock(),
        registry::raw_lock(),
        Site::raw_lock(),
        report::raw_lock(),
        library_heap::raw_lock(),
    ]
}

/// # Safety
/// This thread holds the locks of the chunk map and the thread registry.
unsafe fn each_pool_lock(visit: impl Fn(&RawLock)) {
    // SAFETY: the caller's promise.
    Pool::all_from(unsafe { CHUNK_MAP.held() }, Address(0))
        .flat_map(Pool::raw_locks)
        .for_each(visit);
}

pub extern "C" fn before() {
    let [visits, symbols, chunks, threads, providers, sites, handler, heap] = global_locks();
    // SAFETY: each list's lock is taken before the list is walked.
    unsafe {
        [visits, symbols, chunks, threads].into_iter().for_each(RawLock::acquire);
        each_pool_lock(RawLock::acquire);
        providers.acquire();
        registry::each_source_lock(RawLock::acquire);
        [sites, handler, heap].into_iter().for_each(RawLock::acquire);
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
    tls::note_fork();
    crate::observe::note_fork_in_traces();
    // SAFETY: `before` took every lock.
    unsafe { registry::disown_shared() };
    in_parent();
    background::note_fork();
    let map = chunks::lock();
    Pool::all_from(&map, Address(0)).for_each(|pool| pool.upkeep.attendance.forget_loose());
    let sound = || Pool::all_from(&map, Address(0)).filter(|pool| !pool.has_poisoned_lock());
    for pool in sound() {
        pool.blocks.extents.abandon_transfers();
        pool.blocks.caches.unbar_racks();
        if pool.provider().is_inherited() {
            pool.blocks.caches.disable_bins();
            pool.blocks.caches.withdraw_slabs();
        }
    }
    // A loan that another thread was taking or ending has nobody left to end it. But inside a
    // callback, one that is in transit may be this thread's own.
    if !tls::IN_CALLBACK.is_raised() && sound().any(|pool| pool.loans.load(Relaxed) > 0) {
        sound().for_each(|pool| pool.loans.store(0, Relaxed));
        recount_loans(&map);
    }
}

/// Counts only the loans that a pool or a provider is seen to have. This is the only thread.
fn recount_loans(map: &ChunkMap) {
    let count = |range: Range, holder: Option<Address>| {
        let outward = || Pool::outward(map, range.start);
        let is_holder = |pool: &Pool| Some(pool.identity().handle) == holder;
        let has_lent = |pool: &&Pool| {
            let found = || pool.blocks.extents.find(range.start);
            !is_holder(pool)
                && !pool.has_poisoned_lock()
                && found().is_ok_and(|found| found.is_loan() && found.range.start == range.start)
        };
        // A loan may be the whole of a larger one, so the holder's own and all within it are skipped.
        let within = outward().position(|(chunk, pool)| is_holder(pool) && chunk == range);
        let lender = outward().skip(within.unwrap_or(0)).map(|(_, pool)| pool).find(has_lent);
        lender.inspect(|pool| _ = pool.loans.fetch_add(1, Relaxed));
    };
    map.chunks().for_each(|(chunk, holder)| count(chunk, Some(holder)));
    for pool in Pool::all_from(map, Address(0)) {
        pool.blocks.extents.books.each_segment(|segment| count(segment, None));
    }
    registry::raw_lock().acquire();
    // SAFETY: the lock is held from the line above.
    unsafe {
        registry::each_direct_allocation(|range| count(range, None));
        registry::raw_lock().release();
    }
}
