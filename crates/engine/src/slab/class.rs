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

#[derive(Clone, Copy)]
struct Shape {
    size: u32,
    slab_len: u32,
    blocks: u32,
    inverse: u64,
}

static SHAPES: [Shape; CLASSES] = {
    let mut shapes = [shape(0); CLASSES];
    let mut index = 0;
    while index < CLASSES {
        shapes[index] = shape(index);
        let size = shapes[index].size as usize;
        assert!(index_of(size) == index && index_of(size + 1) == index + 1);
        assert!(shapes[index].inverse.wrapping_mul(size as u64) == 1 << size.trailing_zeros());
        index += 1;
    }
    shapes
};

impl Class {
    /// The smallest class that holds `size`. If `size` is a multiple of a power of two, so is the
    /// class's size.
    #[inline(always)]
    pub const fn of(size: usize) -> Option<Self> {
        if size <= LARGEST_CLASS { Some(Self(index_of(size) as u8)) } else { None }
    }

    /// The class whose blocks hold `size` and are aligned to `alignment_mask + 1`.
    #[inline(always)]
    pub fn aligned(size: usize, alignment_mask: usize) -> Option<Self> {
        let last_byte = size.saturating_sub(1) | alignment_mask;
        (last_byte < LARGEST_CLASS && alignment_mask < MAP_PAGE).then(|| Self::of(last_byte + 1))?
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..CLASSES as u8).map(Self)
    }

    #[inline(always)]
    pub const fn index(self) -> usize {
        // SAFETY: `of` and `all` make no other.
        unsafe { std::hint::assert_unchecked((self.0 as usize) < CLASSES) };
        self.0 as usize
    }

    #[inline]
    pub fn size(self) -> usize {
        SHAPES[self.index()].size as usize
    }

    #[inline]
    pub fn slab_len(self) -> usize {
        SHAPES[self.index()].slab_len as usize
    }

    #[inline]
    pub fn blocks_per_slab(self) -> usize {
        SHAPES[self.index()].blocks as usize
    }

    /// The inverse, modulo 2^64, of the size's odd factor.
    #[inline]
    pub fn inverse(self) -> u64 {
        SHAPES[self.index()].inverse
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

const fn shape(index: usize) -> Shape {
    let size = match index.checked_sub(EVEN_CLASSES) {
        None => (index + 1) * STEP,
        Some(above) => ((EVEN_UP_TO / 4) << (above / 4)) * (5 + above % 4),
    };
    let fewest = if size < MAP_PAGE { FEWEST_SLAB_BLOCKS } else { FEWEST_SLAB_BLOCKS / 2 };
    let slab_len = (size * fewest).next_multiple_of(MAP_PAGE);
    // A slab's states are one allocation of bookkeeping.
    let blocks =
        if slab_len / size < Heap::MAX_ALLOCATION { slab_len / size } else { Heap::MAX_ALLOCATION };
    // Newton's method doubles the number of right bits each round, from three.
    let odd = (size >> size.trailing_zeros()) as u64;
    let mut inverse = odd;
    while odd.wrapping_mul(inverse) != 1 {
        inverse = inverse.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(inverse)));
    }
    Shape { size: size as u32, slab_len: slab_len as u32, blocks: blocks as u32, inverse }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_keeps_the_alignment_of_every_size_in_it() {
        for size in (STEP..=LARGEST_CLASS).step_by(test_support::scaled(1, 61) * STEP) {
            let class_size = Class::of(size).unwrap().size();
            assert!(class_size >= size && class_size - size <= size / 4);
            assert!(class_size.trailing_zeros() >= size.trailing_zeros());
        }
    }
}
