//! Whether the program fills the memory that it is given.
//!
//! Until that is known, fresh memory has small pages, and the page table shows which of them the
//! program has written to. Such a *probe* that is dense earns credit for some memory in huge pages.
//! If samples of those are not zeros, that earns more. If they are, the next probe decides.

use crate::policy;
use pool_base::sys::huge_pages::{self, HUGE_PAGE, PageTable};
use pool_base::{Address, Range};

/// What is known of how an extent will be used.
#[derive(Clone, Copy, PartialEq)]
pub enum Fill {
    Dense,
    Unknown,
    /// It is asked for as zeros, which are of use where nothing is written.
    Doubtful,
}

/// Fresh memory that would begin new huge pages.
#[derive(Clone, Copy)]
pub struct Opening {
    /// From the first such page to the last.
    pub range: Range,
    /// One in the middle.
    pub middle: Range,
    /// Whether it is part of a block so long that only a stride through it could waste much.
    pub is_long: bool,
}

pub enum Verdict {
    Small,
    Huge,
    HugeButForTheMiddle,
}

/// Memory to look at later, and the fresh KiB of the extent that began it. Empty if there is none.
#[derive(Clone, Copy, Default)]
struct Witness {
    start: Address,
    huge_pages: u32,
    extent_kib: u32,
}

impl Witness {
    fn new(range: Range, fresh: usize) -> Self {
        let narrow = |number| u32::try_from(number).unwrap_or(u32::MAX);
        Self {
            start: range.start,
            huge_pages: narrow(range.len / HUGE_PAGE),
            extent_kib: narrow(fresh >> 10),
        }
    }

    fn range(self) -> Option<Range> {
        (self.huge_pages > 0)
            .then_some(Range { start: self.start, len: self.huge_pages as usize * HUGE_PAGE })
    }
}

#[derive(Default)]
pub struct Evidence {
    /// Bytes of unknown use that may still go into huge pages.
    credit: isize,
    /// Fresh bytes since a probe was last left sparse.
    dense_run: usize,
    /// As many of those as are known to be used. They are staked on one long block.
    proven: usize,
    /// Oldest first. One that is sparse gets a second look, since a program may fill it late.
    probes: [Witness; 2],
    /// What was last given huge pages.
    bought: Witness,
    /// Whether samples have spoken for the program. They do not if it fills its memory with zeros.
    trusts_samples: bool,
}

impl Evidence {
    /// For a pool that has shrunk, and may grow differently next time.
    pub fn expire(&mut self) {
        (self.credit, self.dense_run, self.proven) = (self.credit.min(0), 0, 0);
    }

    /// Notes that `fresh` bytes come into use within pages that have been decided on.
    pub fn note(&mut self, fresh: usize, fill: Fill, is_in_huge: bool) {
        self.dense_run += fresh;
        if fill == Fill::Dense {
            self.proven += fresh;
            let earned = (fresh / policy::DENSE_PER_GUESS) as isize;
            self.credit += if self.credit < HUGE_PAGE as isize { earned } else { 0 };
        } else if is_in_huge {
            // A long block is a stake, and leaves no debt.
            self.credit -= (fresh as isize).min(self.credit.max(HUGE_PAGE as isize));
        }
    }

    /// The same for bytes that begin new ones.
    pub fn judge(&mut self, fresh: usize, fill: Fill, opening: Opening) -> Verdict {
        let cost = if fill == Fill::Dense { 0 } else { fresh as isize };
        if opening.is_long || self.credit < cost {
            self.review();
        }
        let may_stake = opening.is_long && fill == Fill::Unknown;
        let is_earned =
            self.credit >= cost || may_stake && std::mem::take(&mut self.proven) >= fresh;
        self.note(fresh, fill, is_earned);
        if is_earned {
            self.bought = Witness::new(opening.range, fresh);
        }
        if is_earned && (!opening.is_long || self.trusts_samples) {
            return Verdict::Huge;
        }
        let [oldest, newest] = self.probes;
        self.probes = [newest, Witness::new(opening.middle, fresh)];
        oldest.range().inspect(|_| self.expire());
        if is_earned { Verdict::HugeButForTheMiddle } else { Verdict::Small }
    }

    /// Also for a caller that is about to move pages which may be witnesses.
    #[inline(never)]
    pub fn review(&mut self) {
        let bought = std::mem::take(&mut self.bought);
        if let Some(range) = bought.range() {
            let (samples, slack) = (policy::DENSITY_SAMPLES, policy::UNUSED_IN_DENSITY_SAMPLES);
            self.trusts_samples = huge_pages::has_data_throughout(range, samples, slack);
            if self.trusts_samples {
                self.probes = Default::default();
                return self.earn(bought);
            }
        }
        let has_probe = self.probes.iter().any(|probe| probe.range().is_some());
        let Some(Ok(table)) = has_probe.then(PageTable::open) else { return };
        for index in 0..self.probes.len() {
            if self.probes[index].range().is_some_and(|range| is_dense(&table, range)) {
                let probe = std::mem::take(&mut self.probes[index]);
                self.earn(probe);
            }
        }
    }

    fn earn(&mut self, witness: Witness) {
        let (least, usual) = policy::HUGE_CREDIT.into_inner();
        let credit = (self.dense_run.clamp(least, usual))
            .max(self.dense_run / policy::DENSE_PER_GUESS)
            .max(policy::BLOCKS_PER_PROBE * ((witness.extent_kib as usize) << 10));
        (self.credit, self.proven) = (self.credit.max(credit as isize), self.dense_run);
    }
}

pub fn is_dense(table: &PageTable, range: Range) -> bool {
    table.is_written(range, range.len / policy::DENSITY_SAMPLES * policy::UNUSED_IN_DENSITY_SAMPLES)
}
