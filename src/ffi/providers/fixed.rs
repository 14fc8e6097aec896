//! A buffer that the caller already has.

use super::boundary::Scene;
use super::cast::{self, Output, Versioned};
use super::provider::{
    PROVIDER_FLAG_NO_HOST_ACCESS, PROVIDER_FLAG_SHARED, check_flags, create, min_alignment,
    provider_t,
};
use super::result::pool_result_t;
use pool_base::Range;
use pool_engine::lookup;
use pool_error::Cause;
use pool_provider::{Fixed, Traits};
use std::ffi::{c_char, c_void};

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
            .ok_or(Cause::Invalid("the buffer runs past the end of the address space"))?;
        let traits = Traits {
            min_alignment: min_alignment(options.min_alignment)?,
            host_accessible: options.flags & PROVIDER_FLAG_NO_HOST_ACCESS == 0,
            shared: options.flags & PROVIDER_FLAG_SHARED != 0,
            ..Traits::plain()
        };
        let fixed = Fixed::new(Range { start, len: size }, traits, lookup::provider_at(start))
            .ok_or(Cause::Invalid("the buffer is too small for one aligned block"))?;
        // SAFETY: the header's conventions.
        create(unsafe { cast::text(options.name, b"fixed") }, Ok(fixed), out)
    })
}
