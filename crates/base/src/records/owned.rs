//! Room in a heap, before and after a record is written to it. Dropping either gives the room back.

use super::Heap;
use super::pages::Kind;
use crate::Address;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

/// Room for one `T`: the proof that an operation has the bookkeeping that it needs.
pub struct Blank<T>(NonNull<T>, PhantomData<*mut T>);

// SAFETY: it holds no value, and any thread may give room back.
unsafe impl<T> Send for Blank<T> {}

impl<T> Blank<T> {
    /// # Safety
    /// `place` is an allocation of a heap's that fits a `T`, and nothing else leads to it.
    #[inline(always)]
    pub(super) unsafe fn new(place: NonNull<T>) -> Self {
        Self(place, PhantomData)
    }

    #[inline(always)]
    pub fn write(self, record: T) -> Owned<T> {
        // SAFETY: room for a `T`, which then holds one.
        unsafe { self.write_with(|place| place.write(record)) }
    }

    /// For a record that is too large to pass through the stack.
    ///
    /// # Safety
    /// `write` leaves a valid `T` there.
    #[inline(always)]
    pub unsafe fn write_with(self, write: impl FnOnce(*mut T)) -> Owned<T> {
        write(self.0.as_ptr());
        Owned(ManuallyDrop::new(self).0, PhantomData)
    }

    #[inline(always)]
    pub(super) fn as_non_null(&self) -> NonNull<T> {
        self.0
    }

    /// Where the record will be.
    pub fn address(&self) -> Address {
        Address::of(self.0.as_ptr())
    }
}

impl<T> Drop for Blank<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this was the allocation's only owner.
        unsafe { Heap::free(Kind::Record, self.address(), size_of::<T>()) };
    }
}

/// A record with one owner, as a `Box` is.
pub struct Owned<T: ?Sized>(NonNull<T>, PhantomData<T>);

// SAFETY: it owns its value.
unsafe impl<T: ?Sized + Send> Send for Owned<T> {}
// SAFETY: the same.
unsafe impl<T: ?Sized + Sync> Sync for Owned<T> {}

impl<T> Owned<T> {
    #[inline(always)]
    pub fn into_parts(self) -> (T, Blank<T>) {
        let place = self.into_raw();
        // SAFETY: the value moves out, and leaves its room.
        unsafe { (place.read(), Blank::new(place)) }
    }
}

impl<T: ?Sized> Owned<T> {
    /// The record stays until [`Owned::from_raw`], or for as long as its heap.
    #[inline(always)]
    pub fn into_raw(self) -> NonNull<T> {
        ManuallyDrop::new(self).0
    }

    /// # Safety
    /// `record` is a whole allocation of a heap's that holds a `T`, and nothing else will use it.
    #[inline(always)]
    pub unsafe fn from_raw(record: NonNull<T>) -> Self {
        Self(record, PhantomData)
    }
}

impl<T: ?Sized> Deref for Owned<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: it owns the record.
        unsafe { self.0.as_ref() }
    }
}

impl<T: ?Sized> DerefMut for Owned<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: it owns the record.
        unsafe { self.0.as_mut() }
    }
}

impl<T: ?Sized> Drop for Owned<T> {
    fn drop(&mut self) {
        let bytes = size_of_val(&**self);
        // SAFETY: this was the record's only owner.
        unsafe {
            self.0.drop_in_place();
            Heap::free(Kind::Record, Address::of(self.0.as_ptr().cast::<u8>()), bytes);
        }
    }
}
