//! What a thread does when its bin is empty.

use super::Pool;
use crate::cache::{Own, Scope, Shortfall};
use crate::policy;
use crate::slab::{Class, Plan, Slab};
use pool_base::Address;
use pool_base::sync::Ordering::Relaxed;

impl Pool {
    /// A block of a slab, unless this one should be an extent.
    #[inline(always)]
    pub(super) fn allocate_from_slab(&self, size: usize, alignment: usize) -> Option<Address> {
        self.refill_and_take(self.slab_class(size, alignment)?, size)
    }

    #[inline(never)]
    fn refill_and_take(&self, class: Class, size: usize) -> Option<Address> {
        let extents = &self.blocks.extents;
        let cache = self.blocks.caches.own(extents)?;
        let bin = cache.bin(class);
        let sampling = self.profiler.rate().filter(|&rate| cache.may_be_near_pick(class, rate));
        // Both come before the refill, since they may call a provider.
        sampling.inspect(|_| cache.make_countdowns(&extents.books));
        if sampling.is_some() || bin.clock_is_due() {
            self.health().defer(self.decay_if_due());
        }
        while let Err(shortfall) = cache.refill(class) {
            if !self.add_slab(cache, class, shortfall) && !cache.refill_from_any(class) {
                break;
            }
        }
        // The provider may have died in one of the calls above.
        if self.health().is_halted() {
            return None;
        }
        let Some(rate) = sampling else { return bin.take() };
        let (block, weight) = cache.take_sampling(class, rate)?;
        weight.inspect(|&weight| self.profiler.sample(&self.blocks, block, size, weight as f64));
        Some(block)
    }

    /// Returns whether it did. Why not is of no interest: an extent is asked for next, for less.
    #[inline(never)]
    fn add_slab(&self, cache: Own<'_>, class: Class, shortfall: Shortfall) -> bool {
        if cache.take_bypass(class) {
            return false;
        }
        let added = self.try_add_slab(cache, class, shortfall).or_else(|| {
            (!self.is_stealing.load(Relaxed)).then_some(())?;
            self.blocks.caches.collect(Scope::Rings, &self.blocks.extents);
            self.try_add_slab(cache, class, shortfall)
        });
        match added {
            Some(()) => self.set_stealing(false),
            None => cache.set_bypasses(class, policy::BYPASSES),
        }
        added.is_some()
    }

    fn try_add_slab(&self, cache: Own<'_>, class: Class, shortfall: Shortfall) -> Option<()> {
        let (extents, books) = (&self.blocks.extents, &self.blocks.extents.books);
        let plan = Plan::new(extents, class, shortfall.slabs);
        let reserve = || Ok((shortfall.reserve(books)?, books.heap.state_lines(plan.states)?));
        let (room, lines) = books.retry(reserve).ok()?;
        let place = self.place(&plan.request, None).ok()?.range;
        let Some(slab) = Slab::new(self.blocks.caches.name(), place, class, lines) else {
            extents.release(place.start);
            return None;
        };
        cache.adopt(room, slab);
        Some(())
    }
}
