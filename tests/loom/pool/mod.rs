//! The engine's slab side, in a pool that has nothing else.

#[path = "../../../crates/engine/src/bin.rs"]
pub mod bin;
#[path = "../../../crates/engine/src/cache.rs"]
pub mod cache;
#[path = "../../../crates/engine/src/collect.rs"]
pub mod collect;
#[path = "../../../crates/engine/src/front.rs"]
pub mod front;
#[path = "../../../crates/engine/src/refill.rs"]
pub mod refill;
#[path = "../../../crates/engine/src/ring.rs"]
pub mod ring;
#[path = "../../../crates/engine/src/slab.rs"]
pub mod slab;
#[path = "../../../crates/engine/src/slab_free.rs"]
pub mod slab_free;

pub mod arena;
pub mod class;
mod overflow;
pub mod states;

use crate::base::{Address, HeapFull, Range, Ref};
use crate::sys::lock::{Lock, Rank};
use arena::{Arena, Extent, Heap};
use cache::{Cache, Caches};
use class::Class;
use real_std::sync::atomic::Ordering::{Relaxed, Release};
use real_std::sync::atomic::{AtomicBool, AtomicUsize};
use states::{FREE, LIVE};

pub struct Pool {
    pub caches: Caches,
    pub arena: Lock<Arena>,
    alignment_mask: usize,
    is_scavenging: AtomicBool,
    usage_hint: AtomicUsize,
    chunk_size: Option<usize>,
    watch: Option<()>,
    provider: Provider,
}

struct Provider {
    traits: Traits,
}

#[derive(Default)]
struct Traits {
    host_accessible: bool,
    max_chunk_size: usize,
    chunk_per_block: bool,
    anonymous: bool,
    is_near: bool,
    capacity: Option<usize>,
}

impl Pool {
    /// A pool with room for one slab at each of `places`.
    pub fn new(places: &[Address]) -> Self {
        Self {
            caches: Caches::new(16),
            arena: Lock::new(Rank::Arena, Arena::new(places)),
            alignment_mask: 15,
            is_scavenging: false.into(),
            usage_hint: 0.into(),
            chunk_size: None,
            watch: None,
            provider: Provider { traits: Traits { host_accessible: true, ..Traits::default() } },
        }
    }

    /// The steps of `pool_malloc`, short of making a block an extent.
    pub fn allocate(&self, class: Class) -> Option<Address> {
        let fast = self.fast_bin(class.size())?.take_or_sweep();
        fast.or_else(|| self.allocate_from_slab(class, class.size()))
    }

    /// The steps of `pool_free`. Returns whether one of them took the block.
    pub fn free(&self, address: Address) -> bool {
        slab_free::free_fast(self, address)
            || slab_free::free_overflowed(self, address)
            || slab_free::free_parked(self, address).is_some()
            || self.arena.lock().slabs().any(|slab| {
                slab.block_at(address)
                    .filter(|(block, state)| block.start == address && state.load(Relaxed) == LIVE)
                    .map(|(_, state)| state.store(FREE, Release))
                    .is_some()
            })
    }

    pub fn sweep_up(&self, reach: collect::Reach) {
        self.collect(reach);
    }

    fn occupy<T>(
        &self,
        request: room::Request,
        work: impl FnOnce(&mut Arena, Ref<Extent>, Range) -> Result<T, HeapFull>,
    ) -> Result<T, HeapFull> {
        let mut arena = self.arena.lock();
        let hole = arena.hole().ok_or(HeapFull)?;
        work(&mut arena, hole, Range { start: hole.start, len: request.len })
    }

    fn with_heap<T>(
        &self,
        work: impl FnOnce(&mut Heap) -> Result<T, HeapFull>,
    ) -> Result<T, HeapFull> {
        work(&mut self.arena.lock().heap)
    }

    fn class_of(&self, size: usize, _alignment_mask: usize) -> Option<Class> {
        Class::of(size)
    }

    fn limit(&self) -> usize {
        usize::MAX
    }

    fn is_halted(&self) -> bool {
        false
    }

    fn is_sampling(&self) -> bool {
        false
    }

    fn may_be_near_pick(&self, _: Ref<Cache>, _: Class) -> bool {
        false
    }

    fn tick_quietly(&self) {}

    fn prepare_to_sample(&self, _: Ref<Cache>) {}

    fn take_sampling(&self, _: Ref<Cache>, _: Class, _: usize) -> Option<Address> {
        None
    }
}

mod room {
    pub struct Request {
        pub len: usize,
        pub room: usize,
    }

    impl Request {
        pub fn new(len: usize, _alignment: usize) -> Self {
            Self { len, room: len }
        }
    }
}

mod sample {
    pub struct Countdowns;
}
