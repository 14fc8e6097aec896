//! The holes, in order of length and then address.
//!
//! They are in buckets by length, so that each bucket's tree is shallow or empty.

use super::Span;
use crate::records::link::Link;
use crate::records::tree::{Order, Tree, TreeLinks};
use crate::{KIB, Range};

/// Two to each doubling, from 16 KiB to 256 MiB. The ends take what is beyond them. More would cost
/// every pool another page, and are no faster on the `large` workload.
const BUCKETS: usize = 28;
const FIRST_BUCKET: usize = 16 * KIB;

pub(super) struct BySize<R, U> {
    /// A bit for each bucket that has a hole.
    occupied: u64,
    buckets: [Tree<Self>; BUCKETS],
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
        Self { occupied: 0, buckets: [const { Tree::new() }; BUCKETS] }
    }

    /// Its range must not change until it is removed.
    #[inline(always)]
    pub fn insert(&mut self, hole: Link<Span<R, U>>) {
        let bucket = bucket_of(hole.range.get().len);
        self.buckets[bucket].insert(hole);
        self.occupied |= 1 << bucket;
    }

    #[inline(always)]
    pub fn remove(&mut self, hole: Link<Span<R, U>>) {
        let bucket = bucket_of(hole.range.get().len);
        self.buckets[bucket].remove(hole);
        self.occupied &= !(u64::from(self.buckets[bucket].is_empty()) << bucket);
    }

    /// The first hole that sorts no earlier than `bound`.
    #[inline(always)]
    pub fn at_least(&self, bound: Range) -> Option<Link<Span<R, U>>> {
        let bucket = bucket_of(bound.len);
        self.buckets[bucket].at_least(size_key(bound)).or_else(|| self.first_above(bucket))
    }

    /// The last hole that sorts no later than `bound`.
    pub fn at_most(&self, bound: Range) -> Option<Link<Span<R, U>>> {
        let bucket = bucket_of(bound.len);
        self.buckets[bucket].at_most(size_key(bound)).or_else(|| {
            self.buckets[(self.occupied & !(u64::MAX << bucket)).checked_ilog2()? as usize].last()
        })
    }

    pub fn next(&self, hole: Link<Span<R, U>>) -> Option<Link<Span<R, U>>> {
        Tree::<Self>::next(hole).or_else(|| self.first_above(bucket_of(hole.range.get().len)))
    }

    #[inline(always)]
    fn first_above(&self, bucket: usize) -> Option<Link<Span<R, U>>> {
        let above = self.occupied & (u64::MAX << bucket << 1);
        self.buckets.get(above.trailing_zeros() as usize)?.first()
    }
}

#[inline(always)]
fn bucket_of(len: usize) -> usize {
    let len = len.max(FIRST_BUCKET);
    let doublings = (len.ilog2() - FIRST_BUCKET.ilog2()) as usize;
    (2 * doublings + (len >> (len.ilog2() - 1)) - 2).min(BUCKETS - 1)
}

/// Length, then address, as one number so that comparing does not branch.
pub fn size_key(range: Range) -> u128 {
    (range.len as u128) << 64 | range.start.0 as u128
}
