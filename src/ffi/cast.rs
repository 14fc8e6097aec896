//! Every conversion of a pointer from C.

use super::pool::pool_t;
use pool_base::{Address, KIB};
use pool_engine::Pool;
use pool_error::{Cause, Result};
use pool_provider::Stream;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::NonNull;

/// No struct will be this long, so a larger `struct_size` was never set.
const MAX_STRUCT_SIZE: usize = 64 * KIB;
const MAX_ARRAY_LEN: usize = 1 << 16;
const WORD: usize = size_of::<usize>();

/// # Safety
/// `handle` is null, or a pool that stays alive during the call.
#[inline(always)]
pub unsafe fn pool(handle: *const pool_t) -> Option<&'static Pool> {
    // SAFETY: the caller's promise.
    unsafe { handle.cast::<Pool>().as_ref() }
}

/// A pointer that is looked up or passed on, and never followed. `None` for null.
pub fn optional<T>(pointer: *const T) -> Option<Address> {
    (!pointer.is_null()).then(|| Address::of(pointer))
}

pub fn required<T>(pointer: *const T, name: &'static str) -> Result<Address> {
    optional(pointer).ok_or_else(|| Cause::Null(name).into())
}

/// Null is a stream too, on some devices.
#[inline(always)]
pub fn stream(handle: *mut c_void) -> Stream {
    Stream(Address::of(handle))
}

/// A number for which 0 means the default.
pub fn nonzero(value: usize) -> Option<usize> {
    (value != 0).then_some(value)
}

/// # Safety
/// `text` is null, or a C string that outlives the result.
pub unsafe fn c_string<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

/// # Safety
/// As for [`c_string`].
pub unsafe fn text(text: *const c_char, default: &[u8]) -> &[u8] {
    // SAFETY: the caller's promise.
    unsafe { c_string(text) }.map_or(default, CStr::to_bytes)
}

/// # Safety
/// As for [`c_string`].
pub unsafe fn required_text<'a>(text: *const c_char, name: &'static str) -> Result<&'a [u8]> {
    // SAFETY: the caller's promise.
    unsafe { c_string(text) }.map(CStr::to_bytes).ok_or_else(|| Cause::Null(name).into())
}

/// # Safety
/// `first` is null, or points to `count` items that outlive the result.
pub unsafe fn array<'a, T>(first: *const T, count: usize, name: &'static str) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        1..=MAX_ARRAY_LEN => {
            // SAFETY: the caller's promise.
            required(first, name).map(|_| unsafe { std::slice::from_raw_parts(first, count) })
        }
        _ => Err(Cause::InvalidField {
            field: "a count",
            value: count,
            rule: "must be at most 65536",
        }
        .into()),
    }
}

/// Where a result goes. It is checked before the work and written after it.
pub struct Output<T>(NonNull<T>);

impl<T> Output<T> {
    /// # Safety
    /// `pointer` is null, or writable during the call.
    pub unsafe fn new(pointer: *mut T, name: &'static str) -> Result<Self> {
        NonNull::new(pointer).map(Self).ok_or_else(|| Cause::Null(name).into())
    }

    pub fn set(self, value: T) -> Result<()> {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.write(value) };
        Ok(())
    }
}

/// A struct that starts with `struct_size`, has no padding, and is valid as all zeros.
///
/// # Safety
/// It is so.
pub unsafe trait Versioned: Sized {
    const NAME: &'static str;
}

/// # Safety
/// `pointer` points to a readable `struct_size`.
unsafe fn struct_size<T: Versioned>(pointer: *const T) -> Result<usize> {
    // SAFETY: the caller's promise.
    match unsafe { pointer.cast::<usize>().read() } {
        size @ WORD..=MAX_STRUCT_SIZE if size.is_multiple_of(WORD) => Ok(size),
        size => Err(Cause::StructSize { name: T::NAME, size }.into()),
    }
}

/// Reads a struct of any version. Fields that it lacks are zero, as all are for null.
///
/// # Safety
/// `pointer` is null, or readable for as many bytes as its `struct_size` says.
pub unsafe fn read_versioned<T: Versioned>(pointer: *const T) -> Result<T> {
    // SAFETY: zeros are a valid `T`, and no more is read or written than either side has.
    unsafe {
        let mut value: T = std::mem::zeroed();
        if !pointer.is_null() {
            let theirs = std::slice::from_raw_parts(pointer.cast::<u8>(), struct_size(pointer)?);
            let (known, unknown) = theirs.split_at(theirs.len().min(size_of::<T>()));
            if unknown.iter().any(|&byte| byte != 0) {
                return Err(Cause::StructTooNew { name: T::NAME, unknown: unknown.len() }.into());
            }
            (&raw mut value).cast::<u8>().copy_from_nonoverlapping(known.as_ptr(), known.len());
        }
        Ok(value)
    }
}

/// Where a struct of any version goes.
pub struct VersionedOutput<T>(NonNull<T>, usize);

impl<T: Versioned> VersionedOutput<T> {
    /// # Safety
    /// `pointer` is null, or writable during the call for as many bytes as its `struct_size` says.
    pub unsafe fn new(pointer: *mut T, name: &'static str) -> Result<Self> {
        let pointer = NonNull::new(pointer).ok_or(Cause::Null(name))?;
        // SAFETY: the caller's promise.
        Ok(Self(pointer, unsafe { struct_size(pointer.as_ptr()) }?))
    }

    /// Leaves the caller's `struct_size` as it is.
    pub fn set(self, value: &T) -> Result<()> {
        let (theirs, known) = (self.0.as_ptr().cast::<u8>(), self.1.min(size_of::<T>()));
        // SAFETY: the promise made to `new`, and `T` has no padding.
        unsafe {
            theirs
                .add(WORD)
                .copy_from(std::ptr::from_ref(value).cast::<u8>().add(WORD), known - WORD);
            theirs.add(known).write_bytes(0, self.1 - known);
        }
        Ok(())
    }
}
