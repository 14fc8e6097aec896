//! Changes the length of an extent where it lies.

use super::arena::Extent;
use super::{Extents, Fill, Found, Request, State, Usage};
use pool_base::records::{HeapFull, Side};
use pool_base::{Address, Range};
use pool_error::{Cause, Result};

/// With the block as it was.
pub enum Fit {
    Done(Found),
    /// There is more to do, so the caller has claimed it.
    Claimed(Found),
}

impl Extents {
    /// Makes the live block that starts at `address` hold `size` bytes, and be no longer than `len`,
    /// if that takes one step and no more memory.
    #[inline(always)]
    pub fn fit(&self, address: Address, size: usize, len: usize) -> Result<Fit, Cause> {
        let mut arena = self.arena.lock();
        let (mut extent, found) = arena.edit_block(address)?;
        if (size..=len).contains(&found.range.len) {
            return Ok(Fit::Done(found));
        }
        let more = Range { start: found.range.end(), len: len.saturating_sub(found.range.len) };
        if more.len > 0 && has_room_after(&extent, more.len) && extent.chunk().is_backed(more) {
            self.note_if_untouched(&mut extent, more, Fill::Unknown);
            extent.extend(more.len);
            return Ok(Fit::Done(found));
        }
        extent.set_state(State::Claimed);
        Ok(Fit::Claimed(found))
    }

    /// Grows a claimed block to `len` in place, with more memory if need be. Returns whether it did.
    #[cold]
    pub fn extend(&self, start: Address, len: usize) -> bool {
        let block = self.arena.lock().edit(start).range();
        if len <= block.len {
            return true;
        }
        let more = Range { start: block.end(), len: len - block.len };
        let mut may_join = self.provider.traits.joins;
        let extended = self.books.retry(|| {
            self.check_not_halted()?;
            let mut arena = self.arena.lock();
            let is_at_end = arena.extents().last().is_some_and(|last| {
                last.range() == block || last.usage().is_none() && last.range().start == more.start
            });
            let has_room = has_room_after(&arena.edit(block.start), more.len);
            if !has_room && is_at_end && std::mem::take(&mut may_join) {
                drop(arena);
                arena = self.grow_at_end(&Request::new(more.len, 1, Usage::LIVE))?.0;
            }
            if !has_room_after(&arena.edit(block.start), more.len) {
                return Ok(false);
            }
            let mut arena = self.back(arena, more, Fill::Unknown)?;
            let mut extent = arena.edit(block.start);
            self.note_if_untouched(&mut extent, more, Fill::Unknown);
            extent.extend(more.len);
            Ok(true)
        });
        extended.unwrap_or(false)
    }

    /// Cuts a claimed block down to `len`. One that cannot be made smaller stays as it is. A large cut
    /// of host memory goes back at once, unless such cuts keep coming.
    pub fn shrink(&self, block: Range, len: usize) {
        let (traits, cut) = (&self.provider.traits, Range::between(block.start + len, block.end()));
        if traits.chunk_per_block {
            return;
        }
        let should_purge = self.books.retry(|| {
            let mut arena = self.arena.lock();
            let mut extent = arena.edit(block.start);
            let spares = extent.spares(self.books.heap)?;
            extent.shrink(spares, len);
            let is_rare = arena.accounts.is_rare_cut(cut.len);
            let should_purge = is_rare && traits.purges && traits.host_accessible;
            self.loose.add(arena.accounts.loosen(if should_purge { 0 } else { cut.len }));
            Ok(should_purge)
        });
        if should_purge.unwrap_or(false) {
            self.books.health.defer(self.purge_hole_over(cut));
        }
    }

    /// The same question for a block that moves.
    pub fn is_rare_cut(&self, bytes: usize) -> bool {
        self.arena.lock().accounts.is_rare_cut(bytes)
    }

    /// Releases all but the first `len` bytes of a slab. If it can, `first` runs before that.
    pub fn truncate(
        &self,
        start: Address,
        len: usize,
        first: impl FnOnce(),
    ) -> Result<(), HeapFull> {
        let mut arena = self.arena.lock();
        let mut extent = arena.edit(start);
        let spares = extent.spares(self.books.heap)?;
        first();
        extent.shrink(spares, len);
        Ok(())
    }

    /// Makes the first `len` bytes of a pending extent a live block.
    pub fn revive_first(&self, start: Address, len: usize) -> Result<(), HeapFull> {
        let mut arena = self.arena.lock();
        let mut extent = arena.edit(start);
        let spares = extent.spares(self.books.heap)?;
        extent.divide(spares, len, Usage::LIVE);
        Ok(())
    }

    /// A pending extent takes in the pending neighbours that `gives_up` agrees to. It takes in
    /// backed holes shorter than itself or than `sliver` too, which would keep those apart for good.
    pub fn merge_pending(
        &self,
        start: Address,
        sliver: usize,
        mut gives_up: impl FnMut(Range) -> bool,
    ) -> Range {
        let mut arena = self.arena.lock();
        let mut extent = arena.edit(start);
        let mut may_merge = |extent: &Extent, side| {
            extent.neighbour(side).is_some_and(|other| match other.usage() {
                Some(usage) => usage == Usage::PENDING && gives_up(other.range()),
                None => {
                    other.range().len < sliver.max(extent.range().len)
                        && other.region().data().is_backed(other.range())
                }
            })
        };
        while let Some(side) =
            [Side::Before, Side::After].into_iter().find(|&side| may_merge(&extent, side))
        {
            extent.absorb(side);
        }
        extent.range()
    }

    /// If `request` would have to back the hole that it gets: the pending extent just before that.
    pub fn pending_before_hole(&self, request: &Request) -> Option<Range> {
        let mut arena = self.arena.lock();
        let hole = request.choose_hole(&mut arena)?;
        let before = hole.neighbour(Side::Before)?;
        let is_worth_it = request.backed_place_in(&hole).is_none();
        (is_worth_it && before.usage() == Some(Usage::PENDING)).then(|| before.range())
    }
}

#[inline(always)]
fn has_room_after(extent: &Extent, more: usize) -> bool {
    let after = extent.neighbour(Side::After);
    after.is_some_and(|hole| hole.usage().is_none() && hole.range().len >= more)
}
