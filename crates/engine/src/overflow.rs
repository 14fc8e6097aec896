//! Entries for slabs whose place in the front table is taken: one for every unit of the address
//! space, mapped a leaf at a time and never unmapped.

use super::class::UNIT;
use super::front::Entry;
use pool_base::sys::memory;
use pool_base::{Address, GIB};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// A leaf is 1 MiB, of which only what is used is resident.
const UNITS_IN_LEAF: usize = GIB / UNIT;
const LEAF_BYTES: usize = UNITS_IN_LEAF * size_of::<Entry>();
/// For 128 TiB. Addresses above that wrap round.
const LEAVES: usize = 1 << 17;

// SAFETY: atomics are valid as zeros.
static DIRECTORY: [AtomicPtr<Entry>; LEAVES] = unsafe { std::mem::zeroed() };

#[inline(always)]
fn link(address: Address) -> &'static AtomicPtr<Entry> {
    &DIRECTORY[address.0 / GIB % LEAVES]
}

#[inline(always)]
pub fn entry(address: Address) -> Option<&'static Entry> {
    let leaf = link(address).load(Acquire);
    // SAFETY: a leaf has this many entries, which are valid as zeros.
    (!leaf.is_null()).then(|| unsafe { &*leaf.add(address.0 / UNIT % UNITS_IN_LEAF) })
}

/// The same, with its leaf mapped if need be.
pub fn make_entry(address: Address) -> Option<&'static Entry> {
    entry(address).or_else(|| {
        let leaf = Address(memory::map(LEAF_BYTES).ok()?);
        if link(address).compare_exchange(null_mut(), leaf.pointer(), AcqRel, Acquire).is_err() {
            // SAFETY: another thread's leaf came first, and nobody has seen this one.
            let _ = unsafe { memory::unmap(leaf.0, LEAF_BYTES) };
        }
        entry(address)
    })
}
