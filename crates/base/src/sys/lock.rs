//! A futex lock with a rank, which fork handlers can take and release without a guard.

use super::tls::HELD_RANKS;
use super::{checkers, gate, process};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{self, AtomicBool, AtomicU32};
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

/// A thread takes locks only in this order, and one of a rank. Debug builds check it.
#[derive(Clone, Copy, Debug)]
pub enum Rank {
    Pipelines,
    Imports,
    Background,
    Symbols,
    /// Is passed before any lock below. Those above are held for too long to share it.
    Gate,
    ChunkMap,
    Threads,
    Trace,
    Streams,
    StreamRack,
    Watcher,
    Cache,
    Arena,
    Profile,
    Reports,
    Providers,
    Provider,
    Sites,
    Handler,
    PoolHeap,
    LibraryHeap,
}

impl Rank {
    #[inline(always)]
    fn is_behind_the_gate(self) -> bool {
        !cfg!(loom) && self as u8 > Self::Gate as u8
    }

    /// A panic poisons only a pool's own locks. Every pool needs the others to go on.
    fn is_poisoned_by_a_panic(self) -> bool {
        use Rank::{Arena, Cache, PoolHeap, Profile, StreamRack, Streams, Watcher};
        matches!(self, Streams | StreamRack | Watcher | Cache | Arena | Profile | PoolHeap)
    }
}

const UNLOCKED: u32 = 0;
const LOCKED: u32 = 1;
const CONTENDED: u32 = 2;
/// About a microsecond, which outlasts a change of slab.
const SPINS: usize = if cfg!(loom) { 1 } else { 40 };
/// A release is a plain store, because an atomic step would wait for the stores to the last few
/// blocks. So it can erase a fresh mark of contention. The thread that made the mark looks again
/// after this long, and in its turn wakes those that slept behind it.
const RECHECK: Duration = Duration::from_millis(1);

pub struct RawLock {
    /// Taking it acquires what the last holder released.
    state: AtomicU32,
    rank: Rank,
    /// Whether a holder has panicked, and so may have left the data half changed.
    is_poisoned: AtomicBool,
}

impl RawLock {
    #[inline]
    pub fn is_poisoned(&self) -> bool {
        self.is_poisoned.load(Relaxed)
    }

    #[inline]
    pub fn acquire(&self) {
        if self.rank.is_behind_the_gate() {
            gate::before_locking();
        }
        if process::has_one_thread() && self.state.load(Acquire) == UNLOCKED {
            self.state.store(LOCKED, Relaxed);
        } else if self.state.compare_exchange(UNLOCKED, LOCKED, Acquire, Relaxed).is_err() {
            self.wait();
        }
        checkers::has_acquired(self);
    }

    pub fn is_held(&self) -> bool {
        self.state.load(Relaxed) != UNLOCKED
    }

    #[cold]
    fn wait(&self) {
        for _ in 0..SPINS {
            sync::spin_loop();
            if self.state.load(Relaxed) == UNLOCKED
                && self.state.compare_exchange(UNLOCKED, LOCKED, Acquire, Relaxed).is_ok()
            {
                return;
            }
        }
        let mut patience = None;
        loop {
            match self.state.swap(CONTENDED, Acquire) {
                UNLOCKED => return,
                LOCKED => patience = Some(RECHECK),
                _ => {}
            }
            sync::futex_wait(&self.state, CONTENDED, patience);
        }
    }

    /// # Safety
    /// This thread holds the lock, and no guard will release it again.
    #[inline]
    pub unsafe fn release(&self) {
        checkers::about_to_release(self);
        // Read first, since the next holder may free the lock.
        let is_behind_the_gate = self.rank.is_behind_the_gate();
        let is_awaited = self.state.load(Relaxed) == CONTENDED;
        self.state.store(UNLOCKED, Release);
        if is_awaited {
            sync::futex_wake_one(&self.state);
        }
        if is_behind_the_gate {
            gate::after_unlocking();
        }
    }
}

pub fn debug_assert_none_held() {
    debug_assert_eq!(HELD_RANKS.get(), 0, "a lock is held across a callback");
}

pub struct Lock<T> {
    raw: RawLock,
    data: UnsafeCell<T>,
}

// SAFETY: the data is reached only through a guard, by one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(rank: Rank, data: T) -> Self {
        let (state, is_poisoned) = (AtomicU32::new(UNLOCKED), AtomicBool::new(false));
        Self { raw: RawLock { state, rank, is_poisoned }, data: UnsafeCell::new(data) }
    }

    /// Panics if the lock is poisoned, so that nobody sees what a panic left behind.
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        if cfg!(debug_assertions) {
            let (held, rank) = (HELD_RANKS.get(), self.raw.rank);
            assert_eq!(held >> rank as usize, 0, "{rank:?} taken out of order");
            HELD_RANKS.set(held | 1 << rank as usize);
        }
        self.raw.acquire();
        let guard = Guard(self, PhantomData);
        assert!(!self.raw.is_poisoned(), "an earlier panic has halted the pool");
        super::hooks::panic_point("under a lock");
        guard
    }

    /// For a destructor, which may run while a panic unwinds. `work` must not panic or lock.
    #[inline]
    pub fn with_unless_poisoned(&self, work: impl FnOnce(&mut T)) {
        self.raw.acquire();
        // SAFETY: the lock is held from the line above.
        unsafe {
            if !self.raw.is_poisoned() {
                sync::note_write(self.data.get());
                work(&mut *self.data.get());
            }
            self.raw.release();
        }
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.data.get_mut()
    }

    pub fn raw(&self) -> &RawLock {
        &self.raw
    }

    /// # Safety
    /// This thread holds the lock through [`Lock::raw`] for as long as it uses the result.
    pub unsafe fn held(&self) -> &T {
        sync::note_read(self.data.get());
        // SAFETY: the caller's promise.
        unsafe { &*self.data.get() }
    }
}

pub struct Guard<'a, T>(&'a Lock<T>, PhantomData<*mut T>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        sync::note_read(self.0.data.get());
        // SAFETY: the guard holds the lock.
        unsafe { &*self.0.data.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        sync::note_write(self.0.data.get());
        // SAFETY: the guard holds the lock, and is the only one.
        unsafe { &mut *self.0.data.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if cfg!(debug_assertions) {
            HELD_RANKS.set(HELD_RANKS.get() & !(1 << self.0.raw.rank as usize));
        }
        if std::thread::panicking() && self.0.raw.rank.is_poisoned_by_a_panic() {
            self.0.raw.is_poisoned.store(true, Relaxed);
        }
        // SAFETY: the guard holds the lock.
        unsafe { self.0.raw.release() };
    }
}
