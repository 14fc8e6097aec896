//! The two pools: the program's, and a private one that no limit or statistic covers.
//!
//! The private pool serves the library's own needs, and whatever is asked of malloc before the
//! program's pool can be made. Neither is ever destroyed once it has been published.

use crate::environ;
use crate::settings::Settings;
use once_cell::sync::OnceCell;
use pool_base::{Address, Ref};
use pool_engine::{Options, Pool};
use pool_error::{Cause, Error, Result};
use pool_provider::os::{OS, Os};
use pool_provider::registry;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

/// Null, or a pool. The store releases the pool to the loads.
pub struct Published(AtomicPtr<Pool>);

impl Published {
    pub const fn none() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    #[inline(always)]
    pub fn as_ptr(&self) -> *mut Pool {
        self.0.load(Acquire)
    }

    #[inline(always)]
    pub fn get(&self) -> Option<Ref<Pool>> {
        // SAFETY: a published pool is never destroyed.
        unsafe { Ref::from_ptr(self.as_ptr()) }
    }

    pub fn set(&self, pool: Ref<Pool>) {
        self.0.store(pool.as_ptr(), Release);
    }
}

pub static PROGRAM: Published = Published::none();
static PRIVATE: Published = Published::none();
static SETTINGS: OnceCell<Settings> = OnceCell::new();

pub fn settings() -> Option<&'static Settings> {
    SETTINGS.get()
}

/// The pool that malloc should use now.
pub fn current() -> Result<Ref<Pool>> {
    PROGRAM.get().or_else(create_for_program).map_or_else(private, Ok)
}

/// Never waits for another attempt, which may be further up this thread's own stack.
#[cold]
fn create_for_program() -> Option<Ref<Pool>> {
    static IS_BUSY: AtomicBool = AtomicBool::new(false);
    if !environ::is_known() || IS_BUSY.swap(true, Acquire) {
        return None;
    }
    let settings = SETTINGS.get_or_init(Settings::read);
    let Settings { placement, pages, limit, is_debug, .. } = *settings;
    let pool = registry::create(b"os", Ok(Os { placement, pages, ..OS })).and_then(|provider| {
        let provider = Some(provider);
        let pool = Pool::create(&Options { provider, limit, is_debug, ..Options::default() })?;
        let start = |_| pool.start_profile(settings.profile_interval);
        settings.profile.iter().try_for_each(start).map(|()| pool)
    });
    pool.inspect(|&pool| PROGRAM.set(pool)).inspect_err(|_| IS_BUSY.store(false, Relaxed)).ok()
}

pub fn private() -> Result<Ref<Pool>> {
    loop {
        if let Some(pool) = PRIVATE.get() {
            return Ok(pool);
        }
        let pool = Pool::create(&Options::default())?;
        if PRIVATE.0.compare_exchange(null_mut(), pool.as_ptr(), AcqRel, Acquire).is_err() {
            // SAFETY: another thread's was published, and nobody has seen this one.
            unsafe { Pool::destroy(pool.address(), &mut None) }?;
        }
    }
}

/// Runs `work` on the pool that `block` is in.
#[inline(always)]
pub fn with_owner<T>(block: Address, work: impl Fn(&Pool, Address) -> Result<T>) -> Result<T> {
    match PROGRAM.get().map(|pool| work(&pool, block)) {
        Some(result) if !result.as_ref().is_err_and(Error::is_wrong_pool) => result,
        _ => work(&*PRIVATE.get().ok_or(Cause::ForeignPointer)?, block),
    }
}

pub fn free(block: Address) -> Result<()> {
    with_owner(
        block,
        |pool, block| {
            if pool_engine::free_fast(pool, block) { Ok(()) } else { pool.free(block) }
        },
    )
}
