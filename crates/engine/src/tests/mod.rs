//! Seeded tests of the engine, with its assertions on. `c_tests/` tests the API.

mod device;
mod model;
mod properties;
mod stress;
mod sweeping;

use super::{Options, Pool, free_fast, free_overflowed};
use pool_base::{Address, Ref};
use pool_error::Result;
use pool_provider::{Source, registry};

/// A pool that is used the way the exports use it: the fast path first.
struct TestPool(Ref<Pool>);

// SAFETY: a pool is thread-safe, and is dropped only when no thread borrows it.
unsafe impl Sync for TestPool {}

impl TestPool {
    fn new(options: &Options<'_>) -> Self {
        Self(Pool::create(options).unwrap())
    }

    fn on(source: impl Source + 'static, options: Options<'_>) -> Self {
        let provider = registry::create(b"test", Ok(source)).unwrap();
        let pool = Self::new(&Options { provider: Some(provider), ..options });
        registry::destroy(provider).unwrap();
        pool
    }

    fn malloc(&self, size: usize) -> Result<Address> {
        self.allocate_fast(size).map_or_else(|| Ok(self.allocate(size, 1)?.start), Ok)
    }

    fn release(&self, block: Address) -> Result<()> {
        let is_freed = free_fast(self.0.as_ptr(), block) || free_overflowed(self.0.as_ptr(), block);
        if is_freed { Ok(()) } else { self.free(block) }
    }

    fn realloc(&self, old: Address, size: usize) -> Result<Address> {
        match self.reallocate_fast(old, size) {
            Some(new) if new == old => Ok(new),
            Some(new) => self.release(old).map(|()| new),
            None => self.reallocate(old, size),
        }
    }

    fn held(&self) -> usize {
        self.stats().unwrap().held
    }
}

impl std::ops::Deref for TestPool {
    type Target = Pool;

    fn deref(&self) -> &Pool {
        &self.0
    }
}

impl Drop for TestPool {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the pool any more.
        unsafe { Pool::destroy(self.0.address(), &mut None) }.unwrap();
    }
}
