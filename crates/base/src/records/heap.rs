//! The allocator for bookkeeping.
//!
//! It never asks for memory itself, since its caller may hold a lock. It says that it is full, and
//! the caller unlocks, gets a segment and tries again. Segments stay until the heap is dismantled.

use super::pages::{self, Kind, LINE, PAGE, Pages};
use super::{Blank, Owned};
use crate::sys::lock::{Lock, Rank, RawLock};
use crate::{Address, MIB, Range, sync};
use std::ptr::NonNull;

#[derive(Debug)]
pub struct HeapFull;

/// Its lock comes after every other, so a record may be reserved or dropped anywhere.
pub struct Heap(Lock<Pages>);

impl Heap {
    pub const MAX_ALLOCATION: usize = PAGE - LINE;
    pub const SEGMENT_ALIGNMENT: usize = PAGE;
    pub const MIN_SEGMENT: usize = 2 * PAGE;

    pub const fn new(rank: Rank) -> Self {
        Self(Lock::new(rank, Pages::new()))
    }

    /// A heap that lives in its own first segment.
    ///
    /// # Safety
    /// As for [`Heap::add_segment`].
    pub unsafe fn within(given: Range, rank: Rank) -> &'static Self {
        // SAFETY: the caller's promise, and `add_segment` keeps that place out of use.
        unsafe {
            let place = pages::place_for_heap(given).pointer::<Self>();
            place.write(Self::new(rank));
            (*place).add_segment(given);
            &*place
        }
    }

    /// # Safety
    /// `given` is host memory that is the heap's alone until it is dismantled, and holds an aligned
    /// run of [`Heap::MIN_SEGMENT`] bytes.
    pub unsafe fn add_segment(&'static self, given: Range) {
        // SAFETY: the caller's promise.
        unsafe { self.0.lock().add_segment(self, given) };
    }

    /// The same, unless the heap has grown since it had `capacity`. Returns whether it did.
    ///
    /// # Safety
    /// As for [`Heap::add_segment`].
    pub unsafe fn add_segment_at(&'static self, capacity: usize, given: Range) -> bool {
        let mut pages = self.0.lock();
        // SAFETY: the caller's promise.
        (pages.capacity() == capacity).then(|| unsafe { pages.add_segment(self, given) }).is_some()
    }

    pub fn capacity(&self) -> usize {
        self.0.lock().capacity()
    }

    /// A good size for the next segment of a heap that has `capacity`. A large one gets enough for
    /// huge pages, or page faults would double a growing pool's 99.99th percentile.
    pub fn segment_wish(capacity: usize) -> usize {
        let doubled = capacity.next_power_of_two().max(2 * Self::MIN_SEGMENT);
        if doubled < MIB / 2 { doubled } else { 4 * MIB }
    }

    pub fn reserve<T>(&self) -> Result<Blank<T>, HeapFull> {
        const { assert!(size_of::<T>() <= Self::MAX_ALLOCATION && align_of::<T>() <= LINE) };
        // SAFETY: a new allocation of that size.
        self.allocate(Kind::Record, size_of::<T>()).map(|place| unsafe { Blank::new(place.cast()) })
    }

    /// `count` words that are all `value`. They must fit in [`Heap::MAX_ALLOCATION`].
    pub fn words(&self, count: usize, value: u64) -> Result<Owned<[u64]>, HeapFull> {
        let first =
            self.allocate(Kind::Record, count.saturating_mul(size_of::<u64>()))?.cast::<u64>();
        // SAFETY: a new allocation of that many words, which are written before they are owned.
        unsafe {
            (0..count).for_each(|index| first.add(index).write(value));
            Ok(Owned::from_raw(NonNull::slice_from_raw_parts(first, count)))
        }
    }

    pub fn state_lines(&self, len: usize) -> Result<StateLines, HeapFull> {
        let start = Address::of(self.allocate(Kind::States, len)?.as_ptr());
        Ok(StateLines(Range { start, len }))
    }

    /// Gives the kernel the pages that hold nothing. They stay mapped.
    ///
    /// # Safety
    /// Every segment is private anonymous memory.
    pub unsafe fn purge(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.lock().purge() };
    }

    /// Yields what the heap was given, each range once the heap is done with it.
    ///
    /// # Safety
    /// Neither the heap nor anything from it is used or dropped again.
    pub unsafe fn dismantle(&self) -> impl Iterator<Item = Range> + use<> {
        std::mem::replace(&mut *self.0.lock(), Pages::new()).into_given()
    }

    pub fn raw_lock(&self) -> &RawLock {
        self.0.raw()
    }

    /// Visits what the heap has been given.
    pub fn each_segment(&self, visit: impl FnMut(Range)) {
        // Segments only come, so the rest of the list stays good without the lock.
        let given = self.0.lock().given();
        given.for_each(visit);
    }

    #[inline(never)]
    fn allocate(&self, kind: Kind, bytes: usize) -> Result<NonNull<u8>, HeapFull> {
        assert!(bytes <= Self::MAX_ALLOCATION);
        let start = self.0.lock().allocate(kind, bytes);
        start.inspect(|&start| sync::note_allocated(Range { start, len: bytes }));
        start.and_then(|start| NonNull::new(start.pointer())).ok_or(HeapFull)
    }

    /// # Safety
    /// The arguments are those of an allocation from some heap that nothing will use again.
    #[inline(never)]
    pub(super) unsafe fn free(kind: Kind, start: Address, bytes: usize) {
        if kind == Kind::Record {
            sync::note_freed(Range { start, len: bytes });
        }
        // SAFETY: the caller's promise.
        unsafe {
            pages::heap_of(start).0.with_unless_poisoned(|pages| pages.free(kind, start, bytes));
        }
    }
}

/// Lines for the states of a slab's blocks. While its heap lasts, such a line stays mapped and holds
/// nothing else. So a bad free that races with the end of its slab can only ever touch a state.
pub struct StateLines(Range);

impl StateLines {
    #[inline(always)]
    pub fn range(&self) -> Range {
        self.0
    }
}

impl Drop for StateLines {
    fn drop(&mut self) {
        // SAFETY: this was the allocation's only owner.
        unsafe { Heap::free(Kind::States, self.0.start, self.0.len) };
    }
}
