//! Creating, resetting and destroying a pool.

use super::trim::Upkeep;
use super::{Files, Pool, PressureCallback};
use crate::block::Blocks;
use crate::books::{Books, Health};
use crate::cache::Caches;
use crate::extent::Extents;
use crate::map::{chunks, pages};
use crate::observe::{Profiler, Recorder, TraceTo, Watcher};
use crate::policy::CLEARED_LAZILY_FROM;
use crate::stream::Streams;
use pool_base::Address;
use pool_base::records::{Heap, Owned};
use pool_base::sync::{AtomicBool, AtomicPtr, AtomicU32};
use pool_base::sys::{checkers, clock, cpu};
use pool_error::{Cause, Identity, Result};
use pool_provider::registry::Share;
use pool_provider::{MAX_SIZE, Provider};
use std::ffi::{CStr, c_char};

const MAX_PATH: usize = 1024;

/// `None` is each field's default.
#[derive(Default)]
pub struct Options<'a> {
    pub provider: Option<Address>,
    pub metadata_provider: Option<Address>,
    pub name: &'a [u8],
    pub limit: Option<usize>,
    pub chunk_size: Option<usize>,
    pub user: Address,
    pub on_pressure: Option<PressureCallback>,
    pub is_debug: bool,
    pub picture_path: Option<&'a CStr>,
    pub trace: Option<TraceTo<'a>>,
}

impl Options<'_> {
    fn check(&self, metadata_provider: &Provider) -> Result<(), Cause> {
        if !metadata_provider.traits.host_accessible {
            return Err(Cause::Invalid("the metadata provider must be host-accessible"));
        }
        if metadata_provider.traits.shared {
            return Err(Cause::Invalid(
                "the metadata provider must not be shared, or a fork would share the pool's locks",
            ));
        }
        if let Some(value @ MAX_SIZE..) = self.chunk_size {
            let (field, rule) = ("chunk_size", "no address space is that large");
            return Err(Cause::InvalidField { field, value, rule });
        }
        if let Some(value @ MAX_PATH..) = self.picture_path.map(CStr::count_bytes) {
            let (field, rule) = ("the length of picture_path", "must be under 1024");
            return Err(Cause::InvalidField { field, value, rule });
        }
        Ok(())
    }
}

impl Pool {
    /// The pool lasts until [`Pool::destroy`].
    pub fn create(options: &Options<'_>) -> Result<&'static Self> {
        cpu::detect();
        pages::keep_sparse();
        let provider = Share::of_or_default(options.provider)?;
        let metadata_provider = Share::of_or_default(options.metadata_provider)?;
        provider.check_not_inherited()?;
        options.check(&metadata_provider)?;
        let recorder = Self::new_recorder(options, &provider)?;
        let heap = Books::new_heap(&metadata_provider)?;
        let pool = Self::build(heap, provider, metadata_provider, recorder, options);
        pool.blocks.extents.set_limit(options.limit);
        // Its user pointer may be the only one to something of malloc's.
        checkers::set_searched(pool.identity().handle.0, size_of::<Self>(), true);
        let room = pool.blocks.extents.books.heap.reserve().expect("a pool fits in a new heap");
        let mut map = chunks::lock();
        map.add_owner(room, pool);
        pool.halt_if_doomed();
        Ok(pool)
    }

    /// A function of its own, so that the pool is off the stack while a provider is called.
    #[inline(never)]
    fn build(
        heap: &'static Heap,
        provider: Share,
        metadata: Share,
        recorder: Option<Owned<Recorder>>,
        options: &Options<'_>,
    ) -> &'static Self {
        let room = heap.reserve::<Self>().expect("a pool fits in a new heap");
        let handle = room.address();
        let caches = Caches::new(provider.traits.min_alignment);
        let watcher = Watcher::new(handle, &provider.traits, options.is_debug)
            .map(|watcher| heap.reserve().expect("so does its watcher").write(watcher));
        let mut health = Health::new(Identity::new(handle, options.name));
        health.is_recorded = recorder.is_some();
        let may_free_segments = metadata.traits.anonymous || provider.device().is_none();
        let traits = &provider.traits;
        let is_attended = traits.is_kernels && metadata.traits.is_kernels && watcher.is_none();
        let upkeep = Upkeep::new(traits, is_attended);
        let clears_fast_below = match (traits.host_accessible, traits.discards) {
            (false, _) => 0,
            (true, true) => CLEARED_LAZILY_FROM,
            (true, false) => usize::MAX,
        };
        let books = Books { heap, provider: metadata, health, may_free_segments };
        let picture_path = options.picture_path.map(|path| keep_text(heap, path));
        let files = (picture_path.is_some() || recorder.is_some()).then(|| {
            let picture_path = AtomicPtr::new(picture_path.unwrap_or_default());
            heap.reserve().expect("so do its files").write(Files { picture_path, recorder })
        });
        let pool = room.write(Self {
            blocks: Blocks { caches, extents: Extents::new(provider, books, options.chunk_size) },
            clears_fast_below,
            upkeep,
            profiler: Profiler::new(),
            watcher,
            streams: Streams::new(),
            on_pressure: options.on_pressure,
            is_stealing: AtomicBool::new(false),
            loans: AtomicU32::new(0),
            files,
            user: options.user,
        });
        // SAFETY: only `destroy` frees it.
        unsafe { pool.into_raw().as_ref() }
    }

    /// Frees every block, and keeps the memory.
    ///
    /// # Safety
    /// No other thread is using the pool.
    pub unsafe fn reset(&self) -> Result<()> {
        self.check_usable()?;
        self.check_no_loans()?;
        let Blocks { caches, extents } = &self.blocks;
        let _alone = self.upkeep.attendance.bar();
        self.streams.outwait_graphs(&self.blocks)?;
        self.streams.synchronize(&self.blocks)?;
        self.streams.forget_uses();
        let checked = self.watcher.as_deref().map_or(Ok(()), |watcher| watcher.reset(&self.blocks));
        self.profiler.end_all();
        // SAFETY: the caller's promise.
        unsafe { caches.reset(extents) };
        // Only such a watcher has left blocks in quarantine.
        extents.free_all(self.watcher.as_deref().is_some_and(Watcher::sees_strays));
        // No other block could ever use those chunks.
        if self.provider().traits.chunk_per_block {
            extents.shed_empty_chunks()?;
        }
        self.tell_of_loose_extents();
        checked
    }

    /// Destroys the pool with this handle, even if a provider fails. Tells `identity` which it was.
    ///
    /// # Safety
    /// Nobody else is using the pool, and no reference to it is used again.
    pub unsafe fn destroy(handle: Address, identity: &mut Option<Identity>) -> Result<()> {
        let is_poisoned = Self::unregister(handle, identity)?;
        checkers::set_searched(handle.0, size_of::<Self>(), false);
        let pool = handle.pointer::<Self>();
        // SAFETY: nothing leads to the pool now. Its own memory stays until its heap is dismantled,
        // and its shares of the providers are read out once.
        unsafe {
            (*pool).close_trace();
            let emptied = if is_poisoned { (*pool).abandon() } else { (*pool).empty() };
            let extents = &raw const (*pool).blocks.extents;
            let _provider = (&raw const (*extents).provider).read();
            let metadata_provider = (&raw const (*extents).books.provider).read();
            emptied.and(Books::dismantle((*extents).books.heap, &metadata_provider))
        }
    }

    /// Ends the handle. Unless the pool is poisoned, which this returns, it leaves both maps too.
    fn unregister(handle: Address, identity: &mut Option<Identity>) -> Result<bool> {
        let mut map = chunks::lock();
        while map.owner(handle).is_some_and(|pool| Self::of(pool).upkeep.attendance.is_visited()) {
            drop(map);
            clock::nap();
            map = chunks::lock();
        }
        map.owner(handle).ok_or(Cause::Invalid("the pool was destroyed, or never was one"))?;
        // SAFETY: it is a pool, and only this call will free it.
        let pool = unsafe { &*handle.pointer::<Self>() };
        *identity = Some(*pool.identity());
        pool.provider().check_not_inherited()?;
        pool.check_no_loans()?;
        map.remove_owner(handle);
        pool.upkeep.attendance.forget_loose();
        let is_poisoned = pool.has_poisoned_lock();
        if !is_poisoned {
            pool.blocks.caches.withdraw_slabs();
            pool.blocks.extents.leave(&mut map);
        }
        Ok(is_poisoned)
    }

    /// Gives every chunk back, once the streams and the watcher are done with them.
    fn empty(&mut self) -> Result<()> {
        let outlasted = self.streams.outlast(&self.blocks);
        let checked = self.watcher.as_deref().map_or(Ok(()), |watcher| watcher.close(&self.blocks));
        let earlier = outlasted.and(self.health().take_unreported());
        earlier.and(self.blocks.extents.retire()).and(checked)
    }

    /// The same for a pool whose own records cannot be trusted. The chunk map still knows its chunks.
    ///
    /// # Safety
    /// No thread is in the pool, and none of its records is used again.
    #[cold]
    unsafe fn abandon(&self) -> Result<()> {
        self.health().clear();
        let (handle, provider, mut result) = (self.identity().handle, self.provider(), Ok(()));
        while let Some(chunk) = { chunks::lock().remove_first_of(handle) } {
            // SAFETY: the caller's promise.
            unsafe { pages::withdraw_all(handle, chunk) };
            if provider.traits.host_accessible {
                checkers::set_searched(chunk.start.0, chunk.len, false);
            }
            // Nothing tells any more whether a stream's work is still using it.
            if !self.streams.are_in_use() {
                result = result.and(provider.retire(chunk, chunk.len));
            }
        }
        result
    }
}

/// A copy that lasts as long as the heap, which is new.
fn keep_text(heap: &Heap, text: &CStr) -> *mut c_char {
    let words = heap.words(text.count_bytes() / size_of::<u64>() + 1, 0);
    let copy = words.expect("a path fits in a new heap").into_raw().cast::<c_char>().as_ptr();
    // SAFETY: zeros, and more of them than the text has bytes.
    unsafe { copy.copy_from_nonoverlapping(text.as_ptr(), text.count_bytes()) };
    copy
}
