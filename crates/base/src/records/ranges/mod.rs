//! A best-fit allocator of address ranges, exact to the byte, that never touches them.
//!
//! Spans tile each region. A span is in use or is a hole, and two holes of one region are never
//! neighbours. A search gives a reference to look at, or a [`Cursor`] to change things through.

mod by_address;
mod by_size;
mod cursor;

pub use cursor::{Cursor, Side};

use super::chain::{Chain, ChainLinks, Chained};
use super::link::Link;
use super::tree::TreeLinks;
use super::{Blank, Heap, HeapFull, Stock};
use crate::{Address, Range};
use by_address::ByAddress;
use by_size::BySize;
use std::cell::{Cell, UnsafeCell};

/// A run of addresses that came in one piece, and what its owner knows of it.
pub struct Region<R> {
    range: Cell<Range>,
    links: ChainLinks<Self>,
    is_unused: Cell<bool>,
    data: UnsafeCell<R>,
}

impl<R> Region<R> {
    #[inline(always)]
    pub fn range(&self) -> Range {
        self.range.get()
    }

    /// Whether all of it is one hole.
    #[inline(always)]
    pub fn is_unused(&self) -> bool {
        self.is_unused.get()
    }

    #[inline(always)]
    pub fn data(&self) -> &R {
        // SAFETY: it changes only through a cursor, which borrows all the ranges mutably.
        unsafe { &*self.data.get() }
    }
}

impl<R> Chained for Region<R> {
    fn links(&self) -> &ChainLinks<Self> {
        &self.links
    }
}

/// A range of a region, and what it is used for.
#[repr(C)]
pub struct Span<R, U> {
    // All that a search by address reads is in the first cache line.
    range: Cell<Range>,
    by_address: by_address::Links<R, U>,
    region: Link<Region<R>>,
    by_size: TreeLinks<Self>,
    usage: Cell<Option<U>>,
}

impl<R, U: Copy> Span<R, U> {
    #[inline(always)]
    pub fn range(&self) -> Range {
        self.range.get()
    }

    /// `None` for a hole.
    #[inline(always)]
    pub fn usage(&self) -> Option<U> {
        self.usage.get()
    }

    #[inline(always)]
    pub fn region(&self) -> &Region<R> {
        &self.region
    }

    /// The span beside it in its region.
    #[inline(always)]
    pub fn neighbour(&self, side: Side) -> Option<&Self> {
        self.link_to(side).map(|other| other.within(self))
    }

    #[inline(always)]
    fn link_to(&self, side: Side) -> Option<Link<Self>> {
        let other = match side {
            Side::Before => self.by_address.previous.get(),
            Side::After => self.by_address.next.get(),
        };
        other.filter(|other| other.region == self.region)
    }

    #[inline(always)]
    fn hole_at(&self, side: Side) -> Option<Link<Self>> {
        self.link_to(side).filter(|other| other.usage().is_none())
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

/// Room for the spans that one change may add. Carving a hole's middle adds two, and none adds more.
pub struct Spares<R, U>([Blank<Span<R, U>>; 2]);

pub struct Ranges<R, U: Copy> {
    spans: ByAddress<R, U>,
    holes: BySize<R, U>,
    /// The unused ones come first.
    regions: Chain<Region<R>>,
    stock: Stock<Span<R, U>>,
    span_count: usize,
}

// SAFETY: it owns its spans and regions, and nothing else leads to them.
unsafe impl<R: Send, U: Copy + Send> Send for Ranges<R, U> {}

impl<R, U> Spares<R, U> {
    pub fn from_stock(stock: &mut Stock<Span<R, U>>) -> Option<Self> {
        Some(Self([stock.pop()?, stock.pop()?]))
    }
}

impl<R, U: Copy> Default for Ranges<R, U> {
    fn default() -> Self {
        Self::with(Stock::new())
    }
}

impl<R, U: Copy> Ranges<R, U> {
    pub fn with(stock: Stock<Span<R, U>>) -> Self {
        let (spans, holes, regions) = (ByAddress::new(), BySize::new(), Chain::new());
        Self { spans, holes, regions, stock, span_count: 0 }
    }

    pub fn span_count(&self) -> usize {
        self.span_count
    }

    #[inline(always)]
    pub fn spares(&mut self, heap: &Heap) -> Result<Spares<R, U>, HeapFull> {
        Ok(Spares([self.stock.take(heap)?, self.stock.take(heap)?]))
    }

    /// Keeps spares for the next change.
    #[inline(always)]
    pub fn restock(&mut self, Spares([first, second]): Spares<R, U>) {
        self.stock.put(second);
        self.stock.put(first);
    }

    /// The unused ones come first.
    pub fn regions(&self) -> impl Iterator<Item = &Region<R>> {
        self.regions.iter().map(|region| region.within(self))
    }

    /// The span that holds `address`, or else the next one, and those after it.
    pub fn iter_from(&self, address: Address) -> impl Iterator<Item = &Span<R, U>> {
        let spans = std::iter::successors(self.spans.first_from(address), |span| {
            span.by_address.next.get()
        });
        spans.map(|span| span.within(self))
    }

    #[inline(always)]
    pub fn find(&self, address: Address) -> Option<&Span<R, U>> {
        self.holder_of(address).map(|span| span.within(self))
    }

    #[inline(always)]
    pub fn find_mut(&mut self, address: Address) -> Option<Cursor<'_, R, U>> {
        self.holder_of(address).map(|span| Cursor::new(self, span))
    }

    /// At the span that holds `address`, or else the next one.
    pub fn first_from_mut(&mut self, address: Address) -> Option<Cursor<'_, R, U>> {
        self.spans.first_from(address).map(|span| Cursor::new(self, span))
    }

    pub fn last(&self) -> Option<&Span<R, U>> {
        self.spans.last.get().map(|span| span.within(self))
    }

    pub fn largest_hole(&self) -> Option<&Span<R, U>> {
        self.largest_hole_up_to(Range { start: Address(0), len: usize::MAX })
    }

    /// The largest hole that sorts, by length and then address, no later than `bound`.
    pub fn largest_hole_up_to(&self, bound: Range) -> Option<&Span<R, U>> {
        self.holes.at_most(bound).map(|hole| hole.within(self))
    }

    /// Every hole of at least `len` bytes, smallest first.
    pub fn holes_from(&self, len: usize) -> impl Iterator<Item = &Span<R, U>> {
        std::iter::successors(self.hole_of_at_least(len), |&hole| self.holes.next(hole))
            .map(|hole| hole.within(self))
    }

    /// The smallest hole that holds `len` aligned bytes.
    #[inline(always)]
    pub fn best_fit(
        &mut self,
        len: usize,
        alignment: usize,
        search: Search,
    ) -> Option<Cursor<'_, R, U>> {
        let mut tries = if search == Search::Quick { QUICK_TRIES } else { usize::MAX };
        let mut hole = self.hole_of_at_least(len)?;
        while hole.range().fit(len, alignment).is_none() {
            tries -= 1;
            hole = match tries {
                0 => self.hole_of_at_least(len.saturating_add(alignment - 1))?,
                _ => self.holes.next(hole)?,
            };
        }
        Some(Cursor::new(self, hole))
    }

    /// Adds a region that overlaps no other. The cursor is at its hole.
    pub fn add_region(
        &mut self,
        (room, spares): (Blank<Region<R>>, Spares<R, U>),
        range: Range,
        data: R,
    ) -> Cursor<'_, R, U> {
        let region = Link::adopt(room.write(Region {
            range: Cell::new(range),
            links: ChainLinks::new(),
            is_unused: Cell::new(true),
            data: UnsafeCell::new(data),
        }));
        self.regions.push_front(region);
        self.restock(spares);
        let hole = self.new_span(region, range);
        self.spans.insert(hole);
        self.holes.insert(hole);
        Cursor::new(self, hole)
    }

    #[inline(always)]
    fn holder_of(&self, address: Address) -> Option<Link<Span<R, U>>> {
        self.spans.first_from(address).filter(|span| span.range().start <= address)
    }

    #[inline(always)]
    fn hole_of_at_least(&self, len: usize) -> Option<Link<Span<R, U>>> {
        self.holes.at_least(Range { start: Address(0), len })
    }

    /// Free, but in neither order yet.
    #[inline(always)]
    fn new_span(&mut self, region: Link<Region<R>>, range: Range) -> Link<Span<R, U>> {
        let room = self.stock.pop().expect("whatever adds spans has restocked for them");
        self.span_count += 1;
        Link::adopt(room.write(Span {
            range: Cell::new(range),
            by_address: by_address::Links::new(),
            by_size: TreeLinks::new(),
            region,
            usage: Cell::new(None),
        }))
    }

    /// # Safety
    /// The span is not among the holes, and no link to it will be followed again.
    #[inline(always)]
    unsafe fn discard(&mut self, span: Link<Span<R, U>>) {
        self.spans.remove(span);
        self.span_count -= 1;
        // SAFETY: the caller's promise.
        self.stock.put(unsafe { span.into_owned() }.into_parts().1);
    }
}

impl<R, U: Copy> Drop for Ranges<R, U> {
    fn drop(&mut self) {
        // SAFETY: the holes' order is not read again, and spans go before their regions.
        unsafe {
            while let Some(span) = self.spans.first.get() {
                self.discard(span);
            }
            while let Some(region) = self.regions.pop_front() {
                drop(region.into_owned());
            }
        }
    }
}
