//! Picks the allocations that a heap profile stands on.
//!
//! Allocations are cut into equal runs, and one of each run is picked at random. So every block has
//! the same chance whatever the program's rhythm, and few samples come close. A bin's run is
//! counted in blocks, and its mask is cut short just before the pick, which then takes the slow path.

use super::Pool;
use super::cache::Cache;
use super::class::{self, Class};
use super::states::{GROUP, NOTED};
use super::tally::Amount;
use pool_base::sys::clock;
use pool_base::{Address, GIB, KIB, Ref};
use pool_error::{Cause, Result, Site};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};

/// Where a pool's own choice starts: some eighty samples in its first 10 MiB.
const DEFAULT_INTERVAL: usize = 128 * KIB;
/// Keeps the random distance to the next sample far from overflow.
const MAX_INTERVAL: usize = GIB;
/// A sample takes about 5 µs. Left to itself, the interval grows until they come no faster than
/// one a millisecond, after a burst of this many.
const BURST: i64 = 2048;
/// The interval doubles again only after this many, by when most bins have heard of the last change.
const SAMPLES_PER_STEP: i64 = 32;

/// Read without a lock, and written under the arena's.
#[derive(Default)]
pub struct Sampling {
    /// Bytes for each sample, or 0 while there are none.
    interval: AtomicUsize,
    /// Rises when that changes, which makes every run start again.
    epoch: AtomicUsize,
    /// Bytes of extents before the next pick.
    bytes_to_go: AtomicIsize,
}

#[derive(Clone, Copy, Default)]
struct Runs {
    len: usize,
    /// What the current run has after its pick.
    rest: usize,
    random: u64,
}

impl Runs {
    fn restart(&mut self, len: usize, seed: usize) -> usize {
        *self = Self { len, rest: 0, random: self.random ^ seed as u64 ^ clock::now_ms() << 32 };
        self.next_gap()
    }

    /// How many come before the next pick.
    fn next_gap(&mut self) -> usize {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = u128::from(self.random) * u128::from(self.random ^ 0xd1b5_4a32_d192_ed03);
        let pick = ((mixed >> 64) as u64 ^ mixed as u64) as usize % self.len;
        std::mem::replace(&mut self.rest, self.len - 1 - pick) + pick
    }
}

/// A bin's, and so its thread's.
#[derive(Clone, Copy, Default)]
pub struct Countdown {
    runs: Runs,
    epoch: usize,
    /// Blocks before the pick, beyond those in the mask and on the bin's own clock.
    beyond: isize,
}

pub type Countdowns = [Cell<Countdown>; class::COUNT];

/// How fast samples come. Under the arena's lock.
#[derive(Default)]
pub struct Pace {
    /// The interval that was asked for, or 0 if the pool has never been profiled.
    pub interval: usize,
    adapts: bool,
    extents: Runs,
    credit: i64,
    credited_at_ms: u64,
}

impl Pace {
    fn earn_credit(&mut self) -> i64 {
        let now = clock::now_ms();
        let earned = now - std::mem::replace(&mut self.credited_at_ms, now);
        self.credit = (self.credit + earned as i64).min(BURST);
        self.credit
    }
}

impl Pool {
    /// `None` lets the interval follow the program's pace.
    pub fn start_profile(&self, interval: Option<usize>) -> Result<()> {
        self.pass_gate()?;
        if let Some(value) = interval.filter(|&interval| interval > MAX_INTERVAL) {
            return Err(Cause::InvalidField {
                field: "interval",
                value,
                rule: "must be at most 2^30",
            }
            .into());
        }
        let mut arena = self.arena.lock();
        let pace = &mut arena.pace;
        (pace.interval, pace.adapts) = (interval.unwrap_or(DEFAULT_INTERVAL), interval.is_none());
        (pace.credit, pace.credited_at_ms) = (BURST, clock::now_ms());
        self.set_interval(pace, pace.interval);
        Ok(())
    }

    pub fn stop_profile(&self) -> Result<()> {
        self.pass_gate()?;
        let mut arena = self.arena.lock();
        arena.pace.adapts = false;
        self.sampling.interval.store(0, Relaxed);
        Ok(())
    }

    #[inline]
    pub(super) fn is_sampling(&self) -> bool {
        self.sampling.interval.load(Relaxed) != 0
    }

    fn set_interval(&self, pace: &mut Pace, interval: usize) {
        let gap = pace.extents.restart(interval, self.identity.serial as usize);
        self.sampling.bytes_to_go.store(gap as isize, Relaxed);
        self.sampling.interval.store(interval, Relaxed);
        self.sampling.epoch.fetch_add(1, Relaxed);
    }

    /// At each tick: goes back to the usual interval once the program has calmed down.
    pub(super) fn relax_sampling(&self, pace: &mut Pace) {
        let is_stretched = pace.adapts && self.sampling.interval.load(Relaxed) > pace.interval;
        if is_stretched && pace.earn_credit() >= BURST / 2 {
            self.set_interval(pace, pace.interval);
        }
    }

    /// If not, a change of slab is as safe as any sweep. Large classes change slab every few blocks.
    #[inline]
    pub(super) fn may_be_near_pick(&self, cache: Ref<Cache>, class: Class) -> bool {
        let epoch = cache.countdowns.get().map(|all| all[class.index()].get().epoch);
        // A bin that has left its slab has a cut mask's blocks on its clock.
        let bin = cache.bin(class);
        !bin.has_time() || !bin.has_slab() || epoch != Some(self.sampling.epoch.load(Relaxed))
    }

    /// Takes the next block of a bin that has one, and leaves the bin to stop before the next pick.
    #[cold]
    pub(super) fn take_sampling(
        &self,
        cache: Ref<Cache>,
        class: Class,
        size: usize,
    ) -> Option<Address> {
        let (bin, countdowns) = (cache.bin(class), cache.countdowns.get());
        let Some(cell) = countdowns.as_ref().map(|all| &all[class.index()]) else {
            bin.clock_is_due();
            return bin.take();
        };
        let (mut countdown, epoch) = (cell.get(), self.sampling.epoch.load(Relaxed));
        let mut before = (countdown.beyond + bin.blocks_on_clock()).max(0) as usize;
        if std::mem::replace(&mut countdown.epoch, epoch) != epoch {
            let run = (self.sampling.interval.load(Relaxed) / class.size()).max(1);
            before = countdown.runs.restart(run, Address::of(cell).0);
        }
        let (block, is_picked) = (bin.take()?, before == 0);
        before = if is_picked { countdown.runs.next_gap() } else { before - 1 };
        bin.stop_within(before, (class::LONGEST_SLAB / class.size()).min(GROUP));
        cell.set(Countdown { beyond: before as isize - bin.blocks_on_clock(), ..countdown });
        if is_picked {
            self.record_sample(block, size, countdown.runs.len as f64);
        }
        Some(block)
    }

    /// Comes before a refill, since it may call the metadata provider.
    #[cold]
    pub(super) fn prepare_to_sample(&self, cache: Ref<Cache>) {
        if cache.countdowns.get().is_none() {
            let made = self.with_heap(|heap| {
                let place = heap.reserve::<Countdowns>()?;
                // SAFETY: room for countdowns, which are numbers that start at zero.
                unsafe {
                    place.write_bytes(0, 1);
                    Ok(Ref::new(place))
                }
            });
            cache.countdowns.set(made.ok());
        }
        self.tick_quietly();
    }

    /// For a new block that no bin has counted.
    #[inline]
    pub(super) fn sample_extent(&self, block: Address, size: usize) {
        let (interval, size) = (self.sampling.interval.load(Relaxed), size.max(1));
        if interval == 0 {
            return;
        }
        if size >= interval {
            return self.record_sample(block, size, 1.0);
        }
        if self.sampling.bytes_to_go.fetch_sub(size as isize, Relaxed) < size as isize {
            self.pick_extent(block, size);
        }
    }

    #[cold]
    fn pick_extent(&self, block: Address, size: usize) {
        let (mut arena, mut bytes) = (self.arena.lock(), 0);
        let (runs, to_go) = (&mut arena.pace.extents, &self.sampling.bytes_to_go);
        while to_go.load(Relaxed) < 0 {
            to_go.fetch_add(1 + runs.next_gap() as isize, Relaxed);
            bytes += runs.len;
        }
        drop(arena);
        if bytes > 0 {
            self.record_sample(block, size, bytes as f64 / size as f64);
        }
    }

    /// The block stands for `blocks` like it. With no memory to note that, the sample is lost.
    #[cold]
    fn record_sample(&self, block: Address, size: usize, blocks: f64) {
        let Some(site) = Site::of_caller() else { return };
        let amount = Amount { blocks, bytes: blocks * size as f64 };
        let added = self.with_live_block(block, |arena, found| {
            arena.add_sample(block, amount, site).map(|()| found.set_state(NOTED))
        });
        let Ok((mut arena, _)) = added else { return };
        let pace = &mut arena.pace;
        pace.credit -= 1;
        if pace.adapts && pace.earn_credit() <= -SAMPLES_PER_STEP {
            pace.credit = 0;
            self.set_interval(pace, (2 * self.sampling.interval.load(Relaxed)).min(MAX_INTERVAL));
        }
    }
}
