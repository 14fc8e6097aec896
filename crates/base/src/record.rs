//! A pointer to a piece of bookkeeping.
//!
//! Records link to each other in cycles, so they are shared, and change through `Cell`s and
//! atomics. Two rules make that sound. A record is freed only by an `unsafe` call whose caller
//! knows that no copy of the pointer will be used again. And each `Cell` belongs to one lock or one
//! thread, which the record's type names.

use std::ops::Deref;
use std::ptr::NonNull;

#[repr(transparent)]
pub struct Ref<T>(NonNull<T>);

// SAFETY: see the module's rules.
unsafe impl<T> Send for Ref<T> {}

impl<T> Ref<T> {
    /// # Safety
    /// `record` is initialised, and stays so while any copy of the result is used.
    #[inline(always)]
    pub const unsafe fn new(record: NonNull<T>) -> Self {
        Self(record)
    }

    /// # Safety
    /// As for [`Ref::new`], unless `record` is null.
    #[inline(always)]
    pub unsafe fn from_ptr(record: *mut T) -> Option<Self> {
        NonNull::new(record).map(Self)
    }

    #[inline(always)]
    pub fn as_ptr(self) -> *mut T {
        self.0.as_ptr()
    }

    #[inline(always)]
    pub fn address(self) -> super::Address {
        super::Address::of(self.as_ptr())
    }

    /// A number that is as good as random, and is the same while the record lasts.
    #[inline(always)]
    pub fn hash(self) -> u64 {
        let mixed = (self.address().0 as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93)
    }
}

impl<T> Deref for Ref<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Clone for Ref<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ref<T> {}

impl<T> PartialEq for Ref<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}
