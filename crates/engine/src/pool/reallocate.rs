//! Resizing a block: in place where possible, and otherwise by remapping or copying.
//!
//! A resize that takes more than one step *claims* its block first, so that a free which comes
//! meanwhile is refused. The claim ends with the block's state as it was, or with its free.

use super::Pool;
use super::allocate::{Callbacks, Wanted};
use crate::extent::{Fit, Found, Home, Need, Request, State, Usage};
use crate::policy::{self, GROWS_AS_EXTENT_FROM, RACKED};
use crate::slab::{self, Claimed};
use pool_base::sys::memory;
use pool_base::{Address, Range};
use pool_error::{Cause, Result};
use pool_provider::{Grant, MAX_SIZE};

impl Pool {
    /// Resizes a block of a slab, if that takes no lock and no callback. Cannot panic.
    #[inline(always)]
    pub fn reallocate_fast(&self, address: Address, size: usize) -> Option<Address> {
        let old = self.blocks.live_unlocked(address).filter(|_| !self.health().is_halted())?;
        if suits(old.size, size) {
            return Some(address);
        }
        if size >= GROWS_AS_EXTENT_FROM || !self.provider().traits.host_accessible {
            return None;
        }
        let (len, moved) = (old.size.min(size), self.allocate_fast(size)?);
        let claim = Claimed::new(old);
        // SAFETY: two live blocks of host memory, each at least that long.
        unsafe { moved.pointer::<u8>().copy_from_nonoverlapping(address.pointer(), len) };
        if claim.is_some_and(Claimed::free) {
            return Some(moved);
        }
        // Another thread has freed it, as the slow path will say.
        // SAFETY: a block of a slab of this pool's, which nobody else has seen.
        unsafe { slab::free_unseen(self.blocks.caches.name(), moved) };
        None
    }

    /// `alignment` is a power of two.
    pub fn reallocate(&self, address: Address, size: usize, alignment: usize) -> Result<Address> {
        let is_aligned = address.padding_to(alignment) == 0;
        // Shrinking never fails, and takes nothing from a provider that has died.
        if self.health().is_halted() && is_aligned && size <= self.usable_size(address)? {
            return Ok(address);
        }
        self.check_running()?;
        if size > MAX_SIZE {
            return self.live_block(address).and(Err(Cause::ImpossibleSize.into()));
        }
        let wanted = self.want(size, alignment);
        let explain = |cause: Cause| self.explain(address, cause.into());
        let old = if self.watcher.is_some() || !is_aligned || self.blocks.is_in_slab(address) {
            self.blocks.set_state(address, State::Claimed).map_err(explain)?
        } else {
            match self.blocks.fit(address, size, self.good_size(size)).map_err(explain)? {
                Fit::Done(found) => {
                    self.tell_of_loose_extents();
                    return Ok(self.resample(found, size));
                }
                Fit::Claimed(found) => found,
            }
        };
        let resized = match &self.watcher {
            Some(watcher) => self.reallocate_watched(watcher, old, &wanted),
            None if old.is_in_slab() || !is_aligned => self.move_to_fit(old, &wanted),
            None => self.resize_extent(old, &wanted),
        };
        match resized {
            Ok(Resized::Moved(start)) => Ok(start),
            Ok(Resized::InPlace) => {
                self.blocks.end_claim(old, old.state).map_err(explain)?;
                let is_new_to_a_profile = !old.is_in_slab() && self.watcher.is_none();
                Ok(if is_new_to_a_profile { self.resample(old, size) } else { address })
            }
            Err(error) => self.blocks.end_claim(old, old.state).map_err(explain).and(Err(error)),
        }
    }

    #[inline(never)]
    fn resize_extent(&self, old: Found, wanted: &Wanted) -> Result<Resized> {
        let (extents, len) = (&self.blocks.extents, self.good_size(wanted.size));
        if old.home == Home::Rack {
            // On a device, growing in place in the arena is worth more than the rack is.
            let within_rack =
                || self.move_to_fit(old, &Wanted { callbacks: Callbacks::None, ..*wanted });
            if let Some(Ok(moved)) = self.provider().traits.host_accessible.then(within_rack) {
                return Ok(moved);
            }
            self.blocks.caches.close_own_rack(extents);
        }
        if wanted.size <= old.range.len {
            // The rest of it may be in use on a stream.
            if !self.streams.has_use_of(old.range.start) {
                extents.shrink(old.range, len);
                self.tell_of_loose_extents();
            }
            return Ok(Resized::InPlace);
        }
        let extend = |len| extents.extend(old.range.start, len).then_some(Resized::InPlace);
        let remap = |need| self.remap(old.range, len, wanted, need).map(Resized::Moved);
        // No pool's callback is asked until growing in place has failed too.
        let (mut callbacks, mut graph_wait) = (Callbacks::None, self.streams.begin_graph_wait());
        loop {
            if let Some(resized) = extend(len).or_else(|| remap(Need::Speed)) {
                return Ok(resized);
            }
            let error = match self.move_to_fit(old, &Wanted { callbacks, ..*wanted }) {
                Err(error) => error,
                moved => return moved,
            };
            // A shortage may have cleared the way, and less may fit.
            let exact = extents.exact_size(wanted.size);
            if let Some(resized) = extend(exact).or_else(|| remap(Need::LastResort)) {
                return Ok(resized);
            }
            callbacks = if callbacks == Callbacks::None && self.is_outer_shortage(&error) {
                Callbacks::Outer
            } else if error.is_shortage()
                && (self.host_wants_retry(wanted, error.code())
                    || self.streams.await_graph_end(&self.blocks, &mut graph_wait))
            {
                Callbacks::None
            } else {
                return Err(error);
            };
        }
    }

    fn remap(&self, old: Range, len: usize, wanted: &Wanted, need: Need) -> Option<Address> {
        // A stream's work may still be using the old addresses.
        let may_move = old.len >= policy::REMAPPED_FROM
            && !self.streams.are_in_use()
            && wanted.alignment <= memory::page_size();
        may_move.then_some(())?;
        let moved = self.blocks.extents.remap(old, len, need, || self.profiler.end(old.start));
        moved.inspect(|&start| self.profiler.count(&self.blocks, start, wanted.size))
    }

    /// To a profile, a block that has changed size is a new one.
    fn resample(&self, Found { range, state, .. }: Found, size: usize) -> Address {
        if state == State::Tracked {
            self.profiler.end(range.start);
        }
        self.profiler.count(&self.blocks, range.start, size);
        range.start
    }

    fn move_to_fit(&self, old: Found, wanted: &Wanted) -> Result<Resized> {
        let (Wanted { size, alignment, .. }, from) = (*wanted, old.range);
        if size <= from.len && from.start.padding_to(alignment) == 0 {
            // Copying on a device costs more than the bytes are worth.
            let is_worth_it = !suits(from.len, size) && self.provider().traits.host_accessible;
            let smaller = is_worth_it.then(|| self.allocate_from_slab(size, alignment)).flatten();
            return smaller.map_or(Ok(Resized::InPlace), |new| self.move_to(old, size, new));
        }
        self.check_can_move()?;
        let new =
            self.allocate_with_headroom(wanted).map_or_else(|| self.allocate_block(wanted), Ok)?;
        let kept = Range { len: from.len.min(size), ..from };
        if kept.len < policy::MOVED_LAZILY_FROM || !self.is_lazy() {
            return self.move_to(old, kept.len, new.range.start);
        }
        // If the new block was resident already, dropping the old one would not lower the peak.
        let drops_old = new.dirty < kept.len
            && (kept.len >= policy::REMAPPED_FROM
                || kept.len >= policy::DROPPED_FROM && self.blocks.extents.is_rare_cut(kept.len));
        // SAFETY: two live blocks of this pool, and the old one is claimed and is freed next.
        unsafe { self.move_lazily(kept, new.range.start, new.dirty, drops_old) };
        let moved = self.end_move(old, new.range.start);
        if drops_old && self.provider().traits.purges {
            self.health().defer(self.blocks.extents.purge_hole_over(from));
        }
        moved
    }

    pub(super) fn check_can_move(&self) -> Result<()> {
        let cause = "the block must move, but the CPU cannot touch this memory and its provider has no copy callback";
        if self.provider().can_copy() { Ok(()) } else { Err(Cause::NotSupported(cause).into()) }
    }

    /// A block that has outgrown one place is likely to go on growing. Room in proportion to its
    /// size keeps the bytes copied in proportion too.
    fn allocate_with_headroom(&self, &Wanted { size, alignment, .. }: &Wanted) -> Option<Grant> {
        let (extents, traits) = (&self.blocks.extents, &self.provider().traits);
        if size < GROWS_AS_EXTENT_FROM || traits.chunk_per_block || !extents.is_conceivable(size) {
            return None;
        }
        let len = self.good_size(size);
        let racked = self.blocks.caches.take_racked_roomy(len, alignment, extents);
        let block = match racked {
            Some(start) => Grant { range: Range { start, len }, dirty: len },
            None => self.place_with_headroom(size, len, alignment)?,
        };
        self.profiler.count(&self.blocks, block.range.start, size);
        Some(block)
    }

    fn place_with_headroom(&self, size: usize, len: usize, alignment: usize) -> Option<Grant> {
        let (extents, traits) = (&self.blocks.extents, &self.provider().traits);
        // Gaps are harmless only where addresses are free.
        let is_roomy = traits.anonymous && extents.limit() == usize::MAX;
        let affordable = if is_roomy { extents.totals().headroom_left() / 2 } else { 0 };
        let headroom = (affordable / len).min(policy::HEADROOM_MULTIPLE) * len;
        let room = match headroom {
            0 if size <= policy::LARGEST_CLASS => return None,
            0 => len + len / 2,
            _ => len + headroom,
        };
        let usage = Usage::Block { state: State::Live, headroom, is_cleared: false };
        self.decay_in_allocation();
        let request = Request::new(len, alignment, usage);
        self.place(&Request { room, has_missed_rack: RACKED.contains(&len), ..request }, None).ok()
    }

    /// Copies the first `len` bytes of a claimed block, and frees whichever is not needed any more.
    pub(super) fn move_to(&self, old: Found, len: usize, new: Address) -> Result<Resized> {
        // SAFETY: two live blocks of this pool, each at least that long.
        unsafe { self.provider().copy(Range { len, ..old.range }, new) }
            .inspect_err(|_| self.discard(new))?;
        self.end_move(old, new)
    }

    fn end_move(&self, old: Found, new: Address) -> Result<Resized> {
        self.free_claimed(old).inspect_err(|_| self.discard(new))?;
        Ok(Resized::Moved(new))
    }
}

pub(super) enum Resized {
    /// The block is still claimed.
    InPlace,
    Moved(Address),
}

/// Whether a block of a slab is large enough for `size`, and not worth leaving for a smaller one.
fn suits(block_size: usize, size: usize) -> bool {
    size <= block_size && block_size <= 2 * size + 16
}
