//! A pair of fences, of which one side pays for both.
//!
//! If one thread stores, calls [`light`] and loads, and another does the same with [`heavy`], then
//! at least one of them sees the other's store.

use super::seam;
use crate::sync::{Ordering::SeqCst, fence};
use nix::errno::Errno;
use std::ffi::c_int;
use std::sync::atomic::compiler_fence;

/// Neither knows of the system call.
const IS_MODELLED: bool = cfg!(any(loom, miri));
const PRIVATE_EXPEDITED: c_int = 1 << 3;
const REGISTER_PRIVATE_EXPEDITED: c_int = 1 << 4;

/// Takes no instruction.
#[inline(always)]
pub fn light() {
    if IS_MODELLED { fence(SeqCst) } else { compiler_fence(SeqCst) }
}

/// Interrupts the process's other running threads. Returns `false` if the kernel will not, as
/// before Linux 4.14.
#[must_use]
pub fn heavy() -> bool {
    if IS_MODELLED {
        fence(SeqCst);
        return true;
    }
    membarrier(PRIVATE_EXPEDITED)
        || membarrier(REGISTER_PRIVATE_EXPEDITED) && membarrier(PRIVATE_EXPEDITED)
}

fn membarrier(command: c_int) -> bool {
    // SAFETY: it takes only numbers.
    let real = || Errno::result(unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) });
    seam::command(c"membarrier", &[command as usize], || real().map(drop)).is_ok()
}
