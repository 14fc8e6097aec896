//! The one way to the kernel, but for locks, the clock and stderr, whose failures mean nothing.
//!
//! It names the call in its error, keeps it from being a cancellation point, and lets a test stand
//! in for the kernel. Without the `test-hooks` feature, nothing of the last is compiled.

use super::process::Uncancellable;
use nix::errno::Errno;
use std::ffi::CStr;
use std::fmt;

pub type Result<T = ()> = std::result::Result<T, SystemError>;

#[derive(Clone, Copy, Debug)]
pub struct SystemError {
    pub call: &'static CStr,
    pub errno: Errno,
}

impl fmt::Display for SystemError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { call, errno } = *self;
        write!(f, "{}: {} (errno {})", call.to_bytes().escape_ascii(), errno.desc(), errno as i32)
    }
}

/// Makes a call, again if a signal interrupts it. `arguments` are the C function's, for a mock.
#[inline(always)]
pub(super) fn call(
    name: &'static CStr,
    arguments: &[usize],
    mut real: impl FnMut() -> nix::Result<usize>,
) -> Result<usize> {
    loop {
        match call_once(name, arguments, &mut real) {
            Err(SystemError { errno: Errno::EINTR, .. }) => {}
            result => return result,
        }
    }
}

#[inline(always)]
pub(super) fn call_once(
    name: &'static CStr,
    _arguments: &[usize],
    real: impl FnOnce() -> nix::Result<usize>,
) -> Result<usize> {
    let _uncancellable = Uncancellable::new();
    #[cfg(miri)]
    let real = || super::miri::call(name, _arguments, real);
    #[cfg(feature = "test-hooks")]
    let real = || mock::answer(name, _arguments).unwrap_or_else(real);
    real().map_err(|errno| SystemError { call: name, errno })
}

/// For a call that returns nothing.
#[inline(always)]
pub(super) fn command(
    name: &'static CStr,
    arguments: &[usize],
    mut real: impl FnMut() -> nix::Result<()>,
) -> Result {
    call(name, arguments, || real().map(|()| 0)).map(drop)
}

#[cfg(feature = "test-hooks")]
pub mod mock {
    use super::{CStr, Errno};
    use std::ffi::c_char;
    use std::sync::atomic::AtomicPtr;
    use std::sync::atomic::Ordering::{Acquire, Release};

    /// Returns whether it answered, with a result or a negated errno. It may run under a lock.
    pub type Kernel = Option<
        extern "C" fn(name: *const c_char, arguments: &[usize; 6], result: &mut isize) -> bool,
    >;

    static KERNEL: AtomicPtr<()> = AtomicPtr::new(std::ptr::null_mut());

    pub fn set(kernel: Kernel) {
        KERNEL.store(kernel.map_or(std::ptr::null_mut(), |kernel| kernel as *mut ()), Release);
    }

    pub(super) fn answer(name: &CStr, given: &[usize]) -> Option<nix::Result<usize>> {
        // SAFETY: what `set` stored.
        let kernel = unsafe { std::mem::transmute::<*mut (), Kernel>(KERNEL.load(Acquire)) }?;
        let (mut arguments, mut result) = ([0; 6], 0);
        arguments[..given.len()].copy_from_slice(given);
        kernel(name.as_ptr(), &arguments, &mut result)
            .then(|| usize::try_from(result).map_err(|_| Errno::from_raw(-result as i32)))
    }
}
