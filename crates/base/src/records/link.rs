//! The pointer that the containers thread through their records.
//!
//! It never leaves this folder. Each container follows only links to records that it owns, and
//! unlinks a record before it frees it.

use super::Owned;
use crate::Address;
use std::ops::Deref;
use std::ptr::NonNull;

#[repr(transparent)]
pub(super) struct Link<T>(NonNull<T>);

impl<T> Link<T> {
    /// # Safety
    /// `record` is initialised, and stays so while any copy of the result is followed.
    #[inline(always)]
    pub unsafe fn new(record: NonNull<T>) -> Self {
        Self(record)
    }

    /// The record stays until [`Link::into_owned`].
    #[inline(always)]
    pub fn adopt(record: Owned<T>) -> Self {
        Self(record.into_raw())
    }

    /// # Safety
    /// It came from [`Link::adopt`], and no copy of it will be followed again.
    #[inline(always)]
    pub unsafe fn into_owned(self) -> Owned<T> {
        // SAFETY: the caller's promise.
        unsafe { Owned::from_raw(self.0) }
    }

    /// The record, for as long as its container is borrowed.
    #[inline(always)]
    pub fn within<C>(self, _container: &C) -> &T {
        // SAFETY: only a container's `&mut self` methods free its records.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub fn as_non_null(self) -> NonNull<T> {
        self.0
    }

    #[inline(always)]
    pub fn address(self) -> Address {
        Address::of(self.0.as_ptr())
    }

    /// A number that is as good as random, and is the same while the record lasts.
    #[inline(always)]
    pub fn hash(self) -> u64 {
        let mixed = (self.0.addr().get() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93)
    }
}

impl<T> Deref for Link<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the module's rule.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Clone for Link<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Link<T> {}

impl<T> PartialEq for Link<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}
