mod heap;
mod list;
mod map;
mod owned;
mod ranges;

use super::{Heap, LINE};
use crate::sys::lock::Rank;
use crate::sys::memory;
use crate::{Address, KIB, Range};
use std::panic::{AssertUnwindSafe, catch_unwind};
use test_support::scaled;

/// A heap that lives in a mapping of its own. Declare it before whatever it holds.
pub struct TestHeap {
    heap: &'static Heap,
    mappings: Vec<Range>,
}

impl TestHeap {
    pub fn new() -> Self {
        Self::of(scaled(1024, 128) * KIB)
    }

    pub fn of(len: usize) -> Self {
        let first = mapping(len);
        // SAFETY: a fresh mapping.
        Self { heap: unsafe { Heap::within(first, Rank::PoolHeap) }, mappings: vec![first] }
    }

    fn grow(&mut self, len: usize) -> Range {
        let given = mapping(len);
        self.mappings.push(given);
        // SAFETY: a fresh mapping.
        unsafe { self.heap.add_segment(given) };
        given
    }

    /// How many lines records could still have.
    fn free_lines(&self) -> usize {
        let blanks: Vec<_> = std::iter::from_fn(|| self.reserve::<[u8; LINE]>().ok()).collect();
        blanks.len()
    }
}

impl std::ops::Deref for TestHeap {
    type Target = Heap;

    fn deref(&self) -> &Heap {
        self.heap
    }
}

impl Drop for TestHeap {
    fn drop(&mut self) {
        for given in &self.mappings {
            // SAFETY: mapped for this heap, whose records have gone.
            unsafe { memory::unmap(given.start.0, given.len).unwrap() };
        }
    }
}

fn mapping(len: usize) -> Range {
    Range { start: Address(memory::map(len).unwrap()), len }
}

/// Checks that `work` leaves the heap with all the room that it had.
fn assert_gives_all_back(work: impl FnOnce(&Heap)) {
    let heap = TestHeap::of(scaled(4, 1) * Heap::MIN_SEGMENT);
    let before = heap.free_lines();
    work(&heap);
    assert_eq!(heap.free_lines(), before);
}

fn panics<T>(work: impl FnOnce() -> T) -> bool {
    catch_unwind(AssertUnwindSafe(work)).is_err()
}
