//! Providers made of other providers, or of a pool.

use super::boundary::Scene;
use super::cast::{self, Output, Versioned};
use super::ops::{PROVIDER_ERROR_FATAL, native_error};
use super::pool::pool_t;
use super::provider::{check_flags, create, provider_t, share};
use super::result::{
    POOL_ERROR_OUT_OF_MEMORY, POOL_ERROR_PROVIDER_SPECIFIC, POOL_SUCCESS, pool_result_t,
};
use pool_engine::Lender;
use pool_error::{Cause, Operation};
use pool_provider::Faulty;
use pool_provider::chain::{Chain, MAX_LINKS};
use pool_provider::registry::Share;
use std::ffi::c_char;

/// Options of provider_create_fallback and provider_create_from_pool.
#[repr(C)]
pub struct provider_options_t {
    /// Set to sizeof(provider_options_t).
    pub struct_size: usize,
    /// For messages. NULL means "fallback" or "pool".
    pub name: *const c_char,
}

// SAFETY: integers and pointers, with no gaps.
unsafe impl Versioned for provider_options_t {
    const NAME: &'static str = "provider_options_t";
}

/// Creates a provider that asks each of count links in turn, up to 8, and moves on only when a link
/// has nothing that would do. If all fail, the message tells of each, and the codes are the last
/// one's. The CPU may touch its memory only if it may touch every link's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn provider_create_fallback(
    links: *const *mut provider_t,
    count: usize,
    options: *const provider_options_t,
    out: *mut *mut provider_t,
) -> pool_result_t {
    Scene::new("provider_create_fallback").run(|_| {
        if !(1..=MAX_LINKS).contains(&count) {
            return Err(Cause::InvalidField {
                field: "count",
                value: count,
                rule: "must be from 1 to 8",
            }
            .into());
        }
        // SAFETY: the header's conventions.
        let (handles, options, out) = unsafe {
            (
                cast::array(links, count, "links")?,
                cast::read_versioned(options)?,
                Output::new(out, "out")?,
            )
        };
        let mut links = [const { None }; MAX_LINKS];
        for (link, &handle) in links.iter_mut().zip(handles) {
            *link = Some(share(handle, "a link")?);
        }
        // SAFETY: the header's conventions.
        create(unsafe { cast::text(options.name, b"fallback") }, Ok(Chain::new(links)), out)
    })
}

/// Creates a provider whose memory is blocks of parent, so that its pools live within the parent's
/// limit as well as their own. They take little at a time, and the parent's errors keep their codes.
/// While they hold any of its memory, destroying or resetting the parent is INVALID_STATE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn provider_create_from_pool(
    parent: *mut pool_t,
    options: *const provider_options_t,
    out: *mut *mut provider_t,
) -> pool_result_t {
    // SAFETY: the header's conventions.
    unsafe {
        Scene::new("provider_create_from_pool").on(cast::pool(parent)).run(|scene| {
            let (parent, options, out) =
                (scene.pool()?, cast::read_versioned(options)?, Output::new(out, "out")?);
            create(cast::text(options.name, b"pool"), Ok(Lender::new(parent)?), out)
        })
    }
}

/// A provider's alloc.
pub const PROVIDER_CALL_ALLOC: u64 = 1;
/// A provider's free. The memory is freed even when the call is made to fail.
pub const PROVIDER_CALL_FREE: u64 = 2;
/// A provider's commit, if it has one.
pub const PROVIDER_CALL_COMMIT: u64 = 4;
/// A provider's purge, if it has one.
pub const PROVIDER_CALL_PURGE: u64 = 8;
/// A provider's copy, which is called only if the memory is not host-accessible.
pub const PROVIDER_CALL_COPY: u64 = 16;
/// A provider's fill, which is called only if the memory is not host-accessible.
pub const PROVIDER_CALL_FILL: u64 = 32;

const _: () = assert!(
    PROVIDER_CALL_ALLOC == 1 << Operation::Allocate as u32
        && PROVIDER_CALL_FREE == 1 << Operation::Free as u32
        && PROVIDER_CALL_COMMIT == 1 << Operation::Commit as u32
        && PROVIDER_CALL_PURGE == 1 << Operation::Purge as u32
        && PROVIDER_CALL_COPY == 1 << Operation::Copy as u32
        && PROVIDER_CALL_FILL == 1 << Operation::Fill as u32
);

/// Options of provider_create_faulty.
#[repr(C)]
pub struct provider_faulty_options_t {
    /// Set to sizeof(provider_faulty_options_t).
    pub struct_size: usize,
    /// For messages. NULL means "faulty".
    pub name: *const c_char,
    /// The PROVIDER_CALL_ kinds of call that are counted, and can fail. 0 means all.
    pub calls: u64,
    /// Which of them is the first to fail, counting from 1. 0 means the first.
    pub fail_at: usize,
    /// How many fail in a row. 0 means all from there on. A pool asks again after a refusal, so it
    /// takes more than one to fail an allocation.
    pub fail_count: usize,
    /// POOL_ERROR_OUT_OF_MEMORY, which 0 means, POOL_ERROR_PROVIDER_SPECIFIC or PROVIDER_ERROR_FATAL.
    pub result: pool_result_t,
    /// The native code to report.
    pub native_code: i32,
    /// The native text to report. NULL means "injected failure".
    pub message: *const c_char,
}

// SAFETY: integers and pointers, with no gaps.
unsafe impl Versioned for provider_faulty_options_t {
    const NAME: &'static str = "provider_faulty_options_t";
}

/// Creates a provider that is inner, or OS memory if that is NULL, but for calls that fail on cue.
/// It is for testing how a program copes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn provider_create_faulty(
    inner: *mut provider_t,
    options: *const provider_faulty_options_t,
    out: *mut *mut provider_t,
) -> pool_result_t {
    Scene::new("provider_create_faulty").run(|_| {
        // SAFETY: the header's conventions.
        let (options, out) = unsafe { (cast::read_versioned(options)?, Output::new(out, "out")?) };
        // SAFETY: the header's conventions.
        let (name, message) = unsafe {
            (cast::text(options.name, b"faulty"), cast::text(options.message, b"injected failure"))
        };
        let all_calls = 2 * PROVIDER_CALL_FILL - 1;
        check_flags(options.calls, all_calls)?;
        let result = match options.result {
            POOL_SUCCESS => POOL_ERROR_OUT_OF_MEMORY,
            result @ (POOL_ERROR_OUT_OF_MEMORY
            | POOL_ERROR_PROVIDER_SPECIFIC
            | PROVIDER_ERROR_FATAL) => result,
            _ => return Err(Cause::Invalid("result must be one that a provider can return").into()),
        };
        let first = options.fail_at.max(1);
        let faulty = Faulty {
            inner: Share::of_or_default(cast::optional(inner))?,
            operations: if options.calls == 0 { all_calls } else { options.calls },
            failing: first
                ..first.saturating_add(cast::nonzero(options.fail_count).unwrap_or(usize::MAX)),
            error: native_error(result, options.native_code, message),
            calls: 0.into(),
        };
        create(name, Ok(faulty), out)
    })
}

/// How many counted calls a provider from provider_create_faulty has had. A test that tries each
/// fail_at in turn is done when this stays below it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn provider_get_faulty_calls(
    provider: *const provider_t,
    count: *mut usize,
) -> pool_result_t {
    Scene::new("provider_get_faulty_calls").run(|_| {
        let calls = share(provider, "provider")?.source().counted_calls();
        // SAFETY: the header's conventions.
        unsafe { Output::new(count, "count") }?
            .set(calls.ok_or(Cause::Invalid("the provider is not from provider_create_faulty"))?)
    })
}
