//! Seeded tests of the engine, with its assertions on. `c_tests/` tests the API.

mod classes;
mod device;
mod model;
mod properties;
mod script;
mod states;
mod stress;
mod sweeping;

use super::{Options, Pool, free_fast};
use pool_base::Address;
use pool_error::Result;
use pool_provider::{Source, registry};

/// A pool that is used the way the exports use it: the fast path first.
struct TestPool(&'static Pool);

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
        self.allocate_fast(size).map_or_else(|| self.allocate(size, 1), Ok)
    }

    fn release(&self, block: Address) -> Result<()> {
        // SAFETY: the pool is borrowed.
        if unsafe { free_fast(self.0, block) } { Ok(()) } else { self.free(block) }
    }

    fn realloc(&self, old: Address, size: usize) -> Result<Address> {
        self.reallocate_fast(old, size).map_or_else(|| self.reallocate(old, size, 1), Ok)
    }

    fn limit(&self) -> usize {
        self.blocks.extents.limit()
    }

    fn held(&self) -> usize {
        self.stats().unwrap().held
    }
}

impl std::ops::Deref for TestPool {
    type Target = Pool;

    fn deref(&self) -> &Pool {
        self.0
    }
}

impl Drop for TestPool {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the pool any more.
        unsafe { Pool::destroy(self.identity().handle, &mut None) }.unwrap();
    }
}
