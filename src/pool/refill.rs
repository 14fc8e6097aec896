//! What a thread does when its bin is empty.

use super::Pool;
use super::bin::Bin;
use super::cache::Cache;
use super::class::{Class, UNIT};
use super::collect::Reach;
use super::front;
use super::ring::Ring;
use super::room::Request;
use super::slab::Slab;
use crate::base::{Address, HeapFull, MIB, Ref};
use crate::error::Result;

/// A look at the clock costs about two allocations.
const BLOCKS_PER_CLOCK: usize = 256;
/// How many requests a class serves from the arena before it asks for a slab, in a tight pool or
/// after being refused one. A class that sees fewer would leave most of a slab unused.
pub const DETOURS: u8 = 128;
/// A slab of every class comes to 15 MiB a thread, which a pool with less than this would feel.
const TIGHT_BELOW: usize = 64 * MIB;
/// No slab may be more than this fraction of all that the pool can have.
const SLABS_IN_BUDGET: usize = 8;
/// A ring's first slab is short, so that a pool with few blocks has few states to keep.
const FIRST_SLAB_BLOCKS: usize = 512;

impl Pool {
    /// A block from this thread's current slab, with no lock taken and no panic possible.
    #[inline(always)]
    pub fn allocate_by_sweeping(&self, size: usize) -> Option<Address> {
        let cache = self.caches.own()?;
        let bin = cache.bin(self.class_of(size, self.alignment_mask)?);
        if bin.is_empty() && cache.until_clock.get() > 0 {
            cache.until_clock.set(cache.until_clock.get().saturating_sub(bin.sweep()));
        }
        bin.take()
    }

    /// A block of `class`, or `None` if this one should come from the arena.
    pub(super) fn allocate_from_slab(&self, class: Class) -> Result<Option<Address>> {
        let Some(cache) =
            self.caches.own().map_or_else(|| self.own_cache(), |cache| Ok(Some(cache)))?
        else {
            return Ok(None);
        };
        if cache.until_clock.get() == 0 {
            cache.until_clock.set(BLOCKS_PER_CLOCK);
            self.tick().unwrap_or_else(|error| self.defer(&error));
        }
        let bin = cache.bin(class);
        while bin.is_empty() && bin.sweep() == 0 {
            let ring = {
                let rings = cache.rings.lock();
                let ring = rings[class.index()];
                if ring.is_some_and(|ring| ring.advance(bin)) {
                    continue;
                }
                ring.map(|ring| (ring, ring.has_slabs()))
            };
            if !self.add_slab(cache, class, ring) && !Self::scrape(cache, class, bin) {
                return Ok(None);
            }
        }
        cache.until_clock.set(cache.until_clock.get().saturating_sub(bin.ready()));
        Ok(bin.take())
    }

    /// Whether slabs of `class` suit the pool's budget and its provider's chunks.
    pub(super) fn uses_slabs(&self, class: Class) -> bool {
        let chunk = self.chunk_size.unwrap_or(usize::MAX).min(self.provider.traits.max_chunk_size);
        let fits_chunk = class.slab_len() <= (chunk / 2).max(chunk.min(UNIT));
        fits_chunk
            && class.slab_len() <= self.budget() / SLABS_IN_BUDGET
            && !self.provider.traits.chunk_per_block
    }

    pub(super) fn is_tight(&self) -> bool {
        self.budget() < TIGHT_BELOW
    }

    fn budget(&self) -> usize {
        self.limit().min(self.provider.traits.capacity.unwrap_or(usize::MAX))
    }

    fn scrape(cache: Ref<Cache>, class: Class, bin: &Bin) -> bool {
        cache.rings.lock()[class.index()].is_some_and(|ring| ring.scrape(bin))
    }

    /// Returns whether it did. Why not is of no interest: the arena is asked next, for less.
    #[inline(never)]
    fn add_slab(&self, cache: Ref<Cache>, class: Class, ring: Option<(Ref<Ring>, bool)>) -> bool {
        let bin = cache.bin(class);
        if let Some(left) = bin.detours.get().checked_sub(1) {
            bin.detours.set(left);
            return false;
        }
        let made = self.make_slab(class, ring).or_else(|_| {
            self.collect(Reach::Idle);
            self.make_slab(class, ring)
        });
        let Ok((ring, slab)) = made else {
            bin.detours.set(DETOURS);
            return false;
        };
        let mut rings = cache.rings.lock();
        slab.published.set(front::publish(self, cache, slab));
        rings[class.index()].get_or_insert(ring).adopt(slab, bin);
        true
    }

    /// Makes the ring too if there is none, while the arena is locked anyway.
    fn make_slab(
        &self,
        class: Class,
        ring: Option<(Ref<Ring>, bool)>,
    ) -> Result<(Ref<Ring>, Ref<Slab>)> {
        let (mut count, mut len) = (class.blocks_per_slab(), class.slab_len());
        if count > FIRST_SLAB_BLOCKS && !ring.is_some_and(|(_, has_slabs)| has_slabs) {
            (count, len) = (FIRST_SLAB_BLOCKS, FIRST_SLAB_BLOCKS * class.size());
        }
        let request = Request { room: class.slab_len(), ..Request::new(len, UNIT) };
        self.occupy(request, |arena, hole, place| {
            let kept = ring.map_or_else(|| arena.heap.put(Ring::new()), |(ring, _)| Ok(ring))?;
            let slab = Slab::create(arena, hole, place, class, count);
            if slab.is_err() && ring.is_none() {
                // SAFETY: made above, and never shared.
                unsafe { arena.heap.delete(kept) };
            }
            Ok::<_, HeapFull>((kept, slab?))
        })
    }
}
