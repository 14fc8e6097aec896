//! The engine. `docs/design.md` follows one allocation through it.
//!
//! A pool takes *chunks* from its provider and cuts them into *extents*. An extent is one large
//! block, or a *slab* of equal small blocks with a state byte for each. Every thread has a *cache*
//! in the pool, which for each size class holds a *ring* of slabs and a *bin* of blocks ready to go.

mod allocate;
mod arena;
mod atlas;
mod batch;
mod bin;
mod bookkeeping;
mod cache;
mod chunk;
mod class;
mod collect;
mod dormant;
pub mod fork;
mod free;
mod front;
mod grow;
mod halt;
mod large;
mod lender;
mod lifecycle;
mod locate;
pub mod lookup;
mod overflow;
mod pressure;
mod reallocate;
mod refill;
mod remap;
mod ring;
mod room;
mod sample;
mod shed;
mod slab;
mod slab_free;
mod states;
mod stats;
mod stream;
mod survey;
mod tally;
mod transfer;
mod watch;

pub use bin::Bin;
pub use class::Class;
pub use halt::halt_doomed_pools;
pub use lender::Lender;
pub use lifecycle::Options;
pub use pressure::PressureCallback;
pub use slab_free::{free_fast, free_overflowed, free_run};
pub use stats::Stats;
pub use survey::{Content, Piece, Summary, Survey};
pub use tally::Tally;

use arena::Arena;
use cache::Caches;
use pool_base::sys::lock::Lock;
use pool_base::{Address, TreeLinks};
use pool_error::{Identity, Result};
use pool_provider::registry::Share;
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::Relaxed};
use transfer::Transfers;

/// Lives in its own bookkeeping memory. Fields are in order of heat.
#[repr(C)]
pub struct Pool {
    caches: Caches,
    /// The least alignment of a block, less one.
    alignment_mask: usize,
    /// When idle memory is next looked for, on the coarse clock.
    next_tick_ms: AtomicU64,
    /// The bytes in use, when a slab last came or went.
    usage_hint: AtomicUsize,
    /// `usize::MAX` for none.
    limit: AtomicUsize,
    /// Whether a provider has died. Rises under the thread registry's lock.
    is_halted: AtomicBool,
    is_untouched: AtomicBool,
    /// Whether the pool is so full that its last resort was a block of some other ring.
    is_scavenging: AtomicBool,
    watch: Option<watch::Watch>,
    sampling: sample::Sampling,
    chunk_size: Option<usize>,
    pub provider: Share,
    pub metadata_provider: Share,
    pub identity: Identity,
    pub user: Address,
    on_pressure: Option<PressureCallback>,
    /// A C string in the pool's heap, or null once a failure has taken it.
    picture_path: AtomicPtr<c_char>,
    /// Guarded by the atlas's lock.
    registered: TreeLinks<Self>,
    /// Blocks that are chunks of other pools, through a [`Lender`]. Rises under the atlas's lock.
    loans: AtomicUsize,
    transfers: Transfers,
    arena: Lock<Arena>,
}

impl Pool {
    pub fn set_limit(&self, limit: Option<usize>) -> Result<()> {
        self.pass_gate()?;
        if limit.is_some() {
            self.forget_earlier_life();
        }
        self.limit.store(limit.unwrap_or(usize::MAX), Relaxed);
        Ok(())
    }

    /// Where to draw the pool when it runs short. Only the first to ask is told.
    pub fn take_picture_path(&self) -> Option<&CStr> {
        let path = self.picture_path.swap(std::ptr::null_mut(), Relaxed);
        // SAFETY: written before the pool had a handle, and freed with its heap.
        (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })
    }

    fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    /// Every slow path starts here. The fast paths check nothing: a pool that must refuse or watch
    /// its calls is diverted from them instead.
    fn pass_gate(&self) -> Result<()> {
        self.provider.check_not_inherited()
    }
}

#[cfg(test)]
mod tests;
