//! One thread's cache: for each class, a bin that is the thread's alone and a ring under a lock.

use super::Bin;
use super::countdown::{Countdown, Rate};
use super::door::Door;
use super::ring::Ring;
use crate::books::Books;
use crate::extent::Extents;
use crate::policy;
use crate::slab::{CLASSES, Class, Slab};
use pool_base::Address;
use pool_base::records::{Blank, HeapFull, Item, Owned};
use pool_base::sync::Ordering::Relaxed;
use pool_base::sync::{AtomicPtr, AtomicUsize, Cell};
use pool_base::sys::lock::{Lock, Rank};
use pool_error::thread::Thread;
use std::cell::OnceCell;
use std::marker::PhantomData;

pub type Bins = [Bin; CLASSES];
type Countdowns = [Cell<Countdown>; CLASSES];
pub type Rings = [Option<Owned<Ring>>; CLASSES];

/// It lasts as long as its pool. Its cells are reached only through an [`Own`].
#[repr(C)]
pub struct Cache {
    bins: Bins,
    /// Made when the pool is first profiled.
    countdowns: OnceCell<Owned<Countdowns>>,
    /// Bytes of all the slabs that it has had: its own clock. Under the lock.
    pub(super) grown: AtomicUsize,
    /// A bit for each class that has been refilled since the thread last let go of the others.
    refilled: Cell<u64>,
    /// What the common cache has served, since a bin was last recalled.
    shared_bytes: Cell<usize>,
    /// `None` for the pool's common cache, whose bins are never used.
    pub thread: Option<&'static Thread>,
    /// How many caches are older.
    pub number: usize,
    pub older: *const Cache,
    /// The sentinel that was freed last. Under the lock.
    pub(super) last_sample: AtomicUsize,
    pub(super) rings: Lock<Rings>,
    pub(super) door: Door,
    /// Written once, under the thread registry's lock.
    pub(super) stream_racks: AtomicPtr<()>,
}

impl Cache {
    /// Writes it in place, since it is a quarter of a small stack.
    pub fn new(
        room: Blank<Self>,
        thread: Option<&'static Thread>,
        older: Option<&Self>,
    ) -> Owned<Self> {
        // SAFETY: zeros are what goes with new bins, and the rest is written.
        unsafe {
            room.write_with(|cache| {
                cache.write_bytes(0, 1);
                (&raw mut (*cache).countdowns).write(OnceCell::new());
                (&raw mut (*cache).thread).write(thread);
                (&raw mut (*cache).number).write(older.map_or(0, |older| older.number + 1));
                (&raw mut (*cache).older).write(older.map_or(std::ptr::null(), std::ptr::from_ref));
                (&raw mut (*cache).rings).write(Lock::new(Rank::Cache, [const { None }; _]));
                (&raw mut (*cache).door).write(Door::new());
                (&raw mut (*cache).stream_racks).write(AtomicPtr::new(std::ptr::null_mut()));
            })
        }
    }

    /// Other threads may only recall them.
    pub(super) fn bins(&self) -> &Bins {
        &self.bins
    }

    /// Adds a slab to its ring, and gives the bin its first blocks, if there is one.
    #[inline(always)]
    fn adopt(&self, rings: &mut Rings, (room, slab): (SlabRoom, Slab), bin: Option<&Bin>) {
        let new_ring = || room.ring.expect("a ring never goes away").write(Ring::default());
        let ring = rings[slab.class().index()].get_or_insert_with(new_ring);
        let now = self.grown.load(Relaxed);
        self.grown.store(now + slab.blocks().len, Relaxed);
        let slabs = ring.len() + 1;
        ring.regret.note_slab(slabs, now);
        let (slab, record) = ring.adopt(room.slab.write(Item::new(slab)), bin);
        // SAFETY: the slab is in a ring of this cache, which drops it only under this lock.
        unsafe { slab.publish(Address::of(self), record) };
    }
}

/// The cache that serves every thread's first few blocks of a class, so that a thread which holds a
/// few blocks does not hold as many slabs.
#[derive(Clone, Copy)]
pub struct Common<'a>(pub(super) &'a Cache);

impl Common<'_> {
    pub fn take(self, class: Class) -> Result<Address, Shortfall> {
        let mut rings = self.0.rings.lock();
        let ring = rings[class.index()].as_mut().ok_or(Shortfall::default())?;
        ring.take_any().ok_or_else(|| Shortfall::of(ring))
    }

    pub fn restore(self, class: Class, extents: &Extents) -> bool {
        self.0.restore(class, extents)
    }

    pub fn adopt(self, slab: (SlabRoom, Slab)) {
        self.0.adopt(&mut self.0.rings.lock(), slab, None);
    }
}

/// What a class has when it needs another slab.
#[derive(Clone, Copy, Default)]
pub struct Shortfall {
    pub slabs: usize,
    /// Whether restoring one of them would do instead.
    pub has_hollow: bool,
}

/// The bookkeeping that adding a slab takes.
pub struct SlabRoom {
    ring: Option<Blank<Ring>>,
    slab: Blank<Item<Slab>>,
}

impl Shortfall {
    fn of(ring: &Ring) -> Self {
        Self { slabs: ring.len(), has_hollow: ring.has_hollow() }
    }

    pub fn reserve(self, books: &Books) -> Result<SlabRoom, HeapFull> {
        let ring = (self.slabs == 0).then(|| books.heap.reserve()).transpose()?;
        Ok(SlabRoom { ring, slab: books.heap.reserve()? })
    }
}

/// A cache, in the hands of the one thread that may use its bins.
#[derive(Clone, Copy)]
pub struct Own<'a>(&'a Cache, PhantomData<*const ()>);

impl<'a> Own<'a> {
    /// # Safety
    /// No other thread uses the bins for `'a`: the cache's slot is this thread's, or is vacant under
    /// the registry's lock, or no other thread is in the pool.
    pub(super) unsafe fn new(cache: &'a Cache) -> Self {
        Self(cache, PhantomData)
    }

    pub fn bin(self, class: Class) -> &'a Bin {
        &self.0.bins[class.index()]
    }

    /// Gives the bin blocks from its ring, unless that has too few.
    #[inline(always)]
    pub fn refill(self, class: Class) -> Result<(), Shortfall> {
        let bin = self.bin(class);
        self.0.refilled.set(self.0.refilled.get() | 1 << class.index());
        if bin.is_recalled() {
            bin.leave_slab();
            self.0.shared_bytes.set(0);
        }
        while bin.is_empty() && !bin.sweep() {
            let mut rings = self.0.rings.lock();
            let ring = rings[class.index()].as_mut().ok_or(Shortfall::default())?;
            if !ring.advance(bin) {
                return Err(Shortfall::of(ring));
            }
        }
        Ok(())
    }

    /// For a ring that can have no more slabs. Returns whether any of its own has a free block.
    pub fn refill_from_any(self, class: Class) -> bool {
        let mut rings = self.0.rings.lock();
        rings[class.index()].as_mut().is_some_and(|ring| ring.advance_to_any(self.bin(class)))
    }

    /// Whether this request should be an extent, although the class needs a slab.
    pub fn take_bypass(self, class: Class) -> bool {
        let bypasses = &self.bin(class).bypasses;
        bypasses.replace(bypasses.get().saturating_sub(1)) > 0
    }

    /// Whether this request should go to the common cache, although the class has no slab.
    pub fn take_share(self, class: Class) -> bool {
        let (requests, bytes) = (&self.bin(class).shared, &self.0.shared_bytes);
        let (least, most) = policy::SHARED_REQUESTS.into_inner();
        let is_due = self.0.number >= policy::UNSHARED_CACHES
            && requests.get() < if bytes.get() < policy::SHARED_BYTES { most } else { least };
        if is_due {
            requests.set(requests.get() + 1);
            bytes.set(bytes.get() + class.size());
        }
        is_due
    }

    pub fn restore(self, class: Class, extents: &Extents) -> bool {
        self.0.restore(class, extents)
    }

    pub fn set_bypasses(self, class: Class, count: u8) {
        self.bin(class).bypasses.set(count);
    }

    /// Adds a slab to its ring, and gives the bin its first blocks.
    #[inline(always)]
    pub fn adopt(self, slab: (SlabRoom, Slab)) {
        let (class, mut rings) = (slab.1.class(), self.0.rings.lock());
        let stretch = || self.0.grown.load(Relaxed) / policy::GROWTH_PER_LETTING_GO;
        let before = stretch();
        self.0.adopt(&mut rings, slab, Some(self.bin(class)));
        // As a thread grows, it lets go of the slabs of the classes that it has stopped using.
        if stretch() > before {
            self.let_go_but_for(&mut rings, self.0.refilled.take());
        }
    }

    /// Takes bins off their slabs.
    pub(super) fn let_go_of(self, mut should: impl FnMut(&mut Ring, &Bin) -> bool) {
        for (ring, bin) in self.0.rings.lock().iter_mut().zip(&self.0.bins) {
            if let Some(ring) = ring.as_mut()
                && should(ring, bin)
            {
                ring.let_go(bin);
            }
        }
    }

    /// # Safety
    /// No other thread is in the pool.
    pub(super) unsafe fn reset(self, bypasses: u8) {
        for (class, ring) in Class::all().zip(self.0.rings.lock().iter_mut()) {
            // SAFETY: the caller's promise.
            ring.iter_mut().for_each(|ring| unsafe { ring.reset(self.bin(class)) });
            self.set_bypasses(class, bypasses);
        }
    }

    /// If not, the bin can be refilled as if nothing were sampled.
    pub fn may_be_near_pick(self, class: Class, rate: Rate) -> bool {
        self.countdown(class).is_none_or(|it| it.get().may_be_near_pick(self.bin(class), rate))
    }

    /// As [`Countdown::take`].
    #[cold]
    pub fn take_sampling(self, class: Class, rate: Rate) -> Option<(Address, Option<usize>)> {
        let bin = self.bin(class);
        let Some(cell) = self.countdown(class) else {
            bin.clock_is_due();
            return Some((bin.take()?, None));
        };
        let mut countdown = cell.get();
        countdown.take(bin, class, rate).inspect(|_| cell.set(countdown))
    }

    /// With no lock held. If there is no memory for them, this thread's blocks go unsampled.
    pub fn make_countdowns(self, books: &Books) {
        if self.0.countdowns.get().is_none()
            && let Ok(room) = books.reserve::<Countdowns>()
        {
            // SAFETY: countdowns are numbers that start at zero.
            let _ = self.0.countdowns.set(unsafe { room.write_with(|all| all.write_bytes(0, 1)) });
        }
    }

    fn countdown(self, class: Class) -> Option<&'a Cell<Countdown>> {
        self.0.countdowns.get().map(|all| &all[class.index()])
    }

    fn let_go_but_for(self, rings: &mut Rings, kept_classes: u64) {
        for class in Class::all().filter(|class| kept_classes >> class.index() & 1 == 0) {
            rings[class.index()].iter_mut().for_each(|ring| ring.let_go(self.bin(class)));
        }
    }
}
