//! A count that a layer leaves for the pool, since it cannot call up.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Nearly always 0, and then only read.
#[derive(Default)]
pub struct Untold(AtomicUsize);

impl Untold {
    #[inline(always)]
    pub fn add(&self, count: usize) {
        if count > 0 {
            self.0.fetch_add(count, Relaxed);
        }
    }

    #[inline(always)]
    pub fn take(&self) -> Option<usize> {
        (self.0.load(Relaxed) > 0).then(|| self.0.swap(0, Relaxed))
    }
}
