//! A thread's part of a pool, and the table that finds it.
//!
//! The pool owns its caches and keeps them until it is destroyed, so it never chases a thread.

use super::Pool;
use super::bin::Bin;
use super::class::{self, Class};
use super::ring::Ring;
use super::sample::Countdowns;
use pool_base::sys::lock::{Lock, Rank};
use pool_base::sys::tls;
use pool_base::{Address, KIB, Ref};
use pool_error::thread::{self, FAST_SLOTS, Thread};
use std::cell::Cell;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Sizes up to this find their bin in a table, which has to stay small: each pool has one.
const TABLE_UP_TO: usize = KIB;
const TABLE_STEP: usize = 16;
const TABLE_LEN: usize = TABLE_UP_TO / TABLE_STEP + 1;

/// Slots past the fast ones are in a directory of pages, each this long. Threads past those have
/// no cache, and use the arena.
const FAN_OUT: usize = 496;
type Page<T> = [AtomicPtr<T>; FAN_OUT];

#[repr(transparent)]
pub struct Bins([Bin; class::COUNT]);

/// What every slot without a cache points to, in place of a branch.
struct AlwaysEmpty(Bins);
// SAFETY: taking from a bin with no slab, or sweeping it, only reads it.
unsafe impl Sync for AlwaysEmpty {}
static EMPTY: AlwaysEmpty = AlwaysEmpty(Bins([const { Bin::new() }; class::COUNT]));

fn empty_bins() -> *mut Bins {
    std::ptr::from_ref(&EMPTY.0).cast_mut()
}

/// Moves the branch that calls it off the straight path.
#[cold]
#[inline]
fn less_likely() {}

pub type Rings = [Option<Ref<Ring>>; class::COUNT];

/// The bins are for the thread that has the slot or, while none has, for whoever
/// holds the thread registry's lock.
#[repr(C)]
pub struct Cache {
    bins: Bins,
    pub thread: &'static Thread,
    older: Option<Ref<Cache>>,
    pub rings: Lock<Rings>,
    /// Made when the pool is first profiled. They go with the bins.
    pub countdowns: Cell<Option<Ref<Countdowns>>>,
    /// Bytes of new slabs since the thread last let go of those that it has stopped using, and a
    /// bit for each class that has been refilled since. They go with the bins too.
    pub grown: Cell<usize>,
    pub refilled: Cell<u64>,
}

impl Cache {
    #[inline(always)]
    pub fn bin(&self, class: Class) -> &Bin {
        &self.bins.0[class.index()]
    }
}

/// Written under the thread registry's lock, but for the links to pages, under the arena's.
#[repr(C)]
pub struct Caches {
    fast: [AtomicPtr<Bins>; FAST_SLOTS],
    /// From a size, in steps, to its bin's offset. It is the pool's own, to hold its alignment.
    bin_offsets: [u16; TABLE_LEN],
    slow: AtomicPtr<Page<Page<Bins>>>,
    /// Its store releases the cache to threads that walk the list.
    newest: AtomicPtr<Cache>,
}

impl Caches {
    #[inline(always)]
    pub fn new(alignment: usize) -> Self {
        const fn offset_for(size: usize) -> u16 {
            // With no class, the pool has no slabs and any bin will do.
            match Class::of(size) {
                Some(class) => (class.index() * size_of::<Bin>()) as u16,
                None => 0,
            }
        }
        let mask = alignment - 1;
        Self {
            fast: std::array::from_fn(|_| AtomicPtr::new(empty_bins())),
            bin_offsets: std::array::from_fn(|step| {
                offset_for(((step * TABLE_STEP).max(1) + mask) & !mask)
            }),
            slow: AtomicPtr::new(null_mut()),
            newest: AtomicPtr::new(null_mut()),
        }
    }

    #[inline(always)]
    fn fast_bins(&self) -> NonNull<Bins> {
        // SAFETY: the word is always below `FAST_SLOTS`, and no fast slot is ever null.
        unsafe {
            let bins = self.fast.get_unchecked(tls::FAST_SLOT.get()).load(Relaxed);
            std::hint::assert_unchecked(!bins.is_null());
            NonNull::new_unchecked(bins)
        }
    }

    /// This thread's bin for `class`, or an empty one.
    #[inline(always)]
    pub fn fast_bin(&self, class: Class) -> &Bin {
        // SAFETY: a slot points to the empty bins or to its own thread's.
        unsafe { &self.fast_bins().as_ref().0[class.index()] }
    }

    /// This thread's cache, if it has one.
    #[inline(always)]
    pub fn own(&self) -> Option<Ref<Cache>> {
        Self::cache_of(self.fast_bins().as_ptr()).or_else(|| self.own_if_late())
    }

    /// The same, if its slot is past the fast ones.
    #[inline(always)]
    pub fn own_if_late(&self) -> Option<Ref<Cache>> {
        let slot = thread::existing().map(|thread| thread.slot).filter(|&slot| slot >= FAST_SLOTS);
        Self::cache_of(self.slot(slot?)?.load(Relaxed))
    }

    #[inline(always)]
    fn cache_of(bins: *mut Bins) -> Option<Ref<Cache>> {
        // SAFETY: any other bins are the start of a cache, which lives as long as the pool.
        (bins != empty_bins()).then(|| unsafe { Ref::from_ptr(bins.cast()) })?
    }

    pub fn iter(&self) -> impl Iterator<Item = Ref<Cache>> + use<> {
        // SAFETY: null, or a cache, which lives as long as the pool.
        std::iter::successors(unsafe { Ref::from_ptr(self.newest.load(Acquire)) }, |cache| {
            cache.older
        })
    }

    /// Sends every thread's allocations down the slow path.
    pub fn divert(&self) {
        for slot in self.iter().filter_map(|cache| self.slot(cache.thread.slot)) {
            slot.store(empty_bins(), Relaxed);
        }
    }

    #[inline(always)]
    fn slot(&self, slot: usize) -> Option<&AtomicPtr<Bins>> {
        self.fast.get(slot).or_else(|| {
            // SAFETY: a link is null or a page, which lives as long as the pool.
            let page = unsafe {
                self.slow.load(Acquire).as_ref()?.get(slot / FAN_OUT)?.load(Acquire).as_ref()
            }?;
            Some(&page[slot % FAN_OUT])
        })
    }
}

impl Pool {
    /// This thread's bin for `size`, or an empty one. `None` if no class is that large.
    #[inline(always)]
    pub fn fast_bin(&self, size: usize) -> Option<&Bin> {
        if size > TABLE_UP_TO {
            less_likely();
            return Some(self.caches.fast_bin(self.class_of(size, self.alignment_mask)?));
        }
        let offset = self.caches.bin_offsets[(size + TABLE_STEP - 1) >> TABLE_STEP.ilog2()];
        // SAFETY: the offset is that of a bin, among the empty ones or this thread's own.
        Some(unsafe { self.caches.fast_bins().byte_add(offset.into()).cast().as_ref() })
    }

    /// This thread's cache, made if need be. `None` if there is no slot or no memory for it.
    #[cold]
    pub(super) fn own_cache(&self) -> Option<Ref<Cache>> {
        let thread = thread::current().filter(|thread| thread.slot < FAN_OUT * FAN_OUT)?;
        if let Some(inherited) = self.caches.own() {
            return Some(inherited);
        }
        let slot = match self.caches.fast.get(thread.slot) {
            Some(slot) => slot,
            None => &self.page(&self.page(&self.caches.slow)?[thread.slot / FAN_OUT])?
                [thread.slot % FAN_OUT],
        };
        let place = self.with_heap(|heap| heap.reserve::<Cache>()).ok()?;
        // The fork handlers lock every cache, so the list must not grow under them.
        let _registry = thread::registry();
        // A callback may have made one meanwhile, or the pool may have been diverted.
        if self.caches.own().is_some() || self.is_halted() {
            return self.caches.own();
        }
        // SAFETY: room for a cache. All zeros is what goes with new bins, and the rest is written.
        let cache = unsafe {
            let cache = place.as_ptr();
            cache.write_bytes(0, 1);
            (&raw mut (*cache).thread).write(thread);
            (&raw mut (*cache).older).write(self.caches.iter().next());
            (&raw mut (*cache).rings).write(Lock::new(Rank::Cache, [None; class::COUNT]));
            Ref::new(place)
        };
        if let detours @ 1.. = self.first_detours() {
            cache.bins.0.iter().for_each(|bin| bin.detours.set(detours));
        }
        self.caches.newest.store(cache.as_ptr(), Release);
        slot.store(cache.as_ptr().cast(), Relaxed);
        Some(cache)
    }

    /// The page that `link` points to, made if need be.
    fn page<'a, T>(&'a self, link: &'a AtomicPtr<Page<T>>) -> Option<&'a Page<T>> {
        let page = self.with_heap(|heap| {
            if link.load(Relaxed).is_null() {
                let place = heap.reserve::<Page<T>>()?;
                // SAFETY: room for a page, and all zeros is a page of null pointers.
                unsafe { place.write_bytes(0, 1) };
                link.store(place.as_ptr(), Release);
            }
            Ok(Address::of(link.load(Relaxed)))
        });
        // SAFETY: a page lives as long as the pool.
        Some(unsafe { &*page.ok()?.pointer() })
    }
}
