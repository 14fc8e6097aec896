//! Rust's allocator: malloc, and reserves for the two users that would abort when that fails, which
//! are reading symbols and a panic.

use pool_base::{Address, KIB};
use pool_error::symbols::{is_from_reserve, take_from_reserve};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: each block is the system's, or a reserve's, which gives out none that is in use.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let block = unsafe { System.alloc(layout) };
        if block.is_null() {
            take_from_reserve(layout)
                .or_else(|| PANIC_RESERVE.take(layout))
                .map_or(block, Address::pointer)
        } else {
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !is_from_reserve(Address::of(block)) && !PANIC_RESERVE.take_back(Address::of(block)) {
            // SAFETY: the caller's promise, and it is the system's.
            unsafe { System.dealloc(block, layout) };
        }
    }
}

/// A panic holds up to four at once: its message, its payload, the unwinder's header and its trace.
const PANIC_BLOCKS: usize = 64;

#[repr(align(64))]
struct PanicBlock(UnsafeCell<[u8; 2 * KIB]>);

/// Static and without a lock, since a panic may come under any lock and with no addresses left.
struct PanicReserve {
    blocks: [PanicBlock; PANIC_BLOCKS],
    /// Taking a block acquires what its last owner released.
    is_taken: [AtomicBool; PANIC_BLOCKS],
}

// SAFETY: only whoever has set a block's flag touches it.
unsafe impl Sync for PanicReserve {}

static PANIC_RESERVE: PanicReserve = PanicReserve {
    blocks: [const { PanicBlock(UnsafeCell::new([0; _])) }; _],
    is_taken: [const { AtomicBool::new(false) }; _],
};

impl PanicReserve {
    #[cold]
    fn take(&self, layout: Layout) -> Option<Address> {
        let fits =
            layout.size() <= size_of::<PanicBlock>() && layout.align() <= align_of::<PanicBlock>();
        if !fits || !std::thread::panicking() {
            return None;
        }
        let index = self.is_taken.iter().position(|is_taken| !is_taken.swap(true, Acquire))?;
        Some(Address::of(self.blocks[index].0.get()))
    }

    /// Whether the block was one of these.
    fn take_back(&self, block: Address) -> bool {
        let offset = block.0.wrapping_sub(Address::of(&self.blocks).0);
        let is_taken = self.is_taken.get(offset / size_of::<PanicBlock>());
        is_taken.inspect(|is_taken| is_taken.store(false, Release)).is_some()
    }
}
