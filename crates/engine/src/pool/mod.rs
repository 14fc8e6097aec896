//! A pool: each call's way down the layers, and what it tries when one of them has nothing.

mod allocate;
mod background;
mod counters;
pub mod fork;
mod free;
mod halt;
pub mod interruption;
mod lazy;
mod lender;
mod lifecycle;
pub mod lookup;
#[cfg(loom)]
mod modelled;
mod pressure;
mod reallocate;
mod recorded;
mod refill;
mod stats;
mod streams;
mod survey;
mod trim;
mod watched;

pub use background::{allow_background_thread, is_background_thread_allowed};
pub use counters::Counters;
pub use free::free_fast;
pub use halt::{contain_panic, halt_doomed_pools};
pub use lender::Lender;
pub use lifecycle::Options;
pub use pressure::PressureCallback;
pub use recorded::{Calls, end_traces};
pub use stats::Stats;
pub use survey::{Content, Piece, Summary, Survey};

use crate::block::Blocks;
use crate::books::Health;
use crate::cache::Door;
use crate::map::chunks::{ChunkMap, Owner};
use crate::observe::{Profiler, Recorder, Watcher};
use crate::stream::Streams;
use pool_base::records::Owned;
use pool_base::sync::Ordering::Relaxed;
use pool_base::sync::{AtomicBool, AtomicPtr, AtomicU32};
use pool_base::sys::lock::RawLock;
use pool_base::{Address, Range};
use pool_error::{Identity, Result};
use pool_provider::registry::Share;
use std::any::Any;
use std::ffi::{CStr, c_char};
use trim::Upkeep;

/// Lives in its own bookkeeping memory. Fields are in order of heat.
#[repr(C)]
pub struct Pool {
    pub(crate) blocks: Blocks,
    /// Smaller blocks are cleared by the fast path. None is, if the CPU cannot touch them.
    clears_fast_below: usize,
    upkeep: Upkeep,
    profiler: Profiler,
    watcher: Option<Owned<Watcher>>,
    streams: Streams,
    on_pressure: Option<PressureCallback>,
    /// Whether the pool is so full that its last resort was a block of some other ring.
    is_stealing: AtomicBool,
    /// Extents that are chunks of other pools, through a [`Lender`]. Rises under the chunk map's lock.
    loans: AtomicU32,
    files: Option<Owned<Files>>,
    pub user: Address,
}

/// What few pools have.
struct Files {
    /// Null, or a C string in the pool's heap until a failure takes it.
    picture_path: AtomicPtr<c_char>,
    recorder: Option<Owned<Recorder>>,
}

// A pool's handle is its name in the page map.
const _: () = assert!(std::mem::offset_of!(Pool, blocks.caches) == 0);

impl Pool {
    pub fn identity(&self) -> &Identity {
        &self.health().identity
    }

    pub fn provider(&self) -> &Share {
        &self.blocks.extents.provider
    }

    pub fn metadata_provider(&self) -> &Share {
        &self.blocks.extents.books.provider
    }

    pub fn set_limit(&self, limit: Option<usize>) -> Result<()> {
        self.check_usable().map(|()| self.blocks.extents.set_limit(limit))
    }

    /// `None` lets the interval follow the program's pace.
    pub fn start_profile(&self, interval: Option<usize>) -> Result<()> {
        self.check_usable().and_then(|()| self.profiler.start(interval))
    }

    pub fn stop_profile(&self) -> Result<()> {
        self.check_usable().map(|()| self.profiler.stop())
    }

    /// Where to draw the pool when it runs short. Only the first to ask is told.
    pub fn take_picture_path(&self) -> Option<&CStr> {
        let path = self.files.as_deref()?.picture_path.swap(std::ptr::null_mut(), Relaxed);
        // SAFETY: written before the pool had a handle, and freed with its heap.
        (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })
    }

    fn health(&self) -> &Health {
        &self.blocks.extents.books.health
    }

    /// Every slow path starts here. The fast paths check nothing: a pool that must refuse its calls
    /// makes them miss instead.
    #[inline(always)]
    fn check_usable(&self) -> Result<()> {
        self.provider().check_not_inherited()?;
        self.health().check_not_poisoned()
    }

    /// The same for calls that allocate.
    #[inline(always)]
    fn check_running(&self) -> Result<()> {
        self.provider().check_not_inherited()?;
        self.blocks.extents.check_not_halted()
    }

    /// In the order of their ranks.
    fn raw_locks(&self) -> impl Iterator<Item = &RawLock> {
        let Blocks { caches, extents } = &self.blocks;
        let lower = [
            extents.raw_lock(),
            self.profiler.raw_lock(),
            self.health().raw_lock(),
            extents.books.heap.raw_lock(),
        ];
        (self.recorder().map(Recorder::raw_lock).into_iter())
            .chain([self.streams.raw_lock()])
            .chain(Streams::raw_locks_of_racks(caches))
            .chain(self.watcher.as_deref().map(Watcher::raw_lock))
            .chain(caches.raw_locks())
            .chain(Streams::doors(caches).map(Door::raw_lock))
            .chain(lower)
    }

    fn of(owner: &dyn Owner) -> &Self {
        (owner as &dyn Any).downcast_ref().expect("only pools own chunks")
    }

    /// Every pool from a handle on.
    fn all_from(map: &ChunkMap, handle: Address) -> impl Iterator<Item = &Self> {
        map.owners_from(handle).map(Self::of)
    }

    /// The chunks that hold `address`, innermost first, and their pools.
    fn outward(map: &ChunkMap, address: Address) -> impl Iterator<Item = (Range, &Self)> {
        map.outward_from(address).map(|(chunk, owner)| (chunk, Self::of(owner)))
    }

    /// The pool, unless it has been destroyed.
    fn with_identity<'a>(map: &'a ChunkMap, identity: &Identity) -> Option<&'a Self> {
        let pool = map.owner(identity.handle).map(Self::of);
        pool.filter(|pool| pool.identity().serial == identity.serial)
    }
}

impl Owner for Pool {
    fn identity(&self) -> &Identity {
        self.identity()
    }

    fn has_live_block_over(&self, range: Range) -> bool {
        !self.health().is_poisoned()
            && self.blocks.find(range.start).is_ok_and(|found| found.range.covers(range))
    }
}
