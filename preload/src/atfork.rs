//! Keeps glibc's list of fork handlers out of the pools.
//!
//! glibc grows the list under a lock that a fork takes again after its last handler. By then the
//! fork has every lock of the pools', so a `realloc` that needed one would deadlock with it.

use crate::cpp_runtime;
use pool_base::Address;
use pool_base::sys::{memory, tls};
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

type Handler = Option<unsafe extern "C" fn()>;
type Register = unsafe extern "C" fn(Handler, Handler, Handler, *mut c_void) -> c_int;

/// A mapping of its own. These change under glibc's lock.
static LIST: AtomicUsize = AtomicUsize::new(0);
static LIST_LEN: AtomicUsize = AtomicUsize::new(0);

/// What `pthread_atfork` calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __register_atfork(
    before: Handler,
    in_parent: Handler,
    in_child: Handler,
    module: *mut c_void,
) -> c_int {
    static GLIBCS: AtomicUsize = AtomicUsize::new(0);
    let Some(glibcs) = cpp_runtime::remembered_next(&GLIBCS, c"__register_atfork") else {
        return libc::ENOMEM;
    };
    // With no cache, every call misses its fast path.
    let _inside = (tls::IN_ATFORK.raise(), tls::FAST_SLOT.replace(0), tls::THREAD.replace(0));
    // SAFETY: that is its type, and the arguments are the caller's.
    unsafe {
        std::mem::transmute::<*mut (), Register>(glibcs.pointer())(
            before, in_parent, in_child, module,
        )
    }
}

pub fn is_list(block: Address) -> bool {
    block.0 == LIST.load(Relaxed) && (block != Address(0) || tls::IN_ATFORK.is_raised())
}

/// For a block that [`is_list`], which is NULL at first.
#[cold]
pub fn resize_list(size: usize) -> Option<Address> {
    let (start, old_len) = (LIST.load(Relaxed), LIST_LEN.load(Relaxed));
    let len = size.checked_next_multiple_of(memory::page_size())?.max(old_len);
    let start = match start {
        0 => memory::map(len).ok()?,
        // SAFETY: the mapping that was made here, which glibc is resizing.
        _ => unsafe { memory::remap(start, old_len, len) }.ok()?,
    };
    LIST.store(start, Relaxed);
    LIST_LEN.store(len, Relaxed);
    Some(Address(start))
}
