//! Samples of a pool's allocations, and what they add up to for each call site.

use crate::block::Blocks;
use crate::cache::{Picker, Rate};
use crate::extent::State;
use crate::policy::{SAMPLE_BURST, SAMPLES_PER_DOUBLING, SAMPLING_INTERVAL};
use pool_base::records::Map;
use pool_base::sync::AtomicUsize;
use pool_base::sync::Ordering::Relaxed;
use pool_base::sys::clock;
use pool_base::sys::lock::{Lock, Rank, RawLock};
use pool_base::{Address, GIB};
use pool_error::{Cause, Result, Site};

/// Keeps the random distance to the next sample far from overflow.
const MAX_INTERVAL: usize = GIB;

/// Estimates, from samples.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub blocks: f64,
    pub bytes: f64,
}

impl std::ops::AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = Self { blocks: self.blocks + other.blocks, bytes: self.bytes + other.bytes };
    }
}

#[derive(Clone, Copy)]
pub struct Tally {
    pub site: Site,
    pub allocated: Amount,
    pub freed: Amount,
}

/// The atomics are read without the lock, and `interval` and `generation` are written under it.
pub struct Profiler {
    /// Bytes for each sample, or 0 while there are none.
    interval: AtomicUsize,
    generation: AtomicUsize,
    /// Bytes of extents before the next pick, as a signed number.
    bytes_to_go: AtomicUsize,
    profile: Lock<Profile>,
}

#[derive(Default)]
struct Profile {
    /// The interval that was asked for, or 0 if the pool has never been profiled.
    interval: usize,
    adapts: bool,
    /// Samples that may come before they are too fast.
    credit: i64,
    credited_at_ms: u64,
    extents: Picker,
    /// The live blocks that were picked.
    samples: Map<Address, (Site, Amount)>,
    /// By the site's id.
    tallies: Map<usize, Tally>,
}

impl Profile {
    fn earn_credit(&mut self) -> i64 {
        let now = clock::now_ms();
        let earned = now - std::mem::replace(&mut self.credited_at_ms, now);
        self.credit = (self.credit + earned as i64).min(SAMPLE_BURST);
        self.credit
    }

    fn end(&mut self, block: Address) {
        if let Some((site, amount)) = self.samples.remove(block) {
            self.tallies.get_mut(site.id()).expect("a sample's site has a tally").freed += amount;
        }
    }
}

impl Profiler {
    #[inline(always)]
    pub fn new() -> Self {
        // A new countdown's generation is 0, and must differ from any that it can read.
        let [interval, generation, bytes_to_go] = [0, 1, 0].map(AtomicUsize::new);
        let profile = Lock::new(Rank::Profile, Profile::default());
        Self { interval, generation, bytes_to_go, profile }
    }

    /// `None` lets the interval follow the program's pace.
    pub fn start(&self, interval: Option<usize>) -> Result<()> {
        if let Some(value) = interval.filter(|&interval| interval > MAX_INTERVAL) {
            let (field, rule) = ("interval", "must be at most 2^30");
            return Err(Cause::InvalidField { field, value, rule }.into());
        }
        let (mut profile, first) = (self.profile.lock(), interval.unwrap_or(SAMPLING_INTERVAL));
        (profile.interval, profile.adapts) = (first, interval.is_none());
        (profile.credit, profile.credited_at_ms) = (SAMPLE_BURST, clock::now_ms());
        self.set_interval(&mut profile, first);
        Ok(())
    }

    pub fn stop(&self) {
        let mut profile = self.profile.lock();
        profile.adapts = false;
        self.interval.store(0, Relaxed);
    }

    /// `None` while it takes no samples.
    #[inline(always)]
    pub fn rate(&self) -> Option<Rate> {
        let interval = self.interval.load(Relaxed);
        (interval != 0).then(|| Rate { interval, generation: self.generation.load(Relaxed) })
    }

    /// Goes back to the usual interval, if the program has calmed down.
    pub fn relax(&self) {
        let mut profile = self.profile.lock();
        let usual = profile.interval;
        let is_stretched = profile.adapts && self.interval.load(Relaxed) > usual;
        if is_stretched && profile.earn_credit() >= SAMPLE_BURST / 2 {
            self.set_interval(&mut profile, usual);
        }
    }

    /// For a new block that no bin has counted.
    pub fn count(&self, blocks: &Blocks, block: Address, size: usize) {
        let (Some(Rate { interval, .. }), size) = (self.rate(), size.max(1)) else { return };
        if size >= interval {
            self.sample(blocks, block, size, 1.0);
        } else if (self.bytes_to_go.fetch_sub(size, Relaxed) as isize) < size as isize {
            self.pick(blocks, block, size);
        }
    }

    /// The block stands for `weight` like it. With no memory to note that, the sample is lost.
    #[cold]
    pub fn sample(&self, blocks: &Blocks, block: Address, size: usize, weight: f64) {
        let (Some(site), books) = (Site::of_caller(), &blocks.extents.books) else { return };
        let amount = Amount { blocks: weight, bytes: weight * size as f64 };
        let _ = books.retry(|| {
            blocks.set_state(block, State::Tracked)?;
            let (mut profile, room) = (self.profile.lock(), books.heap.reserve()?);
            if let Some(tally) = profile.tallies.get_mut(site.id()) {
                tally.allocated += amount;
            } else {
                let tally = Tally { site, allocated: amount, freed: Amount::default() };
                profile.tallies.insert(books.heap.reserve()?, site.id(), tally);
            }
            profile.end(block);
            profile.samples.insert(room, block, (site, amount));
            profile.credit -= 1;
            if profile.adapts && profile.earn_credit() <= -SAMPLES_PER_DOUBLING {
                profile.credit = 0;
                let doubled = 2 * self.interval.load(Relaxed);
                self.set_interval(&mut profile, doubled.min(MAX_INTERVAL));
            }
            Ok(())
        });
    }

    /// Counts a tracked block as freed, if it was picked.
    pub fn end(&self, block: Address) {
        self.profile.lock().end(block);
    }

    pub fn end_all(&self) {
        let mut profile = self.profile.lock();
        while let Some((block, _)) = profile.samples.first() {
            profile.end(block);
        }
    }

    /// The interval that was asked for. `None` if the pool has never been profiled.
    pub fn asked_interval(&self) -> Option<usize> {
        Some(self.profile.lock().interval).filter(|&interval| interval > 0)
    }

    /// In order of the sites' ids.
    pub fn tally_after(&self, site: usize) -> Option<Tally> {
        self.profile.lock().tallies.at_least(site + 1).map(|(_, &tally)| tally)
    }

    pub fn raw_lock(&self) -> &RawLock {
        self.profile.raw()
    }

    #[cold]
    fn pick(&self, blocks: &Blocks, block: Address, size: usize) {
        let (mut profile, mut bytes) = (self.profile.lock(), 0);
        while (self.bytes_to_go.load(Relaxed) as isize) < 0 {
            self.bytes_to_go.fetch_add(1 + profile.extents.next_gap(), Relaxed);
            bytes += profile.extents.run;
        }
        drop(profile);
        if bytes > 0 {
            self.sample(blocks, block, size, bytes as f64 / size as f64);
        }
    }

    fn set_interval(&self, profile: &mut Profile, interval: usize) {
        self.bytes_to_go.store(profile.extents.restart(interval, Address::of(self).0), Relaxed);
        self.interval.store(interval, Relaxed);
        self.generation.fetch_add(1, Relaxed);
    }
}
