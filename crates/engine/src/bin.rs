//! The blocks of one class that a thread can hand out next, and its sweep through one slab.
//!
//! A bin belongs to the thread that has its cache's slot. It points into its ring's current slab,
//! which nobody else may recycle, so nothing here needs a lock.

use super::slab::Slab;
use super::states::{GROUP, LIVE, States};
use pool_base::sys::cpu;
use pool_base::{Address, KIB};
use std::cell::Cell;
use std::hint::select_unpredictable;
use std::sync::atomic::Ordering::Relaxed;

/// Credit and debt are both capped at the price of this many sweeps, so that old luck is forgotten.
const SWEEPS_OF_CREDIT: i32 = 32;
/// What a newborn block pays off: it is found once now, and again after it is freed.
const BIRTH_CREDIT: i32 = 2;
/// Growing by less takes the lock too often; by more, a hot loop outgrows the L1 cache.
const BIRTH_BYTES: usize = 4 * KIB;
/// A look at the clock costs about two allocations.
const BLOCKS_PER_CLOCK: i16 = 256;
/// How many of 64 blocks a sweep must find, or the ring grows. Short rings buy speed with slack, but
/// more of it outgrows the CPU's caches (`pools`), and long ones would pay too much memory (`crowded`).
const SHORT_RING_PRICE: usize = 12;
const LONG_RING_PRICE: usize = 4;
const LONG_RING: usize = 32;
/// How many of 64 blocks must be free again for the sweep to lap its slab, and not take the next.
const FREE_TO_LAP: usize = 48;
/// The sweep stays on a group only for this many bytes or blocks, whose misses would cost more than
/// the extra sweeps do. Chosen on the `lifo` workload, where staying nearly doubles the speed.
const BYTES_WORTH_STAYING: usize = 2 * KIB;
const BLOCKS_WORTH_STAYING: usize = 8;
/// About what a sweep of a long ring finds. Worth some 4% on the `crowded` workload.
const PREFETCHED_BLOCKS: usize = 8;
/// A batch takes this many adjacent blocks or more at once, since their states fill a word.
const SHORTEST_RUN: usize = 8;

#[repr(C, align(64))]
pub struct Bin {
    /// FREE blocks of the group at `base` that are this thread's to take.
    mask: Cell<u64>,
    base: Cell<Address>,
    states: Cell<States>,
    size: Cell<usize>,

    slab_base: Cell<Address>,
    slab_states: Cell<States>,
    /// Blocks found beyond what sweeping cost. In debt, the ring grows rather than sweeps on.
    credit: Cell<i32>,
    next_group: Cell<u8>,
    groups: Cell<u8>,
    /// What sweeping a group must find to break even. The last group may be short, and cheaper.
    price: Cell<u8>,
    last_price: Cell<u8>,
    /// How much of the first group must be free for the sweep to go round this slab again.
    enough_to_lap: Cell<u8>,
    /// How much of the group at `base` must be free again for the sweep not to move on.
    enough_to_stay: Cell<u8>,
    found_any: Cell<bool>,
    /// Whether the sweep of this slab has ended.
    is_spent: Cell<bool>,
    pub prefetches: Cell<bool>,
    /// Requests to serve from the arena before the ring may have another slab.
    pub detours: Cell<u8>,
    /// Blocks to find before the thread should look at the clock.
    until_clock: Cell<i16>,
}

impl Bin {
    pub const fn new() -> Self {
        // SAFETY: every field is a number, for which zero means no slab.
        unsafe { std::mem::zeroed() }
    }

    #[inline(always)]
    pub fn take(&self) -> Option<Address> {
        let mask = self.mask.get();
        if mask == 0 {
            return None;
        }
        let index = mask.trailing_zeros() as usize;
        self.mask.set(mask & (mask - 1));
        // SAFETY: the mask has bits only for blocks of the group at `states`.
        unsafe { self.states.get().get(index) }.store(LIVE, Relaxed);
        Some(self.base.get() + index * self.size.get())
    }

    /// Fills the start of `blocks`, sweeping as it goes. Returns how many. Cannot panic.
    #[inline(always)]
    pub fn take_many(&self, blocks: &mut [Address]) -> usize {
        let mut done = 0;
        while let Some(rest @ [_, ..]) = blocks.get_mut(done..) {
            if self.is_empty() && !(self.has_time() && self.sweep()) {
                break;
            }
            let (base, size, states) = (self.base.get(), self.size.get(), self.states.get());
            let mut mask = self.mask.get();
            let first = mask.trailing_zeros() as usize;
            let run = rest.len().min((mask >> first).trailing_ones() as usize);
            if run >= SHORTEST_RUN {
                // SAFETY: as in `take`, and the run's blocks are all in the mask, so none is live.
                unsafe { states.fill(first..first + run, LIVE) };
                (first..).zip(&mut rest[..run]).for_each(|(at, block)| *block = base + at * size);
                self.mask.set(mask & (!1 << (first + run - 1)));
                done += run;
                continue;
            }
            for block in rest {
                let index = mask.trailing_zeros() as usize;
                // SAFETY: as in `take`.
                unsafe { states.get(index) }.store(LIVE, Relaxed);
                (*block, mask, done) = (base + index * size, mask & (mask - 1), done + 1);
                if mask == 0 {
                    break;
                }
            }
            self.mask.set(mask);
        }
        done
    }

    pub fn is_empty(&self) -> bool {
        self.mask.get() == 0
    }

    pub fn has_slab(&self) -> bool {
        self.groups.get() != 0
    }

    #[inline(always)]
    pub fn has_time(&self) -> bool {
        self.until_clock.get() > 0
    }

    /// Whether it is time to look at the clock. If so, the count starts again.
    pub fn clock_is_due(&self) -> bool {
        let is_due = !self.has_time();
        if is_due {
            self.until_clock.set(BLOCKS_PER_CLOCK);
        }
        is_due
    }

    /// Blocks in the mask, and those that it may load before it takes the slow path. Only a take
    /// changes this, and by one.
    pub fn blocks_on_clock(&self) -> isize {
        self.mask.get().count_ones() as isize + isize::from(self.until_clock.get())
    }

    /// Takes the slow path after no more than `blocks`. A sweep finds up to `per_sweep` at a time.
    pub fn stop_within(&self, blocks: usize, per_sweep: usize) {
        let ready = self.mask.get().count_ones() as usize;
        if blocks < ready {
            let rest = (0..blocks).fold(self.mask.get(), |mask, _| mask & (mask - 1));
            self.mask.set(self.mask.get() ^ rest);
            // The next sweep finds the rest again.
            self.next_group.set(((self.states.get().0 - self.slab_states.get().0) / GROUP) as u8);
        }
        let safe = blocks.saturating_sub(ready + per_sweep);
        self.until_clock.set(safe.min(BLOCKS_PER_CLOCK as usize) as i16);
    }

    #[inline(always)]
    pub fn take_or_sweep(&self) -> Option<Address> {
        self.take().or_else(|| self.sweep_out_of_line())
    }

    #[cold]
    #[inline(never)]
    fn sweep_out_of_line(&self) -> Option<Address> {
        self.sweep_and_take()
    }

    /// Refills an empty bin from its slab, if it has one, and takes a block. Cannot panic.
    #[inline(always)]
    pub fn sweep_and_take(&self) -> Option<Address> {
        if self.has_time() && self.sweep() { self.take() } else { None }
    }

    /// Forgets the slab, whose blocks in the mask are FREE as they always were.
    pub fn leave_slab(&self) {
        let untaken = cpu::count_ones(self.mask.replace(0)) as i16;
        self.until_clock.set(self.until_clock.get() + untaken);
        self.groups.set(0);
    }

    /// Refills the mask from the current slab. Returns `false` if it is time to change slab.
    #[inline(always)]
    pub fn sweep(&self) -> bool {
        let groups = usize::from(self.groups.get());
        if groups == 0 {
            return false;
        }
        if self.found_any() && self.stay() {
            return true;
        }
        loop {
            let mut group = usize::from(self.next_group.get());
            let is_new_lap = group >= groups;
            if is_new_lap {
                if self.is_in_debt() {
                    break;
                }
                group = 0;
            }
            // SAFETY: the group is one of the current slab's.
            let mask = unsafe { self.slab_states.get().skip_groups(group).free_mask() };
            let found = cpu::count_ones(mask);
            if is_new_lap && found < u32::from(self.enough_to_lap.get()) {
                break;
            }
            self.next_group.set(group as u8 + 1);
            let price = if group + 1 == groups { &self.last_price } else { &self.price };
            self.earn(found as i32 - i32::from(price.get()));
            if mask != 0 {
                self.load(group, mask, found);
                return true;
            }
        }
        self.is_spent.set(true);
        false
    }

    /// The same for the slow path, which mostly comes just after a sweep has failed.
    #[inline(always)]
    pub fn sweep_unless_spent(&self) -> bool {
        !self.is_spent.get() && self.sweep()
    }

    /// Takes the last group's blocks again if most are back already, and so in the CPU's cache.
    #[inline(always)]
    fn stay(&self) -> bool {
        // SAFETY: the group is one of the current slab's.
        let mask = unsafe { self.states.get().free_mask() };
        let found = cpu::count_ones(mask);
        let stays = found >= u32::from(self.enough_to_stay.get());
        if stays {
            self.offer(mask, found);
        }
        stays
    }

    /// Starts a sweep of `slab`, one of `ring_len` that are not parked.
    pub fn aim(&self, slab: &Slab, ring_len: usize) {
        let (size, count, groups) = (slab.class.size(), slab.count(), slab.groups());
        let rate = if ring_len <= LONG_RING { SHORT_RING_PRICE } else { LONG_RING_PRICE };
        let price = |blocks: usize| (rate * blocks.min(GROUP) / GROUP).max(1) as u8;
        self.size.set(size);
        self.slab_base.set(slab.base);
        self.slab_states.set(slab.states);
        self.next_group.set(0);
        self.groups.set(groups as u8);
        self.price.set(price(count));
        self.last_price.set(price(count - (groups - 1) * GROUP));
        self.enough_to_lap.set(if ring_len == 1 {
            0
        } else {
            (count.min(GROUP) * FREE_TO_LAP).div_ceil(GROUP) as u8
        });
        self.found_any.set(false);
        self.is_spent.set(false);
    }

    /// How many blocks of `size` to give birth to.
    pub fn births_wanted(&self, size: usize) -> usize {
        let to_clear_debt = (-self.credit.get() / BIRTH_CREDIT).max(1) as usize;
        (BIRTH_BYTES as u32 / size as u32).max(to_clear_debt as u32) as usize
    }

    /// Takes blocks just born in the slab that the bin is aimed at, and ends that slab's sweep.
    pub fn receive(&self, group: usize, mask: u64) {
        self.next_group.set(self.groups.get());
        let born = mask.count_ones();
        self.earn(BIRTH_CREDIT * born as i32);
        self.load(group, mask, born);
    }

    #[inline(always)]
    pub fn found_any(&self) -> bool {
        self.found_any.get()
    }

    pub fn is_in_debt(&self) -> bool {
        self.credit.get() < 0
    }

    pub fn is_well_off(&self) -> bool {
        2 * self.credit.get() >= self.credit_cap()
    }

    pub fn forgive_debt(&self) {
        self.credit.set(self.credit_cap());
    }

    #[inline(always)]
    fn prefetch_after_first(&self) {
        let mut mask = self.mask.get();
        for _ in 0..PREFETCHED_BLOCKS {
            let rest = mask & mask.wrapping_sub(1);
            mask = select_unpredictable(rest == 0, mask, rest);
            let block = self.base.get() + mask.trailing_zeros() as usize * self.size.get();
            cpu::prefetch_for_writing(block.0);
        }
    }

    fn credit_cap(&self) -> i32 {
        SWEEPS_OF_CREDIT * i32::from(self.price.get())
    }

    #[inline(always)]
    fn earn(&self, amount: i32) {
        let cap = self.credit_cap();
        let credit = self.credit.get() + amount;
        let credit = select_unpredictable(credit > cap, cap, credit);
        self.credit.set(select_unpredictable(credit < -cap, -cap, credit));
    }

    #[inline(always)]
    fn load(&self, group: usize, mask: u64, blocks: u32) {
        let size = self.size.get();
        self.base.set(self.slab_base.get() + group * GROUP * size);
        self.states.set(self.slab_states.get().skip_groups(group));
        let worth_a_sweep =
            (BYTES_WORTH_STAYING >> size.ilog2()).clamp(1, BLOCKS_WORTH_STAYING) as u32;
        self.enough_to_stay.set((blocks - blocks / 4).max(worth_a_sweep) as u8);
        self.found_any.set(true);
        self.offer(mask, blocks);
        if self.prefetches.get() {
            self.prefetch_after_first();
        }
    }

    #[inline(always)]
    fn offer(&self, mask: u64, blocks: u32) {
        self.until_clock.set(self.until_clock.get().saturating_sub(blocks as i16));
        self.mask.set(mask);
    }
}
