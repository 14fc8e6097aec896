//! The slabs that one thread has of one class, and the order in which it sweeps them.
//!
//! Everything here is under the cache's lock.

use super::bin::Bin;
use super::slab::Slab;
use super::states::LIVE;
use pool_base::{Address, List, Ref};
use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

/// A slab with fewer blocks is often full by chance, so one barren sweep of it means little.
const MANY_BLOCKS: usize = 32;
const BARREN_SWEEPS_OF_FEW: u8 = 3;
/// A loop that cycles through more slabs than this is not worth keeping to them.
const ADVANCES_PER_MARK: u8 = 64;
/// Looking at every slab made the slowest call on the `latency` workload take milliseconds.
const GLANCES_PER_LAP: usize = 16;
/// A ring this short is quick to look at whole.
const SHORTEST_GLANCE: usize = 128;

type Pick = Cell<Option<Ref<Slab>>>;

pub struct Ring {
    /// In the order of sweeping, next first.
    slabs: List<Slab>,
    len: Cell<usize>,
    /// Full slabs, left out of the sweep until a free wakes them.
    parked: List<Slab>,
    parked_len: Cell<u32>,
    /// The slab that the bin points into.
    current: Pick,
    /// The one slab that has unborn blocks.
    nursery: Pick,
    /// Where the sweep goes back to once that slab has drained, so that a hot loop keeps to a few.
    mark: Pick,
    advances: Cell<u8>,
    glanced_to: Pick,
}

impl Ring {
    pub fn new() -> Self {
        Self {
            slabs: List::new(),
            len: Cell::new(0),
            parked: List::new(),
            parked_len: Cell::new(0),
            current: Cell::new(None),
            nursery: Cell::new(None),
            mark: Cell::new(None),
            advances: Cell::new(0),
            glanced_to: Cell::new(None),
        }
    }

    pub fn slab_count(&self) -> usize {
        self.len.get() + self.parked_len.get() as usize
    }

    pub fn nursery(&self) -> Option<Ref<Slab>> {
        self.nursery.get()
    }

    /// Adds a slab of unborn blocks, behind the sweep, and gives the bin its first ones.
    pub fn adopt(&self, slab: Ref<Slab>, bin: &Bin) {
        // A provider's callback may have allocated, and added a slab first.
        if let Some(older) = self.nursery.replace(Some(slab)) {
            while older.born() < older.count() {
                older.give_birth(usize::MAX);
            }
        }
        self.link(slab);
        self.give_birth(slab, bin);
    }

    /// Points the bin at more blocks, found or newborn. Returns `false` if that takes a new slab.
    pub fn advance(&self, bin: &Bin) -> bool {
        if let Some(swept) = self.current.take() {
            self.judge(swept, bin.found_any());
        }
        if !bin.is_in_debt() && self.len.get() > 0 {
            self.rewind_if_drained(bin);
            self.current.set(self.slabs.rotate().inspect(|slab| bin.aim(slab, self.len.get())));
            return true;
        }
        if let Some(nursery) = self.nursery() {
            self.give_birth(nursery, bin);
            return true;
        }
        bin.leave_slab();
        false
    }

    /// Loads a bin that has no slab from the first one, if there is one.
    pub fn start(&self, bin: &Bin) {
        if self.current.get().is_none()
            && let Some(slab) = self.slabs.rotate()
        {
            self.current.set(Some(slab));
            bin.clock_is_due();
            bin.aim(&slab, self.len.get());
            bin.sweep();
        }
    }

    /// Points the bin at any slab with a free block, whatever the cost. Returns whether one has.
    pub fn scrape(&self, bin: &Bin) -> bool {
        self.let_go(bin);
        for _ in 0..self.len.get() {
            let Some(slab) = self.slabs.rotate() else { break };
            if slab.first_free().is_some() {
                self.current.set(Some(slab));
                bin.aim(&slab, self.len.get());
                bin.forgive_debt();
                return true;
            }
            self.judge(slab, false);
        }
        false
    }

    /// Takes the bin off its slab. Only for the bin's owner.
    pub fn let_go(&self, bin: &Bin) {
        self.current.set(None);
        bin.leave_slab();
    }

    /// Takes one free block from outside the current slab, on behalf of any thread.
    pub fn steal(&self) -> Option<Address> {
        self.slabs.iter().filter(|&slab| Some(slab) != self.current.get()).find_map(|slab| {
            let Some(address) = slab.first_free() else {
                self.judge(slab, false);
                return None;
            };
            self.slabs.turn_to(slab);
            slab.block_at(address)?.1.store(LIVE, Relaxed);
            Some(address)
        })
    }

    /// Unlinks each slab that has no live block, bar the current one, and passes it on. A glance
    /// stops at a long run of slabs in use, and the next one goes on from there.
    pub fn remove_unused(
        &self,
        keep_nursery: bool,
        is_glance: bool,
        mut removed: impl FnMut(Ref<Slab>),
    ) {
        let current = self.current.get();
        let kept = [current, self.nursery().filter(|_| keep_nursery && current.is_some())];
        let patience = (self.len.get() / GLANCES_PER_LAP).max(SHORTEST_GLANCE);
        let mut run = 0;
        for slab in self.slabs.iter_from(self.glanced_to.take()) {
            if !kept.contains(&Some(slab)) && slab.is_unused() {
                self.unlink(slab);
                removed(slab);
                run = 0;
            } else if is_glance && run == patience {
                return self.glanced_to.set(Some(slab));
            } else {
                run += 1;
            }
        }
    }

    /// Notes that the nursery has lost its unborn blocks.
    pub fn close_nursery(&self) {
        self.nursery.set(None);
    }

    pub fn wake(&self, slab: Ref<Slab>) {
        if slab.parked.replace(false) {
            self.parked.remove(slab);
            self.parked_len.set(self.parked_len.get() - 1);
            self.link(slab);
            slab.set_open(true);
        }
    }

    /// Looks through up to `most` parked slabs, in turn, for frees that raced with their parking.
    pub fn wake_stranded(&self, most: usize) {
        for slab in self.parked.iter().take(most) {
            if slab.first_free().is_some() {
                self.wake(slab);
            } else {
                self.parked.rotate();
            }
        }
    }

    /// Frees every block. Nobody may be using the pool.
    pub fn reset(&self, bin: &Bin) {
        self.let_go(bin);
        bin.forgive_debt();
        self.parked.iter().for_each(|slab| self.wake(slab));
        self.slabs.iter().for_each(|slab| slab.free_all());
    }

    fn give_birth(&self, nursery: Ref<Slab>, bin: &Bin) {
        let (group, mask) = nursery.give_birth(bin.births_wanted(nursery.class.size()));
        if nursery.born() == nursery.count() {
            self.close_nursery();
        }
        self.current.set(Some(nursery));
        bin.aim(&nursery, self.len.get());
        bin.receive(group, mask);
    }

    fn rewind_if_drained(&self, bin: &Bin) {
        match self.mark.get() {
            Some(mark) if self.advances.get() < ADVANCES_PER_MARK => {
                if bin.is_well_off() && mark.has_drained() {
                    self.slabs.turn_to(mark);
                    self.advances.set(0);
                }
                self.advances.set(self.advances.get() + 1);
            }
            _ => {
                self.mark.set(self.slabs.front().filter(|slab| slab.count() >= MANY_BLOCKS));
                self.advances.set(0);
            }
        }
    }

    /// Parks a slab that keeps giving nothing.
    fn judge(&self, slab: Ref<Slab>, found_any: bool) {
        let barren = if found_any { 0 } else { slab.barren_sweeps.get().saturating_add(1) };
        slab.barren_sweeps.set(barren);
        let patience = if slab.count() >= MANY_BLOCKS { 1 } else { BARREN_SWEEPS_OF_FEW };
        // Only a front entry leads a free to this ring, to wake the slab.
        if barren < patience || slab.published.get().is_none() || Some(slab) == self.nursery() {
            return;
        }
        // A free that read the old count may still land after this look; see `wake_stranded`.
        slab.set_open(false);
        fence(SeqCst);
        if slab.first_free().is_some() {
            return slab.set_open(true);
        }
        self.unlink(slab);
        slab.parked.set(true);
        self.parked.push_back(slab);
        self.parked_len.set(self.parked_len.get() + 1);
    }

    fn link(&self, slab: Ref<Slab>) {
        slab.barren_sweeps.set(0);
        self.slabs.push_back(slab);
        self.len.set(self.len.get() + 1);
    }

    fn unlink(&self, slab: Ref<Slab>) {
        if self.glanced_to.get() == Some(slab) {
            self.glanced_to.set(self.slabs.iter_from(Some(slab)).nth(1));
        }
        self.slabs.remove(slab);
        self.len.set(self.len.get() - 1);
        for pick in [&self.nursery, &self.mark] {
            pick.set(pick.get().filter(|&picked| picked != slab));
        }
    }
}
