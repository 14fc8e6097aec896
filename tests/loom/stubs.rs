//! What the engine's files use from outside `src/pool`.

#[allow(dead_code, reason = "the engine's other files use the rest")]
#[path = "../../crates/base/src"]
pub mod base {
    mod address;
    mod list;
    mod record;

    pub use address::{Address, Range};
    pub use list::{List, ListLinks, Listed};
    pub use record::Ref;

    pub const KIB: usize = 1 << 10;
    pub const MIB: usize = 1 << 20;

    pub struct HeapFull;

    pub enum Kind {
        States,
    }

    pub mod bits {
        pub fn run(first: usize, count: usize) -> u64 {
            ((1 << count) - 1) << first
        }
    }
}

pub mod error {
    pub type Result<T> = std::result::Result<T, super::base::HeapFull>;
}

pub mod sys {
    pub mod cpu {
        pub fn count_ones(word: u64) -> u32 {
            word.count_ones()
        }

        pub fn prefetch_for_writing(_: usize) {}
    }

    pub mod lock {
        use loom::sync::{Mutex, MutexGuard};

        pub enum Rank {
            Threads,
            Cache,
            Arena,
        }

        pub struct Lock<T>(Mutex<T>);

        impl<T> Lock<T> {
            pub fn new(_: Rank, data: T) -> Self {
                Self(Mutex::new(data))
            }

            pub fn lock(&self) -> MutexGuard<'_, T> {
                self.0.lock().unwrap()
            }
        }
    }

    pub mod tls {
        loom::thread_local!(static SLOT: real_std::cell::Cell<usize> = 0.into());

        pub const FAST_SLOT: Word = Word;

        pub struct Word;

        impl Word {
            pub fn get(self) -> usize {
                SLOT.with(|slot| slot.get())
            }

            pub fn set(self, value: usize) {
                SLOT.with(|slot| slot.set(value));
            }
        }
    }
}

/// As in the library, a new thread gets the lowest vacant slot, and slots change hands under a lock.
pub mod thread {
    use super::base::Ref;
    use super::sys::lock::{Lock, Rank};
    use super::sys::tls::FAST_SLOT;
    use loom::sync::MutexGuard;

    pub const FAST_SLOTS: usize = 4;

    pub struct Thread {
        pub slot: usize,
    }

    static THREADS: [Thread; FAST_SLOTS] =
        [Thread { slot: 0 }, Thread { slot: 1 }, Thread { slot: 2 }, Thread { slot: 3 }];

    pub struct Registry {
        occupied: [bool; FAST_SLOTS],
    }

    impl Registry {
        pub fn is_vacant(&self, thread: Ref<Thread>) -> bool {
            !self.occupied[thread.slot]
        }
    }

    loom::lazy_static! {
        static ref REGISTRY: Lock<Registry> =
            Lock::new(Rank::Threads, Registry { occupied: [false; FAST_SLOTS] });
    }

    pub fn registry() -> MutexGuard<'static, Registry> {
        REGISTRY.lock()
    }

    pub fn existing() -> Option<Ref<Thread>> {
        let slot = FAST_SLOT.get();
        // SAFETY: a static.
        (slot != 0).then(|| unsafe { Ref::new((&THREADS[slot]).into()) })
    }

    pub fn current() -> Option<Ref<Thread>> {
        if existing().is_none() {
            let mut registry = registry();
            let slot = (1..FAST_SLOTS).find(|&slot| !registry.occupied[slot])?;
            registry.occupied[slot] = true;
            FAST_SLOT.set(slot);
        }
        existing()
    }

    pub fn exit() {
        if let Some(thread) = existing() {
            registry().occupied[thread.slot] = false;
            FAST_SLOT.set(0);
        }
    }
}
