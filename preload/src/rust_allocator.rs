//! Memory for reading backtraces and for panics, which Rust would otherwise ask of malloc.

use crate::heaps;
use pool_base::Address;
use pool_base::sys::memory::Mapping;
use pool_error::symbols::{is_from_reserve, take_from_reserve};
use std::alloc::{GlobalAlloc, Layout};
use std::thread::panicking;

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: blocks have the size and alignment that was asked for, and are not reused until freed.
// A panic may be under any of a pool's locks, so its few blocks are mapped, and never freed.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (size, alignment) = (layout.size(), layout.align());
        let block = match panicking() {
            true => Mapping::PRIVATE.map_aligned(size, alignment).map(Address).ok(),
            false => heaps::private()
                .and_then(|pool| pool.allocate(size, alignment))
                .ok()
                .or_else(|| take_from_reserve(layout)),
        };
        block.unwrap_or(Address(0)).pointer()
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        if !panicking() && !is_from_reserve(Address::of(block)) {
            let _ = heaps::free(Address::of(block));
        }
    }
}
