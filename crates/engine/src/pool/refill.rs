//! What a thread does when its bin is empty.

use super::Pool;
use crate::books::Setback;
use crate::cache::{Own, Scope, Shortfall, SlabRoom};
use crate::policy;
use crate::slab::{Class, Plan, Slab};
use pool_base::Address;
use pool_base::records::LINE;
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
            if shortfall.has_hollow && cache.restore(class, extents) {
                continue;
            }
            let is_bypassed = cache.take_bypass(class);
            if !is_bypassed && shortfall.slabs == 0 && cache.take_share(class) {
                return self.take_common(class, size);
            }
            if (is_bypassed || !self.add_slab(cache, class, shortfall))
                && !cache.refill_from_any(class)
            {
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

    /// Its blocks fill whole cache lines, so that no two threads' share one.
    #[inline(never)]
    fn take_common(&self, class: Class, size: usize) -> Option<Address> {
        let (extents, class) = (&self.blocks.extents, self.slab_class(class.size(), LINE)?);
        let common = self.blocks.caches.common(extents)?;
        loop {
            (!self.health().is_halted()).then_some(())?;
            match common.take(class) {
                Ok(block) => {
                    self.profiler.count(&self.blocks, block, size);
                    return Some(block);
                }
                Err(shortfall) if shortfall.has_hollow && common.restore(class, extents) => {}
                Err(shortfall) => common.adopt(self.new_slab(class, shortfall)?),
            }
        }
    }

    /// Returns whether it did. Why not is of no interest: an extent is asked for next, for less.
    #[inline(never)]
    fn add_slab(&self, cache: Own<'_>, class: Class, shortfall: Shortfall) -> bool {
        let mut may_collect = true;
        let added = loop {
            if let Some(slab) = self.new_slab(class, shortfall) {
                cache.adopt(slab);
                break true;
            }
            if !std::mem::take(&mut may_collect) || self.is_stealing.load(Relaxed) {
                break false;
            }
            self.blocks.caches.collect(Scope::Rings, &self.blocks.extents);
        };
        match added {
            true => self.set_stealing(false),
            false => cache.set_bypasses(class, policy::BYPASSES),
        }
        added
    }

    #[inline(always)]
    fn new_slab(&self, class: Class, shortfall: Shortfall) -> Option<(SlabRoom, Slab)> {
        let (extents, books) = (&self.blocks.extents, &self.blocks.extents.books);
        let plan = Plan::new(extents, class, shortfall.slabs);
        let reserve =
            || Ok::<_, Setback>((shortfall.reserve(books)?, books.heap.state_lines(plan.states)?));
        let (room, lines) = reserve().ok().or_else(|| books.retry(reserve).ok())?;
        let place = self.place(&plan.request, None).ok()?.range;
        let Some(mut slab) =
            Slab::new(self.blocks.caches.name(), place, class, lines, plan.is_watched)
        else {
            extents.release(place.start);
            return None;
        };
        slab.is_on_host = self.provider().traits.host_accessible;
        Some((room, slab.with_frees_locked(self.health().is_recorded)))
    }
}
