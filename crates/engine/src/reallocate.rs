//! Resizing a block: in place where possible, and otherwise by remapping or copying.

use super::Pool;
use super::arena::{Extent, Usage};
use super::class;
use super::locate::Located;
use super::remap::Need;
use super::room::{Locked, Request};
use pool_base::{Address, KIB, Range, Ref};
use pool_error::{Cause, Result};
use pool_provider::MAX_SIZE;

/// A block that grows past this leaves the slabs for a place where it can go on growing, because
/// copying it now costs more than a visit to the arena. Chosen on the `vectors` workload.
const GROWS_IN_ARENA_FROM: usize = 32 * KIB;
/// The room left after such a block, as a multiple of its size, up to half of what the arena can
/// still afford. On `vectors`, 15 used up the budget and 3 copied too often.
const AMPLE_HEADROOM: usize = 7;

impl Pool {
    /// Resizes a block of a slab, if that takes no lock and no callback. Cannot panic.
    ///
    /// If the block has moved, the caller must free the old one.
    #[inline(always)]
    pub fn reallocate_fast(&self, address: Address, size: usize) -> Option<Address> {
        let old_size = self.usable_size_fast(address).filter(|_| !self.is_halted())?;
        if suits(old_size, size) {
            return Some(address);
        }
        if size >= GROWS_IN_ARENA_FROM || !self.provider.traits.host_accessible {
            return None;
        }
        let moved = self.allocate_fast(size)?;
        // SAFETY: two live blocks of host memory, each at least that long.
        unsafe {
            moved.pointer::<u8>().copy_from_nonoverlapping(address.pointer(), old_size.min(size))
        };
        Some(moved)
    }

    pub fn reallocate(&self, address: Address, size: usize) -> Result<Address> {
        // Shrinking never fails, and takes nothing from a provider that has died.
        if self.is_halted() && size <= self.usable_size(address)? {
            return Ok(address);
        }
        self.pass_allocation_gate()?;
        if self.watch.is_some() {
            return self.reallocate_watched(address, size);
        }
        if let Some(len) = self.usable_size_fast(address) {
            return self.resize_by_moving(Range { start: address, len }, size);
        }
        if self.grow_large(address, size).is_some() {
            return Ok(address);
        }
        let (mut arena, Located { block: old, extent }) =
            self.locate(self.arena.lock(), address)?;
        if size > MAX_SIZE || !matches!(extent.usage(), Some(Usage::Block { .. })) {
            drop(arena);
            return self.resize_by_moving(old, size);
        }
        let len = self.good_size(size);
        if size <= old.len {
            // The rest of a marked block may be in use on a stream.
            if arena.lanes.marks_of(address).next().is_none() {
                arena.end_sample(address);
                self.shrink(arena, extent, len);
                self.sample_extent(address, size);
            }
            return Ok(address);
        }
        if self.extend(arena, extent, len).is_some() {
            self.sample_extent(address, size);
            return Ok(address);
        }
        if let Some(moved) = self.remap(old, size, Need::Speed) {
            return Ok(moved);
        }
        // A shortage may have cleared the way, and less may fit.
        self.resize_by_moving(old, size).or_else(|error| {
            self.extend(self.arena.lock(), extent, self.exact_size(size))
                .map(|()| address)
                .inspect(|_| self.sample_extent(address, size))
                .or_else(|| self.remap(old, size, Need::LastResort))
                .ok_or(error)
        })
    }

    /// Never fails: a block that cannot be made smaller stays as it is.
    fn shrink(&self, arena: Locked<'_>, extent: Ref<Extent>, len: usize) {
        if len < extent.range().len
            && !self.provider.traits.chunk_per_block
            && let Ok(mut arena) = self.prepared(arena)
        {
            arena.shrink(extent, len);
        }
    }

    /// Grows a block into the hole after it.
    pub(super) fn extend<'a>(
        &'a self,
        arena: Locked<'a>,
        extent: Ref<Extent>,
        len: usize,
    ) -> Option<()> {
        let mut arena = self.prepared(arena).ok().filter(|_| !self.is_halted())?;
        let more = Range { start: extent.range().end(), len: len - extent.range().len };
        let mut hole = arena.extents().hole_after(extent);
        if self.provider.traits.joins
            && !hole.is_some_and(|hole| hole.range().covers(more))
            && arena.extents().last() == hole.or(Some(extent))
        {
            let (locked, _) = self.grow_at_end(arena, &Request::new(more.len, 1)).ok()?;
            arena = self.prepared(locked).ok()?;
            hole = arena.extents().hole_after(extent);
        }
        let (mut arena, hole) =
            self.back(arena, hole.filter(|hole| hole.range().covers(more))?, more).ok()?;
        arena.extend(extent, hole, more.len);
        // To a profile, a block that changes size is a new one.
        arena.end_sample(extent.range().start);
        Some(())
    }

    fn resize_by_moving(&self, old: Range, size: usize) -> Result<Address> {
        if size <= old.len {
            // Copying on a device costs more than the bytes are worth.
            let is_worth_it = !suits(old.len, size) && self.provider.traits.host_accessible;
            let smaller =
                is_worth_it.then(|| self.allocate_small(size, self.alignment_mask + 1)).flatten();
            return smaller
                .map_or(Ok(old.start), |new| self.move_to(Range { len: size, ..old }, new));
        }
        if size > MAX_SIZE {
            return Err(Cause::ImpossibleSize.into());
        }
        self.check_can_move()?;
        let new = match self.allocate_with_headroom(size) {
            Some(new) => new,
            None => self.allocate(size, 1)?.start,
        };
        self.move_to(old, new)
    }

    pub(super) fn check_can_move(&self) -> Result<()> {
        self.provider.can_copy().then_some(()).ok_or_else(|| Cause::NotSupported(
            "the block must move, but the CPU cannot touch this memory and its provider has no copy callback",
        ).into())
    }

    /// A block that has outgrown one place is likely to go on growing. Room in proportion to its
    /// size keeps the bytes copied in proportion too.
    fn allocate_with_headroom(&self, size: usize) -> Option<Address> {
        let traits = &self.provider.traits;
        if size < GROWS_IN_ARENA_FROM || traits.chunk_per_block || !self.is_conceivable(size) {
            return None;
        }
        let mut request = Request::new(self.good_size(size), self.alignment_mask + 1);
        // Gaps are harmless only where addresses are free.
        let is_roomy = traits.anonymous && self.limit() == usize::MAX;
        let affordable = if is_roomy { self.arena.lock().headroom_left() } else { 0 };
        if let times @ 1.. = (affordable / 2 / request.len).min(AMPLE_HEADROOM) {
            // The block before it may be growing too.
            request.gap = times * request.len;
            request.room += request.gap;
        } else if size > class::LARGEST {
            request.room += request.len / 2;
        } else {
            return None;
        }
        let start = self.allocate_extent(&request).ok()?.start;
        self.sample_extent(start, size);
        Some(start)
    }

    /// Copies `old`, and frees whichever block is not needed any more.
    pub(super) fn move_to(&self, old: Range, new: Address) -> Result<Address> {
        // SAFETY: two live blocks of this pool, and the new one is at least as long.
        if let Err(error) = unsafe { self.provider.copy(old, new) } {
            self.discard(new);
            return Err(error);
        }
        self.discard(old.start);
        Ok(new)
    }
}

/// Whether a block of a slab is large enough for `size`, and not worth leaving for a smaller one.
#[inline(always)]
fn suits(block_size: usize, size: usize) -> bool {
    size <= block_size && block_size <= 2 * size + 16
}
