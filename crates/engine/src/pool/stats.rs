//! Counts what a pool has, by scanning: the fast paths count nothing.

use super::Pool;
use crate::extent::{State, Usage};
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
        let (extents, mut stats) = (&self.blocks.extents, self.stats_of_slabs());
        self.blocks.caches.close_racks(extents);
        self.streams.close_racks(&self.blocks);
        let totals = extents.each_part(|part| match part.usage {
            Some(Usage::Block { state: State::Pending, .. }) => {
                stats.pending_bytes += part.range.len
            }
            Some(Usage::Block { .. } | Usage::Loan) => {
                stats.live_blocks += 1;
                stats.live_bytes += part.range.len - part.purged;
            }
            None if part.is_backed => stats.largest_free = stats.largest_free.max(part.range.len),
            _ => {}
        });
        let slack = self.watcher.as_deref().map_or(0, Watcher::slack);
        (stats.held, stats.peak_held) = (totals.held, totals.peak_held);
        // Other threads may have given memory back since the slabs were counted.
        let live_bytes = stats.live_bytes.saturating_sub(slack).min(stats.held);
        Ok(Stats { live_bytes, bookkeeping: extents.books.heap.capacity(), ..stats })
    }

    pub(super) fn stats_of_slabs(&self) -> Stats {
        let mut stats = Stats::default();
        self.blocks.caches.each_slab(|slab| {
            let pending = if self.streams.are_in_use() { slab.pending_blocks() } else { 0 };
            let (live, size) = (slab.taken_blocks().saturating_sub(pending), slab.class().size());
            stats.live_blocks += live;
            stats.live_bytes += live * size;
            stats.pending_bytes += pending * size;
        });
        stats
    }

    /// As in the statistics, without their scan.
    pub fn held(&self) -> usize {
        self.blocks.extents.totals().held
    }

    /// The numbers that help to explain `error`, if any do.
    pub fn occupancy_behind(&self, error: &Error) -> Option<Occupancy> {
        let (wanted, extents) = (error.bytes_wanted()?, &self.blocks.extents);
        let stats = extents.is_conceivable(wanted).then(|| self.stats().ok()).flatten();
        let live = stats.map(|stats| stats.live_bytes);
        Some(Occupancy { held: self.held(), live, largest_free: extents.largest_hole() })
    }
}
