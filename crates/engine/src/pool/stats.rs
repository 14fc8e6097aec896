//! Counts what a pool has, by scanning: the fast paths count nothing.

use super::Pool;
use crate::observe::Watcher;
use pool_error::{Error, Occupancy, Result};

#[derive(Clone, Copy, Default)]
pub struct Stats {
    pub live_blocks: usize,
    pub live_bytes: usize,
    pub held: usize,
    pub peak_held: usize,
    pub pending_bytes: usize,
    /// The longest run that is free and backed.
    pub largest_free: usize,
    pub bookkeeping: usize,
}

impl Stats {
    pub fn free_bytes(&self) -> usize {
        self.held.saturating_sub(self.live_bytes + self.pending_bytes)
    }

    /// The share of what is free that is not in the largest free block.
    pub fn fragmentation(&self) -> f64 {
        self.free_bytes().saturating_sub(self.largest_free) as f64 / self.free_bytes().max(1) as f64
    }
}

impl Pool {
    pub fn stats(&self) -> Result<Stats> {
        self.check_usable()?;
        let (extents, mut stats) = (&self.blocks.extents, Stats::default());
        self.blocks.caches.each_slab(|slab| {
            let pending = if self.streams.are_in_use() { slab.pending_blocks() } else { 0 };
            let (live, size) = (slab.taken_blocks().saturating_sub(pending), slab.class().size());
            stats.live_blocks += live;
            stats.live_bytes += live * size;
            stats.pending_bytes += pending * size;
        });
        let (slack, census) = (self.watcher.as_deref().map_or(0, Watcher::slack), extents.census());
        Ok(Stats {
            live_blocks: stats.live_blocks + census.live_blocks,
            // Other threads may have given memory back since the slabs were counted.
            live_bytes: (stats.live_bytes + census.live_bytes.saturating_sub(slack))
                .min(census.held),
            pending_bytes: stats.pending_bytes + census.pending_bytes,
            held: census.held,
            peak_held: census.peak_held,
            largest_free: census.largest_free,
            bookkeeping: extents.books.heap.capacity(),
        })
    }

    /// As in the statistics, without their scan.
    pub fn held(&self) -> usize {
        self.blocks.extents.held()
    }

    /// The numbers that help to explain `error`, if any do.
    #[inline]
    pub fn occupancy_behind(&self, error: &Error) -> Option<Occupancy> {
        let (wanted, extents) = (error.bytes_wanted()?, &self.blocks.extents);
        let stats = extents.is_conceivable(wanted).then(|| self.stats().ok()).flatten();
        let live = stats.map(|stats| stats.live_bytes);
        Some(Occupancy { held: extents.held(), live, largest_free: extents.largest_hole() })
    }
}
