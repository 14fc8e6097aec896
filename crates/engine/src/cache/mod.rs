//! Each thread's slabs, and the blocks that it has ready.
//!
//! A pool owns its caches and keeps them until it is destroyed, so it never chases a thread. When a
//! thread exits, its caches pass with its slot to the next new one.

mod bin;
mod collect;
mod countdown;
mod door;
mod local;
mod rack;
mod racks;
mod recall;
mod regret;
mod rest;
mod ring;
mod slots;

pub use bin::Bin;
pub use collect::Scope;
pub use countdown::{Picker, Rate};
pub use door::Door;
pub use local::{Common, Own, Shortfall, SlabRoom};
pub use rack::{Rack, Role};
pub use racks::{count_free_of_extent, suits_a_rack};

use crate::books::Untold;
use crate::extent::Extents;
use crate::map::pages::{self, Entry};
use crate::policy::BIN_TABLE_UP_TO;
use crate::slab::{Class, Slab, first_bypasses};
use local::Cache;
use pool_base::Address;
use pool_base::records::Position;
use pool_base::sync::AtomicPtr;
use pool_base::sync::Ordering::{Acquire, Relaxed, Release};
use pool_base::sys::cpu;
use pool_base::sys::lock::RawLock;
use pool_error::thread::{self, seat::Seat};
use racks::Racks;
use ring::Ring;
use slots::Slots;

const TABLE_STEP: usize = 16;
type BinOffsets = [u16; BIN_TABLE_UP_TO / TABLE_STEP + 1];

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
    /// One of that list, or null. Written in the same way.
    common: AtomicPtr<Cache>,
    /// About how many bytes have been freed in slabs, since the pool last asked.
    pub loose: Untold,
    racks: Racks,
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

/// The slab that has `entry`, if it is in one of the rings of `cache`, whose lock is held.
fn slab_in(cache: &Cache, entry: &Entry) -> Option<Position<Slab>> {
    Position::from_ptr(entry.slab_of(Address::of(cache))?.pointer())
}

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
            common: AtomicPtr::new(std::ptr::null_mut()),
            loose: Untold::default(),
            racks: Racks::default(),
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
            cpu::less_likely();
            return self.fast_aligned_bin(size, 1);
        }
        let offset = self.bin_offsets[(size + TABLE_STEP - 1) >> TABLE_STEP.ilog2()];
        // SAFETY: the offset is that of a bin.
        Some(unsafe { self.slots.fast_bin(offset.into()) })
    }

    #[inline(always)]
    pub fn fast_aligned_bin(&self, size: usize, alignment: usize) -> Option<&Bin> {
        let class = self.class_of(size, alignment)?;
        // SAFETY: each class has a bin.
        Some(unsafe { self.slots.fast_bin(class.index() * size_of::<Bin>()) })
    }

    /// This thread's cache, made if need be. `None` if there is no slot or no memory for it, or the
    /// pool has halted.
    #[inline(always)]
    pub fn own(&self, extents: &Extents) -> Option<Own<'_>> {
        match self.slots.own().cache() {
            // SAFETY: the slot is this thread's.
            Some(cache) => Some(unsafe { Own::new(cache) }),
            None => self.enrol(extents),
        }
    }

    #[cold]
    fn enrol(&self, extents: &Extents) -> Option<Own<'_>> {
        let (thread, books) = (thread::current()?, &extents.books);
        let slots = if books.health.is_recorded { self.slots.hidden(books)? } else { &self.slots };
        let slot = slots.get_or_make(Seat::of(thread.slot)?, books)?;
        if slot.cache().is_none() {
            let room = books.reserve().ok()?;
            // The fork handlers lock every cache, so the list must not grow under them.
            let _registry = thread::registry();
            // A callback may have made one meanwhile, or the pool may have halted.
            if slot.cache().is_none() && !books.health.is_halted() {
                let cache = Cache::new(room, Some(thread), self.iter().next()).into_raw();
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

    /// Made if need be. `None` if there is no memory for it.
    pub fn common(&self, extents: &Extents) -> Option<Common<'_>> {
        if self.common.load(Acquire).is_null() {
            let (room, _registry) = (extents.books.reserve().ok()?, thread::registry());
            if self.common.load(Relaxed).is_null() {
                let cache = Cache::new(room, None, self.iter().next()).into_raw().as_ptr();
                self.newest.store(cache, Release);
                self.common.store(cache, Release);
            }
        }
        // SAFETY: a cache, which lives as long as the pool.
        unsafe { self.common.load(Acquire).as_ref() }.map(Common)
    }

    /// Runs `work`, under its cache's lock, on the slab that holds `address`, if `entry` has one.
    /// `work` says whether it has made that block free.
    pub fn with_slab<T>(
        &self,
        entry: &Entry,
        address: Address,
        work: impl FnOnce(&Slab) -> (T, bool),
    ) -> Option<T> {
        // SAFETY: a cache of this pool, which keeps its caches.
        let cache = unsafe { &*entry.cache(self.name())?.pointer::<Cache>() };
        let mut rings = cache.rings.lock();
        let at = slab_in(cache, entry)?;
        // SAFETY: the slab is in one of the rings that are locked.
        let slab = Some(unsafe { at.get() }).filter(|slab| slab.blocks().contains(address))?;
        let (class, is_sentinel, (done, has_freed)) =
            (slab.class(), slab.is_sentinel(address), work(slab));
        if let Some(ring) = rings[class.index()].as_mut().filter(|_| has_freed) {
            // SAFETY: that is the ring of the slab's class, and the lock is held.
            let loose = unsafe {
                ring.note_free(at) + if is_sentinel { self.sample(cache, address) } else { 0 }
            };
            self.loose.add(loose);
        }
        Some(done)
    }

    /// Blocks that are freed newest first reach a sentinel before the rest of its slab. So the last
    /// sample gets a second look.
    ///
    /// # Safety
    /// The cache's lock is held, and no reference to any of its slabs is used meanwhile.
    #[inline(never)]
    unsafe fn sample(&self, cache: &Cache, sentinel: Address) -> usize {
        let last = Address(cache.last_sample.load(Relaxed));
        cache.last_sample.store(sentinel.0, Relaxed);
        let slab_of = |block| slab_in(cache, pages::lookup(self.name(), block)?);
        // SAFETY: the caller's promise.
        let count = |at: Position<Slab>| unsafe { at.get_mut() }.count_as_sample();
        [sentinel, last].into_iter().filter_map(slab_of).map(count).sum()
    }

    /// A free block of any thread's, of the smallest class that will do.
    pub fn steal(&self, size: usize, alignment: usize) -> Option<Address> {
        let classes = self.classes_for(size, alignment)?;
        self.iter().find_map(|cache| {
            let mut rings = cache.rings.lock();
            classes.clone().find_map(|class| rings[class.index()].as_mut()?.steal())
        })
    }

    /// Backs purged blocks of such a class, of any thread's. Returns whether it did.
    pub fn restore_any(&self, size: usize, alignment: usize, extents: &Extents) -> bool {
        let hollow = |cache: &Cache| {
            let (rings, mut classes) = (cache.rings.lock(), self.classes_for(size, alignment)?);
            classes.find(|class| rings[class.index()].as_deref().is_some_and(Ring::has_hollow))
        };
        self.iter().any(|cache| hollow(cache).is_some_and(|class| cache.restore(class, extents)))
    }

    fn classes_for(
        &self,
        size: usize,
        alignment: usize,
    ) -> Option<impl Iterator<Item = Class> + Clone> {
        let larger = Class::all().skip(self.class_of(size, alignment)?.index());
        Some(larger.filter(move |class| class.size() & (alignment - 1) == 0))
    }

    pub fn each_slab(&self, mut visit: impl FnMut(&Slab)) {
        for cache in self.iter() {
            cache.rings.lock().iter().flatten().flat_map(|ring| ring.slabs()).for_each(&mut visit);
        }
    }

    /// Frees every block of every slab, and leaves those of the racks to the arena.
    ///
    /// # Safety
    /// No other thread is in the pool.
    pub unsafe fn reset(&self, extents: &Extents) {
        self.close_racks(extents);
        // The same calls again should fit in the same memory.
        let bypasses = first_bypasses(extents);
        // SAFETY: the caller's promise.
        self.iter().for_each(|cache| unsafe { Own::new(cache).reset(bypasses) });
    }

    /// Sends every thread's allocations down the slow path, for good.
    pub fn disable_bins(&self) {
        let seats = self.iter().filter_map(|cache| Seat::of(cache.thread?.slot));
        seats.for_each(|seat| self.slots.get(seat).clear());
    }

    /// Takes every slab out of the page map, for good.
    pub fn withdraw_slabs(&self) {
        for cache in self.iter() {
            cache.rings.lock().iter_mut().flatten().for_each(|ring| ring.withdraw());
        }
    }

    pub fn raw_locks(&self) -> impl Iterator<Item = &RawLock> {
        self.iter().flat_map(|cache| [cache.rings.raw(), cache.door.raw_lock()])
    }

    fn iter(&self) -> impl Iterator<Item = &Cache> {
        // SAFETY: each link is null or a cache, which lives as long as the pool.
        unsafe {
            std::iter::successors(self.newest.load(Acquire).as_ref(), |cache| cache.older.as_ref())
        }
    }
}
