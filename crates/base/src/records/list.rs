//! A circular list that owns its items, for an owner that also keeps positions in it.

use super::Owned;
use super::chain::{Chain, ChainLinks, Chained};
use super::link::Link;
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ptr::NonNull;

pub struct Item<T> {
    links: ChainLinks<Self>,
    value: UnsafeCell<T>,
}

// SAFETY: outside a list its links are empty, and inside one only the list follows them.
unsafe impl<T: Send> Send for Item<T> {}

impl<T> Item<T> {
    pub const fn new(value: T) -> Self {
        Self { links: ChainLinks::new(), value: UnsafeCell::new(value) }
    }

    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }
}

impl<T> Chained for Item<T> {
    fn links(&self) -> &ChainLinks<Self> {
        &self.links
    }
}

/// Names an item. It may outlive the item, so whatever follows it is unsafe.
pub struct Position<T>(Link<Item<T>>);

// SAFETY: by itself it gives no access.
unsafe impl<T> Send for Position<T> {}

impl<T> Position<T> {
    pub fn as_ptr(self) -> *mut Item<T> {
        self.0.as_non_null().as_ptr()
    }

    pub fn from_ptr(item: *mut Item<T>) -> Option<Self> {
        // SAFETY: only unsafe calls follow a position.
        NonNull::new(item).map(|item| Self(unsafe { Link::new(item) }))
    }

    /// # Safety
    /// The item is in a list that the caller has borrowed for `'a`.
    #[inline(always)]
    pub unsafe fn get<'a>(self) -> &'a T {
        // SAFETY: the caller's promise.
        unsafe { &*self.0.value.get() }
    }

    /// # Safety
    /// The same, mutably, and no other reference to the item is used meanwhile.
    #[inline(always)]
    pub unsafe fn get_mut<'a>(self) -> &'a mut T {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.0.value.get() }
    }

    /// The item after this one, going round.
    ///
    /// # Safety
    /// As for [`Position::get`].
    pub unsafe fn next(self) -> Self {
        Self(Chain::next(self.0))
    }
}

impl<T> Clone for Position<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Position<T> {}

impl<T> PartialEq for Position<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

pub struct List<T> {
    chain: Chain<Item<T>>,
    len: usize,
    items: PhantomData<T>,
}

// SAFETY: it owns its items.
unsafe impl<T: Send> Send for List<T> {}

impl<T> List<T> {
    pub const fn new() -> Self {
        Self { chain: Chain::new(), len: 0, items: PhantomData }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn front(&self) -> Option<Position<T>> {
        self.chain.front().map(Position)
    }

    pub fn push_back(&mut self, item: Owned<Item<T>>) -> Position<T> {
        let item = Link::adopt(item);
        self.chain.push_back(item);
        self.len += 1;
        Position(item)
    }

    pub fn pop_front(&mut self) -> Option<Owned<Item<T>>> {
        // SAFETY: the front is in the list.
        self.front().map(|front| unsafe { self.remove(front) })
    }

    /// Moves the front to the back, and returns it.
    pub fn rotate(&mut self) -> Option<Position<T>> {
        self.chain.rotate().map(Position)
    }

    /// Rotates until an item is at the front.
    ///
    /// # Safety
    /// It is in this list.
    pub unsafe fn turn_to(&mut self, item: Position<T>) {
        self.chain.turn_to(item.0);
    }

    /// # Safety
    /// The item is in this list.
    pub unsafe fn remove(&mut self, item: Position<T>) -> Owned<Item<T>> {
        self.chain.remove(item.0);
        self.len -= 1;
        // SAFETY: the caller's promise, and only unsafe calls follow a position.
        unsafe { item.0.into_owned() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        // SAFETY: each is in the list, which is borrowed.
        self.chain.iter().map(|item| unsafe { Position(item).get() })
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        // SAFETY: the same, mutably, and each comes once.
        self.chain.iter().map(|item| unsafe { Position(item).get_mut() })
    }
}

impl<T> Drop for List<T> {
    fn drop(&mut self) {
        while self.pop_front().is_some() {}
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self::new()
    }
}
