//! Stops a pool: one whose provider has died from allocating, and one that has panicked altogether.

use super::Pool;
use crate::map::chunks;
use pool_base::Address;
use pool_base::sys::lock::RawLock;
use pool_error::panic::{self, Panic};
use pool_error::thread;
use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Called when any provider has died. Frees, trim and destroy go on in its pools.
pub fn halt_doomed_pools() {
    Pool::all_from(&chunks::lock(), Address(0)).for_each(Pool::halt_if_doomed);
}

/// What is known of the panic that this thread has just caught. Each pool whose lock it was under
/// halts, and later calls on that pool fail with its words.
#[cold]
pub fn contain_panic(payload: Box<dyn Any + Send>) -> Box<Panic> {
    let caught = panic::caught(payload);
    let halt_poisoned_pools = || {
        for pool in Pool::all_from(&chunks::lock(), Address(0)) {
            if pool.has_poisoned_lock() && !pool.health().is_poisoned() {
                pool.health().poison(&caught.error);
                pool.halt();
            }
        }
    };
    drop(catch_unwind(AssertUnwindSafe(halt_poisoned_pools)).map_err(panic::caught));
    caught
}

impl Pool {
    /// Only under the chunk map's lock.
    pub(super) fn halt_if_doomed(&self) {
        if !self.health().is_halted() && self.blocks.extents.fatal_error().is_some() {
            self.halt();
            if let Some(watcher) = self.watcher.as_deref().filter(|_| !self.has_poisoned_lock()) {
                watcher.stop_touching_blocks();
            }
        }
    }

    pub(super) fn has_poisoned_lock(&self) -> bool {
        self.raw_locks().any(RawLock::is_poisoned)
    }

    fn halt(&self) {
        // Under this lock, no thread is adding a cache.
        let _registry = thread::registry();
        self.health().halt();
        self.blocks.caches.disable_bins();
    }
}
