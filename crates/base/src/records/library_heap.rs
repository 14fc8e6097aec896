//! The heap for bookkeeping that belongs to no pool. It grows by itself, under any lock.

use super::{Blank, Heap, HeapFull};
use crate::sys::lock::{Rank, RawLock};
use crate::sys::{self, memory};
use crate::{Address, KIB, Range};
use std::cell::UnsafeCell;

static HEAP: Heap = Heap::new(Rank::LibraryHeap);

/// The first segment. With it, a hundred threads can report errors when nothing can be mapped.
#[repr(align(4096))]
struct Reserve(UnsafeCell<[u8; 512 * KIB]>);
// SAFETY: only the heap touches it.
unsafe impl Sync for Reserve {}
static RESERVE: Reserve = Reserve(UnsafeCell::new([0; 512 * KIB]));

pub fn reserve<T>() -> sys::Result<Blank<T>> {
    grow_for(Heap::reserve)
}

/// Keeps a record for good. It is made once there is room, so that it can be made in place.
#[inline(always)]
pub fn keep<T>(make: impl FnOnce() -> T) -> sys::Result<&'static mut T> {
    let room = reserve::<T>()?;
    // SAFETY: it is written whole, nothing owns it any more, and this heap is never dismantled.
    Ok(unsafe { room.write_with(|place| place.write(make())).into_raw().as_mut() })
}

/// Runs `work`, again with more memory whenever it finds the heap full.
pub fn grow_for<T>(mut work: impl FnMut(&Heap) -> Result<T, HeapFull>) -> sys::Result<T> {
    loop {
        if let Ok(done) = work(&HEAP) {
            return Ok(done);
        }
        let capacity = HEAP.capacity();
        let len = Heap::segment_wish(capacity);
        // SAFETY: the reserve goes only to a heap that has nothing, and a mapping that came too
        // late has been seen by nobody. Neither is taken back from the heap.
        unsafe {
            if capacity == 0 {
                let start = Address::of(RESERVE.0.get());
                HEAP.add_segment_at(0, Range { start, len: size_of::<Reserve>() });
                continue;
            }
            let start = memory::map_sparse(len)?;
            if !HEAP.add_segment_at(capacity, Range { start: Address(start), len }) {
                let _ = memory::unmap(start, len);
            }
        }
    }
}

pub fn raw_lock() -> &'static RawLock {
    HEAP.raw_lock()
}
