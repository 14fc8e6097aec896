//! Whether the program fills the memory that it is given.
//!
//! Until that is known, fresh memory has small pages, and the page table shows which of them the
//! program has written to. Such a *probe* that is dense earns credit for some memory in huge pages.
//! If samples of those are not zeros, that earns more. If they are, the next probe decides.

use crate::policy;
use pool_base::sys::huge_pages::{self, HUGE_PAGE, PageTable};
use pool_base::{Address, Range};
use std::mem::take;

/// What is known of how an extent will be used.
#[derive(Clone, Copy, PartialEq)]
pub enum Fill {
    Dense,
    Unknown,
    /// A slab of larger blocks. If it is filled, that is over the time that several others are made in.
    Gradual,
    /// It is asked for as zeros, which are of use where nothing is written.
    Doubtful,
}

/// Fresh memory that would begin new huge pages.
#[derive(Clone, Copy)]
pub struct Opening {
    /// From the first such page to the last.
    pub range: Range,
    /// Where the extent starts, which the program has not seen yet.
    pub unseen_from: Address,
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

#[derive(Default, PartialEq)]
enum Samples {
    Dense,
    #[default]
    NotDense,
    /// The program may fill its memory with zeros, and then only probes can tell.
    AllZeros,
}

#[derive(Default)]
pub struct Evidence {
    /// Bytes of unknown use that may still go into huge pages.
    credit: isize,
    /// Fresh bytes since a probe was last left sparse.
    dense_run: usize,
    /// As many of those as are known to be used. They are staked on one long block.
    proven: usize,
    /// A long block may be this many KiB in any case, since the last one was filled.
    next_long_kib: u32,
    /// Oldest first. That one gets more looks, since slabs and programs may be filled late.
    probes: [Witness; 2],
    /// What has been given huge pages since the last review, or the last run of that.
    bought: Witness,
    /// The same for the review before.
    bought_before: Witness,
    last_samples: Samples,
    /// Dense probes that will earn nothing, since the program leaves other memory unused beside them.
    doubt: u8,
    /// Probes in a row that were left sparse.
    sparse_probes: u8,
    /// Reviews since the last dense probe that found the older one nearly empty.
    empty_probes: u8,
}

impl Evidence {
    /// For a pool that has shrunk, and may grow differently next time.
    pub fn expire(&mut self) {
        (self.credit, self.dense_run, self.proven) = (self.credit.min(0), 0, 0);
        self.next_long_kib = 0;
    }

    /// Whether fresh memory is likely to go on having small pages, so that its untouched parts are free.
    pub fn has_given_up(&self) -> bool {
        self.sparse_probes >= policy::SPARSE_PROBES_TO_GIVE_UP
            || self.empty_probes >= policy::EMPTY_PROBES_TO_GIVE_UP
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
            self.review(opening.unseen_from, fill);
        }
        let is_earned = self.credit >= cost || opening.is_long && self.stake(fresh, fill);
        self.note(fresh, fill, is_earned);
        if is_earned {
            let goes_on = |run: &Range| !opening.is_long && run.end() == opening.range.start;
            let start = self.bought.range().filter(goes_on).unwrap_or(opening.range).start;
            self.bought = Witness::new(Range::between(start, opening.range.end()), fresh);
        }
        if is_earned && (!opening.is_long || self.last_samples == Samples::Dense) {
            return Verdict::Huge;
        }
        let [oldest, newest] = self.probes;
        let is_due =
            self.sparse_probes % policy::PROBES_OF_PATIENCE == policy::PROBES_OF_PATIENCE - 1;
        let kept = if oldest.range().is_some() && !is_due { oldest } else { newest };
        self.probes = [kept, Witness::new(opening.middle, fresh)];
        if oldest.range().is_some() {
            self.sparse_probes = self.sparse_probes.checked_add(1).unwrap_or(u8::MAX / 2 + 1);
            self.add_doubt(if self.last_samples == Samples::AllZeros { HUGE_PAGE / 4 } else { 0 });
        }
        if is_earned { Verdict::HugeButForTheMiddle } else { Verdict::Small }
    }

    /// Also for a caller that is about to move pages which may be witnesses.
    #[inline(never)]
    pub fn review(&mut self, unseen_from: Address, fill: Fill) {
        let (samples, slack) = (policy::DENSITY_SAMPLES, policy::UNUSED_IN_DENSITY_SAMPLES);
        let (bought, before) = (take(&mut self.bought), take(&mut self.bought_before));
        if let Some(mut range) = bought.range() {
            if range.contains(unseen_from) && unseen_from - range.start >= HUGE_PAGE / 4 {
                range.len = unseen_from - range.start;
            }
            let count_zeros = |range| huge_pages::count_zero_pages(range, samples);
            let zeros = count_zeros(range);
            // Such slabs are judged a review late, unless they are plainly sparse.
            let may_be_filling =
                fill == Fill::Gradual && (slack + 1..=samples / 2).contains(&zeros);
            if zeros <= slack
                || may_be_filling && before.range().is_none_or(|it| count_zeros(it) <= slack + 1)
            {
                (self.last_samples, self.probes) = (Samples::Dense, Default::default());
                (self.sparse_probes, self.bought_before) = (0, bought);
                return self.earn(bought);
            } else if zeros < samples {
                self.last_samples = Samples::NotDense;
                self.add_doubt(range.len / samples * (zeros - slack));
            } else {
                self.last_samples = Samples::AllZeros;
            }
        }
        let has_probe = self.probes.iter().any(|probe| probe.range().is_some());
        let Some(Ok(table)) = has_probe.then(PageTable::open) else { return };
        let is_empty = |range: Range| !table.is_written(range, range.len - range.len / 4);
        if !self.has_given_up() && self.probes[0].range().is_some_and(is_empty) {
            self.empty_probes += 1;
        }
        for index in 0..self.probes.len() {
            if self.probes[index].range().is_some_and(|range| is_dense(&table, range)) {
                let probe = take(&mut self.probes[index]);
                (self.sparse_probes, self.empty_probes) = (0, 0);
                match self.doubt.checked_sub(1) {
                    Some(less) => self.doubt = less,
                    None => self.earn(probe),
                }
            }
        }
    }

    /// Whether a long block may have huge pages. The next has them only once this one is seen filled.
    fn stake(&mut self, fresh: usize, fill: Fill) -> bool {
        let like_last = (take(&mut self.next_long_kib) as usize) << 10;
        let proven = take(&mut self.proven);
        fresh <= like_last || fill == Fill::Unknown && fresh <= proven
    }

    /// For bytes that a guess has wasted, or would have.
    fn add_doubt(&mut self, wasted: usize) {
        let probes = wasted * policy::DENSE_PER_GUESS / HUGE_PAGE;
        self.doubt = (usize::from(self.doubt) + probes).min(policy::MOST_DOUBT) as u8;
        self.expire();
    }

    fn earn(&mut self, witness: Witness) {
        let (least, usual) = policy::HUGE_CREDIT.into_inner();
        let credit =
            self.dense_run.clamp(least, usual).max(self.dense_run / policy::DENSE_PER_GUESS);
        (self.credit, self.proven) = (self.credit.max(credit as isize), self.dense_run);
        self.next_long_kib = witness.extent_kib.saturating_mul(policy::LONG_BLOCK_GROWTH);
    }
}

pub fn is_dense(table: &PageTable, range: Range) -> bool {
    table.is_written(range, range.len / policy::DENSITY_SAMPLES * policy::UNUSED_IN_DENSITY_SAMPLES)
}
