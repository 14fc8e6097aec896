//! Two classes whose slabs have one front entry and a few blocks, to keep the search small.

use crate::base::KIB;

pub const UNIT: usize = 64 * KIB;
pub const LONGEST_SLAB: usize = UNIT;
pub const COUNT: usize = 2;

pub const THIRDS: Class = Class { index: 0, size: 20 * KIB, inverse: 0xcccc_cccc_cccc_cccd };
pub const HALVES: Class = Class { index: 1, size: 32 * KIB, inverse: 1 };

#[derive(Clone, Copy)]
pub struct Class {
    index: usize,
    size: usize,
    inverse: u64,
}

impl Class {
    pub const fn of(size: usize) -> Option<Self> {
        Some(if size <= THIRDS.size { THIRDS } else { HALVES })
    }

    pub fn all() -> impl Iterator<Item = Self> {
        [THIRDS, HALVES].into_iter()
    }

    pub const fn index(self) -> usize {
        self.index
    }

    pub fn size(self) -> usize {
        self.size
    }

    pub fn slab_len(self) -> usize {
        UNIT
    }

    pub fn blocks_per_slab(self) -> usize {
        UNIT / self.size
    }

    pub fn inverse(self) -> u64 {
        self.inverse
    }
}
