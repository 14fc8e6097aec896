//! How a pool hears that slabs are emptying, although frees tell it nothing.
//!
//! In a sample of the slabs, the page map leaves out the last block that has been offered. So that
//! block's free takes the slow path, which looks at how much of the slab is free.

use super::{Shelf, Slab};
use crate::policy::{self, BYTES_PER_SENTINEL, MAP_PAGE};
use pool_base::{Address, Range};

#[derive(Clone, Copy, PartialEq)]
pub enum Sentinel {
    None,
    Armed,
    /// The slab has been counted, and its frees are all fast until decay comes by.
    Spent,
}

impl Sentinel {
    /// One page of the map in each stretch is picked, by a hash so that no rhythm of sizes can dodge it.
    pub fn for_slab_at(place: Range) -> Self {
        let is_picked = |page: usize| {
            let (stretch, pages) = (page / BYTES_PER_SENTINEL, BYTES_PER_SENTINEL / MAP_PAGE);
            let hash = (stretch as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56;
            page / MAP_PAGE % pages == hash as usize % pages
        };
        let mut pages = (place.start.0..place.end().0).step_by(MAP_PAGE);
        if place.len >= BYTES_PER_SENTINEL || pages.any(is_picked) {
            Self::Armed
        } else {
            Self::None
        }
    }
}

impl Slab {
    pub fn is_sentinel(&self, block: Address) -> bool {
        self.sentinel == Sentinel::Armed
            && block - self.start() + self.class.size()
                == usize::from(self.offered) * self.class.size()
    }

    /// If much of it is free: about how many free bytes there are in the slabs that it stands for.
    /// It errs high, since more frees may follow unseen.
    pub fn count_as_sample(&mut self) -> usize {
        if self.sentinel != Sentinel::Armed || !self.is_sparse() {
            return 0;
        }
        self.sentinel = Sentinel::Spent;
        self.set_shelf(self.shelf);
        let stands_for = (BYTES_PER_SENTINEL / self.blocks().len.max(MAP_PAGE)).max(1);
        stands_for * self.backed_bytes().min(2 * self.free_bytes())
    }

    pub fn rearm(&mut self) {
        if self.sentinel == Sentinel::Spent {
            self.sentinel = Sentinel::Armed;
            self.set_shelf(self.shelf);
        }
    }

    /// Whether enough of it is free to be worth a look for pages to purge.
    pub fn is_sparse(&self) -> bool {
        self.free_bytes() * policy::SPARSE_SLAB >= self.backed_bytes()
    }

    /// How many of its blocks can be freed with no lock.
    pub(super) fn unlocked_count(&self) -> usize {
        match (self.shelf, self.sentinel) {
            (Shelf::Active, Sentinel::Armed) => usize::from(self.offered).saturating_sub(1),
            (Shelf::Active, _) => self.count(),
            _ => 0,
        }
    }
}
