//! Files and shared memory.

use super::boundary::Scene;
use super::cast::{self, Output, Versioned};
use super::provider::{
    PROVIDER_FLAG_OVERWRITE, PROVIDER_FLAG_PRIVATE, PROVIDER_FLAG_SHARED, PROVIDER_FLAG_SYNC,
    check_flags, create, provider_t,
};
use super::result::pool_result_t;
use pool_base::sys::file::Fd;
use pool_error::{Cause, Result};
use pool_provider::Outcome;
use pool_provider::file::{File, Options};
use std::ffi::{c_char, c_int};

/// Options of provider_create_file, provider_create_file_fd and provider_create_shared_memory.
#[repr(C)]
pub struct provider_file_options_t {
    /// Set to sizeof(provider_file_options_t).
    pub struct_size: usize,
    /// For messages. NULL means "file" or "shared memory".
    pub name: *const c_char,
    /// PROVIDER_FLAG_OVERWRITE and, for a file, one of PROVIDER_FLAG_PRIVATE and PROVIDER_FLAG_SYNC.
    /// PROVIDER_FLAG_SHARED says what is so by default.
    pub flags: u64,
    /// The most of the file to use. 0 lets it grow while there is room.
    pub size: usize,
}

// SAFETY: integers and pointers, with no gaps.
unsafe impl Versioned for provider_file_options_t {
    const NAME: &'static str = "provider_file_options_t";
}

/// # Safety
/// The header's conventions.
unsafe fn create_with(
    options: *const provider_file_options_t,
    out: *mut *mut provider_t,
    is_on_disk: bool,
    open: impl FnOnce(Options) -> Outcome<File>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let (options, out) = unsafe { (cast::read_versioned(options)?, Output::new(out, "out")?) };
    let (default_name, extra_flags): (&[u8], _) = if is_on_disk {
        (b"file", PROVIDER_FLAG_PRIVATE | PROVIDER_FLAG_SYNC)
    } else {
        (b"shared memory", 0)
    };
    check_flags(options.flags, PROVIDER_FLAG_OVERWRITE | PROVIDER_FLAG_SHARED | extra_flags)?;
    let has = |flags| options.flags & flags != 0;
    if has(PROVIDER_FLAG_PRIVATE) && has(PROVIDER_FLAG_SHARED | PROVIDER_FLAG_SYNC) {
        return Err(Cause::Invalid(
            "PROVIDER_FLAG_PRIVATE goes with neither PROVIDER_FLAG_SHARED nor PROVIDER_FLAG_SYNC",
        )
        .into());
    }
    let file = open(Options {
        size: cast::nonzero(options.size),
        private: has(PROVIDER_FLAG_PRIVATE),
        sync: has(PROVIDER_FLAG_SYNC),
        overwrite: has(PROVIDER_FLAG_OVERWRITE),
    });
    // SAFETY: the caller's promise.
    create(unsafe { cast::text(options.name, default_name) }, file, out)
}

/// Creates a provider that maps a file or a DAX device. A file that does not exist is created, for
/// its owner only, and is never removed. It grows as blocks need it; a full disk is OUT_OF_MEMORY
/// with ENOSPC, and pool_trim gives disk space back. pool_destroy leaves the contents in the file,
/// until another pool takes that part of it.
///
/// A file that has contents is refused, unless PROVIDER_FLAG_OVERWRITE gives them up or
/// PROVIDER_FLAG_PRIVATE leaves them alone, in which case the file does not grow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn provider_create_file(
    path: *const c_char,
    options: *const provider_file_options_t,
    out: *mut *mut provider_t,
) -> pool_result_t {
    // SAFETY: the header's conventions.
    Scene::new("provider_create_file").run(|_| unsafe {
        let path = cast::c_string(path).ok_or(Cause::Null("path"))?;
        create_with(options, out, true, |options| File::at_path(path, options))
    })
}

/// As provider_create_file, for a file that is open. The caller may close fd at any time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn provider_create_file_fd(
    fd: c_int,
    options: *const provider_file_options_t,
    out: *mut *mut provider_t,
) -> pool_result_t {
    // SAFETY: the header's conventions.
    Scene::new("provider_create_file_fd").run(|_| unsafe {
        create_with(options, out, true, |options| File::from_descriptor(Fd(fd), options))
    })
}

/// Creates a provider of memory that other processes can map: the POSIX shared memory object
/// posix_name, or a memfd if that is NULL. An object that has contents is refused as a file would
/// be. One that this call creates is unlinked when the provider is gone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn provider_create_shared_memory(
    posix_name: *const c_char,
    options: *const provider_file_options_t,
    out: *mut *mut provider_t,
) -> pool_result_t {
    // SAFETY: the header's conventions.
    Scene::new("provider_create_shared_memory").run(|_| unsafe {
        create_with(options, out, false, |options| {
            File::in_memory(cast::c_string(posix_name), options)
        })
    })
}
