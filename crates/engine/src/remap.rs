//! Grows a very large block by moving its pages, where it has a chunk to itself.
//!
//! The whole chunk is remapped, to wherever the kernel likes. Remapping into a place of the pool's
//! choice would serve more blocks, but if it failed, it could leave that place unmapped.

use super::arena::{Arena, Extent, Usage};
use super::chunk::Chunk;
use super::{Pool, atlas};
use pool_base::{Address, MIB, Range, Ref, Search};
use pool_provider::Grant;

/// Smaller blocks share their chunks, and are quick to copy. Chosen on the `giant` workload.
const REMAPPED_FROM: usize = 16 * MIB;
/// A recent kernel aligns a mapping that is a multiple of this, which keeps its huge pages whole.
const STEP: usize = 2 * MIB;
/// Room to go on growing in place, so that small steps do not each need the kernel.
const LEN_PER_HEADROOM: usize = 4;

#[derive(Clone, Copy)]
pub enum Need {
    Speed,
    /// There was no room for a copy.
    LastResort,
}

impl Pool {
    /// Gives `None` before it has changed anything. Both locks are held across the kernel's call,
    /// so that nothing can fail once the pages have moved.
    pub(super) fn remap(&self, old: Range, size: usize, need: Need) -> Option<Address> {
        if old.len < REMAPPED_FROM || !self.provider.traits.anonymous || !self.is_conceivable(size)
        {
            return None;
        }
        let len = self.good_size(size);
        loop {
            let atlas = atlas::lock();
            let mut arena = self.plain_arena()?;
            let extent = arena.block_starting_at(old.start)?;
            let grant = self.plan_remap(&arena, extent, len, need)?;
            let larger = arena
                .prepare()
                .and_then(|()| Chunk::create(&mut arena.heap, self.reference(), grant));
            let Ok(larger) = larger else {
                drop(atlas);
                self.grow_heap(arena).ok()?;
                continue;
            };
            let (chunk, source) = (extent.region, self.provider.source());
            let Some(start) = source.remap(chunk.range(), grant.range.len) else {
                // SAFETY: made above, and never shared.
                unsafe { Chunk::destroy(larger, &mut arena.heap) };
                return None;
            };
            larger.move_to(start);
            if chunk.is_sparse.get() {
                source.note_sparse(larger.range(), false);
            }
            atlas.replace(chunk, larger);
            // SAFETY: the atlas has just let go of that chunk.
            unsafe { arena.rehouse(extent, larger, len) };
            drop((arena, atlas));
            self.sample_extent(start, size);
            return Some(start);
        }
    }

    /// What the block's chunk should become, but for where it starts.
    fn plan_remap(
        &self,
        arena: &Arena,
        extent: Ref<Extent>,
        len: usize,
        need: Need,
    ) -> Option<Grant> {
        let chunk = extent.region;
        let is_backed = |(hole, place): (Ref<Extent>, _)| hole.region.is_backed(place);
        let wish = match need {
            Need::LastResort => self.provider.round_up(len),
            // Memory that the pool has already is better than more.
            _ if arena.extents().best_fit(len, 1, Search::Quick).is_some_and(is_backed) => {
                return None;
            }
            Need::Speed => (len + len / LEN_PER_HEADROOM).next_multiple_of(STEP),
        };
        if !arena.is_alone(extent) || chunk.placement.has_children() {
            return None;
        }
        let most = chunk.backed_bytes() + self.allowance(arena, 0).ok()?;
        let range = Range {
            len: wish.min(most) & !(self.provider.traits.granularity - 1),
            ..chunk.range()
        };
        (range.len >= len.max(chunk.range().len))
            .then_some(Grant { range, dirty: chunk.touched_bytes() })
    }
}

impl Arena {
    /// Whether it starts its chunk, and nothing else there is in use.
    fn is_alone(&self, extent: Ref<Extent>) -> bool {
        let last = self.extents().hole_after(extent).unwrap_or(extent);
        Range::between(extent.range().start, last.range().end()) == extent.region.range()
    }

    /// Swaps a block that is alone, and its chunk, for one of `len` bytes at the start of `larger`.
    /// The arena must be prepared.
    ///
    /// # Safety
    /// The old chunk is not in the atlas, and will not be used again.
    unsafe fn rehouse(&mut self, extent: Ref<Extent>, larger: Ref<Chunk>, len: usize) {
        let chunk = extent.region;
        self.end_sample(extent.range().start);
        self.remember_free(extent.range().start);
        self.release(extent);
        self.remove(chunk);
        self.leaving_chunks.remove(chunk);
        self.hold(larger.range().len - chunk.backed_bytes());
        // SAFETY: the caller's promise, and the arena has just let go of it.
        unsafe { Chunk::destroy(chunk, &mut self.heap) };
        let hole = self.add(larger, larger.range());
        self.carve(hole, Range { len, ..larger.range() }, Usage::Block { headroom: 0 });
    }
}
