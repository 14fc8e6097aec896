//! A slab's state bytes: one for each block, in groups of 64.
//!
//! Any thread may turn `Live` into `Free`. Every other change is for the holder of the cache's lock,
//! but that a bin makes its own free blocks live. Storing `Free` releases the block's contents, and
//! [`States::free_mask`] acquires them.
//!
//! To Rust, each state is only ever an `AtomicU8`. What reads or writes several at once is assembly.

use crate::extent::State;
use pool_base::Address;
use pool_base::records::LINE;
use pool_base::sync::AtomicU8;
use pool_base::sync::Ordering::Relaxed;

pub const GROUP: usize = LINE;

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
    #[inline]
    pub unsafe fn fill(self, mut indices: std::ops::Range<usize>, state: State) {
        // SAFETY: the caller's promise.
        unsafe {
            while indices.len() >= 8 {
                wide::fill_eight(self, indices.start, state as u8);
                indices.start += 8;
            }
            indices.for_each(|index| self.get(index).store(state as u8, Relaxed));
        }
    }

    /// A bit for each free block of the first group.
    ///
    /// # Safety
    /// As for [`States::get`], for the whole group.
    #[inline(always)]
    pub unsafe fn free_mask(self) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { wide::top_bits(self) }
    }
}

#[cfg(all(target_arch = "x86_64", not(any(loom, miri))))]
mod wide {
    use super::States;
    use std::arch::asm;

    #[inline(always)]
    pub unsafe fn fill_eight(states: States, first: usize, state: u8) {
        let (at, word) = ((states.0 + first).pointer::<u8>(), u64::from_ne_bytes([state; 8]));
        // SAFETY: eight states, each of which this stores atomically.
        unsafe {
            asm!("mov [{}], {}", in(reg) at, in(reg) word, options(nostack, preserves_flags))
        };
    }

    #[inline(always)]
    pub unsafe fn top_bits(states: States) -> u64 {
        let (a, b, c, d): (u64, u64, u64, u64);
        // SAFETY: an aligned line of states. This reads each atomically, and x86 loads acquire.
        unsafe {
            asm!(
                "movdqa {v}, [{line}]",      "pmovmskb {a:e}, {v}",
                "movdqa {v}, [{line} + 16]", "pmovmskb {b:e}, {v}",
                "movdqa {v}, [{line} + 32]", "pmovmskb {c:e}, {v}",
                "movdqa {v}, [{line} + 48]", "pmovmskb {d:e}, {v}",
                line = in(reg) states.0.pointer::<u8>(),
                v = out(xmm_reg) _,
                a = out(reg) a, b = out(reg) b, c = out(reg) c, d = out(reg) d,
                options(nostack, preserves_flags),
            );
        }
        a | b << 16 | c << 32 | d << 48
    }
}

#[cfg(all(target_arch = "aarch64", not(any(loom, miri))))]
mod wide {
    use super::States;
    use std::arch::asm;

    #[inline(always)]
    pub unsafe fn fill_eight(states: States, first: usize, state: u8) {
        let (at, word) = ((states.0 + first).pointer::<u8>(), u64::from_ne_bytes([state; 8]));
        // SAFETY: eight states, each of which this stores atomically.
        unsafe {
            asm!("str {}, [{}]", in(reg) word, in(reg) at, options(nostack, preserves_flags))
        };
    }

    #[inline(always)]
    pub unsafe fn top_bits(states: States) -> u64 {
        let mask;
        // SAFETY: as on x86, with a barrier to acquire. The load deals the bytes into four vectors,
        // and the shifts gather each four neighbours' top bits into a nibble.
        unsafe {
            asm!(
                "ld4 {{v0.16b, v1.16b, v2.16b, v3.16b}}, [{line}]",
                "dmb ishld",
                "sri v1.16b, v0.16b, #1",
                "sri v3.16b, v2.16b, #1",
                "sri v3.16b, v1.16b, #2",
                "sri v3.16b, v3.16b, #4",
                "shrn v3.8b, v3.8h, #4",
                "fmov {mask}, d3",
                line = in(reg) states.0.pointer::<u8>(),
                mask = lateout(reg) mask,
                out("v0") _, out("v1") _, out("v2") _, out("v3") _,
                options(nostack, preserves_flags),
            );
        }
        mask
    }
}

#[cfg(any(loom, miri, not(any(target_arch = "x86_64", target_arch = "aarch64"))))]
mod wide {
    use super::{GROUP, Relaxed, States};
    use pool_base::sync::{Ordering::Acquire, fence};

    pub unsafe fn fill_eight(states: States, first: usize, state: u8) {
        // SAFETY: eight states.
        (first..first + 8).for_each(|index| unsafe { states.get(index) }.store(state, Relaxed));
    }

    pub unsafe fn top_bits(states: States) -> u64 {
        // SAFETY: a group of states.
        let top_bit = |index| u64::from(unsafe { states.get(index) }.load(Relaxed) >> 7);
        let mask = (0..GROUP).fold(0, |mask, index| mask | top_bit(index) << index);
        fence(Acquire);
        mask
    }
}
