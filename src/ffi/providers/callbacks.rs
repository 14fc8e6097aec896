//! A provider made of the caller's callbacks.

use super::adapter::Callbacks;
use super::boundary::Scene;
use super::cast::{self, Output};
use super::ops::{PROVIDER_ERROR_FATAL, native_error, provider_ops_t};
use super::provider::{
    PROVIDER_FLAG_CHUNK_PER_BLOCK, PROVIDER_FLAG_HOST_ACCESSIBLE, PROVIDER_FLAG_SHARED,
    PROVIDER_FLAG_ZEROED, check_flags, create, min_alignment, provider_t, share,
};
use super::result::pool_result_t;
use pool_error::{Cause, Operation, Result, check_alignment};
use pool_provider::Traits;
use std::ffi::{c_char, c_void};

/// Creates a provider from the caller's callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn provider_create(
    ops: *const provider_ops_t,
    user: *mut c_void,
    out: *mut *mut provider_t,
) -> pool_result_t {
    Scene::new("provider_create").run(|_| {
        cast::required(ops, "ops")?;
        // SAFETY: the header's conventions.
        let (ops, out) = unsafe { (cast::read_versioned(ops)?, Output::new(out, "out")?) };
        // SAFETY: the header's conventions.
        let name = unsafe { cast::text(ops.name, b"custom") };
        create(name, Ok(Callbacks { traits: traits_of(&ops)?, ops, user }), out)
    })
}

/// Does what a callback's PROVIDER_ERROR_FATAL does, for a loss that the program learnt of some other
/// way. It works on any provider but the default one. Only a provider's first fatal error is kept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn provider_set_fatal_error(
    provider: *mut provider_t,
    native_code: i32,
    message: *const c_char,
) -> pool_result_t {
    Scene::new("provider_set_fatal_error").run(|_| {
        let provider = share(provider, "provider")?;
        if provider.is_default() {
            return Err(Cause::Invalid("the default provider is the library's own").into());
        }
        // SAFETY: the header's conventions.
        let native =
            native_error(PROVIDER_ERROR_FATAL, native_code, unsafe { cast::text(message, b"") });
        provider.fault(Operation::None, 0, native);
        Ok(())
    })
}

fn traits_of(ops: &provider_ops_t) -> Result<Traits> {
    let known = PROVIDER_FLAG_HOST_ACCESSIBLE
        | PROVIDER_FLAG_ZEROED
        | PROVIDER_FLAG_SHARED
        | PROVIDER_FLAG_CHUNK_PER_BLOCK;
    check_flags(ops.flags, known)?;
    ops.alloc.ok_or(Cause::Null("ops->alloc"))?;
    ops.free.ok_or(Cause::Null("ops->free"))?;
    let given =
        [ops.record_event.is_some(), ops.query_event.is_some(), ops.destroy_event.is_some()];
    if given != [given[0]; 3] {
        return Err(Cause::Invalid(
            "record_event, query_event and destroy_event go together; give all three or none",
        )
        .into());
    }
    let plain = Traits::plain();
    let granularity = check_alignment(
        "granularity",
        cast::nonzero(ops.granularity).unwrap_or(plain.granularity),
    )?;
    let max_chunk_size =
        cast::nonzero(ops.max_chunk_size).unwrap_or(usize::MAX).min(plain.max_chunk_size);
    if max_chunk_size < granularity {
        return Err(Cause::InvalidField {
            field: "max_chunk_size",
            value: max_chunk_size,
            rule: "must be at least the granularity",
        }
        .into());
    }
    Ok(Traits {
        granularity,
        min_alignment: min_alignment(ops.min_alignment)?,
        max_chunk_size: max_chunk_size & !(granularity - 1),
        host_accessible: ops.flags & PROVIDER_FLAG_HOST_ACCESSIBLE != 0,
        shared: ops.flags & PROVIDER_FLAG_SHARED != 0,
        chunk_per_block: ops.flags & PROVIDER_FLAG_CHUNK_PER_BLOCK != 0,
        commits: ops.commit.is_some(),
        purges: ops.purge.is_some(),
        copies: ops.copy.is_some(),
        fills: ops.fill.is_some(),
        ..plain
    })
}
