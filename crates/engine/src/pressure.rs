//! Everything that is tried before an allocation fails.

use super::Pool;
use super::allocate::Block;
use super::class::Class;
use super::collect::Reach;
use super::room::Request;
use pool_base::sys::{process, tls};
use pool_base::{Address, Search};
use pool_error::{Cause, Code, Error, Result};
use std::sync::atomic::Ordering::Relaxed;

/// Each retry follows another thread's transfer, so only a storm of them can use these up.
const RETRIES_AFTER_TRANSFERS: usize = 8;

/// The host's function, and what knows how to call it. The answer is whether to try again.
#[derive(Clone, Copy)]
pub struct PressureCallback {
    pub call: fn(function: Address, &Pool, size: usize, reason: Code) -> bool,
    pub function: Address,
}

impl Pool {
    /// Whether `size` could be had if every block were freed.
    pub(super) fn is_conceivable(&self, size: usize) -> bool {
        size <= self.provider.largest_allocation()
            && (size <= self.limit() || size <= self.arena.lock().held())
    }

    #[inline]
    pub(super) fn check_conceivable(&self, size: usize) -> Result<()> {
        if self.is_conceivable(size) {
            return Ok(());
        }
        self.provider.check_size(size)?;
        Err(Cause::LimitExceeded { needed: size, limit: self.limit() }.into())
    }

    #[cold]
    pub(super) fn allocate_under_pressure(
        &self,
        wanted: Request,
        mut error: Error,
    ) -> Result<Block> {
        let size = wanted.len;
        while error.is_shortage() {
            for _ in 0..if self.is_conceivable(size) { RETRIES_AFTER_TRANSFERS } else { 0 } {
                let before = self.transfers.progress();
                match self.last_resort(wanted) {
                    Err(latest) if latest.is_shortage() => error = latest,
                    result => return result,
                }
                self.transfers.wait();
                // The watermark had moved on to make way for this block.
                self.arena.lock().set_watermark(0);
                if !self.transfers.may_have_relieved(before, &error) {
                    break;
                }
            }
            match self.allocate_after_streams(wanted, error) {
                Err(latest) if latest.is_shortage() => error = latest,
                result => return result,
            }
            // A limit can be raised, but nothing that the host frees makes a provider's largest larger.
            if size > self.provider.largest_allocation()
                || !self.host_wants_retry(size, error.code())
            {
                break;
            }
            if !wanted.is_loan
                && let Some(start) = self.allocate_small(size, wanted.alignment)
            {
                return Ok(Block::used_before(start));
            }
            error = match self.allocate_good_size(wanted) {
                Err(latest) => latest,
                block => return block,
            };
        }
        Err(error)
    }

    /// Waits for the work that freed blocks are in, but no longer than this request needs.
    fn allocate_after_streams(&self, wanted: Request, error: Error) -> Result<Block> {
        if !self.is_conceivable(wanted.len) {
            return Err(error);
        }
        let Some(horizon) = self.fence_all()? else { return Err(error) };
        loop {
            let is_more_to_come = self.await_streams(horizon)?;
            match self.last_resort(wanted) {
                Err(latest) if latest.is_shortage() && is_more_to_come => {}
                result => return result,
            }
        }
    }

    fn last_resort(&self, wanted: Request) -> Result<Block> {
        // Collecting scans the whole pool, which is too much to do for every block of a full one.
        if self.is_scavenging.load(Relaxed)
            && let Some(start) = self.steal(wanted)
        {
            return Ok(Block::used_before(start));
        }
        self.is_scavenging.store(false, Relaxed);
        self.end_quarantine();
        self.collect(Reach::Pressure);
        let request =
            Request { search: Search::Exhaustive, ..wanted.with_len(self.exact_size(wanted.len)) };
        self.allocate_extent(&request).or_else(|error| {
            if let Some(start) = self.steal(wanted) {
                self.is_scavenging.store(true, Relaxed);
                return Ok(Block::used_before(start));
            }
            // Under a limit that is below what is in use, nothing given back could be had again.
            if self.arena.lock().used() > self.limit() {
                return Err(error);
            }
            let before = self.transfers.progress();
            self.shed(usize::MAX, true).unwrap_or_else(|error| self.defer(&error));
            if self.transfers.may_have_relieved(before, &error) {
                self.allocate_extent(&request)
            } else {
                Err(error)
            }
        })
    }

    /// A free block of any thread's, of the smallest class that will do.
    fn steal(&self, Request { len, alignment, is_loan, .. }: Request) -> Option<Address> {
        let smallest =
            self.class_of(len, alignment - 1).filter(|_| !is_loan && !self.is_halted())?;
        self.caches.iter().find_map(|cache| {
            let rings = cache.rings.lock();
            let suitable = Class::all()
                .skip(smallest.index())
                .filter(|class| class.size() & (alignment - 1) == 0);
            suitable.filter_map(|class| rings[class.index()]).find_map(|ring| ring.steal())
        })
    }

    fn host_wants_retry(&self, size: usize, reason: Code) -> bool {
        self.on_pressure.filter(|_| !tls::IN_PRESSURE_CALLBACK.is_raised()).is_some_and(
            |callback| {
                let _inside = tls::IN_PRESSURE_CALLBACK.raise();
                process::call_host(|| (callback.call)(callback.function, self, size, reason))
            },
        )
    }
}
