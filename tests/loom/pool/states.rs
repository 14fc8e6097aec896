//! State bytes, one at a time: loom sees neither assembly nor a store that covers several atomics.

use crate::base::Address;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU8, fence};

/// Enough for a whole slab of either class.
pub const GROUP: usize = 3;

pub const UNBORN: u8 = 0;
pub const LIVE: u8 = 1;
pub const FREE: u8 = 0x80;

/// Its unsafe functions ask what the library's do.
#[derive(Clone, Copy)]
pub struct States(pub Address);

impl States {
    pub unsafe fn get<'a>(self, index: usize) -> &'a AtomicU8 {
        assert!(index < GROUP && self.0.0 != 0, "no such state");
        // SAFETY: the heap keeps each group until the execution ends.
        unsafe { &*(self.0 + index).pointer() }
    }

    pub fn skip_groups(self, group: usize) -> Self {
        Self(self.0 + group * GROUP)
    }

    pub unsafe fn fill(self, indices: std::ops::Range<usize>, state: u8) {
        // SAFETY: the caller's promise.
        indices.for_each(|index| unsafe { self.get(index) }.store(state, Relaxed));
    }

    pub unsafe fn free_first(self, born: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.fill(0..born, FREE) };
    }

    /// Ordered as the library's portable version is, which is the weakest of the three.
    pub unsafe fn free_mask(self) -> u64 {
        // SAFETY: the caller's promise.
        let is_free = |&index: &usize| unsafe { self.get(index) }.load(Relaxed) == FREE;
        let mask = (0..GROUP).filter(is_free).map(|index| 1 << index).sum();
        fence(Acquire);
        mask
    }
}
