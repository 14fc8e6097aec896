//! Atomics and cells that have `std`'s layout, and a twin that loom watches.
//!
//! Loom's own types cannot be zeroed or static, as the front table and the bins are. So a twin is
//! found by address, and no address may be used twice in one execution.

use loom::sync::atomic::AtomicU64;
use real_std::cell::RefCell;
use real_std::collections::BTreeMap;
use real_std::ops::Range;
use real_std::rc::Rc;

const ATOMICS: usize = 40;
const CELLS: usize = 112;

/// Loom counts making a twin as a write, so all are made before the first thread is.
struct Twins<T> {
    spare: Vec<Rc<T>>,
    taken: BTreeMap<usize, Rc<T>>,
}

impl<T: Default> Twins<T> {
    fn new(count: usize) -> Self {
        Self { spare: (0..count).map(|_| Rc::default()).collect(), taken: BTreeMap::new() }
    }

    fn of(&mut self, address: usize) -> Rc<T> {
        let twin = self.taken.entry(address);
        twin.or_insert_with(|| self.spare.pop().expect("too few twins")).clone()
    }
}

struct Execution {
    atomics: Twins<AtomicU64>,
    /// Loom looks for a store's rival only in the last access, so a thread that loads and then stores
    /// would hide other threads' loads. Every access stores to one of these too, which orders nothing.
    tripwires: Twins<AtomicU64>,
    cells: Twins<loom::cell::UnsafeCell<()>>,
    freed: Vec<Range<usize>>,
}

thread_local! {
    /// All of a model's threads run on its test's.
    static EXECUTION: RefCell<Option<Execution>> = const { RefCell::new(None) };
}

/// Puts every atomic back to its first value, the front table's too.
pub fn begin_execution() {
    let [atomics, tripwires] = [ATOMICS; 2].map(Twins::new);
    let cells = Twins::new(CELLS);
    EXECUTION.set(Some(Execution { atomics, tripwires, cells, freed: Vec::new() }));
}

/// Freeing a record counts as a write to its cells, and any later use of it fails.
pub fn note_freed<T>(record: *const T) {
    let bytes = record.addr()..record.addr() + size_of::<T>();
    with_execution(record, |execution| {
        execution.cells.taken.range(bytes.clone()).for_each(|(_, twin)| twin.with_mut(|_| ()));
        execution.freed.push(bytes);
    });
}

fn with_execution<T, R>(used: *const T, work: impl FnOnce(&mut Execution) -> R) -> R {
    EXECUTION.with_borrow_mut(|execution| {
        let execution = execution.as_mut().expect("used outside a model");
        let is_freed = execution.freed.iter().any(|bytes| bytes.contains(&used.addr()));
        assert!(!is_freed, "a record was used after it was freed");
        work(execution)
    })
}

pub mod cell {
    use super::with_execution;

    #[repr(transparent)]
    pub struct Cell<T>(real_std::cell::Cell<T>);

    impl<T: Copy> Cell<T> {
        pub const fn new(value: T) -> Self {
            Self(real_std::cell::Cell::new(value))
        }

        fn twin(&self) -> super::Rc<loom::cell::UnsafeCell<()>> {
            with_execution(self, |execution| execution.cells.of(self.0.as_ptr().addr()))
        }

        pub fn get(&self) -> T {
            self.twin().with(|_| self.0.get())
        }

        pub fn replace(&self, value: T) -> T {
            self.twin().with_mut(|_| self.0.replace(value))
        }

        pub fn set(&self, value: T) {
            self.replace(value);
        }
    }

    impl<T: Copy> Cell<Option<T>> {
        pub fn take(&self) -> Option<T> {
            self.replace(None)
        }
    }
}

pub mod sync {
    pub use real_std::sync::PoisonError;

    pub mod atomic {
        use crate::shadow::{Rc, with_execution};
        pub use loom::sync::atomic::{Ordering, fence};

        pub type AtomicU8 = Atomic<u8>;
        pub type AtomicU64 = Atomic<u64>;
        pub type AtomicUsize = Atomic<usize>;
        pub type AtomicPtr<T> = Atomic<*mut T>;

        /// Keeps its first value for ever. The twin, which starts at zero, has the bits that differ.
        #[repr(transparent)]
        pub struct Atomic<T>(T);

        // SAFETY: it is only read.
        unsafe impl<T> Sync for Atomic<T> {}

        impl<T: Word> Atomic<T> {
            pub fn new(value: T) -> Self {
                Self(value)
            }

            fn twin(&self) -> Rc<loom::sync::atomic::AtomicU64> {
                let address = (&raw const *self).addr();
                let tripwire = with_execution(self, |execution| execution.tripwires.of(address));
                tripwire.store(0, Ordering::Relaxed);
                with_execution(self, |execution| execution.atomics.of(address))
            }

            fn encode(&self, value: T) -> u64 {
                value.bits() ^ self.0.bits()
            }

            fn decode(&self, bits: u64) -> T {
                T::from_bits(bits ^ self.0.bits())
            }

            pub fn load(&self, order: Ordering) -> T {
                self.decode(self.twin().load(order))
            }

            pub fn store(&self, value: T, order: Ordering) {
                self.twin().store(self.encode(value), order);
            }

            pub fn compare_exchange(
                &self,
                old: T,
                new: T,
                success: Ordering,
                failure: Ordering,
            ) -> Result<T, T> {
                self.twin()
                    .compare_exchange(self.encode(old), self.encode(new), success, failure)
                    .map(|bits| self.decode(bits))
                    .map_err(|bits| self.decode(bits))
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
        words!(u8, u64, usize);

        impl<T> Word for *mut T {
            fn bits(self) -> u64 {
                self.expose_provenance() as u64
            }

            fn from_bits(bits: u64) -> Self {
                std::ptr::with_exposed_provenance_mut(bits as usize)
            }
        }
    }
}
