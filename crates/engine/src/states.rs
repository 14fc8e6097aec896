//! A slab's state bytes: one for each block, in groups of 64.
//!
//! Any thread may turn LIVE into FREE, and a holder of the arena's lock may change the
//! states NOTED and PENDING. Only a slab's ring turns FREE into LIVE or gives birth.
//! Storing FREE releases the block's contents, and [`States::free_mask`] acquires them.

use pool_base::{Address, LINE};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

pub const GROUP: usize = LINE;

/// Never yet offered. Padding is unborn too, and so is a discarded page of bookkeeping.
pub const UNBORN: u8 = 0;
pub const LIVE: u8 = 1;
/// Live, with a record that its free must see: a stream's mark, or a sample.
pub const NOTED: u8 = 2;
/// Freed, but a stream's work may still touch it.
pub const PENDING: u8 = 3;
/// The only state with the top bit. Any further state misses in free and is never swept.
pub const FREE: u8 = 0x80;

pub fn is_live(state: u8) -> bool {
    matches!(state, LIVE | NOTED)
}

#[derive(Clone, Copy)]
pub struct States(pub Address);

impl States {
    /// # Safety
    /// `index` is within the array, whose pool is alive. The slab need not be.
    #[inline(always)]
    pub unsafe fn get<'a>(self, index: usize) -> &'a AtomicU8 {
        // SAFETY: a pool's state lines stay mapped, and are only ever state lines.
        unsafe {
            let state = self.0.pointer::<AtomicU8>().add(index);
            std::hint::assert_unchecked(!state.is_null());
            &*state
        }
    }

    /// The states from `group` on.
    #[inline(always)]
    pub fn skip_groups(self, group: usize) -> Self {
        Self(self.0 + group * GROUP)
    }

    /// # Safety
    /// As for [`States::get`], for each index, and none of those blocks is live for anybody.
    pub unsafe fn fill(self, indices: std::ops::Range<usize>, state: u8) {
        let mut index = indices.start;
        while index < indices.end {
            // SAFETY: the caller's promise. A line is aligned, and so is each eighth index of it.
            unsafe {
                if index.is_multiple_of(8) && index + 8 <= indices.end {
                    let word = AtomicU64::from_ptr((self.0 + index).pointer());
                    word.store(u64::from_ne_bytes([state; 8]), Relaxed);
                    index += 8;
                } else {
                    self.get(index).store(state, Relaxed);
                    index += 1;
                }
            }
        }
    }

    /// Makes the first `born` states FREE, and the rest of their last group UNBORN.
    ///
    /// # Safety
    /// As for [`States::fill`], for those whole groups.
    pub unsafe fn free_first(self, born: usize) {
        // A window on these is a group with any number born. Chosen on the `lifecycle` workload.
        static STEP: [[u8; GROUP]; 2] = [[FREE; GROUP], [UNBORN; GROUP]];
        for first in (0..born).step_by(GROUP) {
            let group = &STEP.as_flattened()[GROUP.saturating_sub(born - first)..][..GROUP];
            for (index, &word) in group.as_chunks().0.iter().enumerate() {
                // SAFETY: the caller's promise, and a line is aligned.
                unsafe { AtomicU64::from_ptr((self.0 + first + 8 * index).pointer()) }
                    .store(u64::from_ne_bytes(word), Relaxed);
            }
        }
    }

    /// A bit for each FREE block of the first group.
    ///
    /// # Safety
    /// As for [`States::get`], for the whole group.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub unsafe fn free_mask(self) -> u64 {
        let (a, b, c, d): (u64, u64, u64, u64);
        // SAFETY: an aligned line of states. Other threads store to it, so a vector load in Rust
        // would be a data race; here it reads each byte atomically, and x86 loads acquire.
        unsafe {
            std::arch::asm!(
                "movdqa {v}, [{line}]",      "pmovmskb {a:e}, {v}",
                "movdqa {v}, [{line} + 16]", "pmovmskb {b:e}, {v}",
                "movdqa {v}, [{line} + 32]", "pmovmskb {c:e}, {v}",
                "movdqa {v}, [{line} + 48]", "pmovmskb {d:e}, {v}",
                line = in(reg) self.0.pointer::<u8>(),
                v = out(xmm_reg) _,
                a = out(reg) a, b = out(reg) b, c = out(reg) c, d = out(reg) d,
                options(nostack, preserves_flags),
            );
        }
        a | b << 16 | c << 32 | d << 48
    }

    #[cfg(target_arch = "aarch64")]
    #[inline(always)]
    pub unsafe fn free_mask(self) -> u64 {
        let mask;
        // SAFETY: as on x86, with a barrier to acquire. The load deals the bytes into four vectors,
        // and the shifts gather each four neighbours' top bits into a nibble.
        unsafe {
            std::arch::asm!(
                "ld4 {{v0.16b, v1.16b, v2.16b, v3.16b}}, [{line}]",
                "dmb ishld",
                "sri v1.16b, v0.16b, #1",
                "sri v3.16b, v2.16b, #1",
                "sri v3.16b, v1.16b, #2",
                "sri v3.16b, v3.16b, #4",
                "shrn v3.8b, v3.8h, #4",
                "fmov {mask}, d3",
                line = in(reg) self.0.pointer::<u8>(),
                mask = lateout(reg) mask,
                out("v0") _, out("v1") _, out("v2") _, out("v3") _,
                options(nostack, preserves_flags),
            );
        }
        mask
    }

    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    #[inline(always)]
    pub unsafe fn free_mask(self) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { self.portable_free_mask() }
    }

    #[cfg(any(test, not(any(target_arch = "x86_64", target_arch = "aarch64"))))]
    unsafe fn portable_free_mask(self) -> u64 {
        // SAFETY: the caller's promise.
        let top_bit = |index| u64::from(unsafe { self.get(index) }.load(Relaxed) >> 7);
        let mask = (0..GROUP).fold(0, |mask, index| mask | top_bit(index) << index);
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        mask
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use pool_base::Kind;
    use pool_base::testing::{Random, heap};

    #[test]
    fn a_sweep_finds_exactly_the_free_blocks() {
        let (states, mut random) =
            (States(heap().0.allocate(Kind::States, GROUP).unwrap()), Random(4));
        for _ in 0..100 {
            let bytes = [(); GROUP].map(|()| [UNBORN, LIVE, FREE, 0x7f][random.below(4)]);
            let expected: u64 =
                (0..GROUP).filter(|&index| bytes[index] == FREE).map(|index| 1 << index).sum();
            // SAFETY: one group, allocated above.
            unsafe {
                (0..GROUP).for_each(|index| states.get(index).store(bytes[index], Relaxed));
                assert_eq!([states.free_mask(), states.portable_free_mask()], [expected; 2]);
            }
        }
    }

    #[test]
    fn freeing_all_frees_the_born_and_no_others() {
        let states = States(heap().0.allocate(Kind::States, 3 * GROUP).unwrap());
        for born in 0..=2 * GROUP {
            // SAFETY: three groups, allocated above.
            unsafe {
                states.fill(0..3 * GROUP, UNBORN);
                states.fill(0..born, LIVE);
                states.free_first(born);
                let is_right =
                    |at| states.get(at).load(Relaxed) == if at < born { FREE } else { UNBORN };
                assert!((0..3 * GROUP).all(is_right), "{born}");
            }
        }
    }
}
