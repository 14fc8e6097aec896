//! Shortcuts for large blocks, when no stream, watch or provider has to hear of them.
//!
//! Each gives `None` before it has changed anything, and the caller then goes the general way.
//! A program's stores to a large block miss the cache, and every store after them has to queue,
//! so these make few calls and carry no errors. Chosen on the `large` and `vectors` workloads.

use super::Pool;
use super::allocate::Block;
use super::arena::{Arena, Extent, Usage};
use super::class;
use super::room::Locked;
use pool_base::{Address, Range, Ref, Search};
use pool_provider::MAX_SIZE;

impl Pool {
    /// Takes a block from a hole that is backed already.
    #[inline(always)]
    pub(super) fn allocate_large(&self, size: usize, alignment: usize) -> Option<Block> {
        let len = (class::LARGEST < size && size <= MAX_SIZE).then(|| self.good_size(size))?;
        let mut arena = self.plain_arena().filter(|arena| arena.is_within_watermark(len))?;
        let (hole, place) = arena.extents().best_fit(len, alignment, Search::Quick)?;
        if !hole.region.is_backed(place) || arena.prepare().is_err() {
            return None;
        }
        let dirty = hole.region.dirty_bytes(place);
        arena.carve(hole, place, Usage::Block { headroom: 0 });
        drop(arena);
        self.touch();
        self.tick_unless_keeping();
        self.sample_extent(place.start, size);
        Some(Block { start: place.start, dirty })
    }

    /// Finds a block that is about to be freed.
    #[inline(always)]
    pub(super) fn end_large(&self, address: Address) -> Option<(Locked<'_>, Ref<Extent>)> {
        let mut arena = self.plain_arena()?;
        let extent = arena.block_starting_at(address)?;
        arena.end_sample(address);
        Some((arena, extent))
    }

    /// Grows a block into backed bytes of the hole after it.
    #[inline(always)]
    pub(super) fn grow_large(&self, address: Address, size: usize) -> Option<()> {
        let len = (size <= MAX_SIZE).then(|| self.good_size(size))?;
        let mut arena = self.plain_arena()?;
        let extent = arena.block_starting_at(address).filter(|extent| extent.range().len < size)?;
        let more = Range { start: extent.range().end(), len: len - extent.range().len };
        let hole =
            arena.extents().hole_after(extent).filter(|hole| hole.range().len >= more.len)?;
        hole.region.is_backed(more).then(|| arena.extend(extent, hole, more.len))?;
        arena.end_sample(address);
        drop(arena);
        self.sample_extent(address, size);
        Some(())
    }

    #[inline(always)]
    pub(super) fn plain_arena(&self) -> Option<Locked<'_>> {
        let is_plain = self.watch.is_none()
            && !self.provider.traits.chunk_per_block
            && !self.provider.is_inherited()
            && !self.is_halted();
        is_plain.then(|| self.arena.lock()).filter(|arena| arena.lanes.is_empty())
    }
}

impl Arena {
    #[inline(always)]
    pub(super) fn block_starting_at(&self, address: Address) -> Option<Ref<Extent>> {
        self.extents().first_from(address).filter(|extent| {
            extent.range().start == address && matches!(extent.usage(), Some(Usage::Block { .. }))
        })
    }
}
