//! A pool's figures, at a cost that does not grow with the number of its blocks.
//!
//! The arena meters its extents. The fast paths count nothing, so what is live in slabs is found by
//! looking: at all of them while they are few, and then at a sample of their addresses.

use super::Pool;
use crate::observe::Watcher;
use crate::policy::{BLOCKS_PROBED, MOST_PROBES, SLABS_COUNTED_EXACTLY};
use crate::stream::Streams;
use pool_error::Result;

#[derive(Clone, Copy, Default)]
pub struct Counters {
    pub held: usize,
    pub peak_held: usize,
    pub limit: Option<usize>,
    pub live_bytes: usize,
    /// How far that may be from the truth, either way. 0 if it was counted.
    pub live_error: usize,
    pub bookkeeping: usize,
    pub given_back: usize,
    pub provider_calls: usize,
}

impl Pool {
    pub fn counters(&self) -> Result<Counters> {
        self.check_usable()?;
        let extents = &self.blocks.extents;
        let caches = &self.blocks.caches;
        let doors = || caches.doors().chain(Streams::doors(caches));
        let racked = || doors().map(|door| door.contents().live).sum::<usize>();
        let (before, mut metered, in_racks) = (racked(), extents.meters(), racked());
        if in_racks != before {
            // A rack may have been closed, and have handed its blocks to the arena.
            metered = extents.meters();
        }
        let (totals, meters) = metered;
        let (in_slabs, live_error) = match meters.in_slabs {
            0 => (0, 0),
            1..=SLABS_COUNTED_EXACTLY => (self.stats_of_slabs().live_bytes, 0),
            all => self.estimate_live_in_slabs(all),
        };
        let slack = self.watcher.as_deref().map_or(0, Watcher::slack);
        Ok(Counters {
            held: totals.held,
            peak_held: totals.peak_held,
            limit: Some(extents.limit()).filter(|&limit| limit != usize::MAX),
            live_bytes: (meters.in_blocks + in_racks + in_slabs)
                .saturating_sub(slack)
                .min(totals.used),
            live_error,
            bookkeeping: extents.books.heap.capacity(),
            given_back: meters.given_back,
            provider_calls: meters.provider_calls,
        })
    }

    /// Lays the chunks end to end, and probes one address in each stride of them. One that is in a
    /// live block stands for its stride. Returns the estimate and its error.
    fn estimate_live_in_slabs(&self, in_slabs: usize) -> (usize, usize) {
        let ranges = || self.blocks.extents.occupied_ranges();
        let span: usize = ranges().map(|range| range.len).sum();
        // It changes seldom, so a heap that changes little is probed at the same places again.
        let stride = round_up_coarsely((in_slabs / BLOCKS_PROBED).max(span / MOST_PROBES));
        let mut offsets = (0..).map(|index| index * stride + scramble(index) % stride).peekable();
        let (mut passed, mut hits, mut changes, mut was_live) = (0, 0, 0usize, false);
        for range in ranges() {
            while let Some(offset) = offsets.next_if(|&offset| offset < passed + range.len) {
                let address = range.start + (offset - passed);
                let found = self.blocks.look_at_slab(address, |slab| slab.find(address).is_ok());
                let is_live = found == Some(true);
                hits += usize::from(is_live);
                changes += usize::from(std::mem::replace(&mut was_live, is_live) != is_live);
            }
            passed += range.len;
        }
        // Half the changes between neighbours is, on average, at least the variance of the hits. So
        // this is four standard deviations, with a margin for what is too rare to have been hit.
        let error = (8 * changes).isqrt() + 8;
        ((hits * stride).min(in_slabs), error * stride)
    }
}

/// To five significant bits.
fn round_up_coarsely(number: usize) -> usize {
    number.next_multiple_of(1 << number.ilog2().saturating_sub(4))
}

/// Keeps the probes out of step with any rhythm of the heap's.
fn scramble(index: usize) -> usize {
    let stir = |bits: u64| (bits ^ bits >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (stir(stir(stir(index as u64 + 1))) >> 16) as usize
}
