//! When free memory goes back to the provider: on request, once it has been idle, or in exchange
//! for fresh memory.

use super::Pool;
use super::background::Attendance;
use crate::cache::Scope;
use crate::extent::DenseSearch;
use crate::observe::Watcher;
use crate::policy::{self, DECAY_PERIOD_MS, IDLE_ALLOWED, SEARCH_PAUSE_MS, SEARCH_STEP_MS};
use pool_base::sys::{clock, tls};
use pool_error::Result;
use pool_provider::{HugePages, Traits};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// What a pool does from time to time. Times are on the coarse clock. Nothing here orders anything.
pub struct Upkeep {
    pub(super) next_decay_ms: AtomicU64,
    /// For the search for dense memory that has small pages.
    next_search_ms: AtomicU64,
    search_pause_ms: AtomicU64,
    /// About how much has been freed in slabs, since they were last looked at for pages to purge.
    loose_in_slabs: AtomicUsize,
    /// How many more shortages may look only at what has changed.
    pub(super) quick_shortages: AtomicUsize,
    pub(super) attendance: Attendance,
}

impl Upkeep {
    #[inline(always)]
    pub fn new(traits: &Traits, is_attended: bool) -> Self {
        let (now, pause) = (clock::now_ms(), *SEARCH_PAUSE_MS.start());
        let first_search =
            if traits.huge_pages == HugePages::Fixed { u64::MAX } else { now + pause };
        Self {
            next_decay_ms: AtomicU64::new(now + DECAY_PERIOD_MS),
            next_search_ms: AtomicU64::new(first_search),
            search_pause_ms: AtomicU64::new(pause),
            loose_in_slabs: AtomicUsize::new(0),
            quick_shortages: AtomicUsize::new(0),
            attendance: Attendance::new(is_attended),
        }
    }
}

/// If it is time, and no other thread has noticed: puts it off for a period, and says how late it is.
#[inline(always)]
fn claim(due_ms: &AtomicU64, now: u64) -> Option<u64> {
    let due = Some(due_ms.load(Relaxed)).filter(|&due| now >= due)?;
    due_ms.compare_exchange(due, now + DECAY_PERIOD_MS, Relaxed, Relaxed).ok().map(|_| now - due)
}

impl Pool {
    pub fn trim(&self, keep: usize) -> Result<()> {
        self.check_usable()?;
        let (blocks, extents) = (&self.blocks, &self.blocks.extents);
        let reclaimed = self.streams.fence_all(blocks).and(self.streams.reclaim(blocks, None));
        self.end_quarantine();
        let in_slabs = blocks.caches.collect(Scope::Trim, extents);
        let beyond_keep =
            |free: usize| if keep == 0 { usize::MAX } else { free.saturating_sub(keep) };
        // Holes are the better to keep, since they serve any size.
        let spare = extents.totals().spare();
        let thinned = blocks.caches.thin(beyond_keep(in_slabs + spare), true, extents);
        let shed = extents.shed(beyond_keep(spare), true);
        extents.set_watermark(0);
        if keep == 0 {
            self.forget_loose();
        }
        // This call's own failure comes first. An earlier one then waits for the next call.
        reclaimed.and(thinned).and(shed)?;
        self.watcher.as_deref().map_or(Ok(()), Watcher::take_finding)?;
        self.health().take_unreported()
    }

    /// Gives back idle memory, if a period has passed and no other thread has noticed.
    pub(super) fn decay_if_due(&self) -> Result<()> {
        let now = clock::now_ms();
        claim(&self.upkeep.next_search_ms, now).inspect(|&late| self.search_for_dense(late));
        let Some(_) = claim(&self.upkeep.next_decay_ms, now) else { return Ok(()) };
        // In a pool that holds no more than it may keep, that would only cost the next calls.
        let is_small = self.blocks.extents.totals().used <= IDLE_ALLOWED;
        self.decay(if is_small { Scope::Rings } else { Scope::Decay }, IDLE_ALLOWED)
    }

    /// The same before an extent is placed, unless the call is on a stream and so must not wait.
    pub(super) fn decay_in_allocation(&self) {
        if !tls::KEEPS_MEMORY.is_raised() {
            self.health().defer(self.decay_if_due());
        }
    }

    /// With no lock held.
    #[inline(always)]
    pub(super) fn after_freeing_extent(&self) -> Result<()> {
        self.tell_of_loose_extents();
        self.decay_if_due()
    }

    #[inline(always)]
    pub(super) fn tell_of_loose_extents(&self) {
        self.blocks.extents.loose.take().inspect(|&bytes| self.tell_of_loose(bytes));
    }

    /// The same for a block of a slab, whose free has taken a lock.
    #[inline(always)]
    pub(super) fn after_freeing_in_slab(&self) -> Result<()> {
        let Some(bytes) = self.blocks.caches.loose.take() else { return Ok(()) };
        self.upkeep.loose_in_slabs.fetch_add(bytes, Relaxed);
        self.tell_of_loose(bytes);
        self.decay_if_due()
    }

    /// Gives back about as much as the pool has taken afresh, of what is free but did not fit.
    #[cold]
    #[inline(never)]
    pub(super) fn offset_growth(&self) -> Result<()> {
        let (caches, extents) = (&self.blocks.caches, &self.blocks.extents);
        let owed @ 1.. = extents.offset_growth()? else { return Ok(()) };
        // Those that were shelved last time have had no free since, so they are not about to empty.
        let thinned = caches.thin(owed, false, extents);
        let allowed = extents.totals().used / policy::USAGE_PER_OFFSET;
        if self.upkeep.loose_in_slabs.load(Relaxed) > allowed.max(policy::LEAST_GROWTH_PER_OFFSET) {
            self.upkeep.loose_in_slabs.store(0, Relaxed);
            caches.collect(Scope::Shift, extents);
        }
        thinned
    }

    /// Ends a period. All but `allowed` bytes of what was idle all through it go back.
    #[cold]
    #[inline(never)]
    pub(super) fn decay(&self, scope: Scope, allowed: usize) -> Result<()> {
        let (caches, extents) = (&self.blocks.caches, &self.blocks.extents);
        self.forget_loose();
        self.upkeep.quick_shortages.store(0, Relaxed);
        self.streams.close_racks(&self.blocks);
        let reclaimed = self.streams.reclaim(&self.blocks, None);
        // Those that were shelved last time have had no free and no sweep since.
        let thinned = caches.thin(usize::MAX, false, extents);
        caches.collect(scope, extents);
        extents.set_watermark(0);
        self.profiler.relax();
        let excess = extents.end_period().saturating_sub(allowed);
        reclaimed.and(thinned).and(if excess > 0 { extents.shed(excess, false) } else { Ok(()) })
    }

    fn forget_loose(&self) {
        self.upkeep.loose_in_slabs.store(0, Relaxed);
        self.upkeep.attendance.forget_loose();
    }

    /// A thread that calls seldom does more at a time.
    #[cold]
    #[inline(never)]
    fn search_for_dense(&self, late_ms: u64) {
        let Upkeep { next_search_ms, search_pause_ms, .. } = &self.upkeep;
        let pages = (late_ms / SEARCH_STEP_MS).clamp(1, policy::MOST_COLLAPSED_AT_ONCE);
        let (outcome, pause) =
            (self.blocks.extents.search_for_dense(pages as usize), search_pause_ms.load(Relaxed));
        let (wait, next_pause) = match outcome {
            DenseSearch::Collapsed => (SEARCH_STEP_MS, *SEARCH_PAUSE_MS.start()),
            DenseSearch::GoesOn => (SEARCH_STEP_MS, pause),
            DenseSearch::Ended => (pause, (2 * pause).min(*SEARCH_PAUSE_MS.end())),
        };
        search_pause_ms.store(next_pause, Relaxed);
        next_search_ms.store(clock::now_ms() + wait, Relaxed);
    }
}
