//! Resizing a block: in place where possible, and otherwise by remapping or copying.

use super::Pool;
use crate::extent::{Found, Need, Request, State, Usage};
use crate::policy::{self, GROWS_AS_EXTENT_FROM};
use pool_base::{Address, Range};
use pool_error::{Cause, Result};
use pool_provider::{Grant, MAX_SIZE};

impl Pool {
    /// Resizes a block of a slab, if that takes no lock and no callback. Cannot panic.
    ///
    /// If the block has moved, the caller must free the old one.
    #[inline(always)]
    pub fn reallocate_fast(&self, address: Address, size: usize) -> Option<Address> {
        let old_size = self.usable_size_fast(address).filter(|_| !self.health().is_halted())?;
        if suits(old_size, size) {
            return Some(address);
        }
        if size >= GROWS_AS_EXTENT_FROM || !self.provider().traits.host_accessible {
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
        if self.health().is_halted() && size <= self.usable_size(address)? {
            return Ok(address);
        }
        self.check_running()?;
        if size > MAX_SIZE {
            return self.live_block(address).and(Err(Cause::ImpossibleSize.into()));
        }
        if let Some(watcher) = &self.watcher {
            return self.reallocate_watched(watcher, address, size);
        }
        let explain = |cause: Cause| self.explain(address, cause.into());
        if let Some(old) = self.blocks.block_of_slab(address) {
            return self.move_to_fit(old.map_err(explain)?, size);
        }
        let (extents, len) = (&self.blocks.extents, self.good_size(size));
        let (found, fits) = extents.fit(address, size, len).map_err(explain)?;
        if !fits {
            return self.grow_extent(found, size, len);
        }
        // The rest of it may be in use on a stream.
        if len < found.range.len && !self.streams.has_use_of(address) {
            extents.shrink(found.range, len);
            extents.loose.take().inspect(|&bytes| self.tell_of_loose(bytes));
        }
        Ok(self.resample(found, size))
    }

    #[inline(never)]
    fn grow_extent(&self, found: Found, size: usize, len: usize) -> Result<Address> {
        let (extents, old) = (&self.blocks.extents, found.range);
        let extend = |len| extents.extend(old, len).then(|| self.resample(found, size));
        let remap = |need| {
            // A stream's work may still be using the old addresses.
            (!self.streams.are_in_use()).then_some(())?;
            let moved = extents.remap(old, len, need, || self.profiler.end(old.start));
            moved.inspect(|&start| self.profiler.count(&self.blocks, start, size))
        };
        if let Some(start) = extend(len).or_else(|| remap(Need::Speed)) {
            return Ok(start);
        }
        // A shortage may have cleared the way, and less may fit.
        self.move_to_fit(old, size).or_else(|error| {
            extend(extents.exact_size(size)).or_else(|| remap(Need::LastResort)).ok_or(error)
        })
    }

    /// To a profile, a block that has changed size is a new one.
    fn resample(&self, Found { range, state, .. }: Found, size: usize) -> Address {
        if state == State::Tracked {
            self.profiler.end(range.start);
        }
        self.profiler.count(&self.blocks, range.start, size);
        range.start
    }

    fn move_to_fit(&self, old: Range, size: usize) -> Result<Address> {
        if size <= old.len {
            // Copying on a device costs more than the bytes are worth.
            let is_worth_it = !suits(old.len, size) && self.provider().traits.host_accessible;
            let smaller = is_worth_it.then(|| self.allocate_from_slab(size, 1)).flatten();
            return smaller
                .map_or(Ok(old.start), |new| self.move_to(Range { len: size, ..old }, new));
        }
        self.check_can_move()?;
        let new =
            self.allocate_with_headroom(size).map_or_else(|| self.allocate_block(size, 1), Ok)?;
        if old.len < policy::MOVED_LAZILY_FROM || !self.is_lazy() {
            return self.move_to(old, new.range.start);
        }
        // If the new block was resident already, dropping the old one would not lower the peak.
        let drops_old = old.len >= policy::REMAPPED_FROM && new.dirty < old.len;
        // SAFETY: two live blocks of this pool, and the old one is freed next.
        unsafe { self.move_lazily(old, new.range.start, new.dirty, drops_old) };
        self.discard(old.start);
        if drops_old && self.provider().traits.purges {
            self.health().defer(self.blocks.extents.purge_hole_over(old));
        }
        Ok(new.range.start)
    }

    pub(super) fn check_can_move(&self) -> Result<()> {
        let cause = "the block must move, but the CPU cannot touch this memory and its provider has no copy callback";
        if self.provider().can_copy() { Ok(()) } else { Err(Cause::NotSupported(cause).into()) }
    }

    /// A block that has outgrown one place is likely to go on growing. Room in proportion to its
    /// size keeps the bytes copied in proportion too.
    fn allocate_with_headroom(&self, size: usize) -> Option<Grant> {
        let (extents, traits) = (&self.blocks.extents, &self.provider().traits);
        if size < GROWS_AS_EXTENT_FROM || traits.chunk_per_block || !extents.is_conceivable(size) {
            return None;
        }
        // Gaps are harmless only where addresses are free.
        let is_roomy = traits.anonymous && extents.limit() == usize::MAX;
        let (len, affordable) =
            (self.good_size(size), if is_roomy { extents.totals().headroom_left() / 2 } else { 0 });
        let headroom = (affordable / len).min(policy::HEADROOM_MULTIPLE) * len;
        let room = match headroom {
            0 if size <= policy::LARGEST_CLASS => return None,
            0 => len + len / 2,
            _ => len + headroom,
        };
        let usage = Usage::Block { state: State::Live, headroom, is_cleared: false };
        self.decay_in_allocation();
        let request = Request { room, ..Request::new(len, traits.min_alignment, usage) };
        let block = self.place(&request, None).ok()?;
        self.profiler.count(&self.blocks, block.range.start, size);
        Some(block)
    }

    /// Copies `old`, and frees whichever block is not needed any more.
    pub(super) fn move_to(&self, old: Range, new: Address) -> Result<Address> {
        // SAFETY: two live blocks of this pool, and the new one is at least as long.
        unsafe { self.provider().copy(old, new) }.inspect_err(|_| self.discard(new))?;
        self.discard(old.start);
        Ok(new)
    }
}

/// Whether a block of a slab is large enough for `size`, and not worth leaving for a smaller one.
fn suits(block_size: usize, size: usize) -> bool {
    size <= block_size && block_size <= 2 * size + 16
}
