//! Grows a very large block by moving its pages, where it has a chunk to itself.
//!
//! The whole chunk is remapped, to wherever the kernel likes. Remapping into a place of the pool's
//! choice would serve more blocks, but if it failed, it could leave that place unmapped.

use super::arena::{Arena, Extent, Usage};
use super::chunk::Chunk;
use super::{Pool, atlas};
use crate::base::{Address, MIB, Range, Ref, Search};
use crate::provider::Grant;

/// Smaller blocks share their chunks, and are quick to copy. Chosen on the `giant` workload.
const REMAPPED_FROM: usize = 16 * MIB;
/// A recent kernel aligns a mapping that is a multiple of this, which keeps its huge pages whole.
const STEP: usize = 2 * MIB;

impl Pool {
    /// Gives `None` before it has changed anything. Both locks are held throughout, so that nothing
    /// can fail once the pages have moved.
    pub(super) fn remap(&self, old: Range, size: usize) -> Option<Address> {
        if old.len < REMAPPED_FROM || !self.provider.traits.anonymous || !self.is_conceivable(size)
        {
            return None;
        }
        let len = self.good_size(size);
        let atlas = atlas::lock();
        let mut arena = self.plain_arena()?;
        let extent = arena.block_starting_at(old.start).filter(|&extent| arena.is_alone(extent))?;
        let chunk = extent.region;
        // Memory that the pool has already is better than more.
        if arena.extents().best_fit(len, 1, Search::Quick).is_some()
            || chunk.placement.has_children()
        {
            return None;
        }
        let backed = chunk.backed_bytes();
        let most = backed + self.allowance(&arena, len.checked_sub(backed)?).ok()?;
        let wish = (len + len / 4).next_multiple_of(STEP).min(most);
        let range = Range { len: wish & !(self.provider.traits.granularity - 1), ..chunk.range() };
        if range.len < len.max(chunk.range().len) || arena.prepare().is_err() {
            return None;
        }
        let grant = Grant { range, dirty: chunk.touched_bytes() };
        let larger = Chunk::create(&mut arena.heap, self.reference(), grant).ok()?;
        let Some(start) = self.provider.source().remap(chunk.range(), range.len) else {
            // SAFETY: made above, and never shared.
            unsafe { Chunk::destroy(larger, &mut arena.heap) };
            return None;
        };

        larger.move_to(start);
        if chunk.is_sparse.get() {
            self.provider.source().note_sparse(larger.range(), false);
        }
        atlas.replace(chunk, larger);
        arena.end_sample(old.start);
        arena.remember_free(old.start);
        arena.release(extent);
        arena.remove(chunk);
        arena.leaving_chunks.remove(chunk);
        // SAFETY: removed from both above.
        unsafe { Chunk::destroy(chunk, &mut arena.heap) };
        arena.hold(range.len - backed);
        let hole = arena.add(larger, larger.range());
        arena.carve(hole, Range { start, len }, Usage::Block { headroom: 0 });
        drop((arena, atlas));
        self.sample_extent(start, size);
        Some(start)
    }
}

impl Arena {
    /// Whether it starts its chunk, and nothing else there is in use.
    fn is_alone(&self, extent: Ref<Extent>) -> bool {
        let last = self.extents().hole_after(extent).unwrap_or(extent);
        Range::between(extent.range().start, last.range().end()) == extent.region.range()
    }
}
