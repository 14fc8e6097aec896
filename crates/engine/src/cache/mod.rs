//! Each thread's slabs, and the blocks that it has ready.
//!
//! A pool owns its caches and keeps them until it is destroyed, so it never chases a thread. When a
//! thread exits, its caches pass with its slot to the next new one.

mod bin;
mod countdown;
mod local;
mod ring;
mod slots;

pub use bin::Bin;
pub use countdown::{Picker, Rate};
pub use local::{Own, Shortfall};

use crate::extent::Extents;
use crate::map::pages::Entry;
use crate::policy::BIN_TABLE_UP_TO;
use crate::slab::{Class, Slab, first_bypasses};
use local::Cache;
use pool_base::Address;
use pool_base::records::Position;
use pool_base::sync::AtomicPtr;
use pool_base::sync::Ordering::{Acquire, Release};
use pool_base::sys::lock::RawLock;
use pool_error::thread::{self, FAST_SLOTS};
use slots::{Slot, Slots};

const TABLE_STEP: usize = 16;
type BinOffsets = [u16; BIN_TABLE_UP_TO / TABLE_STEP + 1];

/// How far a collection goes. Each includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Scope {
    /// Every unused slab, but for those that the bins are in.
    Growth,
    /// Those too if their thread has exited, and a few full slabs. But only part of a long ring.
    Decay,
    /// The whole of every ring.
    Rings,
    /// The calling thread's current slabs, and every full slab.
    Trim,
    /// The fresh ends of slabs that are in use.
    Pressure,
}

/// Its address is the pool's name in the page map, so it must not move once it has a slab.
#[repr(C)]
pub struct Caches {
    slots: Slots,
    /// From a size, in steps, to its bin's offset. It is the pool's own, to hold its alignment.
    bin_offsets: BinOffsets,
    /// The least alignment of a block, less one.
    alignment_mask: usize,
    /// Written under the thread registry's lock. Its store releases the cache to walks of the list.
    newest: AtomicPtr<Cache>,
}

const fn bin_offsets(alignment_mask: usize) -> BinOffsets {
    let (mut offsets, mut step): (BinOffsets, _) = ([0; _], 0);
    // With no class, the pool has no slabs and any bin will do.
    while step < offsets.len()
        && let Some(class) = Class::aligned(step * TABLE_STEP, alignment_mask)
    {
        offsets[step] = (class.index() * size_of::<Bin>()) as u16;
        step += 1;
    }
    offsets
}

/// Moves the branch that calls it off the straight path.
#[cold]
#[inline]
fn less_likely() {}

impl Caches {
    #[inline(always)]
    pub fn new(alignment: usize) -> Self {
        let alignment_mask = alignment - 1;
        Self {
            slots: Slots::new(),
            bin_offsets: match alignment {
                TABLE_STEP => const { bin_offsets(TABLE_STEP - 1) },
                _ => bin_offsets(alignment_mask),
            },
            alignment_mask,
            newest: AtomicPtr::new(std::ptr::null_mut()),
        }
    }

    #[inline(always)]
    pub fn name(&self) -> Address {
        Address(std::ptr::from_ref(self).addr())
    }

    /// The class of a block that is aligned to `alignment`, a power of two, and as the pool's are.
    pub fn class_of(&self, size: usize, alignment: usize) -> Option<Class> {
        Class::aligned(size, self.alignment_mask | (alignment - 1))
    }

    /// This thread's bin for `size`, or an empty one. `None` if no class is that large.
    #[inline(always)]
    pub fn fast_bin(&self, size: usize) -> Option<&Bin> {
        if size > BIN_TABLE_UP_TO {
            less_likely();
            return self.fast_aligned_bin(size, 1);
        }
        let offset = self.bin_offsets[(size + TABLE_STEP - 1) >> TABLE_STEP.ilog2()];
        // SAFETY: the offset is that of a bin.
        Some(unsafe { &*self.slots.fast_bins().as_ptr().byte_add(offset.into()) })
    }

    #[inline(always)]
    pub fn fast_aligned_bin(&self, size: usize, alignment: usize) -> Option<&Bin> {
        let class = self.class_of(size, alignment)?;
        Some(&self.slots.fast_bins()[class.index()])
    }

    /// This thread's cache, if it has one and its slot is past the fast ones.
    #[inline(always)]
    pub fn own_if_late(&self) -> Option<Own<'_>> {
        let slot = thread::existing().map(|thread| thread.slot).filter(|&slot| slot >= FAST_SLOTS);
        // SAFETY: the slot is this thread's.
        Some(unsafe { Own::new(self.slots.get(slot?)?.cache()?) })
    }

    /// This thread's cache, made if need be. `None` if there is no slot or no memory for it, or the
    /// pool has halted.
    #[inline(always)]
    pub fn own(&self, extents: &Extents) -> Option<Own<'_>> {
        match self.slots.fast().cache() {
            // SAFETY: the slot is this thread's.
            Some(cache) => Some(unsafe { Own::new(cache) }),
            None => self.own_if_late().or_else(|| self.enrol(extents)),
        }
    }

    #[cold]
    fn enrol(&self, extents: &Extents) -> Option<Own<'_>> {
        let (thread, books) = (thread::current()?, &extents.books);
        let slot = self.slots.get_or_make(thread.slot, books)?;
        if slot.cache().is_none() {
            let room = books.reserve().ok()?;
            // The fork handlers lock every cache, so the list must not grow under them.
            let _registry = thread::registry();
            // A callback may have made one meanwhile, or the pool may have halted.
            if slot.cache().is_none() && !books.health.is_halted() {
                let cache = Cache::new(room, thread, self.newest.load(Acquire)).into_raw();
                // SAFETY: a new cache of this thread's, which is never freed.
                unsafe {
                    if let bypasses @ 1.. = first_bypasses(extents) {
                        let own = Own::new(cache.as_ref());
                        Class::all().for_each(|class| own.set_bypasses(class, bypasses));
                    }
                    slot.set(cache);
                }
                self.newest.store(cache.as_ptr(), Release);
            }
        }
        // SAFETY: the slot is this thread's.
        Some(unsafe { Own::new(slot.cache()?) })
    }

    /// Runs `work`, under its cache's lock, on the slab that holds `address`, if `entry` has one.
    /// `work` says whether it has made a block free.
    pub fn with_slab<T>(
        &self,
        entry: &Entry,
        address: Address,
        work: impl FnOnce(&Slab) -> (T, bool),
    ) -> Option<T> {
        let cache = entry.cache(self.name())?;
        // SAFETY: a cache of this pool, which keeps its caches.
        let mut rings = unsafe { &*cache.pointer::<Cache>() }.rings.lock();
        let at = Position::<Slab>::from_ptr(entry.slab_of(cache)?.pointer())?;
        // SAFETY: the entry names this cache, so the slab is in one of the rings that are locked.
        let slab = Some(unsafe { at.get() }).filter(|slab| slab.blocks().contains(address))?;
        let (class, (done, has_freed)) = (slab.class(), work(slab));
        if let Some(ring) = rings[class.index()].as_mut().filter(|_| has_freed) {
            // SAFETY: that is the ring of the slab's class.
            unsafe { ring.reactivate(at) };
        }
        Some(done)
    }

    /// Releases the slabs that have no live block. A free never sees a slab become empty, so
    /// somebody has to look.
    #[cold]
    pub fn collect(&self, scope: Scope, extents: &Extents) {
        for cache in self.iter() {
            let is_mine = thread::existing().is_some_and(|own| own.slot == cache.thread.slot);
            if scope >= Scope::Trim && is_mine {
                // SAFETY: the slot is this thread's.
                unsafe { Own::new(cache) }.let_go();
            } else if scope >= Scope::Decay {
                let mut registry = thread::registry();
                if registry.is_vacant(cache.thread) {
                    // SAFETY: the slot is vacant, and the registry is locked.
                    unsafe { Own::new(cache) }.let_go();
                }
            }
            cache.collect(scope, extents);
        }
    }

    /// A free block of any thread's, of the smallest class that will do.
    pub fn steal(&self, size: usize, alignment: usize) -> Option<Address> {
        let smallest = self.class_of(size, alignment)?.index();
        self.iter().find_map(|cache| {
            let mut rings = cache.rings.lock();
            let classes = Class::all().skip(smallest);
            classes
                .filter(|class| class.size() & (alignment - 1) == 0)
                .find_map(|class| rings[class.index()].as_mut()?.steal())
        })
    }

    pub fn each_slab(&self, mut visit: impl FnMut(&Slab)) {
        for cache in self.iter() {
            cache.rings.lock().iter().flatten().flat_map(|ring| ring.slabs()).for_each(&mut visit);
        }
    }

    /// Frees every block of every slab.
    ///
    /// # Safety
    /// No other thread is in the pool.
    pub unsafe fn reset(&self, extents: &Extents) {
        // The same calls again should fit in the same memory.
        let bypasses = first_bypasses(extents);
        // SAFETY: the caller's promise.
        self.iter().for_each(|cache| unsafe { Own::new(cache).reset(bypasses) });
    }

    /// Sends every thread's allocations down the slow path, for good.
    pub fn disable_bins(&self) {
        self.iter().filter_map(|cache| self.slots.get(cache.thread.slot)).for_each(Slot::clear);
    }

    /// Takes every slab out of the page map, for good.
    pub fn withdraw_slabs(&self) {
        for cache in self.iter() {
            cache.rings.lock().iter_mut().flatten().for_each(|ring| ring.withdraw());
        }
    }

    pub fn raw_locks(&self) -> impl Iterator<Item = &RawLock> {
        self.iter().map(|cache| cache.rings.raw())
    }

    fn iter(&self) -> impl Iterator<Item = &Cache> {
        // SAFETY: each link is null or a cache, which lives as long as the pool.
        unsafe {
            std::iter::successors(self.newest.load(Acquire).as_ref(), |cache| cache.older.as_ref())
        }
    }
}
