//! Everything that is tried before an allocation fails.

use super::Pool;
use super::allocate::Wanted;
use crate::cache::Scope;
use crate::extent::{Block, Request};
use crate::policy;
use pool_base::Address;
use pool_base::records::Search;
use pool_base::sync::AtomicBool;
use pool_base::sync::Ordering::Relaxed;
use pool_base::sys::{process, tls};
use pool_error::{Code, Error, Result};

/// The host's function, and what knows how to call it. The answer is whether to try again.
#[derive(Clone, Copy)]
pub struct PressureCallback {
    pub call: fn(function: Address, &Pool, size: usize, reason: Code) -> bool,
    pub function: Address,
}

pub(super) struct Pressure {
    callback: Option<PressureCallback>,
    /// Whether the pool is so full that its last resort was a block of some other ring.
    is_stealing: AtomicBool,
}

impl Pressure {
    pub fn new(callback: Option<PressureCallback>) -> Self {
        Self { callback, is_stealing: AtomicBool::new(false) }
    }

    pub fn is_stealing(&self) -> bool {
        self.is_stealing.load(Relaxed)
    }

    pub fn set_stealing(&self, is_stealing: bool) {
        if self.is_stealing() != is_stealing {
            self.is_stealing.store(is_stealing, Relaxed);
        }
    }
}

fn is_short<T>(outcome: &Result<T>) -> bool {
    outcome.as_ref().is_err_and(Error::is_shortage)
}

impl Pool {
    #[cold]
    #[inline(never)]
    pub(super) fn place_under_pressure(&self, wanted: &Wanted, error: Error) -> Result<Block> {
        let mut outcome = Err(error);
        while is_short(&outcome) {
            if self.blocks.extents.is_conceivable(wanted.size) {
                outcome = self.outwait_transfers(wanted);
                if is_short(&outcome) {
                    outcome = self.outwait_streams(wanted).transpose().unwrap_or(outcome);
                }
            }
            match &outcome {
                Err(error)
                    if error.is_shortage() && self.host_wants_retry(wanted, error.code()) => {}
                _ => break,
            }
            let in_slab = || self.allocate_from_slab(wanted.size, wanted.alignment);
            outcome = match (!wanted.is_loan).then(in_slab).flatten() {
                Some(start) => Ok(wanted.served_by(start)),
                None => self.place_good_size(wanted),
            };
        }
        outcome
    }

    /// Tries the last resort, and again if what other threads had in transit may have made room.
    fn outwait_transfers(&self, wanted: &Wanted) -> Result<Block> {
        let (extents, mut tries) = (&self.blocks.extents, policy::RETRIES_AFTER_TRANSFERS);
        loop {
            let before = extents.transfers.progress();
            let error = match self.last_resort(wanted) {
                Err(error) if error.is_shortage() => error,
                outcome => return outcome,
            };
            extents.transfers.wait();
            // The watermark had moved on to make way for this block.
            extents.set_watermark(0);
            tries -= 1;
            if tries == 0 || !extents.transfers.may_have_relieved(before, &error) {
                return Err(error);
            }
        }
    }

    /// Waits for the work that freed blocks are in, but no longer than this request needs. `None` if
    /// there was nothing to wait for.
    fn outwait_streams(&self, wanted: &Wanted) -> Result<Option<Block>> {
        let Some(horizon) = self.streams.fence_all(&self.blocks)? else { return Ok(None) };
        loop {
            let is_more_to_come = self.streams.wait(&self.blocks, horizon)?;
            let outcome = self.last_resort(wanted);
            if !is_more_to_come || !is_short(&outcome) {
                return outcome.map(Some);
            }
        }
    }

    fn last_resort(&self, wanted: &Wanted) -> Result<Block> {
        let extents = &self.blocks.extents;
        // Collecting scans the whole pool, which is too much to do for every block of a full one.
        if let Some(block) = self.pressure.is_stealing().then(|| self.steal(wanted)).flatten() {
            return Ok(block);
        }
        self.pressure.set_stealing(false);
        self.end_quarantine();
        self.blocks.caches.collect(Scope::Pressure, extents);
        let exact = wanted.as_request(extents.exact_size(wanted.size));
        let place = || self.place(&Request { search: Search::Exhaustive, ..exact }, wanted.stream);
        place().or_else(|error| {
            if let Some(block) = self.steal(wanted) {
                self.pressure.set_stealing(true);
                return Ok(block);
            }
            // Under a limit that is below what is in use, nothing given back could be had again.
            if extents.used() > extents.limit() {
                return Err(error);
            }
            let before = extents.transfers.progress();
            self.health().defer(extents.shed(usize::MAX, true));
            if extents.transfers.may_have_relieved(before, &error) { place() } else { Err(error) }
        })
    }

    fn steal(&self, wanted: &Wanted) -> Option<Block> {
        (!wanted.is_loan && !self.health().is_halted()).then_some(())?;
        self.blocks.caches.steal(wanted.size, wanted.alignment).map(|start| wanted.served_by(start))
    }

    fn host_wants_retry(&self, wanted: &Wanted, reason: Code) -> bool {
        // A limit can be raised, but nothing that the host frees makes a provider's largest larger.
        let may_help = wanted.size <= self.provider().largest_allocation();
        let callback = self.pressure.callback.filter(|_| !tls::IN_PRESSURE_CALLBACK.is_raised());
        callback.filter(|_| may_help).is_some_and(|PressureCallback { call, function }| {
            let _inside = tls::IN_PRESSURE_CALLBACK.raise();
            process::call_host(|| call(function, self, wanted.size, reason))
        })
    }
}
