//! Failures after which a provider's memory is dead, such as a lost device.

use super::Provider;
use super::registry::REGISTRY;
use pool_error::Fault;
use std::cell::UnsafeCell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

/// What halts the pools, which this folder does not know.
static ON_FATAL: OnceLock<fn()> = OnceLock::new();

pub fn on_fatal_fault(halt_pools: fn()) {
    ON_FATAL.get_or_init(|| halt_pools);
}

/// A provider's first fatal fault. Written once, under the registry's lock.
#[derive(Default)]
pub(super) struct Fate {
    /// Its store releases `fault`.
    is_sealed: AtomicBool,
    fault: UnsafeCell<Option<Fault>>,
}

// SAFETY: `fault` is read only once it is sealed, and is never written after that.
unsafe impl Sync for Fate {}

impl Provider {
    /// The fault that killed this provider, or one that it draws on.
    pub fn fatal_fault(&self) -> Option<&Fault> {
        // SAFETY: once sealed, it is never written again.
        let own = self.has_died().then(|| unsafe { (*self.fate.fault.get()).as_ref() });
        own.flatten().or_else(|| self.source().fatal_fault_below())
    }

    #[inline]
    pub fn has_died(&self) -> bool {
        self.fate.is_sealed.load(Acquire)
    }

    /// With no lock held.
    #[cold]
    pub(super) fn die(&self, fault: &Fault) {
        {
            let _registry = REGISTRY.lock();
            if !self.has_died() {
                // SAFETY: nobody reads it before it is sealed, and the lock keeps other writers out.
                unsafe { *self.fate.fault.get() = Some(*fault) };
                self.fate.is_sealed.store(true, Release);
            }
        }
        ON_FATAL.get().inspect(|halt_pools| halt_pools());
    }
}
