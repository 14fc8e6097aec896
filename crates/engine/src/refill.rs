//! What a thread does when its bin is empty.

use super::Pool;
use super::bin::Bin;
use super::cache::Cache;
use super::class::{Class, LONGEST_SLAB, UNIT};
use super::collect::{Reach, note_growth};
use super::front;
use super::ring::Ring;
use super::room::Request;
use super::slab::Slab;
use pool_base::{Address, HeapFull, KIB, MIB, Ref};
use pool_error::Result;
use std::sync::atomic::Ordering::Relaxed;

/// How many requests a class serves from the arena before it asks for a slab, in a tight pool or
/// after being refused one. A class that sees fewer would leave most of a slab unused.
const DETOURS: u8 = 128;
/// A slab of every class comes to nearly 10 MiB a thread, which a pool with less than this would feel.
const TIGHT_BELOW: usize = 64 * MIB;
/// No slab may be more than this fraction of all that the pool can have, or a few classes would
/// take it all.
const SLABS_IN_BUDGET: usize = 8;
/// A ring's first slab is short, so that a pool with few blocks has few states to keep.
const FIRST_SLAB_BLOCKS: usize = 512;
/// A pool within a pool pays for untouched bytes too, so its slabs start this small and double, and
/// a class that is hardly used gets none. Both were chosen on the `nested` workload.
const NEAR_FIRST_SLAB: usize = 4 * KIB;
const NEAR_DETOURS: u8 = 2;
/// A class with few blocks to a slab changes slab often, so its slabs lengthen as its ring grows,
/// to this many blocks. Chosen on `medium`, which 16 slowed by a third, and `phases-16`, which 64
/// made larger.
const LONG_SLAB_BLOCKS: usize = 32;
/// Worth 4% on `churn`. In a pool above this size, the unborn ends would add up, as on `crowd`.
const LONG_SLAB_BLOCKS_IN_SMALL_POOL: usize = 256;
const SMALL_POOL: usize = 16 * MIB;
/// In a larger pool, free blocks have left the CPU's caches. Chosen on `crowded` and `churn`.
const COLD_ABOVE: usize = 4 * MIB;
/// Larger blocks start in the same few cache sets, and prefetching them cost `medium` 5%.
const PREFETCHED_BELOW: usize = 4 * KIB;

/// What a class has when it needs another slab.
#[derive(Clone, Copy)]
struct Shortfall {
    ring: Option<Ref<Ring>>,
    slabs: usize,
}

impl Pool {
    /// A block of `class`, or `None` if this one should come from the arena.
    #[inline(always)]
    pub(super) fn allocate_from_slab(&self, class: Class, size: usize) -> Option<Address> {
        let cache = self.caches.own().or_else(|| self.own_cache())?;
        let bin = cache.bin(class);
        let is_sampling = self.is_sampling() && self.may_be_near_pick(cache, class);
        if is_sampling {
            self.prepare_to_sample(cache);
        } else if bin.clock_is_due() {
            self.tick_quietly();
        }
        cache.refilled.set(cache.refilled.get() | 1 << class.index());
        while bin.is_empty() && !bin.sweep_unless_spent() {
            let is_cold = self.usage_hint.load(Relaxed) > COLD_ABOVE;
            bin.prefetches.set(
                is_cold && class.size() < PREFETCHED_BELOW && self.provider.traits.host_accessible,
            );
            let shortfall = {
                let rings = cache.rings.lock();
                let ring = rings[class.index()];
                if ring.is_some_and(|ring| ring.advance(bin)) {
                    continue;
                }
                Shortfall { ring, slabs: ring.map_or(0, |ring| ring.slab_count()) }
            };
            let is_refilled = self.add_slab(cache, class, shortfall)
                || shortfall.slabs > 0 && Self::scrape(cache, class, bin);
            if !is_refilled {
                break;
            }
        }
        // The provider may have died in one of the calls above.
        match self.is_halted() {
            true => None,
            false if is_sampling => self.take_sampling(cache, class, size),
            false => bin.take(),
        }
    }

    /// Whether slabs of `class` suit the pool's budget and its provider's chunks.
    pub(super) fn uses_slabs(&self, class: Class) -> bool {
        let chunk = self.chunk_size.unwrap_or(usize::MAX).min(self.provider.traits.max_chunk_size);
        let fits_chunk = class.slab_len() <= (chunk / 2).max(chunk.min(UNIT));
        fits_chunk
            && class.slab_len() <= self.budget() / SLABS_IN_BUDGET
            && !self.provider.traits.chunk_per_block
            && self.watch.is_none()
    }

    pub(super) fn first_detours(&self) -> u8 {
        match (self.budget() < TIGHT_BELOW, self.provider.traits.is_near) {
            (true, _) => DETOURS,
            (false, true) => NEAR_DETOURS,
            (false, false) => 0,
        }
    }

    /// How many blocks a slab should have, in a ring that has `slabs` already.
    fn slab_blocks(&self, class: Class, slabs: usize) -> usize {
        let wish = match slabs {
            _ if self.provider.traits.is_near => {
                (NEAR_FIRST_SLAB / class.size()).max(4) << slabs.min(8)
            }
            0 => FIRST_SLAB_BLOCKS,
            _ => usize::MAX,
        };
        wish.min(class.blocks_per_slab())
    }

    /// How many times the usual length a slab should be, in a ring that has `slabs` already.
    fn slab_multiple(&self, class: Class, slabs: usize) -> usize {
        let is_roomy = self.provider.traits.anonymous
            && self.chunk_size.is_none()
            && self.budget() == usize::MAX;
        let is_small = self.usage_hint.load(Relaxed) < SMALL_POOL;
        let blocks = if is_small { LONG_SLAB_BLOCKS_IN_SMALL_POOL } else { LONG_SLAB_BLOCKS };
        let most = (blocks / class.blocks_per_slab()).min(LONGEST_SLAB / class.slab_len());
        if is_roomy { (2 * slabs).min(most) } else { 1 }
    }

    fn budget(&self) -> usize {
        self.limit().min(self.provider.traits.capacity.unwrap_or(usize::MAX))
    }

    fn scrape(cache: Ref<Cache>, class: Class, bin: &Bin) -> bool {
        cache.rings.lock()[class.index()].is_some_and(|ring| ring.scrape(bin))
    }

    /// Returns whether it did. Why not is of no interest: the arena is asked next, for less.
    #[inline(never)]
    fn add_slab(&self, cache: Ref<Cache>, class: Class, shortfall: Shortfall) -> bool {
        let bin = cache.bin(class);
        if let Some(left) = bin.detours.get().checked_sub(1) {
            bin.detours.set(left);
            return false;
        }
        let made = self.make_slab(class, shortfall).or_else(|error| {
            if self.is_scavenging.load(Relaxed) {
                return Err(error);
            }
            self.collect(Reach::Idle);
            self.make_slab(class, shortfall)
        });
        let Ok((ring, slab)) = made else {
            bin.detours.set(DETOURS);
            return false;
        };
        if self.is_scavenging.load(Relaxed) {
            self.is_scavenging.store(false, Relaxed);
        }
        let mut rings = cache.rings.lock();
        slab.published.set(front::publish(self, cache, slab));
        rings[class.index()].get_or_insert(ring).adopt(slab, bin);
        note_growth(cache, &rings, slab.blocks().len);
        true
    }

    /// Makes the ring too if there is none, while the arena is locked anyway.
    fn make_slab(
        &self,
        class: Class,
        Shortfall { ring, slabs }: Shortfall,
    ) -> Result<(Ref<Ring>, Ref<Slab>)> {
        let count = self.slab_blocks(class, slabs);
        let len =
            if count < class.blocks_per_slab() { count * class.size() } else { class.slab_len() };
        // Short slabs leave holes that no other slab can start in, and the search should skip those.
        let room = if self.provider.traits.is_near { len } else { class.slab_len() };
        let request = Request { room, ..Request::new(len, UNIT) };
        let multiple = self.slab_multiple(class, slabs);
        self.occupy(request, |arena, hole, place| {
            // A pool never grows for a long slab, or it would pass over holes that suit a usual one.
            let place = arena.lengthen(hole, place, multiple);
            let count = if place.len > len { place.len / class.size() } else { count };
            let kept = ring.map_or_else(|| arena.heap.put(Ring::new()), Ok)?;
            let slab = Slab::create(arena, hole, place, class, count);
            if slab.is_err() && ring.is_none() {
                // SAFETY: made above, and never shared.
                unsafe { arena.heap.delete(kept) };
            }
            self.usage_hint.store(arena.used(), Relaxed);
            Ok::<_, HeapFull>((kept, slab?))
        })
    }
}
