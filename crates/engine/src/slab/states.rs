//! A slab's state bytes: one for each block, in groups of 64.
//!
//! Any thread may turn `Live` into `Free`. Every other change is for the holder of the cache's lock,
//! but that a bin makes its own free blocks live. Storing `Free` releases the block's contents, and
//! [`States::free_mask`] acquires them.
//!
//! To Rust, each state is only ever an `AtomicU8`. What reads or writes several at once is assembly.

use crate::extent::State;
use crate::map::pages::state_at;
use pool_base::Address;
use pool_base::records::LINE;
use pool_base::sync::Ordering::{Acquire, Relaxed};
use pool_base::sync::{AtomicU8, fence};
use std::arch::asm;

pub const GROUP: usize = LINE;
/// Neither loom nor Miri can see into it.
const HAS_ASSEMBLY: bool =
    cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) && !cfg!(any(loom, miri));

#[derive(Clone, Copy)]
pub struct States(pub Address);

impl States {
    /// # Safety
    /// `index` is within the array, whose pool is alive. The slab need not be.
    #[inline(always)]
    pub unsafe fn get<'a>(self, index: usize) -> &'a AtomicU8 {
        // SAFETY: the caller's promise.
        unsafe { state_at(self.0, index) }
    }

    /// The states from `group` on.
    #[inline(always)]
    pub fn skip_groups(self, group: usize) -> Self {
        Self(self.0 + group * GROUP)
    }

    /// # Safety
    /// As for [`States::get`], for each index, and none of those blocks is live for anybody.
    #[inline(always)]
    pub unsafe fn fill(self, indices: std::ops::Range<usize>, state: State) {
        // SAFETY: the caller's promise. The last eight may overlap those before them.
        unsafe {
            if indices.len() < 8 || !HAS_ASSEMBLY {
                return indices.for_each(|index| self.get(index).store(state as u8, Relaxed));
            }
            let mut first = indices.start;
            while first + 8 < indices.end {
                self.fill_eight(first, state);
                first += 8;
            }
            self.fill_eight(indices.end - 8, state);
        }
    }

    /// A bit for each free block of the first group.
    ///
    /// # Safety
    /// As for [`States::get`], for the whole group.
    #[inline(always)]
    pub unsafe fn free_mask(self) -> u64 {
        let (line, mut mask) = (self.0.pointer::<u8>(), 0);
        if !HAS_ASSEMBLY {
            // SAFETY: the caller's promise.
            let top_bit = |index| u64::from(unsafe { self.get(index) }.load(Relaxed) >> 7);
            (0..GROUP).for_each(|index| mask |= top_bit(index) << index);
            fence(Acquire);
            return mask;
        }
        #[cfg(target_arch = "x86_64")]
        // SAFETY: an aligned line of states. This reads each atomically, and x86 loads acquire.
        unsafe {
            let (a, b, c, d): (u64, u64, u64, u64);
            asm!(
                "movdqa {v}, [{line}]",      "pmovmskb {a:e}, {v}",
                "movdqa {v}, [{line} + 16]", "pmovmskb {b:e}, {v}",
                "movdqa {v}, [{line} + 32]", "pmovmskb {c:e}, {v}",
                "movdqa {v}, [{line} + 48]", "pmovmskb {d:e}, {v}",
                line = in(reg) line,
                v = out(xmm_reg) _,
                a = out(reg) a, b = out(reg) b, c = out(reg) c, d = out(reg) d,
                options(nostack, preserves_flags),
            );
            mask = a | b << 16 | c << 32 | d << 48;
        }
        #[cfg(target_arch = "aarch64")]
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
                line = in(reg) line,
                mask = lateout(reg) mask,
                out("v0") _, out("v1") _, out("v2") _, out("v3") _,
                options(nostack, preserves_flags),
            );
        }
        mask
    }

    #[inline(always)]
    unsafe fn fill_eight(self, first: usize, state: State) {
        let (at, word) = ((self.0 + first).pointer::<u8>(), u64::from_ne_bytes([state as u8; 8]));
        // SAFETY: eight states, each of which this stores atomically.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("mov [{}], {}", in(reg) at, in(reg) word, options(nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!("str {}, [{}]", in(reg) word, in(reg) at, options(nostack, preserves_flags));
        }
    }
}
