//! The built-in providers, and what can be done with any provider.

use super::boundary::Scene;
use super::cast::{self, Output, Versioned};
use super::result::pool_result_t;
use super::setup;
use crate::base::{Address, Range};
use crate::error::{Error, Result, check_alignment};
use crate::provider::registry::{self, Share};
use crate::provider::{Fixed, Os, Source, Traits};
use std::ffi::{c_char, c_void};

/// Where pools get their memory, in large pieces.
pub struct provider_t;

/// The CPU can read and write the memory. Without this, libpool never does.
pub const PROVIDER_FLAG_HOST_ACCESSIBLE: u64 = 1;
/// Memory fresh from alloc reads as zero, so pool_calloc need not clear it.
pub const PROVIDER_FLAG_ZEROED: u64 = 2;
/// A fork does not copy the memory. In the child, the provider and its pools give INVALID_STATE.
pub const PROVIDER_FLAG_SHARED: u64 = 4;
/// Every block must be an alloc of its own, and goes back to the provider when it is freed.
pub const PROVIDER_FLAG_CHUNK_PER_BLOCK: u64 = 8;
/// For a fixed buffer: libpool must never read or write it.
pub const PROVIDER_FLAG_NO_HOST_ACCESS: u64 = 16;

/// Options of provider_create_os.
#[repr(C)]
pub struct provider_os_options_t {
    /// Set to sizeof(provider_os_options_t).
    pub struct_size: usize,
    /// For messages. NULL means "os".
    pub name: *const c_char,
}

// SAFETY: integers and pointers, with no gaps.
unsafe impl Versioned for provider_os_options_t {
    const NAME: &'static str = "provider_os_options_t";
}

/// Options of provider_create_fixed.
#[repr(C)]
pub struct provider_fixed_options_t {
    /// Set to sizeof(provider_fixed_options_t).
    pub struct_size: usize,
    /// For messages. NULL means "fixed".
    pub name: *const c_char,
    /// PROVIDER_FLAG_NO_HOST_ACCESS, PROVIDER_FLAG_SHARED, or neither.
    pub flags: u64,
    /// The least alignment of every block of a pool on the buffer. 0 means 16.
    pub min_alignment: usize,
}

// SAFETY: integers and pointers, with no gaps.
unsafe impl Versioned for provider_fixed_options_t {
    const NAME: &'static str = "provider_fixed_options_t";
}

pub fn check_flags(flags: u64, allowed: u64) -> Result<()> {
    match flags & !allowed {
        0 => Ok(()),
        unknown => Err(Error::UnknownFlags(unknown)),
    }
}

pub fn min_alignment(value: usize) -> Result<usize> {
    Ok(check_alignment("min_alignment", value.max(1))?.max(Traits::MIN_ALIGNMENT))
}

pub fn create(
    name: &[u8],
    source: impl Source + 'static,
    out: Output<*mut provider_t>,
) -> Result<()> {
    setup::ensure();
    out.set(registry::create(name, source)?.as_ptr().cast())
}

/// Creates a provider of ordinary private memory from the kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn provider_create_os(
    options: *const provider_os_options_t,
    out: *mut *mut provider_t,
) -> pool_result_t {
    // SAFETY: the header's conventions.
    Scene::new("provider_create_os").run(|_| unsafe {
        create(cast::text(cast::read_versioned(options)?.name, b"os"), Os, Output::new(out, "out")?)
    })
}

/// Creates a provider that hands out the size bytes at memory, which may have any alignment and may
/// be a block of another pool. None of them is used for bookkeeping. The buffer must last until the
/// provider and its pools are destroyed, and is not freed then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn provider_create_fixed(
    memory: *mut c_void,
    size: usize,
    options: *const provider_fixed_options_t,
    out: *mut *mut provider_t,
) -> pool_result_t {
    Scene::new("provider_create_fixed").pointer(memory).size(size).run(|_| {
        // SAFETY: the header's conventions.
        let (options, out) = unsafe { (cast::read_versioned(options)?, Output::new(out, "out")?) };
        check_flags(options.flags, PROVIDER_FLAG_NO_HOST_ACCESS | PROVIDER_FLAG_SHARED)?;
        let start = cast::required(memory, "memory")?;
        start
            .0
            .checked_add(size)
            .ok_or(Error::Invalid("the buffer runs past the end of the address space"))?;
        let traits = Traits {
            min_alignment: min_alignment(options.min_alignment)?,
            host_accessible: options.flags & PROVIDER_FLAG_NO_HOST_ACCESS == 0,
            shared: options.flags & PROVIDER_FLAG_SHARED != 0,
            ..Traits::plain()
        };
        let fixed = Fixed::new(Range { start, len: size }, traits)
            .ok_or(Error::Invalid("the buffer is too small for one aligned block"))?;
        // SAFETY: the header's conventions.
        create(unsafe { cast::text(options.name, b"fixed") }, fixed, out)
    })
}

/// Ends the handle, and frees what provider_alloc gave and provider_free has not taken back. The
/// provider itself lasts until its pools are gone, so they may be destroyed before or after it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn provider_destroy(provider: *mut provider_t) -> pool_result_t {
    Scene::new("provider_destroy").run(|_| registry::destroy(cast::required(provider, "provider")?))
}

/// Takes size usable bytes straight from a provider, for an allocator of the caller's own. An
/// alignment of 0 means the provider's least. Failures are recorded as a pool's are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn provider_alloc(
    provider: *mut provider_t,
    size: usize,
    alignment: usize,
    out: *mut *mut c_void,
) -> pool_result_t {
    Scene::new("provider_alloc").size(size).size(alignment).run(|_| {
        let provider = Share::of(cast::required(provider, "provider")?)?;
        // SAFETY: the header's conventions.
        let out = unsafe { Output::new(out, "out") }?;
        let size = cast::nonzero(size).ok_or(Error::Invalid("size is 0"))?;
        out.set(
            provider
                .allocate_direct(size, check_alignment("alignment", alignment.max(1))?)?
                .pointer(),
        )
    })
}

/// Gives back the whole of one provider_alloc; anything else is INVALID_POINTER. A NULL ptr succeeds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn provider_free(
    provider: *mut provider_t,
    ptr: *mut c_void,
    size: usize,
) -> pool_result_t {
    Scene::new("provider_free").pointer(ptr).size(size).run(|_| {
        let provider = Share::of(cast::required(provider, "provider")?)?;
        cast::optional(ptr)
            .map_or(Ok(()), |start: Address| provider.free_direct(Range { start, len: size }))
    })
}
