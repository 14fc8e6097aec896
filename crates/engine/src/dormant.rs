//! Small default pools, kept whole after they are destroyed, to be the next ones created.
//!
//! A server that makes a pool for each request would otherwise spend most of its time making the
//! same slabs again. A dormant pool has been reset, and nothing can look it up. Revived, it says
//! that it holds nothing until its first allocation, as any new pool does.

use super::class::Class;
use super::grow::FIRST_CHUNK;
use super::shed::TICK_MS;
use super::{Options, Pool, atlas};
use pool_base::sys::clock;
use pool_base::{KIB, Ref};
use pool_error::Identity;
use pool_error::thread;
use std::sync::atomic::Ordering::Relaxed;

/// These cap what a process keeps unasked, at under 9 MiB. The `lifecycle` workload needs one pool.
const MAX_POOLS: usize = 4;
const MAX_BOOKKEEPING: usize = 128 * KIB;

/// Newest first. Under the atlas's lock.
pub struct Dormitory([Option<Ref<Pool>>; MAX_POOLS]);

impl Dormitory {
    pub const fn new() -> Self {
        Self([None; MAX_POOLS])
    }

    /// Takes in a pool that has been destroyed, if it suits. Returns a pool to dismantle, if any:
    /// this one, or the one that made way for it.
    pub fn admit(&mut self, pool: Ref<Pool>) -> Option<Ref<Pool>> {
        if !pool.is_worth_keeping() {
            return Some(pool);
        }
        pool.free_all();
        pool.is_untouched.store(true, Relaxed);
        let bed = self.0.iter().position(Option::is_none).unwrap_or(MAX_POOLS - 1);
        self.0[..=bed].rotate_right(1);
        self.0[0].replace(pool)
    }

    /// A pool whose slabs, if it has any, are this thread's.
    fn take(&mut self) -> Option<Ref<Pool>> {
        let is_mine = |pool: &mut Ref<Pool>| {
            pool.caches.iter().all(|cache| Some(cache.thread) == thread::existing())
        };
        self.0.iter_mut().find_map(|bed| bed.take_if(is_mine))
    }
}

impl Pool {
    pub(super) fn revive(options: &Options<'_>) -> Option<Ref<Self>> {
        let Options {
            provider: None,
            metadata_provider: None,
            limit: None,
            chunk_size: None,
            is_debug: false,
            picture_path: None,
            ..
        } = options
        else {
            return None;
        };
        let mut atlas = atlas::lock();
        let pool = atlas.dormitory.take()?;
        // SAFETY: only the atlas leads to a dormant pool, and it is locked.
        unsafe {
            let pool = pool.as_ptr();
            (*pool).identity = Identity::new((*pool).identity.handle, options.name);
            (*pool).user = options.user;
            (*pool).on_pressure = options.on_pressure;
        }
        pool.next_tick_ms.store(clock::now_ms() + TICK_MS, Relaxed);
        atlas.pools.insert(pool);
        Some(pool)
    }

    /// Whether nothing has been allocated from the pool, whatever it has from an earlier life.
    pub(super) fn is_untouched(&self) -> bool {
        self.is_untouched.load(Relaxed)
    }

    /// Comes before every allocation that finds its bin empty, as the first one does.
    #[inline]
    pub(super) fn touch(&self) {
        if self.is_untouched() {
            self.wake_up();
        }
    }

    /// Loads every bin that an earlier life used, which is cheaper than a miss in each.
    #[cold]
    fn wake_up(&self) {
        self.is_untouched.store(false, Relaxed);
        let Some(cache) = self.caches.own().filter(|_| !self.is_sampling()) else { return };
        for (class, ring) in Class::all().zip(cache.rings.lock().iter()) {
            ring.inspect(|ring| ring.start(cache.bin(class)));
        }
    }

    /// Makes sure that a limit set before the first allocation is never found already passed.
    pub(super) fn forget_earlier_life(&self) {
        if self.is_untouched() {
            self.collect(super::collect::Reach::Trim);
            self.shed(usize::MAX, true).unwrap_or_else(|error| self.defer(&error));
            self.arena.lock().forget_peak();
        }
    }

    fn is_worth_keeping(&self) -> bool {
        let is_plain = self.provider.is_default()
            && self.metadata_provider.is_default()
            && self.chunk_size.is_none()
            && self.limit() == usize::MAX
            && self.watch.is_none()
            && self.picture_path.load(Relaxed).is_null();
        if !is_plain || self.caches.iter().nth(1).is_some() {
            return false;
        }
        let arena = self.arena.lock();
        let is_first_chunk_alone = arena.held() == FIRST_CHUNK && arena.peak_held() == FIRST_CHUNK;
        is_first_chunk_alone
            && arena.heap.capacity() <= MAX_BOOKKEEPING
            && arena.unreported.is_none()
            && arena.pace.interval == 0
    }
}
