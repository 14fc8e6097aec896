//! One value on the heap.

use super::{Allocated, NoMemory};
use std::alloc::{Layout, alloc};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

pub struct Boxed<T: ?Sized>(Box<T>);

impl<T> Boxed<T> {
    pub fn new(value: T) -> Allocated<Self> {
        const { assert!(size_of::<T>() > 0) };
        // SAFETY: the layout is not empty, and is the one that a box of a `T` frees.
        unsafe {
            let place = NonNull::new(alloc(Layout::new::<T>()).cast::<T>());
            let place = place.ok_or(NoMemory::for_items::<T>(1))?;
            place.write(value);
            Ok(Self::from_raw(place))
        }
    }

    /// Makes it a trait object, given `|it| it`. Only a `Box` can be coerced on stable Rust.
    pub fn unsize<U: ?Sized>(self, coerce: fn(Box<T>) -> Box<U>) -> Boxed<U> {
        Boxed(coerce(self.0))
    }

    pub fn into_raw(self) -> NonNull<T> {
        Box::leak(self.0).into()
    }

    /// # Safety
    /// `place` is from [`Boxed::into_raw`], and nothing else will use it.
    pub unsafe fn from_raw(place: NonNull<T>) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Box::from_raw(place.as_ptr()) })
    }
}

impl<T: ?Sized> Deref for Boxed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: ?Sized> DerefMut for Boxed<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
