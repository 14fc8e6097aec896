//! Blanks that a container keeps at hand, so that a steady state never visits the heap.

use super::{Blank, Heap, HeapFull};

/// What a stock keeps, unless it is made to keep all.
const FEW: u32 = 6;

pub struct Stock<T> {
    /// The room of each holds the next.
    top: Option<Blank<T>>,
    len: u32,
    most: u32,
}

impl<T> Stock<T> {
    pub const fn new() -> Self {
        Self { top: None, len: 0, most: FEW }
    }

    pub const fn keeping_all() -> Self {
        Self { top: None, len: 0, most: u32::MAX }
    }

    #[inline(always)]
    pub fn take(&mut self, heap: &Heap) -> Result<Blank<T>, HeapFull> {
        self.pop().map_or_else(|| heap.reserve(), Ok)
    }

    /// Has at least `count`, if it keeps as many.
    #[inline(always)]
    pub fn fill_to(&mut self, count: usize, heap: &Heap) -> Result<(), HeapFull> {
        (self.len as usize..count).try_for_each(|_| heap.reserve().map(|blank| self.put(blank)))
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<Blank<T>> {
        let blank = self.top.take()?;
        // SAFETY: `put` has written one there, and it is read once.
        std::mem::forget(std::mem::replace(&mut self.top, unsafe { next_of(&blank).read() }));
        self.len -= 1;
        Some(blank)
    }

    #[inline(always)]
    pub fn put(&mut self, blank: Blank<T>) {
        if self.len < self.most {
            // SAFETY: the room is the blank's own, and holds nothing.
            unsafe { next_of(&blank).write(self.top.take()) };
            std::mem::forget(self.top.replace(blank));
            self.len += 1;
        }
    }
}

/// A heap aligns all room to a line.
#[inline(always)]
fn next_of<T>(blank: &Blank<T>) -> *mut Option<Blank<T>> {
    const { assert!(size_of::<T>() >= size_of::<Option<Blank<T>>>()) };
    blank.as_non_null().as_ptr().cast()
}

impl<T> Default for Stock<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for Stock<T> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}
