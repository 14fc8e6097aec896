//! An entry for every page of the address space, mapped a leaf at a time and never unmapped.

use crate::policy::MAP_PAGE;
use pool_base::sync::AtomicPtr;
use pool_base::sync::Ordering::{AcqRel, Acquire};
use pool_base::sys::memory;
use pool_base::{Address, GIB};
use std::ptr::null_mut;

const PAGES_IN_LEAF: usize = GIB / MAP_PAGE;
/// For 128 TiB. Addresses above that wrap round. Miri visits every link at each use.
const LEAVES: usize = if cfg!(miri) { 128 } else { 1 << 17 };

/// Only the entries that are used are resident.
pub struct Radix<T>([AtomicPtr<T>; LEAVES]);

impl<T: Sync> Radix<T> {
    /// # Safety
    /// A `T` is valid as zeros.
    pub const unsafe fn new() -> Self {
        // SAFETY: null pointers.
        unsafe { std::mem::zeroed() }
    }

    #[inline(always)]
    pub fn get(&self, address: Address) -> Option<&T> {
        let leaf = self.link(address).load(Acquire);
        // SAFETY: a leaf has this many entries, which are valid as zeros.
        (!leaf.is_null()).then(|| unsafe { &*leaf.add(address.0 / MAP_PAGE % PAGES_IN_LEAF) })
    }

    /// The same, with its leaf mapped if need be.
    pub fn get_or_map(&self, address: Address) -> Option<&T> {
        self.get(address).or_else(|| {
            let (link, len) = (self.link(address), PAGES_IN_LEAF * size_of::<T>());
            let leaf = Address(memory::map_sparse(len).ok()?);
            if link.compare_exchange(null_mut(), leaf.pointer(), AcqRel, Acquire).is_err() {
                // SAFETY: another thread's leaf came first, and nobody has seen this one.
                let _ = unsafe { memory::unmap(leaf.0, len) };
            }
            self.get(address)
        })
    }

    #[inline(always)]
    fn link(&self, address: Address) -> &AtomicPtr<T> {
        &self.0[address.0 / GIB % LEAVES]
    }
}
