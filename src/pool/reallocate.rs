//! Resizing a block: in place where possible, and otherwise by copying.

use super::Pool;
use super::arena::{Extent, Usage};
use super::class;
use super::room::Request;
use crate::base::{Address, Range, Ref};
use crate::error::{Error, Result};
use crate::provider::MAX_SIZE;

impl Pool {
    /// Resizes a block of a slab, if that takes no lock and no callback. Cannot panic.
    ///
    /// If the block has moved, the caller must free the old one.
    #[inline(always)]
    pub fn reallocate_fast(&self, address: Address, size: usize) -> Option<Address> {
        let old_size = self.usable_size_fast(address)?;
        if suits(old_size, size) {
            return Some(address);
        }
        if !self.provider.traits.host_accessible {
            return None;
        }
        let moved = self.allocate_fast(size).or_else(|| self.allocate_by_sweeping(size))?;
        // SAFETY: two live blocks of host memory, each at least that long.
        unsafe {
            moved.pointer::<u8>().copy_from_nonoverlapping(address.pointer(), old_size.min(size))
        };
        Some(moved)
    }

    pub fn reallocate(&self, address: Address, size: usize) -> Result<Address> {
        self.pass_gate()?;
        let (old_size, own_extent) = self.look_up(address)?;
        if size > MAX_SIZE {
            return Err(Error::ImpossibleSize);
        }
        let old = Range { start: address, len: old_size };
        if size <= old_size {
            return Ok(self.shrink(old, own_extent, size));
        }
        let len = self.good_size(size);
        if own_extent.is_some_and(|extent| self.extend(extent, len)) {
            return Ok(address);
        }
        let moved = if self.provider.can_copy() {
            self.allocate_with_headroom(size)
                .map_or_else(|| self.allocate(size, 1).map(|block| block.start), Ok)
        } else {
            Err(Error::NotSupported(
                "the block must move, but the CPU cannot touch this memory and its provider has no copy callback",
            ))
        };
        match moved {
            Ok(moved) => self.move_to(old, moved),
            // Pressure may have cleared the way.
            Err(_)
                if own_extent.is_some_and(|extent| self.extend(extent, self.exact_size(size))) =>
            {
                Ok(address)
            }
            Err(error) => Err(error),
        }
    }

    /// A live block's size, and its extent if it has one to itself.
    fn look_up(&self, address: Address) -> Result<(usize, Option<Ref<Extent>>)> {
        if let Some(size) = self.usable_size_fast(address) {
            return Ok((size, None));
        }
        let is_own = |extent: &Ref<Extent>| matches!(extent.usage(), Some(Usage::Block));
        let found = self
            .arena
            .lock()
            .locate(address)
            .map(|found| (found.block.len, Some(found.extent).filter(is_own)));
        found.map_err(|error| self.blame_other_pool(address, error))
    }

    /// Never fails: a block that cannot be made smaller stays as it is.
    fn shrink(&self, old: Range, own_extent: Option<Ref<Extent>>, size: usize) -> Address {
        let len = self.good_size(size);
        if len >= old.len || self.provider.traits.chunk_per_block {
            return old.start;
        }
        if let Some(extent) = own_extent {
            if let Ok(mut arena) = self.prepared(self.arena.lock()) {
                arena.shrink(extent, len);
            }
            return old.start;
        }
        // Copying on a device costs more than the bytes are worth.
        if suits(old.len, size) || !self.provider.traits.host_accessible {
            return old.start;
        }
        let moved = self.allocate_at_ease(size, self.alignment_mask + 1);
        moved
            .and_then(|block| self.move_to(Range { len: size, ..old }, block.start))
            .unwrap_or(old.start)
    }

    /// Grows a block into the hole after it. Returns whether it did.
    fn extend(&self, extent: Ref<Extent>, len: usize) -> bool {
        let attempt = || {
            let mut arena = self.prepared(self.arena.lock()).ok()?;
            let more = Range { start: extent.range().end(), len: len - extent.range().len };
            let hole = arena.extents().hole_after(extent);
            let is_last = arena.extents().last() == hole.or(Some(extent));
            if self.provider.traits.joins
                && is_last
                && !hole.is_some_and(|hole| hole.range().covers(more))
            {
                arena = self
                    .prepared(self.grow_at_end(arena, &Request::new(more.len, 1)).ok()?.0)
                    .ok()?;
            }
            let hole =
                arena.extents().hole_after(extent).filter(|hole| hole.range().covers(more))?;
            let (mut arena, hole) = self.back(arena, hole, more).ok()?;
            arena.extend(extent, hole, more.len);
            Some(())
        };
        attempt().is_some()
    }

    /// A large block that has outgrown one place is likely to go on growing. Room in proportion to
    /// its size keeps the bytes copied in proportion too.
    fn allocate_with_headroom(&self, size: usize) -> Option<Address> {
        let traits = &self.provider.traits;
        if size <= class::LARGEST || traits.chunk_per_block || !self.is_conceivable(size) {
            return None;
        }
        let len = self.good_size(size);
        // Splitting the largest hole is harmless only where addresses are free.
        let in_the_open = traits.anonymous && self.limit() == usize::MAX;
        let room = if in_the_open { 3 * len } else { len + len / 2 };
        let request = Request { room, in_the_open, ..Request::new(len, self.alignment_mask + 1) };
        self.allocate_extent(request).ok().map(|block| block.start)
    }

    /// Copies `old`, and frees whichever block is not needed any more.
    fn move_to(&self, old: Range, new: Address) -> Result<Address> {
        // SAFETY: two live blocks of this pool, and the new one is at least as long.
        let copied = unsafe { self.provider.copy(old, new) };
        self.discard(if copied.is_ok() { old.start } else { new });
        copied.map(|()| new)
    }
}

/// Whether a block of a slab is large enough for `size`, and not worth leaving for a smaller one.
#[inline(always)]
fn suits(block_size: usize, size: usize) -> bool {
    size <= block_size && block_size <= 2 * size + 16
}
