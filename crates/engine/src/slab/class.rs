//! Size classes: steps of 16 bytes to 128, then four to each doubling. Neither two to each
//! doubling nor even steps to 256 bytes measured better on the pool workloads.

use crate::policy::{FEWEST_SLAB_BLOCKS, LARGEST_CLASS, MAP_PAGE};
use pool_base::records::Heap;

pub const CLASSES: usize = index_of(LARGEST_CLASS) + 1;

const STEP: usize = 16;
const EVEN_CLASSES: usize = 8;
const EVEN_UP_TO: usize = STEP * EVEN_CLASSES;

/// Always below [`CLASSES`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Class(u8);

impl Class {
    /// The smallest class that holds `size`. If `size` is a multiple of a power of two, so is the
    /// class's size.
    pub const fn of(size: usize) -> Option<Self> {
        if size <= LARGEST_CLASS { Some(Self(index_of(size) as u8)) } else { None }
    }

    /// The class whose blocks hold `size` and are aligned to `alignment_mask + 1`.
    #[inline(always)]
    pub const fn aligned(size: usize, alignment_mask: usize) -> Option<Self> {
        let last_byte = size.saturating_sub(1) | alignment_mask;
        let has_class = last_byte < LARGEST_CLASS && alignment_mask < MAP_PAGE;
        if has_class { Self::of(last_byte + 1) } else { None }
    }

    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..CLASSES as u8).map(Self)
    }

    #[inline(always)]
    pub const fn index(self) -> usize {
        // SAFETY: `of` and `all` make no other.
        unsafe { std::hint::assert_unchecked((self.0 as usize) < CLASSES) };
        self.0 as usize
    }

    pub fn size(self) -> usize {
        match self.index().checked_sub(EVEN_CLASSES) {
            None => (self.index() + 1) * STEP,
            Some(above) => ((EVEN_UP_TO / 4) << (above / 4)) * (5 + above % 4),
        }
    }

    /// Of a slab that is neither a ring's first nor lengthened.
    pub fn slab_len(self) -> usize {
        let fewest = FEWEST_SLAB_BLOCKS / if self.size() < MAP_PAGE { 1 } else { 2 };
        (self.size() * fewest).next_multiple_of(MAP_PAGE)
    }

    /// A slab's states are one allocation of bookkeeping.
    pub fn blocks_per_slab(self) -> usize {
        (self.slab_len() / self.size()).min(Heap::MAX_ALLOCATION)
    }

    /// The inverse, modulo 2^64, of the size's odd factor.
    pub fn inverse(self) -> u64 {
        const OF_1_3_5_7: [u64; 4] =
            [1, 0xaaaa_aaaa_aaaa_aaab, 0xcccc_cccc_cccc_cccd, 0x6db6_db6d_b6db_6db7];
        OF_1_3_5_7[(self.size() >> self.size().trailing_zeros()) / 2]
    }
}

#[inline(always)]
const fn index_of(size: usize) -> usize {
    let last = size.saturating_sub(1);
    if last < EVEN_UP_TO {
        return last / STEP;
    }
    let doublings = (last.ilog2() - EVEN_UP_TO.ilog2()) as usize;
    let quarters = last >> (last.ilog2() - 2);
    EVEN_CLASSES + 4 * doublings + quarters - 4
}
