//! Figures that are cheap enough to poll.

use super::boundary::Scene;
use super::cast::{self, Output, Versioned, VersionedOutput};
use super::pool::pool_t;
use super::result::pool_result_t;
use pool_error::Cause;
use pool_inspect::failures;

/// What pool_get_counters reports.
#[repr(C)]
pub struct pool_counters_t {
    /// Set to sizeof(pool_counters_t).
    pub struct_size: usize,
    /// Bytes held from the data provider, less those purged or not yet committed.
    pub reserved_bytes: usize,
    /// The most that reserved_bytes has been.
    pub peak_reserved_bytes: usize,
    /// The most that reserved_bytes may be, or 0 for no limit.
    pub limit: usize,
    /// The usable bytes of the live blocks. Exact while blocks of up to 256 KiB take no more than
    /// 64 MiB of slabs. Past that, their part is estimated from a sample.
    pub live_bytes: usize,
    /// live_bytes is within this of the truth, 999 times in 1000. 0 if it is exact.
    pub live_bytes_error: usize,
    /// Bytes held from the metadata provider.
    pub bookkeeping_bytes: usize,
    /// All the bytes that have been purged or freed to the data provider.
    pub returned_bytes: u64,
    /// How often the data provider has been asked to allocate, commit, purge or free.
    pub provider_calls: u64,
}

// SAFETY: numbers, with no gaps.
unsafe impl Versioned for pool_counters_t {
    const NAME: &'static str = "pool_counters_t";
}

/// Reads a pool's counters. Unlike pool_get_stats, it takes no longer with more blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_get_counters(
    pool: *const pool_t,
    counters: *mut pool_counters_t,
) -> pool_result_t {
    // SAFETY: the header's conventions.
    Scene::new("pool_get_counters").on(unsafe { cast::pool(pool) }).run(|scene| {
        let pool = scene.pool()?;
        // SAFETY: the header's conventions.
        let output = unsafe { VersionedOutput::new(counters, "counters") }?;
        let counters = pool.counters()?;
        output.set(&pool_counters_t {
            struct_size: size_of::<pool_counters_t>(),
            reserved_bytes: counters.held,
            peak_reserved_bytes: counters.peak_held,
            limit: counters.limit.unwrap_or(0),
            live_bytes: counters.live_bytes,
            live_bytes_error: counters.live_error,
            bookkeeping_bytes: counters.bookkeeping,
            returned_bytes: counters.given_back as u64,
            provider_calls: counters.provider_calls as u64,
        })
    })
}

/// How many calls have failed with a POOL_ERROR_ code, in the whole process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_get_failure_count(
    code: pool_result_t,
    count: *mut u64,
) -> pool_result_t {
    Scene::new("pool_get_failure_count").run(|_| {
        // SAFETY: the header's conventions.
        let count = unsafe { Output::new(count, "count") }?;
        let found = (1..).zip(failures::all()).find(|&(known, _)| known == code);
        let (_, (_, failed)) = found.ok_or(Cause::Invalid("code must be a POOL_ERROR_ value"))?;
        count.set(failed)
    })
}
