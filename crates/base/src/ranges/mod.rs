//! A best-fit allocator of address ranges, exact to the byte, that never touches them.
//!
//! Spans tile each region. A span is in use or is a hole, and two holes of one region are never
//! neighbours. Spans' cells belong to whatever lock guards the [`Ranges`].

mod by_address;
mod by_size;

use super::{Address, Heap, HeapFull, Range, Ref, TreeLinks};
use by_address::ByAddress;
use by_size::BySize;
use std::cell::Cell;
use std::ptr::NonNull;

/// A range of region `R`, and what it is used for.
#[repr(C)]
pub struct Span<R, U> {
    // All that a search by address reads is in the first cache line.
    range: Cell<Range>,
    by_address: by_address::Links<R, U>,
    pub region: R,
    by_size: TreeLinks<Self>,
    usage: Cell<Option<U>>,
}

impl<R, U: Copy> Span<R, U> {
    pub fn range(&self) -> Range {
        self.range.get()
    }

    /// `None` for a hole.
    pub fn usage(&self) -> Option<U> {
        self.usage.get()
    }

    pub fn change_usage(&self, usage: U) {
        let previous = self.usage.replace(Some(usage));
        debug_assert!(previous.is_some());
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Search {
    /// Tries a few holes that may be too misaligned, then one that surely is not.
    Quick,
    Exhaustive,
}

/// Bounds a search among holes that are long enough but misaligned.
const QUICK_TRIES: usize = 8;
/// Carving a hole's middle makes two more spans, and no change makes more.
const SPARES: usize = 2;

pub struct Ranges<R, U> {
    spans: ByAddress<R, U>,
    holes: BySize<R, U>,
    /// Room for spans, so that no change fails half done.
    spares: [Option<NonNull<Span<R, U>>>; SPARES],
}

// SAFETY: the spares are owned, and the rest is `Ref`s.
unsafe impl<R, U> Send for Ranges<R, U> {}

impl<R: Copy + PartialEq, U: Copy> Ranges<R, U> {
    pub const fn new() -> Self {
        Self { spans: ByAddress::new(), holes: BySize::new(), spares: [None; SPARES] }
    }

    /// Must come before each `add`, `carve`, `divide` or `shrink`.
    #[inline]
    pub fn prepare(&mut self, heap: &mut Heap) -> Result<(), HeapFull> {
        for spare in self.spares.iter_mut().filter(|spare| spare.is_none()) {
            *spare = Some(heap.reserve()?);
        }
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = Ref<Span<R, U>>> + use<R, U> {
        std::iter::successors(self.spans.first.get(), |span| span.by_address.next.get())
    }

    #[inline]
    pub fn find(&self, address: Address) -> Option<Ref<Span<R, U>>> {
        self.first_from(address).filter(|span| span.range().contains(address))
    }

    /// The span that holds `address`, or else the next one.
    pub fn first_from(&self, address: Address) -> Option<Ref<Span<R, U>>> {
        self.spans.first_from(address)
    }

    pub fn after(&self, span: Ref<Span<R, U>>) -> Option<Ref<Span<R, U>>> {
        span.by_address.next.get()
    }

    pub fn last(&self) -> Option<Ref<Span<R, U>>> {
        self.spans.last.get()
    }

    pub fn largest_hole(&self) -> Option<Ref<Span<R, U>>> {
        self.holes.at_most(Range { start: Address(0), len: usize::MAX })
    }

    /// The largest hole that sorts, by length and then address, no later than `bound`.
    pub fn largest_hole_up_to(&self, bound: Range) -> Option<Ref<Span<R, U>>> {
        self.holes.at_most(bound)
    }

    /// The smallest hole that holds `len` aligned bytes, and where.
    #[inline(always)]
    pub fn best_fit(
        &self,
        len: usize,
        alignment: usize,
        search: Search,
    ) -> Option<(Ref<Span<R, U>>, Range)> {
        let fit = |hole: Ref<Span<R, U>>| Some((hole, hole.range().fit(len, alignment)?));
        let tries = if search == Search::Quick { QUICK_TRIES } else { usize::MAX };
        let mut hole = self.holes_at_least(len)?;
        for _ in 0..tries {
            if let Some(found) = fit(hole) {
                return Some(found);
            }
            hole = self.holes.next(hole)?;
        }
        fit(self.holes_at_least(len.saturating_add(alignment - 1))?)
    }

    /// Every hole of at least `len` bytes, smallest first.
    pub fn holes_from(&self, len: usize) -> impl Iterator<Item = Ref<Span<R, U>>> {
        std::iter::successors(self.holes_at_least(len), |&hole| self.holes.next(hole))
    }

    pub fn hole_after(&self, span: Ref<Span<R, U>>) -> Option<Ref<Span<R, U>>> {
        self.after(span).filter(|next| Self::is_hole_in(*next, span.region))
    }

    /// The spans of its region just before it and just after it, in that order.
    pub fn neighbours(
        &self,
        span: Ref<Span<R, U>>,
    ) -> impl Iterator<Item = Ref<Span<R, U>>> + use<R, U> {
        let both = [span.by_address.previous.get(), self.after(span)];
        both.into_iter().flatten().filter(move |other| other.region == span.region)
    }

    /// Adds free addresses, which start a region or continue it. Returns the hole that has them.
    pub fn add(&mut self, heap: &mut Heap, region: R, range: Range) -> Ref<Span<R, U>> {
        let span = self.new_span(region, range);
        self.spans.insert(span);
        self.merge(heap, span)
    }

    /// Puts `part` of a hole to use.
    #[inline(always)]
    pub fn carve(&mut self, hole: Ref<Span<R, U>>, part: Range, usage: U) -> Ref<Span<R, U>> {
        debug_assert!(hole.usage().is_none() && hole.range().covers(part) && part.len > 0);
        self.holes.remove(hole);
        let mut span = hole;
        if part.start > hole.range().start {
            span = self.split(hole, part.start);
            self.holes.insert(hole);
        }
        if part.end() < span.range().end() {
            let rest = self.split(span, part.end());
            self.holes.insert(rest);
        }
        span.usage.set(Some(usage));
        span
    }

    /// Makes a span a hole, and returns the hole that it became part of.
    ///
    /// The span, and the holes beside it, must not be used again.
    pub fn release(&mut self, heap: &mut Heap, span: Ref<Span<R, U>>) -> Ref<Span<R, U>> {
        let usage = span.usage.take();
        debug_assert!(usage.is_some());
        self.merge(heap, span)
    }

    /// Releases all but the first `len` bytes of a span.
    pub fn shrink(&mut self, heap: &mut Heap, span: Ref<Span<R, U>>, len: usize) {
        let rest = self.split(span, span.range().start + len);
        self.merge(heap, rest);
    }

    /// Ends a span in use after `len` bytes, and returns the rest, which has the same usage.
    pub fn divide(&mut self, span: Ref<Span<R, U>>, len: usize) -> Ref<Span<R, U>> {
        let rest = self.split(span, span.range().start + len);
        rest.usage.set(span.usage());
        rest
    }

    /// Makes a neighbour, in use or not, part of a span in use. It must not be used again.
    pub fn absorb(&mut self, heap: &mut Heap, span: Ref<Span<R, U>>, neighbour: Ref<Span<R, U>>) {
        let (own, other) = (span.range(), neighbour.range());
        match neighbour.usage() {
            None => self.remove_hole(heap, neighbour),
            Some(_) => self.discard(heap, neighbour),
        }
        span.range.set(Range { start: own.start.min(other.start), len: own.len + other.len });
    }

    /// Moves the first `more` bytes of `hole` into the span before it.
    #[inline(always)]
    pub fn extend(
        &mut self,
        heap: &mut Heap,
        span: Ref<Span<R, U>>,
        hole: Ref<Span<R, U>>,
        more: usize,
    ) {
        let (Range { start, len }, room) = (span.range(), hole.range());
        span.range.set(Range { start, len: len + more });
        if more == room.len {
            return self.remove_hole(heap, hole);
        }
        self.holes.remove(hole);
        hole.range.set(Range::between(room.start + more, room.end()));
        self.holes.insert(hole);
    }

    /// Forgets a hole's addresses. The hole must not be used again.
    pub fn remove_hole(&mut self, heap: &mut Heap, hole: Ref<Span<R, U>>) {
        self.holes.remove(hole);
        self.discard(heap, hole);
    }

    /// Frees every span.
    pub fn clear(&mut self, heap: &mut Heap) {
        while let Some(span) = self.spans.first.get() {
            self.discard(heap, span);
        }
        self.holes = BySize::new();
        for spare in self.spares.iter_mut().filter_map(Option::take) {
            // SAFETY: a spare is the heap's, and nothing else points to it.
            unsafe { heap.delete(Ref::new(spare)) };
        }
    }

    fn holes_at_least(&self, len: usize) -> Option<Ref<Span<R, U>>> {
        self.holes.at_least(Range { start: Address(0), len })
    }

    fn is_hole_in(span: Ref<Span<R, U>>, region: R) -> bool {
        span.usage().is_none() && span.region == region
    }

    /// Files a span that has just become free, joined with the holes beside it.
    #[inline(always)]
    fn merge(&mut self, heap: &mut Heap, mut hole: Ref<Span<R, U>>) -> Ref<Span<R, U>> {
        let mut end = hole.range().end();
        if let Some(after) = self.hole_after(hole) {
            end = after.range().end();
            self.remove_hole(heap, after);
        }
        if let Some(before) = hole.by_address.previous.get()
            && Self::is_hole_in(before, hole.region)
        {
            self.holes.remove(before);
            self.discard(heap, hole);
            hole = before;
        }
        hole.range.set(Range::between(hole.range().start, end));
        self.holes.insert(hole);
        hole
    }

    /// Ends `span` at `boundary`, and returns the rest: free, but not yet filed as a hole.
    #[inline(always)]
    fn split(&mut self, span: Ref<Span<R, U>>, boundary: Address) -> Ref<Span<R, U>> {
        let whole = span.range();
        let rest = self.new_span(span.region, Range::between(boundary, whole.end()));
        span.range.set(Range::between(whole.start, boundary));
        self.spans.insert_after(span, rest);
        rest
    }

    #[inline(always)]
    fn new_span(&mut self, region: R, range: Range) -> Ref<Span<R, U>> {
        let place = self.spares.iter_mut().find_map(Option::take).expect("`prepare` came first");
        let span = Span {
            range: Cell::new(range),
            by_address: by_address::Links::new(),
            by_size: TreeLinks::new(),
            region,
            usage: Cell::new(None),
        };
        // SAFETY: a spare is unused room for a span.
        unsafe {
            place.write(span);
            Ref::new(place)
        }
    }

    #[inline(always)]
    fn discard(&mut self, heap: &mut Heap, span: Ref<Span<R, U>>) {
        self.spans.remove(span);
        match self.spares.iter_mut().find(|spare| spare.is_none()) {
            Some(spare) => *spare = NonNull::new(span.as_ptr()),
            // SAFETY: it is in neither order, and the public methods tell callers to let go of it.
            None => unsafe { heap.delete(span) },
        }
    }
}

#[cfg(test)]
mod tests;
