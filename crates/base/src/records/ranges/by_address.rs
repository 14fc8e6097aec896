//! Every span, in order of address.
//!
//! Spans come and go beside others far more often than a tree is worth rebalancing. So all are in
//! a chain, and a random few are in a tree as well, as an index from which a search walks on.

use super::{Side, Span};
use crate::Address;
use crate::records::link::Link;
use crate::records::tree::{Order, Tree, TreeLinks};
use std::cell::Cell;

/// With every span in the tree, the `large` workload takes a sixth longer.
const SPANS_PER_INDEXED: u64 = 8;

type Maybe<R, U> = Option<Link<Span<R, U>>>;
type Edge<R, U> = Cell<Maybe<R, U>>;

pub(super) struct Links<R, U> {
    in_index: TreeLinks<Span<R, U>>,
    pub previous: Edge<R, U>,
    pub next: Edge<R, U>,
}

impl<R, U> Links<R, U> {
    pub const fn new() -> Self {
        Self { in_index: TreeLinks::new(), previous: Cell::new(None), next: Cell::new(None) }
    }
}

pub(super) struct ByAddress<R, U> {
    index: Tree<Self>,
    pub first: Edge<R, U>,
    pub last: Edge<R, U>,
}

impl<R, U> Order for ByAddress<R, U> {
    type Member = Span<R, U>;
    type Key = Address;
    fn links(span: &Span<R, U>) -> &TreeLinks<Span<R, U>> {
        &span.by_address.in_index
    }
    fn key(span: &Span<R, U>) -> Address {
        span.range.get().start
    }
}

impl<R, U: Copy> ByAddress<R, U> {
    pub const fn new() -> Self {
        Self { index: Tree::new(), first: Cell::new(None), last: Cell::new(None) }
    }

    /// The first span that ends after `address`.
    #[inline(always)]
    pub fn first_from(&self, address: Address) -> Option<Link<Span<R, U>>> {
        let mut span = self.index.at_most(address).or(self.first.get())?;
        while span.range.get().end() <= address {
            span = span.by_address.next.get()?;
        }
        Some(span)
    }

    /// For a new region. Each region's spans stay together, whatever numbers the caller has given.
    pub fn insert(&self, span: Link<Span<R, U>>) {
        let later = self.first_from(Self::key(&span));
        assert!(later.is_none_or(|later| later.link_to(Side::Before).is_none()));
        let earlier = later.map_or(self.last.get(), |later| later.by_address.previous.get());
        self.insert_between(earlier, span, later);
    }

    #[inline(always)]
    pub fn insert_after(&self, earlier: Link<Span<R, U>>, span: Link<Span<R, U>>) {
        self.insert_between(Some(earlier), span, earlier.by_address.next.get());
    }

    #[inline(always)]
    pub fn remove(&self, span: Link<Span<R, U>>) {
        self.join(span.by_address.previous.get(), span.by_address.next.get());
        if is_indexed(span) {
            self.index.remove(span);
        }
    }

    #[inline(always)]
    fn insert_between(&self, earlier: Maybe<R, U>, span: Link<Span<R, U>>, later: Maybe<R, U>) {
        self.join(earlier, Some(span));
        self.join(Some(span), later);
        if is_indexed(span) {
            self.index.insert(span);
        }
    }

    #[inline(always)]
    fn join(&self, earlier: Maybe<R, U>, later: Maybe<R, U>) {
        earlier.as_ref().map_or(&self.first, |span| &span.by_address.next).set(later);
        later.as_ref().map_or(&self.last, |span| &span.by_address.previous).set(earlier);
    }
}

fn is_indexed<R, U>(span: Link<Span<R, U>>) -> bool {
    span.hash() < u64::MAX / SPANS_PER_INDEXED
}
