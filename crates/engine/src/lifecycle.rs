//! Creating, resetting and destroying a pool.

use super::arena::{Arena, Usage};
use super::bookkeeping::{blame_metadata, new_segment};
use super::cache::Caches;
use super::class::Class;
use super::shed::TICK_MS;
use super::watch::Watch;
use super::{Pool, PressureCallback, Transfers, atlas};
use pool_base::sys::lock::{Lock, Rank};
use pool_base::sys::{checkers, clock, cpu};
use pool_base::{Address, Heap, Kind, Ref, TreeLinks};
use pool_error::{Cause, Identity, Result};
use pool_provider::registry::Share;
use pool_provider::{MAX_SIZE, announce_loss};
use std::ffi::CStr;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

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
}

impl Pool {
    pub fn create(options: &Options<'_>) -> Result<Ref<Self>> {
        Self::revive(options).map_or_else(|| Self::build(options), Ok)
    }

    fn build(options: &Options<'_>) -> Result<Ref<Self>> {
        cpu::detect();
        let share = Share::of_or_default;
        let (provider, metadata_provider) =
            (share(options.provider)?, share(options.metadata_provider)?);
        provider.check_not_inherited()?;
        if !metadata_provider.traits.host_accessible {
            return Err(Cause::Invalid("the metadata provider must be host-accessible").into());
        }
        if metadata_provider.traits.shared {
            return Err(Cause::Invalid(
                "the metadata provider must not be shared, or a fork would share the pool's locks",
            )
            .into());
        }
        if let Some(value @ MAX_SIZE..) = options.chunk_size {
            return Err(Cause::InvalidField {
                field: "chunk_size",
                value,
                rule: "no address space is that large",
            }
            .into());
        }

        let picture_path = options.picture_path.map(CStr::to_bytes_with_nul);
        if let Some(value @ MAX_PATH..) = picture_path.map(|path| path.len() - 1) {
            let (field, rule) = ("the length of picture_path", "must be under 1024");
            return Err(Cause::InvalidField { field, value, rule }.into());
        }

        let mut heap = Heap::new();
        // SAFETY: host memory that the provider has just given, and that only `destroy` gives back.
        unsafe {
            heap.add_segment(new_segment(&metadata_provider, heap.segment_wish(), &announce_loss)?)
        };
        let place = heap.reserve::<Self>().expect("a pool fits in a new heap");
        let picture_path = picture_path.map_or(std::ptr::null_mut(), |path| {
            let copy = heap.allocate(Kind::Record, path.len()).expect("so does a path").pointer();
            // SAFETY: room for that many bytes.
            unsafe { std::ptr::copy_nonoverlapping(path.as_ptr().cast(), copy, path.len()) };
            copy
        });
        let alignment = provider.traits.min_alignment;
        // SAFETY: room for a pool.
        let pool = unsafe {
            place.write(Self {
                caches: Caches::new(alignment),
                alignment_mask: alignment - 1,
                next_tick_ms: AtomicU64::new(clock::now_ms() + TICK_MS),
                usage_hint: AtomicUsize::new(0),
                limit: AtomicUsize::new(options.limit.unwrap_or(usize::MAX)),
                is_halted: AtomicBool::new(false),
                loans: AtomicUsize::new(0),
                is_untouched: AtomicBool::new(true),
                is_scavenging: AtomicBool::new(false),
                watch: Watch::of(&provider.traits, options.is_debug),
                sampling: Default::default(),
                picture_path: AtomicPtr::new(picture_path),
                chunk_size: options.chunk_size,
                provider,
                metadata_provider,
                identity: Identity::new(Address::of(place.as_ptr()), options.name),
                user: options.user,
                on_pressure: options.on_pressure,
                registered: TreeLinks::new(),
                transfers: Transfers::default(),
                arena: Lock::new(Rank::Arena, Arena::new(heap)),
            });
            Ref::new(place)
        };
        pool.start_watching();
        // Its user pointer may be the only one to something of malloc's.
        checkers::set_searched(pool.address().0, size_of::<Self>(), true);
        let atlas = atlas::lock();
        atlas.pools.insert(pool);
        pool.halt_if_doomed();
        Ok(pool)
    }

    pub(super) fn reference(&self) -> Ref<Self> {
        // SAFETY: a pool never moves, and nothing that it owns outlives it.
        unsafe { Ref::new(NonNull::from(self)) }
    }

    /// Frees every block and keeps the memory. Nobody else may be using the pool.
    pub fn reset(&self) -> Result<()> {
        self.pass_gate()?;
        self.check_no_loans()?;
        self.synchronize()?;
        self.forget_marks();
        let checked = self.watch.map_or(Ok(()), |_| self.stop_watching_blocks(false));
        self.arena.lock().end_all_samples();
        self.free_all();
        // No other block could ever use those chunks.
        if self.provider.traits.chunk_per_block {
            self.give_back_empty_chunks(&mut { usize::MAX }, true)?;
        }
        checked
    }

    pub(super) fn free_all(&self) {
        let detours = self.first_detours();
        for cache in self.caches.iter() {
            let rings = cache.rings.lock();
            for (class, ring) in Class::all().zip(rings.iter()) {
                ring.inspect(|ring| ring.reset(cache.bin(class)));
                // The same calls again should fit in the same memory.
                cache.bin(class).detours.set(detours);
            }
        }
        let mut arena = self.arena.lock();
        let mut upcoming = arena.extents().iter().next();
        while let Some(mut extent) = upcoming {
            // A loan here is one that a fork cut short.
            if matches!(extent.usage(), Some(Usage::Block { .. } | Usage::Lent)) {
                arena.remember_free(extent.range().start);
                extent = arena.release(extent);
            }
            upcoming = arena.extents().after(extent);
        }
    }

    /// Destroys the pool with this handle, even if a provider fails. Tells `identity` which it was.
    ///
    /// # Safety
    /// Nobody else is using the pool, or will.
    pub unsafe fn destroy(handle: Address, identity: &mut Option<Identity>) -> Result<()> {
        // SAFETY: nothing leads to that pool now.
        Self::unregister(handle, identity)?.map_or(Ok(()), |pool| unsafe { Self::dismantle(pool) })
    }

    /// # Safety
    /// Nothing leads to the pool.
    unsafe fn dismantle(pool: Ref<Self>) -> Result<()> {
        let outlasted = pool.outlast_streams();
        let checked = pool.watch.map_or(Ok(()), |_| pool.stop_watching_blocks(true));
        checkers::set_searched(pool.address().0, size_of::<Self>(), false);
        // SAFETY: the caller's promise. The pool's own memory stays until the heap is dismantled.
        let (provider, metadata_provider, arena) = unsafe {
            let pool = pool.as_ptr();
            (
                (&raw const (*pool).provider).read(),
                (&raw const (*pool).metadata_provider).read(),
                (&raw const (*pool).arena).read().into_inner(),
            )
        };
        let mut result =
            outlasted.and(arena.unreported.as_ref().map_or(Ok(()), |fault| Err(fault.into())));
        for chunk in arena.chunks() {
            if chunk.is_sparse.get() {
                // Another pool may get the chunk next.
                provider.source().note_sparse(chunk.range(), false);
            }
            let retired = provider.retire(chunk.range(), chunk.touched_bytes());
            if result.is_ok() && retired.is_err() {
                result = retired;
            }
        }
        for segment in arena.heap.dismantle() {
            if let Err(error) = metadata_provider.retire(segment, segment.len) {
                result = result.and(Err(blame_metadata(error)));
            }
        }
        result.and(checked)
    }

    /// Ends the handle. Returns a pool that is now out of the atlas and the front table, if one has
    /// to be dismantled.
    fn unregister(handle: Address, identity: &mut Option<Identity>) -> Result<Option<Ref<Self>>> {
        let mut atlas = atlas::lock();
        let pool = atlas
            .pools
            .get(handle)
            .ok_or(Cause::Invalid("the pool was destroyed, or never was one"))?;
        *identity = Some(pool.identity);
        pool.pass_gate()?;
        pool.check_no_loans()?;
        atlas.pools.remove(pool);
        Ok(atlas.dormitory.admit(pool).inspect(|pool| {
            let arena = pool.arena.lock();
            arena.withdraw_slabs();
            arena.chunks().for_each(|chunk| atlas.remove(chunk));
        }))
    }
}
