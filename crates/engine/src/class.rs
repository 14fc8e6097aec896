//! Size classes: steps of 16 bytes to 128, then four to each doubling. Neither two to each
//! doubling nor even steps to 256 bytes measured better on the pool workloads.

use pool_base::{Heap, KIB};

/// Slabs start on a unit, so an address's unit names its slab. 4 KiB units cost churn about 5%.
pub const UNIT: usize = 64 * KIB;
/// Above this, a slab of each class for each thread would cost more than the arena's lock saves.
pub const LARGEST: usize = 256 * KIB;
/// Bounds what one live block can pin.
pub const LONGEST_SLAB: usize = 16 * LARGEST;
pub const COUNT: usize = index_of(LARGEST) + 1;

const STEP: usize = 16;
const EVEN_CLASSES: usize = 8;
const EVEN_UP_TO: usize = STEP * EVEN_CLASSES;
/// So that a change of slab serves several blocks. Half as many suffice when each fills a unit.
const FEWEST_BLOCKS: usize = 8;

/// Always below [`COUNT`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Class(u8);

#[derive(Clone, Copy)]
struct Shape {
    size: u32,
    slab_len: u32,
    blocks: u32,
    inverse: u64,
}

static SHAPES: [Shape; COUNT] = {
    let mut shapes = [shape(0); COUNT];
    let mut index = 0;
    while index < COUNT {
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
        if size <= LARGEST { Some(Self(index_of(size) as u8)) } else { None }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..COUNT as u8).map(Self)
    }

    #[inline(always)]
    pub const fn index(self) -> usize {
        // SAFETY: `of` and `all` make no other.
        unsafe { std::hint::assert_unchecked((self.0 as usize) < COUNT) };
        self.0 as usize
    }

    pub fn size(self) -> usize {
        SHAPES[self.index()].size as usize
    }

    pub fn slab_len(self) -> usize {
        SHAPES[self.index()].slab_len as usize
    }

    pub fn blocks_per_slab(self) -> usize {
        SHAPES[self.index()].blocks as usize
    }

    /// The inverse, modulo 2^64, of the size's odd factor.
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
    let fewest = if size < UNIT { FEWEST_BLOCKS } else { FEWEST_BLOCKS / 2 };
    let slab_len = (size * fewest).next_multiple_of(UNIT);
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
        for size in (STEP..=LARGEST).step_by(STEP) {
            let class_size = Class::of(size).unwrap().size();
            assert!(class_size >= size && class_size - size <= size / 4);
            assert!(class_size.trailing_zeros() >= size.trailing_zeros());
        }
    }
}
