//! An overflow table with a leaf for one address, and none to be had for any other.

use super::front::Entry;
use crate::base::Address;
use crate::world::SPILLED;

// SAFETY: atomics are valid as zeros.
static ENTRY: Entry = unsafe { std::mem::zeroed() };

pub fn entry(address: Address) -> Option<&'static Entry> {
    (SPILLED..SPILLED + super::class::UNIT).contains(&address).then_some(&ENTRY)
}

pub use entry as make_entry;
