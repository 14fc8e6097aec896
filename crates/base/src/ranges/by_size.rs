//! The holes, in order of length and then address.
//!
//! They are on shelves by length, so that each shelf's tree is shallow or empty.

use super::Span;
use crate::{KIB, Order, Range, Ref, Tree, TreeLinks};

/// Two to each doubling, from 16 KiB to 256 MiB. The ends take what is beyond them. More would cost
/// every pool another page, and are no faster on the `large` workload.
const SHELVES: usize = 28;
const FIRST_SHELF: usize = 16 * KIB;

pub struct BySize<R, U> {
    /// A bit for each shelf that has a hole.
    stocked: u64,
    shelves: [Tree<Self>; SHELVES],
}

impl<R, U> Order for BySize<R, U> {
    type Member = Span<R, U>;
    type Key = u128;
    fn links(span: &Span<R, U>) -> &TreeLinks<Span<R, U>> {
        &span.by_size
    }
    fn key(span: &Span<R, U>) -> u128 {
        size_key(span.range.get())
    }
}

impl<R, U> BySize<R, U> {
    pub const fn new() -> Self {
        Self { stocked: 0, shelves: [const { Tree::new() }; SHELVES] }
    }

    /// Its range must not change until it is removed.
    #[inline(always)]
    pub fn insert(&mut self, hole: Ref<Span<R, U>>) {
        let shelf = shelf_of(hole.range.get().len);
        self.shelves[shelf].insert(hole);
        self.stocked |= 1 << shelf;
    }

    #[inline(always)]
    pub fn remove(&mut self, hole: Ref<Span<R, U>>) {
        let shelf = shelf_of(hole.range.get().len);
        self.shelves[shelf].remove(hole);
        self.stocked &= !(u64::from(self.shelves[shelf].is_empty()) << shelf);
    }

    /// The first hole that sorts no earlier than `bound`.
    #[inline(always)]
    pub fn at_least(&self, bound: Range) -> Option<Ref<Span<R, U>>> {
        let shelf = shelf_of(bound.len);
        self.shelves[shelf].at_least(size_key(bound)).or_else(|| self.first_above(shelf))
    }

    /// The last hole that sorts no later than `bound`.
    pub fn at_most(&self, bound: Range) -> Option<Ref<Span<R, U>>> {
        let shelf = shelf_of(bound.len);
        self.shelves[shelf].at_most(size_key(bound)).or_else(|| {
            self.shelves[(self.stocked & !(u64::MAX << shelf)).checked_ilog2()? as usize].last()
        })
    }

    pub fn next(&self, hole: Ref<Span<R, U>>) -> Option<Ref<Span<R, U>>> {
        Tree::<Self>::next(hole).or_else(|| self.first_above(shelf_of(hole.range.get().len)))
    }

    #[inline(always)]
    fn first_above(&self, shelf: usize) -> Option<Ref<Span<R, U>>> {
        let above = self.stocked & (u64::MAX << shelf << 1);
        self.shelves.get(above.trailing_zeros() as usize)?.first()
    }
}

#[inline(always)]
fn shelf_of(len: usize) -> usize {
    let len = len.max(FIRST_SHELF);
    let doublings = (len.ilog2() - FIRST_SHELF.ilog2()) as usize;
    (2 * doublings + (len >> (len.ilog2() - 1)) - 2).min(SHELVES - 1)
}

/// Length, then address, as one number so that comparing does not branch.
pub fn size_key(range: Range) -> u128 {
    (range.len as u128) << 64 | range.start.0 as u128
}
