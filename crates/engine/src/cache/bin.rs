//! The blocks of one class that a thread can hand out next, and its sweep through one slab.
//!
//! A bin belongs to the thread that has its cache's slot, and points into its ring's current slab.
//! That thread takes no lock, and gives no sign of being in a call. `recall.rs` says how another
//! thread can still take the slab.

use super::recall::SPOILT;
use crate::extent::State;
use crate::policy::{self, BLOCKS_PER_CLOCK, FRESH_BLOCK_CREDIT};
use crate::slab::{GROUP, Slab, States};
use pool_base::Address;
use pool_base::sync::Ordering::{Acquire, Relaxed, Release};
use pool_base::sync::{AtomicBool, AtomicU64, AtomicUsize, Cell, load_own};
use pool_base::sys::{barrier, cpu};

#[repr(C, align(64))]
pub struct Bin {
    /// Free blocks of the group at `base` that are this thread's to take.
    pub(super) mask: AtomicU64,
    pub(super) base: AtomicUsize,
    pub(super) states: AtomicU64,
    size: Cell<usize>,

    slab_base: Cell<Address>,
    slab_states: Cell<States>,
    /// Blocks found beyond what sweeping cost. In debt, the ring grows rather than sweeps on.
    credit: Cell<i16>,
    next_group: Cell<u8>,
    groups: Cell<u8>,
    /// What sweeping a group must find to break even.
    price: Cell<u8>,
    /// How much of the group at `base` must be free again for the sweep not to move on.
    enough_to_stay: Cell<u8>,
    /// The most that that may be.
    always_enough: Cell<u8>,
    /// Whether the blocks that a sweep finds are likely to have left the CPU's cache.
    prefetches: Cell<bool>,
    found_any: Cell<bool>,
    /// Requests to serve as extents before the ring may have another slab.
    pub(super) bypasses: Cell<u8>,
    /// Requests that the common cache has served, since the ring last lost its slabs.
    pub(super) shared: Cell<u8>,
    /// Changes under the cache's lock.
    pub(super) is_recalled: AtomicBool,
    /// A batch marks many blocks at once, so its slab is not taken.
    pub(super) is_in_batch: AtomicBool,
    /// Blocks to find before the thread should look at the clock.
    pub(super) until_clock: Cell<i16>,
}

impl Bin {
    pub(super) const fn new() -> Self {
        // SAFETY: every field is a number, for which zero means no slab.
        unsafe { std::mem::zeroed() }
    }

    #[inline(always)]
    pub fn take(&self) -> Option<Address> {
        let (index, less_one) = cpu::lowest_bit(self.mask())?;
        // SAFETY: the mask has bits only for blocks of the group at `states`.
        unsafe { self.states().get(index) }.store(State::Live as u8, Relaxed);
        // Read again, so that one instruction does all three steps. Releases the state to a recall.
        self.mask.store(self.mask() & less_one, Release);
        barrier::light();
        let block = (index * self.size.get()).wrapping_add(self.base.load(Relaxed));
        // Some devices' own addresses are negative.
        if block & SPOILT != 0 && self.back_out_if_recalled(less_one) {
            return None;
        }
        Some(Address(block))
    }

    /// Fills the start of `blocks`, sweeping as it goes. Returns how many. Cannot panic.
    #[inline(always)]
    pub fn take_many(&self, blocks: &mut [Address]) -> usize {
        // The bins that threads share are never written to.
        if !self.has_slab() {
            return 0;
        }
        self.is_in_batch.store(true, Relaxed);
        barrier::light();
        let mut done = 0;
        while let Some(rest @ [_, ..]) = blocks.get_mut(done..) {
            if self.is_empty() && !(self.has_time() && self.sweep()) {
                break;
            }
            let (base, size, states) =
                (Address(self.base.load(Acquire)), self.size.get(), self.states());
            if self.is_recalled() {
                break;
            }
            let mut mask = self.mask();
            let first = mask.trailing_zeros() as usize;
            let run = rest.len().min((mask >> first).trailing_ones() as usize);
            if run >= policy::SHORTEST_RUN {
                // SAFETY: as in `take`, and the run's blocks are all in the mask, so none is live.
                unsafe { states.fill(first..first + run, State::Live) };
                (first..).zip(&mut rest[..run]).for_each(|(at, block)| *block = base + at * size);
                self.set_mask(mask & (!1 << (first + run - 1)));
                done += run;
                continue;
            }
            for block in rest {
                let index = mask.trailing_zeros() as usize;
                // SAFETY: as in `take`.
                unsafe { states.get(index) }.store(State::Live as u8, Relaxed);
                (*block, mask, done) = (base + index * size, mask & (mask - 1), done + 1);
                if mask == 0 {
                    break;
                }
            }
            self.set_mask(mask);
        }
        self.is_in_batch.store(false, Release);
        done
    }

    #[inline(always)]
    fn mask(&self) -> u64 {
        load_own(&self.mask)
    }

    /// Releases the states that it has written to a recall.
    #[inline(always)]
    fn set_mask(&self, mask: u64) {
        self.mask.store(mask, Release);
    }

    #[inline(always)]
    pub(super) fn states(&self) -> States {
        States(Address(load_own(&self.states) as usize))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.mask() == 0
    }

    pub(super) fn has_slab(&self) -> bool {
        self.groups.get() != 0
    }

    pub(super) fn has_time(&self) -> bool {
        self.until_clock.get() > 0
    }

    /// Whether the bin has run out of time, in which case it gets more. One with no slab had none.
    pub(crate) fn clock_is_due(&self) -> bool {
        let is_due = !self.has_time();
        if is_due {
            self.until_clock.set(BLOCKS_PER_CLOCK);
        }
        is_due && self.has_slab()
    }

    /// Blocks in the mask, and those that it may load before it takes the slow path. Only a take
    /// changes this, and by one.
    pub(super) fn blocks_on_clock(&self) -> isize {
        self.mask().count_ones() as isize + isize::from(self.until_clock.get())
    }

    /// Takes the slow path after no more than `blocks`. A sweep finds up to `per_sweep` at a time.
    pub(super) fn stop_within(&self, blocks: usize, per_sweep: usize) {
        let ready = self.mask().count_ones() as usize;
        if blocks < ready {
            let rest = (0..blocks).fold(self.mask(), |mask, _| mask & (mask - 1));
            self.set_mask(self.mask() ^ rest);
            // The next sweep finds the rest again. It is paid for, or sampling would grow the ring.
            self.earn(self.price.get().into());
            self.next_group.set(((self.states().0 - self.slab_states.get().0) / GROUP) as u8);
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

    /// Forgets the slab, whose blocks in the mask are free as they always were.
    #[inline(always)]
    pub(super) fn leave_slab(&self) {
        let untaken = cpu::count_ones(self.mask()) as i16;
        self.set_mask(0);
        self.until_clock.set(self.until_clock.get() + untaken);
        self.groups.set(0);
    }

    /// Refills the mask from the current slab. Returns `false` if it is time to change slab.
    #[inline(always)]
    pub(super) fn sweep(&self) -> bool {
        let groups = usize::from(self.groups.get());
        if groups == 0 {
            return false;
        }
        if self.found_any() && self.stay() {
            return self.may_keep_mask();
        }
        for group in usize::from(self.next_group.get())..groups {
            // SAFETY: the group is one of the current slab's.
            let mask = unsafe { self.slab_states.get().skip_groups(group).free_mask() };
            let found = cpu::count_ones(mask);
            self.next_group.set(group as u8 + 1);
            self.earn(found as i16 - i16::from(self.price.get()));
            if mask != 0 {
                self.load(group, mask, found);
                if self.prefetches.get() {
                    self.prefetch(mask);
                }
                return self.may_keep_mask();
            }
        }
        false
    }

    /// Takes the last group's blocks again if enough are back already, and so in the CPU's cache.
    /// Without this, `lifo` takes 37% longer.
    #[inline(always)]
    fn stay(&self) -> bool {
        // SAFETY: the group is one of the current slab's.
        let mask = unsafe { self.states().free_mask() };
        let found = cpu::count_ones(mask);
        let stays = found >= u32::from(self.enough_to_stay.get());
        if stays {
            self.offer(mask, found);
        }
        stays
    }

    #[inline(always)]
    fn prefetch(&self, mut blocks: u64) {
        let (base, size) = (self.base.load(Relaxed), self.size.get());
        while let Some((index, less_one)) = cpu::lowest_bit(blocks) {
            cpu::prefetch_for_writing(base.wrapping_add(index * size));
            blocks &= less_one;
        }
    }

    /// Starts a sweep of `slab`, which should find `rate` blocks in 64. The bin must leave the slab
    /// before the slab is dropped.
    pub(super) fn aim(&self, slab: &Slab, rate: usize, is_cold: bool) {
        self.size.set(slab.class().size());
        self.slab_base.set(slab.start());
        self.slab_states.set(slab.states());
        self.next_group.set(0);
        self.groups.set(slab.groups() as u8);
        self.price.set((rate * slab.count().min(GROUP) / GROUP).max(1) as u8);
        self.always_enough.set(match slab.count() {
            // A change of slab costs more than a sweep for one block.
            ..GROUP => 1,
            _ if is_cold => policy::ENOUGH_TO_STAY,
            _ => u8::MAX,
        });
        self.prefetches.set(slab.is_on_host && is_cold);
        self.found_any.set(false);
    }

    /// How many fresh blocks of `size` to offer.
    pub(super) fn fresh_wanted(&self, size: usize) -> usize {
        let to_clear_debt = (-self.credit.get() / FRESH_BLOCK_CREDIT).max(1) as usize;
        (policy::FRESH_BYTES as u32 / size as u32).max(to_clear_debt as u32) as usize
    }

    /// Takes fresh blocks of the slab that the bin is aimed at, and ends that slab's sweep.
    pub(super) fn receive(&self, group: usize, mask: u64) {
        self.next_group.set(self.groups.get());
        let fresh = cpu::count_ones(mask);
        self.earn(FRESH_BLOCK_CREDIT * fresh as i16);
        self.load(group, mask, fresh);
    }

    pub(super) fn found_any(&self) -> bool {
        self.found_any.get()
    }

    pub(super) fn is_in_debt(&self) -> bool {
        self.credit.get() < 0
    }

    pub(super) fn forgive_debt(&self) {
        self.credit.set(self.credit_cap());
    }

    fn credit_cap(&self) -> i16 {
        policy::SWEEPS_OF_CREDIT * i16::from(self.price.get())
    }

    #[inline(always)]
    fn earn(&self, amount: i16) {
        let cap = self.credit_cap();
        self.credit.set((self.credit.get() + amount).min(cap).max(-cap));
    }

    #[inline(always)]
    fn load(&self, group: usize, mask: u64, blocks: u32) {
        self.base.store((self.slab_base.get() + group * GROUP * self.size.get()).0, Relaxed);
        self.states.store(self.slab_states.get().skip_groups(group).0.0 as u64, Relaxed);
        self.enough_to_stay.set(self.always_enough.get().min((blocks - blocks / 4) as u8));
        self.found_any.set(true);
        self.offer(mask, blocks);
    }

    #[inline(always)]
    fn offer(&self, mask: u64, blocks: u32) {
        self.until_clock.set(self.until_clock.get().saturating_sub(blocks as i16));
        self.set_mask(mask);
    }
}
