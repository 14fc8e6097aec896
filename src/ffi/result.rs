//! Result codes, and the library's version.

use pool_error::Code;
use std::ffi::{CStr, c_char};

/// What a call that can fail returns: POOL_SUCCESS or a POOL_ERROR_ code.
pub type pool_result_t = i32;

/// The call did what was asked.
pub const POOL_SUCCESS: pool_result_t = 0;
/// A NULL or destroyed handle, a missing output, an unknown flag, or a bad field.
pub const POOL_ERROR_INVALID_ARGUMENT: pool_result_t = 1;
/// An alignment or granularity is not a power of two, or is above 2^40.
pub const POOL_ERROR_INVALID_ALIGNMENT: pool_result_t = 2;
/// A provider has no more, or no address space could hold the size.
pub const POOL_ERROR_OUT_OF_MEMORY: pool_result_t = 3;
/// A provider failed for a reason of its own, such as a lost device.
pub const POOL_ERROR_PROVIDER_SPECIFIC: pool_result_t = 4;
/// The pool's limit, or a stated limit on input, stands in the way.
pub const POOL_ERROR_LIMIT_EXCEEDED: pool_result_t = 5;
/// This kind of memory cannot do what was asked.
pub const POOL_ERROR_NOT_SUPPORTED: pool_result_t = 6;
/// The pointer is not the start of a live block of this pool.
pub const POOL_ERROR_INVALID_POINTER: pool_result_t = 7;
/// The block is already free. Once its memory has been recycled, the code is INVALID_POINTER.
pub const POOL_ERROR_DOUBLE_FREE: pool_result_t = 8;
/// The object cannot be used now, such as a pool of shared memory in the child of a fork.
pub const POOL_ERROR_INVALID_STATE: pool_result_t = 9;
/// A system call on a file or a descriptor failed, outside any provider.
pub const POOL_ERROR_IO: pool_result_t = 10;
/// A file's contents, or a handle's, are not what the format requires.
pub const POOL_ERROR_INVALID_FORMAT: pool_result_t = 11;
/// A callback other than a provider's reported a failure.
pub const POOL_ERROR_CALLBACK: pool_result_t = 12;
/// A bug in libpool, caught before it could reach the caller.
pub const POOL_ERROR_PANIC: pool_result_t = 13;
/// The time allowed for a wait ran out.
pub const POOL_ERROR_TIMEOUT: pool_result_t = 14;
/// In debug mode: a block was written past its end, or after its free. The call was made all the same.
pub const POOL_ERROR_CORRUPTION: pool_result_t = 15;
/// In debug mode: the pool was destroyed with blocks that were never freed. It is gone all the same.
pub const POOL_ERROR_LEAK: pool_result_t = 16;

const _: () = assert!(
    Code::InvalidArgument as i32 == POOL_ERROR_INVALID_ARGUMENT
        && Code::InvalidAlignment as i32 == POOL_ERROR_INVALID_ALIGNMENT
        && Code::OutOfMemory as i32 == POOL_ERROR_OUT_OF_MEMORY
        && Code::ProviderSpecific as i32 == POOL_ERROR_PROVIDER_SPECIFIC
        && Code::LimitExceeded as i32 == POOL_ERROR_LIMIT_EXCEEDED
        && Code::NotSupported as i32 == POOL_ERROR_NOT_SUPPORTED
        && Code::InvalidPointer as i32 == POOL_ERROR_INVALID_POINTER
        && Code::DoubleFree as i32 == POOL_ERROR_DOUBLE_FREE
        && Code::InvalidState as i32 == POOL_ERROR_INVALID_STATE
        && Code::Io as i32 == POOL_ERROR_IO
        && Code::InvalidFormat as i32 == POOL_ERROR_INVALID_FORMAT
        && Code::Callback as i32 == POOL_ERROR_CALLBACK
        && Code::Panic as i32 == POOL_ERROR_PANIC
        && Code::Timeout as i32 == POOL_ERROR_TIMEOUT
        && Code::Corruption as i32 == POOL_ERROR_CORRUPTION
        && Code::Leak as i32 == POOL_ERROR_LEAK
);

/// The name of a code's constant, such as "POOL_ERROR_IO", or "POOL_ERROR_UNKNOWN". Never freed.
#[unsafe(no_mangle)]
pub extern "C" fn pool_result_name(result: pool_result_t) -> *const c_char {
    let name: &CStr = match result {
        POOL_SUCCESS => c"POOL_SUCCESS",
        POOL_ERROR_INVALID_ARGUMENT => c"POOL_ERROR_INVALID_ARGUMENT",
        POOL_ERROR_INVALID_ALIGNMENT => c"POOL_ERROR_INVALID_ALIGNMENT",
        POOL_ERROR_OUT_OF_MEMORY => c"POOL_ERROR_OUT_OF_MEMORY",
        POOL_ERROR_PROVIDER_SPECIFIC => c"POOL_ERROR_PROVIDER_SPECIFIC",
        POOL_ERROR_LIMIT_EXCEEDED => c"POOL_ERROR_LIMIT_EXCEEDED",
        POOL_ERROR_NOT_SUPPORTED => c"POOL_ERROR_NOT_SUPPORTED",
        POOL_ERROR_INVALID_POINTER => c"POOL_ERROR_INVALID_POINTER",
        POOL_ERROR_DOUBLE_FREE => c"POOL_ERROR_DOUBLE_FREE",
        POOL_ERROR_INVALID_STATE => c"POOL_ERROR_INVALID_STATE",
        POOL_ERROR_IO => c"POOL_ERROR_IO",
        POOL_ERROR_INVALID_FORMAT => c"POOL_ERROR_INVALID_FORMAT",
        POOL_ERROR_CALLBACK => c"POOL_ERROR_CALLBACK",
        POOL_ERROR_PANIC => c"POOL_ERROR_PANIC",
        POOL_ERROR_TIMEOUT => c"POOL_ERROR_TIMEOUT",
        POOL_ERROR_CORRUPTION => c"POOL_ERROR_CORRUPTION",
        POOL_ERROR_LEAK => c"POOL_ERROR_LEAK",
        _ => c"POOL_ERROR_UNKNOWN",
    };
    name.as_ptr()
}

/// The version of the library that is loaded, in the form of POOL_VERSION. Never freed.
#[unsafe(no_mangle)]
pub extern "C" fn pool_get_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
