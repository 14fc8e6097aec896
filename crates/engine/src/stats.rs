//! Counts what a pool has, by scanning: the fast paths count nothing.

use super::{Content, Piece, Pool};
use pool_error::{self as error, Error, Result};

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

    fn add(&mut self, piece: &Piece) {
        self.live_bytes += piece.live_bytes();
        match piece.content {
            Content::Block(_) => self.live_blocks += 1,
            Content::Slab { live, .. } => self.live_blocks += live,
            Content::Waiting => self.pending_bytes += piece.range.len,
            Content::Hole => self.largest_free = self.largest_free.max(piece.range.len),
            Content::Unbacked | Content::Withheld => {}
        }
    }
}

impl Pool {
    pub fn stats(&self) -> Result<Stats> {
        self.pass_gate()?;
        if self.is_untouched() {
            return Ok(Stats::default());
        }
        let arena = self.arena.lock();
        let (held, peak_held, bookkeeping) =
            (arena.held(), arena.peak_held(), arena.heap.capacity());
        let mut stats = Stats { held, peak_held, bookkeeping, ..Stats::default() };
        for extent in arena.extents().iter() {
            let mut from = extent.range().start;
            while from < extent.range().end() {
                let piece = arena.piece_of(extent, from);
                stats.add(&piece);
                from = piece.range.end();
            }
        }
        stats.live_blocks = stats.live_blocks.saturating_sub(arena.lanes.slab_blocks);
        stats.live_bytes = stats.live_bytes.saturating_sub(arena.lanes.slab_bytes);
        stats.pending_bytes += arena.lanes.slab_bytes;
        Ok(stats)
    }

    /// As in the statistics, without their scan.
    pub fn held(&self) -> usize {
        self.arena.lock().held()
    }

    /// The numbers that help to explain `error`, if any do.
    #[inline]
    pub fn usage_behind(&self, error: &Error) -> Option<error::Occupancy> {
        let wanted = error.bytes_wanted()?;
        let live = self
            .is_conceivable(wanted)
            .then(|| self.stats().ok())
            .flatten()
            .map(|stats| stats.live_bytes);
        let arena = self.arena.lock();
        // Purged addresses are no use to a pool that cannot back them.
        let largest_free = arena
            .extents()
            .largest_hole()
            .map_or(0, |hole| hole.range().len)
            .min(arena.spare_bytes());
        Some(error::Occupancy { held: arena.held(), live, largest_free })
    }
}
