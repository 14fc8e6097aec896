//! How many CPUs there are, and instructions that the compiler may not assume or will not choose.

#[cfg(target_arch = "x86_64")]
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The standard library's own flag may call out to fill itself in, which costs a sweep its registers.
#[cfg(target_arch = "x86_64")]
static HAS_POPCNT: AtomicBool = AtomicBool::new(false);

/// Those that this thread may run on. The standard library's count allocates.
pub fn count() -> usize {
    use nix::sched::{CpuSet, sched_getaffinity};
    // It fails only where there are too many for the set.
    sched_getaffinity(nix::unistd::Pid::from_raw(0)).map_or(CpuSet::count(), |allowed| {
        (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).count()
    })
}

/// Until this is called, only what every CPU has is used.
pub fn detect() {
    #[cfg(target_arch = "x86_64")]
    if !HAS_POPCNT.load(Relaxed) {
        HAS_POPCNT.store(!cfg!(miri) && std::is_x86_feature_detected!("popcnt"), Relaxed);
    }
}

#[inline(always)]
pub fn count_ones(word: u64) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if HAS_POPCNT.load(Relaxed) {
        let mut count = word;
        // SAFETY: the CPU has the instruction.
        unsafe { std::arch::asm!("popcnt {0}, {0}", inout(reg) count, options(nomem, nostack)) };
        return count as u32;
    } else if !cfg!(miri) {
        // The usual way is quicker, but its constants would cost every sweep four registers.
        let rests =
            std::iter::successors(Some(word), |&it| Some(forget_origin(it & it.wrapping_sub(1))));
        return rests.take_while(|&rest| rest != 0).count() as u32;
    }
    word.count_ones()
}

/// Moves the branch that calls it off the straight path.
#[cold]
#[inline]
pub fn less_likely() {}

/// The index of the lowest bit that is set, and the word less one. The subtraction is the test for 0.
#[inline(always)]
pub fn lowest_bit(word: u64) -> Option<(usize, u64)> {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: older CPUs run it as `bsf`, which differs only for 0.
    let index = unsafe {
        let index;
        std::arch::asm!("tzcnt {}, {}", lateout(reg) index, in(reg) word, options(nomem, nostack));
        index
    };
    #[cfg(not(all(target_arch = "x86_64", not(miri))))]
    let index = word.trailing_zeros() as usize;
    let (less_one, was_zero) = word.overflowing_sub(1);
    if was_zero {
        less_likely();
        // Or the compiler would move the subtraction past the branch, and add a test.
        forget_origin(less_one);
        return None;
    }
    Some((index, less_one))
}

/// Starts to fetch a cache line that is about to be written. Any address is harmless.
#[inline(always)]
pub fn prefetch_for_writing(address: usize) {
    if !cfg!(miri) {
        // SAFETY: a hint, which neither faults nor changes memory.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
    }
}

/// The same word, but the compiler keeps no register to remember what was worked out from it.
#[inline(always)]
pub fn forget_origin(mut word: u64) -> u64 {
    if !cfg!(miri) {
        // SAFETY: it has no instruction.
        unsafe {
            std::arch::asm!("/* {0} */", inout(reg) word, options(nomem, nostack, preserves_flags))
        };
    }
    word
}
