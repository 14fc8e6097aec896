//! Stops the pools of a dead provider from handing out its memory. Frees, trim and destroy go on.

use super::bookkeeping::blame_metadata;
use super::{Pool, atlas};
use pool_error::thread;
use pool_error::{Cause, Error, Result};
use std::sync::atomic::Ordering::Relaxed;

/// Called when any provider has died.
pub fn halt_doomed_pools() {
    let atlas = atlas::lock();
    atlas.pools.iter().for_each(|pool| pool.halt_if_doomed());
}

impl Pool {
    /// Only under the atlas's lock.
    pub(super) fn halt_if_doomed(&self) {
        if !self.is_halted() && self.fatal_error().is_some() {
            // Under this lock, no thread is adding a cache.
            let _registry = thread::registry();
            self.is_halted.store(true, Relaxed);
            self.caches.divert();
            self.arena.lock().notes.stop_touching_blocks();
        }
    }

    #[inline]
    pub(super) fn is_halted(&self) -> bool {
        self.is_halted.load(Relaxed)
    }

    /// The gate for calls that allocate.
    #[inline]
    pub(super) fn pass_allocation_gate(&self) -> Result<()> {
        self.pass_gate()?;
        if self.is_halted() {
            Err(self.fatal_error().unwrap_or_else(|| Cause::Halted.into()))
        } else {
            Ok(())
        }
    }

    #[cold]
    fn fatal_error(&self) -> Option<Error> {
        let of_metadata =
            || self.metadata_provider.fatal_fault().map(|fault| blame_metadata(fault.into()));
        self.provider.fatal_fault().map(Error::from).or_else(of_metadata)
    }
}
