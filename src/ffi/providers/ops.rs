//! The callbacks that make a provider of the caller's own, and how they report a failure.

use super::cast::Versioned;
use super::result::{POOL_ERROR_NOT_SUPPORTED, POOL_ERROR_OUT_OF_MEMORY, pool_result_t};
use pool_error::{Code, NativeError, NativeKind};
use std::ffi::{c_char, c_void};

/// What a provider's callback returns when all its memory is dead, as after a lost device. Callers
/// get POOL_ERROR_PROVIDER_SPECIFIC, and so does every later allocation from its pools. Those can
/// still be freed to, trimmed and destroyed.
pub const PROVIDER_ERROR_FATAL: pool_result_t = 256;

/// A provider's or a stage's callback that fails adds this to its result, with |, if the code in its
/// pool_native_error_t is an errno. The failure's native_kind is then POOL_NATIVE_ERRNO.
pub const POOL_WITH_ERRNO: pool_result_t = 0x10000;

/// Where a callback that fails says why. It arrives zeroed.
#[repr(C)]
pub struct pool_native_error_t {
    /// An errno (see POOL_WITH_ERRNO), a driver's code, or any number that the caller understands.
    pub code: i32,
    /// The cause in words, and the way out if one is known.
    pub message: [c_char; 252],
}

/// cbindgen:ignore
impl pool_native_error_t {
    pub const EMPTY: Self = Self { code: 0, message: [0; 252] };

    /// Trusts neither the code that the callback returned, nor that its message ends.
    #[cold]
    #[inline(never)]
    pub fn describe(&self, returned: pool_result_t) -> NativeError {
        native_error(returned, self.code, &self.message.map(|byte| byte as u8))
    }
}

pub(super) fn native_error(returned: pool_result_t, code: i32, message: &[u8]) -> NativeError {
    // Not a test of the bit alone, which a stage that returns -1 has set too.
    let (returned, kind) = if returned & !(POOL_WITH_ERRNO - 1) == POOL_WITH_ERRNO {
        (returned - POOL_WITH_ERRNO, NativeKind::Errno)
    } else {
        (returned, NativeKind::Other)
    };
    let result = match returned {
        POOL_ERROR_OUT_OF_MEMORY => Code::OutOfMemory,
        POOL_ERROR_NOT_SUPPORTED => Code::NotSupported,
        _ => Code::ProviderSpecific,
    };
    NativeError {
        is_fatal: returned == PROVIDER_ERROR_FATAL,
        ..NativeError::foreign(result, kind, code, message)
    }
}

/// A kind of memory, as callbacks. Each gets the user pointer given to provider_create. One that
/// fails fills in *error and returns POOL_ERROR_OUT_OF_MEMORY, POOL_ERROR_PROVIDER_SPECIFIC or
/// PROVIDER_ERROR_FATAL.
#[repr(C)]
pub struct provider_ops_t {
    /// Set to sizeof(provider_ops_t).
    pub struct_size: usize,
    /// For messages. NULL means "custom".
    pub name: *const c_char,
    /// Any of PROVIDER_FLAG_HOST_ACCESSIBLE, _ZEROED, _SHARED and _CHUNK_PER_BLOCK.
    pub flags: u64,
    /// Sizes asked for are multiples of this power of two, and addresses returned should be too.
    /// 0 means the page size.
    pub granularity: usize,
    /// Required. Stores the address of size new bytes in *out. alignment is a wish: libpool checks
    /// the address and asks for more if it must. The range may not overlap a pool's memory, unless
    /// it lies wholly inside one live block of another pool.
    pub alloc: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            size: usize,
            alignment: usize,
            out: *mut *mut c_void,
            error: *mut pool_native_error_t,
        ) -> pool_result_t,
    >,
    /// Required. Takes back exactly one whole alloc. If it fails, it is not offered that one again.
    pub free: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            ptr: *mut c_void,
            size: usize,
            error: *mut pool_native_error_t,
        ) -> pool_result_t,
    >,
    /// The least alignment of every block of a pool on this memory, such as 256 on a GPU. 0 means 16.
    pub min_alignment: usize,
    /// The most that one alloc can give. 0 means no limit.
    pub max_chunk_size: usize,
    /// Optional. Called once, when the provider and all its pools have been destroyed. Not called
    /// if provider_create fails.
    pub destroy: Option<unsafe extern "C" fn(user: *mut c_void)>,
    /// Optional. With it, alloc only reserves addresses, and this backs part of an alloc before its
    /// first use and after a purge. Only what is committed counts against a pool's limit.
    pub commit: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            ptr: *mut c_void,
            size: usize,
            error: *mut pool_native_error_t,
        ) -> pool_result_t,
    >,
    /// Optional. Releases what backs an unused part of an alloc, whose contents need not survive.
    /// POOL_ERROR_NOT_SUPPORTED declines, leaving the memory as it was. Without purge, memory goes
    /// back only in whole allocs.
    pub purge: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            ptr: *mut c_void,
            size: usize,
            error: *mut pool_native_error_t,
        ) -> pool_result_t,
    >,
    /// Optional. Copies to this memory, from this memory or the host's, and returns when it is done.
    /// Lets pool_realloc move blocks, and a pipeline fill slots, that are not host-accessible.
    pub copy: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            dst: *mut c_void,
            src: *const c_void,
            size: usize,
            error: *mut pool_native_error_t,
        ) -> pool_result_t,
    >,
    /// Optional. Sets each of size bytes to value, and returns when it is done. Lets pool_calloc
    /// work on memory that is not host-accessible.
    pub fill: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            ptr: *mut c_void,
            value: u8,
            size: usize,
            error: *mut pool_native_error_t,
        ) -> pool_result_t,
    >,
    /// Optional, with the next two, for pool_malloc_async and the rest. Stores in *event a new one
    /// that is done once all the work now queued on stream is. It must not wait. A stream's handle
    /// must mean one stream on every thread, and no other until that one's work is done.
    pub record_event: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            stream: *mut c_void,
            event: *mut *mut c_void,
            error: *mut pool_native_error_t,
        ) -> pool_result_t,
    >,
    /// Stores whether an event is done. It must not wait; libpool waits by asking again.
    pub query_event: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            event: *mut c_void,
            is_done: *mut bool,
            error: *mut pool_native_error_t,
        ) -> pool_result_t,
    >,
    /// Gets each event once: when it is done, a query of it has failed, or the provider is dead.
    pub destroy_event: Option<unsafe extern "C" fn(user: *mut c_void, event: *mut c_void)>,
}

// SAFETY: integers and nullable pointers, with no gaps.
unsafe impl Versioned for provider_ops_t {
    const NAME: &'static str = "provider_ops_t";
}
