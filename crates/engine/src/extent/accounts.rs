//! What an arena counts, and what it has seen of the program lately.

use super::evidence::Evidence;
use super::huge::Progress;
use super::{Found, Home, State, Usage};
use crate::policy::{self, LEAST_GROWTH_PER_COLLECTION};
use pool_base::{Address, Range};
use pool_error::Cause;

#[derive(Clone, Copy, Default)]
pub struct Totals {
    /// Backed bytes of every chunk, until the provider has them back.
    pub held: usize,
    pub peak_held: usize,
    /// Bytes of every extent that is not a hole, but for the purged pages of slabs and loans.
    pub used: usize,
    /// Of all live blocks.
    pub(super) headroom: usize,
}

impl Totals {
    /// Backed bytes in holes.
    pub fn spare(self) -> usize {
        self.held.saturating_sub(self.used)
    }

    /// How much headroom growing blocks may still be given.
    pub fn headroom_left(self) -> usize {
        let budget = (self.used / policy::USAGE_PER_HEADROOM).max(policy::LEAST_HEADROOM_BUDGET);
        budget.saturating_sub(self.headroom)
    }
}

/// What is counted only to be reported.
#[derive(Clone, Copy, Default)]
pub struct Meters {
    /// Bytes of the extents that are live blocks or loans, but for purged pages.
    pub in_blocks: usize,
    /// Bytes of the extents that are slabs, purged pages included.
    pub in_slabs: usize,
    pub given_back: usize,
    pub provider_calls: usize,
}

impl Meters {
    /// Notes that extents with this usage have `gained` bytes.
    #[inline(always)]
    pub(super) fn count(&mut self, usage: Option<Usage>, gained: isize) {
        match usage {
            None | Some(Usage::Withheld | Usage::Lost | Usage::Racked(_)) => {}
            Some(Usage::Block { state: State::Pending, .. }) => {}
            Some(Usage::Slab) => self.in_slabs = self.in_slabs.wrapping_add_signed(gained),
            Some(_) => self.in_blocks = self.in_blocks.wrapping_add_signed(gained),
        }
    }
}

/// What starts again with each period of decay.
#[derive(Default)]
struct Period {
    /// The least that has been spare: memory that nobody needed.
    idle: usize,
    /// Bytes that were freed and not used again, and the most of those that has been told of.
    loose: usize,
    told: usize,
    /// The most that a resize has given back at once.
    largest_cut: usize,
}

#[derive(Default)]
pub struct Accounts {
    pub(super) totals: Totals,
    /// The usage past which it is time to collect unused slabs.
    watermark: usize,
    period: Period,
    /// Bytes that have become resident, or may have, since growth was last offset.
    fresh: usize,
    /// All that has come into use in that time.
    taken: usize,
    pub is_offset_due: bool,
    /// The most that may have been resident, after each offset.
    pub peak_footprint: usize,
    /// Bytes of blocks that were cleared on old contents and then freed, less those cleared since.
    clearing_credit: isize,
    has_freed_cleared_lately: bool,
    /// A free that empties a chunk larger than this gives it back at once.
    pub keep_chunks_up_to: usize,
    /// The largest chunk given back that way. If the pool then has to grow, it keeps the next.
    pub largest_given_back: usize,
    /// Holes merge, so this is how a large block's second free is told from a wild one.
    recent_frees: [Address; policy::FREES_REMEMBERED],
    frees: usize,
    /// That count, when every hole was last purged.
    frees_when_purged: usize,
    pub evidence: Evidence,
    pub search: Progress,
    pub meters: Meters,
}

impl Accounts {
    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn hold(&mut self, bytes: usize) {
        self.totals.held += bytes;
        self.totals.peak_held = self.totals.peak_held.max(self.totals.held);
    }

    pub fn let_go(&mut self, bytes: usize) {
        self.totals.held -= bytes;
        self.meters.given_back += bytes;
        self.period.idle = self.period.idle.min(self.totals.spare());
    }

    #[inline(always)]
    pub fn note_use(&mut self, bytes: usize) {
        self.totals.used += bytes;
        self.taken += bytes;
        self.period.idle = self.period.idle.min(self.totals.spare());
        self.period.loose = self.period.loose.saturating_sub(bytes);
    }

    /// Notes that the program has freed `bytes` which the pool keeps. Returns how many to tell of.
    #[inline(always)]
    pub fn loosen(&mut self, bytes: usize) -> usize {
        let Period { loose, told, .. } = &mut self.period;
        *loose += bytes;
        if *loose < *told + policy::LOOSE_STEP {
            0
        } else {
            *loose - std::mem::replace(told, *loose)
        }
    }

    /// The same, for a reset: it frees the same slabs each time.
    pub fn loosen_to(&mut self, bytes: usize) -> usize {
        self.loosen(bytes.saturating_sub(self.period.loose))
    }

    /// Whether a resize should give `bytes` back at once. In a loop, only the first does.
    pub fn is_rare_cut(&mut self, bytes: usize) -> bool {
        let is_rare = bytes >= policy::DROPPED_FROM && bytes > self.period.largest_cut;
        self.period.largest_cut = self.period.largest_cut.max(bytes);
        is_rare
    }

    /// Starts a period, and returns the bytes that were spare all through the last.
    pub fn end_period(&mut self) -> usize {
        let next = Period { idle: self.totals.spare(), ..Period::default() };
        if !std::mem::take(&mut self.has_freed_cleared_lately) {
            self.clearing_credit = 0;
        }
        std::mem::replace(&mut self.period, next).idle
    }

    #[inline(always)]
    pub fn note_fresh(&mut self, bytes: usize) {
        self.fresh += bytes;
        let step = self.totals.used / policy::USAGE_PER_OFFSET;
        self.is_offset_due |= self.fresh >= step.max(policy::LEAST_GROWTH_PER_OFFSET);
    }

    /// The fresh bytes to offset, if it is time. Where old memory serves most requests, what is spare
    /// will soon be wanted, so fewer count.
    pub fn take_fresh_if_due(&mut self) -> Option<usize> {
        std::mem::take(&mut self.is_offset_due).then_some(())?;
        let (fresh, taken) = (std::mem::take(&mut self.fresh), std::mem::take(&mut self.taken));
        Some(fresh / taken.div_ceil(policy::TAKEN_PER_FRESH * fresh).max(1))
    }

    #[inline(always)]
    pub fn earn_clearing_credit(&mut self, bytes: usize) {
        self.clearing_credit += bytes as isize;
        self.has_freed_cleared_lately = true;
    }

    /// Returns what is left, if it was enough.
    pub fn spend_clearing_credit(&mut self, bytes: usize) -> Option<isize> {
        let left = self.clearing_credit - bytes as isize;
        (left >= -(policy::CLEARED_UNASKED as isize)).then(|| self.clearing_credit = left)?;
        Some(left)
    }

    /// Whether using `len` more bytes passes the watermark, which then moves on.
    #[inline(always)]
    pub fn passes_watermark(&mut self, len: usize) -> bool {
        let passes = self.totals.used + len > self.watermark.max(LEAST_GROWTH_PER_COLLECTION);
        if passes {
            self.set_watermark(len);
        }
        passes
    }

    pub fn set_watermark(&mut self, about_to_use: usize) {
        let usage = self.totals.used + about_to_use;
        let step = usage / policy::USAGE_PER_COLLECTION;
        self.watermark = usage + step.max(LEAST_GROWTH_PER_COLLECTION);
    }

    /// What `extent`, which holds `address`, is to a caller that takes it for a live block.
    #[inline(always)]
    pub fn identify(
        &self,
        extent: Option<(Range, Option<Usage>)>,
        address: Address,
    ) -> Result<Found, Cause> {
        let found = |range, state, home| Ok(Found { range, state, home });
        match extent {
            Some((range, Some(Usage::Block { state, .. }))) if state.is_live() => {
                found(range, state, Home::Arena)
            }
            Some((range, Some(Usage::Loan))) => found(range, State::Live, Home::Loan),
            Some((range, Some(Usage::Block { .. }))) if range.start == address => {
                Err(Cause::DoubleFree(address))
            }
            // The page map would have led to any of its blocks.
            Some((_, Some(Usage::Slab))) => Err(Cause::VacantPointer),
            Some((_, Some(Usage::Racked(door)))) => Err(Cause::Racked(door)),
            _ if self.was_freed_lately(address) => Err(Cause::DoubleFree(address)),
            Some(_) => Err(Cause::VacantPointer),
            None => Err(Cause::ForeignPointer),
        }
    }

    #[inline(always)]
    pub fn remember_free(&mut self, block: Address) {
        self.recent_frees[self.frees % policy::FREES_REMEMBERED] = block;
        self.frees += 1;
    }

    /// For a caller that will purge every hole: the frees since the last did, if all are remembered.
    pub fn take_unpurged_frees(&mut self) -> Option<[Address; policy::FREES_REMEMBERED]> {
        let since = self.frees - std::mem::replace(&mut self.frees_when_purged, self.frees);
        (since <= policy::FREES_REMEMBERED).then_some(self.recent_frees)
    }

    #[cold]
    fn was_freed_lately(&self, block: Address) -> bool {
        self.recent_frees.iter().take(self.frees).any(|&freed| freed == block)
    }
}
