//! Atomics. A load may be stale, but stores take effect in the order in which they run.

use super::{futex, race};
use crate::Address;
use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, Relaxed};

pub type AtomicBool = Atomic<bool>;
pub type AtomicIsize = Atomic<isize>;
pub type AtomicPtr<T> = Atomic<*mut T>;
pub type AtomicU8 = Atomic<u8>;
pub type AtomicU16 = Atomic<u16>;
pub type AtomicU32 = Atomic<u32>;
pub type AtomicU64 = Atomic<u64>;
pub type AtomicUsize = Atomic<usize>;

pub fn fence(order: Ordering) {
    if race::with(|_| ()).is_some() {
        loom::sync::atomic::fence(order);
    }
}

pub fn load_own(word: &AtomicU64) -> u64 {
    word.0.get()
}

#[derive(Default)]
pub(super) struct Twin {
    /// Starts at zero, so it has the bits that differ from `first`.
    changes: loom::sync::atomic::AtomicU64,
    first: Cell<u64>,
    /// Memory that holds anything else has been written as a new record.
    latest: Cell<Option<u64>>,
    /// Loom looks for a store's rival only in the last access, so a thread that loads and then
    /// stores would hide other threads' loads. Each load stores to this, which orders nothing.
    tripwire: loom::sync::atomic::AtomicU64,
}

#[derive(Default)]
#[repr(transparent)]
pub struct Atomic<T>(Cell<T>);

// SAFETY: only one real thread runs a model.
unsafe impl<T> Sync for Atomic<T> {}
// SAFETY: it holds a number or an address.
unsafe impl<T> Send for Atomic<T> {}

impl<T: Word> Atomic<T> {
    pub const fn new(value: T) -> Self {
        Self(Cell::new(value))
    }

    pub const fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }

    pub fn load(&self, order: Ordering) -> T {
        let Some(twin) = self.twin() else { return self.0.get() };
        twin.tripwire.store(0, Relaxed);
        T::from_bits(twin.changes.load(order) ^ twin.first.get())
    }

    /// Loom would let a store and another thread's swap both be the last, which no CPU does.
    pub fn store(&self, value: T, order: Ordering) {
        self.swap(value, order);
    }

    pub fn swap(&self, value: T, order: Ordering) -> T {
        let Some(twin) = self.twin() else { return self.0.replace(value) };
        let old = twin.changes.swap(value.bits() ^ twin.first.get(), order);
        self.write_through(&twin, value);
        T::from_bits(old ^ twin.first.get())
    }

    pub fn compare_exchange(
        &self,
        old: T,
        new: T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        let Some(twin) = self.twin() else {
            let found = self.0.get();
            return if found.bits() == old.bits() { Ok(self.0.replace(new)) } else { Err(found) };
        };
        let first = twin.first.get();
        twin.changes
            .compare_exchange(old.bits() ^ first, new.bits() ^ first, success, failure)
            .map_err(|found| T::from_bits(found ^ first))?;
        self.write_through(&twin, new);
        Ok(old)
    }

    pub fn fetch_add(&self, value: T, order: Ordering) -> T {
        self.update(order, |old| old.wrapping_add(value.bits()))
    }

    pub fn fetch_sub(&self, value: T, order: Ordering) -> T {
        self.update(order, |old| old.wrapping_sub(value.bits()))
    }

    pub fn fetch_or(&self, value: T, order: Ordering) -> T {
        self.update(order, |old| old | value.bits())
    }

    pub fn fetch_and(&self, value: T, order: Ordering) -> T {
        self.update(order, |old| old & value.bits())
    }

    /// The value as the kernel would read it: never stale, and ordering nothing.
    pub(super) fn latest(&self) -> T {
        if let Some(twin) = self.twin() {
            twin.tripwire.store(0, Relaxed);
            twin.changes.fetch_or(0, Relaxed);
        }
        self.0.get()
    }

    pub(super) fn address(&self) -> Address {
        Address(self.as_ptr().addr())
    }

    fn update(&self, order: Ordering, change: impl Fn(u64) -> u64) -> T {
        loop {
            let old = self.0.get();
            let new = T::from_bits(change(old.bits()));
            if self.compare_exchange(old, new, order, Relaxed).is_ok() {
                return old;
            }
        }
    }

    fn twin(&self) -> Option<Rc<Twin>> {
        let (address, bits) = (self.address(), self.0.get().bits());
        race::at(address, |race| {
            if race.atomics.of(address).latest.get().is_some_and(|latest| latest != bits) {
                race.atomics.taken.remove(&address);
            }
            let twin = race.atomics.of(address);
            if twin.latest.replace(Some(bits)).is_none() {
                twin.first.set(bits);
            }
            twin
        })
    }

    fn write_through(&self, twin: &Twin, value: T) {
        twin.latest.set(Some(value.bits()));
        if self.0.replace(value).bits() != value.bits() {
            futex::let_timeouts_pass(self.address());
        }
    }
}

impl<T: Word> From<T> for Atomic<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

pub trait Word: Copy {
    fn bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
}

macro_rules! words {
    ($($integer:ty),*) => {$(
        impl Word for $integer {
            fn bits(self) -> u64 {
                self as u64
            }

            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}
words!(u8, u16, u32, u64, usize, isize);

impl Word for bool {
    fn bits(self) -> u64 {
        self.into()
    }

    fn from_bits(bits: u64) -> Self {
        bits != 0
    }
}

impl<T> Word for *mut T {
    fn bits(self) -> u64 {
        self.expose_provenance() as u64
    }

    fn from_bits(bits: u64) -> Self {
        std::ptr::with_exposed_provenance_mut(bits as usize)
    }
}
