//! Every pool and every chunk in the process: which pool an address belongs to.
//!
//! A chunk may lie inside a live block of another pool, so chunks form a tree of ordered sets.
//! While the atlas is locked, no pool or chunk in it can go away.

use super::Pool;
use super::chunk::Chunk;
use super::dormant::Dormitory;
use pool_base::sys::lock::{Guard, Lock, Rank};
use pool_base::{Address, Order, Range, Ref, Tree, TreeLinks};
use pool_error::{Identity, Result};
use std::cell::Cell;

/// A chunk's place in the atlas, under the atlas's lock.
pub struct Placement {
    siblings: TreeLinks<Chunk>,
    children: Tree<Chunk>,
    parent: Cell<Option<Ref<Chunk>>>,
}

impl Placement {
    pub fn new() -> Self {
        Self { siblings: TreeLinks::new(), children: Tree::new(), parent: Cell::new(None) }
    }

    pub fn has_children(&self) -> bool {
        !self.children.is_empty()
    }
}

impl Order for Chunk {
    type Member = Self;
    type Key = Address;
    fn links(chunk: &Self) -> &TreeLinks<Self> {
        &chunk.placement.siblings
    }
    fn key(chunk: &Self) -> Address {
        chunk.range().start
    }
}

impl Order for Pool {
    type Member = Self;
    type Key = Address;
    fn links(pool: &Self) -> &TreeLinks<Self> {
        &pool.registered
    }
    fn key(pool: &Self) -> Address {
        pool.identity.handle
    }
}

pub struct Atlas {
    pub(super) pools: Tree<Pool>,
    pub(super) dormitory: Dormitory,
    outermost: Tree<Chunk>,
}

pub(super) static ATLAS: Lock<Atlas> = Lock::new(
    Rank::Atlas,
    Atlas { pools: Tree::new(), dormitory: Dormitory::new(), outermost: Tree::new() },
);

pub(super) fn lock() -> Guard<'static, Atlas> {
    ATLAS.lock()
}

/// Where a new chunk goes.
pub(super) struct Site {
    parent: Option<Ref<Chunk>>,
    /// The sibling that ends where it starts.
    pub touching_before: Option<Ref<Chunk>>,
}

impl Atlas {
    pub(super) fn innermost(&self, address: Address) -> Option<Ref<Chunk>> {
        let holder = |level: &Tree<Chunk>| {
            level.at_most(address).filter(|chunk| chunk.range().contains(address))
        };
        std::iter::successors(holder(&self.outermost), |chunk| holder(&chunk.placement.children))
            .last()
            .filter(|chunk| !chunk.pool.is_untouched())
    }

    /// Where `range` can go as a chunk of `pool`, or else the pool that is in its way.
    pub(super) fn site_for(&self, pool: &Pool, range: Range) -> Result<Site, Identity> {
        let mut parent = None;
        loop {
            let nearest =
                self.with_level(parent, |level| level.at_most(Address(range.end().0 - 1)));
            let Some(other) = nearest.filter(|other| other.range().end() > range.start) else {
                return Ok(Site {
                    parent,
                    touching_before: nearest.filter(|other| other.range().end() == range.start),
                });
            };
            let is_in_live_block = || {
                other
                    .pool
                    .arena
                    .lock()
                    .locate_within(range.start)
                    .is_ok_and(|found| found.block.covers(range))
            };
            if other.pool == pool.reference() || !is_in_live_block() {
                return Err(other.pool.identity);
            }
            parent = Some(other);
        }
    }

    /// The chunks that hold `address`, innermost first.
    pub(super) fn outward_from(&self, address: Address) -> impl Iterator<Item = Ref<Chunk>> {
        self.innermost(address).into_iter().flat_map(outward)
    }

    pub(super) fn insert(&self, site: &Site, chunk: Ref<Chunk>) {
        self.insert_under(site.parent, chunk);
        chunk.is_in_a_block.set(site.parent.is_some() && !chunk.pool.provider.traits.is_near);
        chunk.set_searched(true);
    }

    pub(super) fn remove(&self, chunk: Ref<Chunk>) {
        let Placement { parent, children, .. } = &chunk.placement;
        self.with_level(parent.get(), |level| level.remove(chunk));
        chunk.set_searched(false);
        // Pools that outlive the block they were in can still be destroyed.
        while let Some(orphan) = children.first() {
            children.remove(orphan);
            self.insert_under(parent.get(), orphan);
        }
    }

    /// For a mapping of the kernel's, which lies in no other chunk, unless a program has freed a
    /// buffer that a pool is still on.
    pub(super) fn replace(&self, chunk: Ref<Chunk>, remapped: Ref<Chunk>) {
        self.remove(chunk);
        self.insert(&Site { parent: None, touching_before: None }, remapped);
    }

    fn insert_under(&self, parent: Option<Ref<Chunk>>, chunk: Ref<Chunk>) {
        chunk.placement.parent.set(parent);
        self.with_level(parent, |level| level.insert(chunk));
    }

    fn with_level<T>(&self, parent: Option<Ref<Chunk>>, work: impl FnOnce(&Tree<Chunk>) -> T) -> T {
        work(parent.as_ref().map_or(&self.outermost, |parent| &parent.placement.children))
    }
}

/// A chunk, and those that it lies in.
pub(super) fn outward(chunk: Ref<Chunk>) -> impl Iterator<Item = Ref<Chunk>> {
    std::iter::successors(Some(chunk), |chunk| chunk.placement.parent.get())
}
