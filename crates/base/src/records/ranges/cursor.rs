//! Every change to a span.
//!
//! A cursor borrows all the ranges, so no reference to a span outlives a change that may free it.

use super::{Ranges, Span, Spares};
use crate::records::link::Link;
use crate::records::{Heap, HeapFull};
use crate::{Address, Range};
use std::ops::Deref;

#[derive(Clone, Copy)]
pub enum Side {
    Before,
    After,
}

pub struct Cursor<'a, R, U: Copy> {
    ranges: &'a mut Ranges<R, U>,
    span: Link<Span<R, U>>,
}

impl<R, U: Copy> Deref for Cursor<'_, R, U> {
    type Target = Span<R, U>;

    #[inline(always)]
    fn deref(&self) -> &Span<R, U> {
        &self.span
    }
}

impl<'a, R, U: Copy> Cursor<'a, R, U> {
    #[inline(always)]
    pub(super) fn new(ranges: &'a mut Ranges<R, U>, span: Link<Span<R, U>>) -> Self {
        Self { ranges, span }
    }

    #[inline(always)]
    pub fn spares(&mut self, heap: &Heap) -> Result<Spares<R, U>, HeapFull> {
        self.ranges.spares(heap)
    }

    #[inline(always)]
    pub fn region_data(&mut self) -> &mut R {
        // SAFETY: the cursor is the only way to the ranges, and it is borrowed.
        unsafe { &mut *self.span.region.data.get() }
    }

    /// At the next span, of whatever region.
    pub fn into_next(self) -> Option<Self> {
        Some(Self { span: self.span.by_address.next.get()?, ..self })
    }

    /// For a span that is in use.
    #[inline(always)]
    pub fn set_usage(&mut self, usage: U) {
        assert!(self.usage.replace(Some(usage)).is_some());
    }

    /// Puts `part` of a hole to use, and moves to it.
    #[inline(always)]
    pub fn carve(&mut self, spares: Spares<R, U>, part: Range, usage: U) {
        debug_assert!(self.range().covers(part) && part.len > 0);
        self.ranges.restock(spares);
        self.unfile();
        if part.start > self.range().start {
            let rest = self.split(part.start);
            self.ranges.holes.insert(std::mem::replace(&mut self.span, rest));
        }
        if part.end() < self.range().end() {
            let rest = self.split(part.end());
            self.ranges.holes.insert(rest);
        }
        self.usage.set(Some(usage));
    }

    /// Puts all of a hole to use, which takes no bookkeeping.
    pub fn occupy(&mut self, usage: U) {
        self.unfile();
        self.usage.set(Some(usage));
    }

    /// Frees a span that is in use, and moves to the hole that it has become part of.
    #[inline(always)]
    pub fn release(&mut self) {
        assert!(self.usage.take().is_some());
        self.merge();
    }

    /// Ends a span in use after `len` bytes, and moves to the rest, which has the same usage.
    pub fn divide(&mut self, spares: Spares<R, U>, len: usize) {
        let usage = self.usage();
        assert!(usage.is_some() && 0 < len && len < self.range().len);
        self.ranges.restock(spares);
        self.span = self.split(self.range().start + len);
        self.usage.set(usage);
    }

    /// Moves the first `more` bytes of the hole after a span in use into that span.
    #[inline(always)]
    pub fn extend(&mut self, more: usize) {
        let hole = self.hole_at(Side::After).expect("there is a hole to grow into");
        let (Range { start, len }, room) = (self.range(), hole.range());
        if more == room.len {
            return self.absorb(Side::After);
        }
        self.ranges.holes.remove(hole);
        self.span.range.set(Range { start, len: len + more });
        hole.range.set(Range::between(room.start + more, room.end()));
        self.ranges.holes.insert(hole);
    }

    /// Makes the neighbour of a span in use, whether a hole or not, part of that span.
    pub fn absorb(&mut self, side: Side) {
        assert!(self.usage().is_some());
        let neighbour = self.link_to(side).expect("there is a neighbour to take in");
        let (own, other) = (self.range(), neighbour.range());
        if neighbour.usage().is_none() {
            self.ranges.holes.remove(neighbour);
        }
        // SAFETY: it is not among the holes now, and the cursor is not at it.
        unsafe { self.ranges.discard(neighbour) };
        self.span.range.set(Range { start: own.start.min(other.start), len: own.len + other.len });
    }

    /// At a region's last span: adds the `len` free bytes that follow, and moves to their hole.
    pub fn lengthen_region(&mut self, spares: Spares<R, U>, len: usize) {
        let (region, whole) = (self.region, self.region.range());
        assert!(self.range().end() == whole.end());
        self.ranges.restock(spares);
        region.range.set(Range { len: whole.len + len, ..whole });
        let added = self.ranges.new_span(region, Range { start: whole.end(), len });
        self.ranges.spans.insert_after(self.span, added);
        self.span = added;
        self.merge();
    }

    /// At a hole that is the last of a region's spans but not the first: forgets its last `len` bytes.
    pub fn shorten_region(self, len: usize) {
        let (hole, region) = (self.range(), self.region);
        assert!(self.usage().is_none() && self.link_to(Side::Before).is_some());
        assert!(hole.end() == region.range().end() && len <= hole.len);
        region.range.set(Range { len: region.range().len - len, ..region.range() });
        self.ranges.holes.remove(self.span);
        if len == hole.len {
            // SAFETY: it is not among the holes now, and the cursor ends here.
            return unsafe { self.ranges.discard(self.span) };
        }
        self.span.range.set(Range { len: hole.len - len, ..hole });
        self.ranges.holes.insert(self.span);
    }

    /// At the hole that is all of a region: forgets the region.
    pub fn remove_region(self) -> R {
        let region = self.region;
        // Safe calls with wrong ranges can make a region look unused, but cannot hide a neighbour.
        let is_alone = self.link_to(Side::Before).or(self.link_to(Side::After)).is_none();
        assert!(region.is_unused() && is_alone);
        self.ranges.holes.remove(self.span);
        self.ranges.regions.remove(region);
        // SAFETY: the cursor ends here, and that hole was the region's only span.
        unsafe {
            self.ranges.discard(self.span);
            region.into_owned().into_parts().0.data.into_inner()
        }
    }

    /// Takes a hole out of the order of holes, on its way to being used.
    #[inline(always)]
    fn unfile(&mut self) {
        assert!(self.usage().is_none());
        self.ranges.holes.remove(self.span);
        if self.region.is_unused.replace(false) {
            self.ranges.regions.remove(self.region);
            self.ranges.regions.push_back(self.region);
        }
    }

    /// Ends the span at `boundary`, and returns the rest: free, but not yet filed as a hole.
    #[inline(always)]
    fn split(&mut self, boundary: Address) -> Link<Span<R, U>> {
        let whole = self.range();
        let rest = self.ranges.new_span(self.region, Range::between(boundary, whole.end()));
        self.span.range.set(Range::between(whole.start, boundary));
        self.ranges.spans.insert_after(self.span, rest);
        rest
    }

    /// Files a span that has just become free, joined with the holes beside it.
    #[inline(always)]
    fn merge(&mut self) {
        let mut end = self.range().end();
        if let Some(after) = self.hole_at(Side::After) {
            end = after.range().end();
            self.ranges.holes.remove(after);
            // SAFETY: it is not among the holes now, and the cursor is not at it.
            unsafe { self.ranges.discard(after) };
        }
        if let Some(before) = self.hole_at(Side::Before) {
            self.ranges.holes.remove(before);
            // SAFETY: it was never filed, and the cursor leaves it.
            unsafe { self.ranges.discard(std::mem::replace(&mut self.span, before)) };
        }
        self.span.range.set(Range::between(self.range().start, end));
        self.ranges.holes.insert(self.span);
        if self.range() == self.region.range() && !self.region.is_unused.replace(true) {
            self.ranges.regions.remove(self.region);
            self.ranges.regions.push_front(self.region);
        }
    }
}
