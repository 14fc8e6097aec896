//! The heap for bookkeeping that belongs to no pool: providers and threads.

use super::{Address, Heap, HeapFull, KIB, Range, Ref};
use crate::sys::lock::{Lock, Rank, RawLock};
use crate::sys::{self, memory};
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static HEAP: Lock<Heap> = Lock::new(Rank::LibraryHeap, Heap::new());

/// The first segment. With it, a hundred threads can report errors when nothing can be mapped.
#[repr(align(4096))]
struct Reserve(UnsafeCell<[u8; 512 * KIB]>);
// SAFETY: only the heap touches it.
unsafe impl Sync for Reserve {}
static RESERVE: Reserve = Reserve(UnsafeCell::new([0; 512 * KIB]));
static RESERVE_TAKEN: AtomicBool = AtomicBool::new(false);

pub fn map_segment(len: usize) -> sys::Result<Range> {
    memory::map(len).map(|start| Range { start: Address(start), len })
}

/// Runs `work`, again with more memory whenever it finds the heap full.
pub fn grow_for<T>(mut work: impl FnMut(&mut Heap) -> Result<T, HeapFull>) -> sys::Result<T> {
    let mut heap = HEAP.lock();
    loop {
        if let Ok(done) = work(&mut heap) {
            return Ok(done);
        }
        let segment = if RESERVE_TAKEN.swap(true, Relaxed) {
            map_segment(heap.segment_wish())?
        } else {
            Range { start: Address::of(RESERVE.0.get()), len: size_of::<Reserve>() }
        };
        // SAFETY: a fresh mapping or the reserve, neither of which is ever taken back.
        unsafe { heap.add_segment(segment) };
    }
}

pub fn with<T>(work: impl FnOnce(&mut Heap) -> T) -> T {
    work(&mut HEAP.lock())
}

#[inline]
pub fn put<T>(record: T) -> sys::Result<Ref<T>> {
    let place = grow_for(Heap::reserve::<T>)?;
    // SAFETY: fresh room for a `T`.
    unsafe {
        place.write(record);
        Ok(Ref::new(place))
    }
}

/// Frees a record without dropping it.
///
/// # Safety
/// It came from [`put`], and no copy of the pointer will be used again.
pub unsafe fn delete<T>(record: Ref<T>) {
    // SAFETY: the caller's promise.
    with(|heap| unsafe { heap.delete(record) });
}

pub fn raw_lock() -> &'static RawLock {
    HEAP.raw()
}
