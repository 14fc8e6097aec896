//! Stand-ins for what Miri lacks: system calls through the seam, and the C library by name.

use crate::{Address, Range};
use nix::errno::Errno;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::Mutex;

/// Miri unmaps only whole mappings, so each stays until none of its bytes are left.
static MAPPINGS: Mutex<Vec<(Range, usize)>> = Mutex::new(Vec::new());

pub fn call(
    name: &CStr,
    arguments: &[usize],
    real: impl FnOnce() -> nix::Result<usize>,
) -> nix::Result<usize> {
    match (name.to_bytes(), arguments) {
        (b"mmap", &[_, len, ..]) => real().inspect(|&start| {
            MAPPINGS.lock().unwrap().push((Range { start: Address(start), len }, len));
        }),
        (b"munmap", &[start, len]) => unmap(Range { start: Address(start), len }),
        (b"madvise(MADV_DONTNEED)", &[start, len, _]) => {
            // SAFETY: the caller has promised that nothing needs the contents.
            unsafe { Address(start).pointer::<u8>().write_bytes(0, len) };
            Ok(0)
        }
        (b"madvise(MADV_HUGEPAGE)" | b"madvise(MADV_NOHUGEPAGE)", _) => Ok(0),
        _ => Err(Errno::ENOSYS),
    }
}

fn unmap(part: Range) -> nix::Result<usize> {
    let mut mappings = MAPPINGS.lock().unwrap();
    let index = mappings.iter().position(|(whole, _)| whole.covers(part)).expect("it is mapped");
    mappings[index].1 -= part.len;
    if let (whole, 0) = mappings[index] {
        mappings.swap_remove(index);
        // SAFETY: the callers have given up all of it.
        Errno::result(unsafe { libc::munmap(whole.start.pointer(), whole.len) })?;
    }
    Ok(0)
}

#[unsafe(no_mangle)]
extern "C" fn pthread_setcancelstate(_state: c_int, _previous: *mut c_int) -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn secure_getenv(_name: *const c_char) -> *const c_char {
    std::ptr::null()
}

/// A heartbeat then beats until it is stopped.
#[unsafe(no_mangle)]
extern "C" fn pthread_mutexattr_setrobust(_attributes: *mut c_void, _robust: c_int) -> c_int {
    libc::ENOTSUP
}

/// Leaves the limit as the caller has set it, which is none.
#[unsafe(no_mangle)]
extern "C" fn getrlimit(_resource: c_uint, _limit: *mut libc::rlimit) -> c_int {
    -1
}
