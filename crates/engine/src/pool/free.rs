//! Freeing, which is the same on every thread, and saying what is wrong with an address.

use super::Pool;
use crate::block::{Freed, Route};
use crate::extent::{Found, Home, State};
use crate::map::{chunks, pages};
use crate::observe::Watcher;
use crate::slab;
use pool_base::{Address, Range};
use pool_error::{Cause, Error, Finding, Result, Site};

/// Frees a live block that the direct table knows, and returns whether it did. Cannot panic.
///
/// # Safety
/// `pool` is null, or stays alive during the call.
#[inline(always)]
pub unsafe fn free_fast(pool: *const Pool, address: Address) -> bool {
    // SAFETY: the caller's promise.
    unsafe { slab::free_unlocked(pages::direct(address), Address(pool.addr()), address) }
}

impl Pool {
    /// Frees any block, or says what is wrong with the address.
    pub fn free(&self, address: Address) -> Result<()> {
        self.free_unlocked(address).or_else(|route| self.free_by(route, address))
    }

    /// The first half of that, which cannot panic. If it takes a lock, this says where to go on.
    #[inline(always)]
    pub fn free_unlocked(&self, address: Address) -> Result<(), Route> {
        self.blocks.free_unlocked(address)
    }

    /// The second half.
    pub fn free_by(&self, route: Route, address: Address) -> Result<()> {
        self.check_usable()?;
        match self.blocks.free(route, address).map_err(|error| self.explain(address, error))? {
            Freed::InSlab => self.after_freeing_in_slab(),
            Freed::Extent => self.after_freeing_extent(),
            Freed::Tracked(found) => self.free_tracked(found),
        }
    }

    /// Frees a block inside an allocating call, which is no place to return a failure.
    pub(super) fn discard(&self, block: Address) {
        self.keep_for_later(self.free(block));
    }

    /// Frees a block that this thread has claimed. It fails only if another thread has freed it.
    pub(super) fn free_claimed(&self, block: Found) -> Result<()> {
        self.keep_for_later(match block.state {
            State::Tracked => {
                self.blocks.end_claim(block, State::Pending)?;
                self.free_tracked(block)
            }
            _ if block.is_in_slab() => {
                self.blocks.end_claim(block, State::Free)?;
                self.after_freeing_in_slab()
            }
            _ if block.home == Home::Rack
                && self
                    .blocks
                    .caches
                    .free_claimed_to_rack(block.range.start, &self.blocks.extents) =>
            {
                self.after_freeing_extent()
            }
            _ => self.blocks.extents.free_claimed(block.range).and(self.after_freeing_extent()),
        });
        Ok(())
    }

    fn keep_for_later(&self, freed: Result<()>) {
        let Err(error) = freed else { return };
        match error.finding().zip(self.watcher.as_deref()) {
            Some((&finding, watcher)) => watcher.defer(finding),
            None => self.health().note_loss(&error),
        }
    }

    /// For a block that has just become pending.
    #[cold]
    fn free_tracked(&self, Found { range, .. }: Found) -> Result<()> {
        let is_shared = self.streams.has_use_of(range.start);
        let site = self.watcher.as_deref().and_then(Watcher::site);
        let (is_quarantined, finding) = self.end_records(range.start, site, !is_shared);
        let freed = match (is_shared, is_quarantined) {
            (true, _) => self.streams.free_shared(&self.blocks, self.device()?, range, None),
            (false, true) => self.decay_if_due(),
            (false, false) => {
                let released = self.blocks.release_and_shed(range.start);
                released.and(self.after_freeing_in_slab()).and(self.after_freeing_extent())
            }
        };
        finding.map_or(freed, |finding| Err(finding.into()))
    }

    /// Tells the profiler and the watcher of a free. Returns whether the block is in quarantine, and
    /// what the free should report.
    pub(super) fn end_records(
        &self,
        block: Address,
        site: Option<Site>,
        may_quarantine: bool,
    ) -> (bool, Option<Finding>) {
        self.profiler.end(block);
        let watcher = self.watcher.as_deref();
        watcher.map_or((false, None), |it| it.free(&self.blocks, block, site, may_quarantine))
    }

    /// The size of a live block of a slab, if that takes no lock. Cannot panic.
    #[inline(always)]
    pub fn usable_size_fast(&self, address: Address) -> Option<usize> {
        self.blocks.live_unlocked(address).map(|block| block.size)
    }

    pub fn usable_size(&self, address: Address) -> Result<usize> {
        self.check_usable()?;
        Ok(self.usable(self.live_block(address)?.range).len)
    }

    /// The live block that starts at `address`. With no lock held.
    pub(super) fn live_block(&self, address: Address) -> Result<Found> {
        let found = self.blocks.find(address).and_then(|found| found.starting_at(address));
        found.map_err(|cause| self.explain(address, cause.into()))
    }

    /// How much of a live block its owner may use.
    pub(super) fn usable(&self, block: Range) -> Range {
        self.watcher.as_deref().map_or(block, |watcher| watcher.usable(block))
    }

    /// The watcher remembers a freed block for longer than the arena does.
    pub(super) fn recall(&self, address: Address, cause: Cause) -> Cause {
        let has_seen = || self.watcher.as_deref().is_some_and(|watcher| watcher.has_seen(address));
        match cause {
            Cause::VacantPointer | Cause::ForeignPointer if has_seen() => {
                Cause::DoubleFree(address)
            }
            other => other,
        }
    }

    /// Adds what the other layers and pools know to an error about `address`. With no lock held.
    #[cold]
    #[inline(never)]
    pub(super) fn explain(&self, address: Address, error: Error) -> Error {
        use Cause::{DoubleFree, ForeignPointer, InteriorPointer};
        let cause = error.cause().map(|cause| self.recall(address, cause));
        let Some(cause @ (ForeignPointer | InteriorPointer { .. } | DoubleFree(_))) = cause else {
            return error;
        };
        let map = chunks::lock();
        let innermost = map.outward_from(address).next().map(|(_, owner)| owner.identity());
        let other = innermost.filter(|owner| owner.handle != self.identity().handle);
        other.map_or_else(|| cause.into(), Error::wrong_pool)
    }
}
