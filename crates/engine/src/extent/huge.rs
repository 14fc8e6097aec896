//! Huge pages, for memory that the program fills.
//!
//! One touched byte makes all of a huge page resident, so a pool asks for them only on evidence. It
//! leaves a part of its fresh memory in small pages, as a *probe*. If the program fills that, the
//! pool has credit for some more in huge ones. What turns out dense later is collapsed into them.

use super::Extents;
use super::arena::{Arena, Edit};
use super::chunk::Chunk;
use crate::policy;
use pool_base::sys::huge_pages::{self, HUGE_PAGE, PageTable};
use pool_base::sys::memory;
use pool_base::{Address, Range, bitmap};
use pool_provider::{HugePages, Provider};
use std::num::NonZeroUsize;

/// A chunk is up to 64 of these, each a whole number of huge pages, with advice of its own. More
/// would let a large heap use up the process's mappings.
#[derive(Clone, Copy, Default)]
pub struct Sections {
    /// Of a section's length, or 0 if the chunk has none.
    shift: u8,
    /// A bit for each that may have huge pages.
    huge: u64,
}

impl Sections {
    pub fn new(len: usize, kind: HugePages) -> Self {
        let shift = len.div_ceil(64).next_power_of_two().max(HUGE_PAGE).ilog2() as u8;
        match kind {
            HugePages::Always => Self { shift, huge: bitmap::run(0, len.div_ceil(1 << shift)) },
            HugePages::Earned if len > policy::FIRST_CHUNK => Self { shift, huge: 0 },
            _ => Self::default(),
        }
    }
}

impl Chunk {
    /// Gives it the advice that it came with, and returns the sections that go with that.
    pub fn reset_advice(&self, provider: &Provider) -> Sections {
        let first = Sections::new(self.range().len, provider.traits.huge_pages);
        if self.sections.huge != first.huge {
            provider.source().advise_huge_pages(self.range(), first.huge != 0);
        }
        first
    }

    fn sections_under(&self, part: Range) -> u64 {
        let index = |address| (address - self.range().start) >> self.sections.shift;
        let (first, last) = (index(part.start), index(part.start + (part.len - 1)));
        if self.sections.shift == 0 { 0 } else { bitmap::run(first, last + 1 - first) }
    }

    fn range_of_sections(&self, indices: std::ops::Range<usize>) -> Range {
        let at =
            |index: usize| self.range().start + self.range().len.min(index << self.sections.shift);
        Range::between(at(indices.start), at(indices.end))
    }

    fn section(&self, index: usize) -> Range {
        self.range_of_sections(index..index + 1)
    }

    /// Those under `part` that have no page yet, and would get small ones.
    fn blank_sections(&self, part: Range) -> u64 {
        let small = indices(self.sections_under(part) & !self.sections.huge);
        let blank = small.filter(|&index| self.resident_at_most(self.section(index)) == 0);
        blank.fold(0, |all, index| all | 1 << index)
    }
}

fn indices(bits: u64) -> impl Iterator<Item = usize> {
    let rests = std::iter::successors(Some(bits), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros() as usize)
}

#[derive(Clone, Copy)]
struct Probe {
    range: Range,
    /// The fresh bytes of the extent that began it.
    extent_len: NonZeroUsize,
}

#[derive(Default)]
pub struct Evidence {
    /// Bytes of unknown use that may still go into huge pages.
    credit: isize,
    /// Fresh bytes since a probe was last left sparse.
    dense_run: usize,
    /// Oldest first. One that is sparse gets a second look, since a program may fill it late.
    probes: [Option<Probe>; 2],
    /// Where the search for dense sections goes on, and what is left to collapse of the last.
    search_from: Address,
    to_collapse: Range,
}

impl Evidence {
    /// For a pool that has shrunk, and may grow differently next time.
    pub fn expire(&mut self) {
        (self.credit, self.dense_run) = (self.credit.min(0), 0);
    }

    /// Which sections should have huge pages, now that `fresh` bytes of `place` come into use.
    fn judge(&mut self, chunk: &Chunk, place: Range, fresh: usize, is_dense: bool) -> u64 {
        let cost = if is_dense { 0 } else { fresh as isize };
        if is_dense && self.credit < HUGE_PAGE as isize {
            self.credit += (fresh / policy::DENSE_PER_GUESS) as isize;
        }
        self.dense_run += fresh;
        let blank = chunk.blank_sections(place);
        if blank == 0 || !huge_pages::are_enabled() {
            let is_in_huge = chunk.sections_under(place) & chunk.sections.huge != 0;
            self.credit -= if is_in_huge { cost } else { 0 };
            return 0;
        }
        // A long block is its own probe, for the next one.
        let is_long = blank.count_ones() >= policy::SECTIONS_OF_LONG_BLOCK;
        if is_long || self.credit < cost {
            self.review_probes();
        }
        let is_earned = self.credit >= cost;
        self.credit -= if is_earned { cost } else { 0 };
        if is_earned && !is_long {
            return blank;
        }
        let middle = indices(blank).nth((blank.count_ones() as usize - 1) / 2).unwrap_or_default();
        let range = chunk.section(middle);
        let [oldest, newest] = self.probes;
        self.probes =
            [newest, NonZeroUsize::new(fresh).map(|extent_len| Probe { range, extent_len })];
        if oldest.is_some() {
            self.expire();
        }
        if is_earned { blank & !(1 << middle) } else { 0 }
    }

    #[inline(never)]
    fn review_probes(&mut self) {
        let Some(Ok(table)) = self.probes.iter().any(Option::is_some).then(PageTable::open) else {
            return;
        };
        for slot in &mut self.probes {
            if let Some(probe) = slot.take_if(|probe| is_dense(&table, probe.range)) {
                let (least, usual) = policy::HUGE_CREDIT.into_inner();
                let credit = (self.dense_run.clamp(least, usual))
                    .max(self.dense_run / policy::DENSE_PER_GUESS)
                    .max(policy::BLOCKS_PER_PROBE * probe.extent_len.get());
                self.credit = self.credit.max(credit as isize);
            }
        }
    }
}

fn is_dense(table: &PageTable, range: Range) -> bool {
    table.is_written(range, range.len / policy::DENSE_PER_GUESS)
}

/// What a step of the search for dense sections has come to.
#[derive(PartialEq)]
pub enum Search {
    Collapsed,
    GoesOn,
    Ended,
}

impl Extents {
    /// Hears that `fresh` bytes of `place`, in that extent's chunk, are about to be used for the
    /// first time since they were mapped or purged.
    #[inline(always)]
    pub(super) fn note_fresh(&self, at: &mut Edit<'_>, place: Range, fresh: usize, is_dense: bool) {
        let (chunk, accounts) = at.chunk_and_accounts();
        accounts.note_fresh(fresh);
        if chunk.sections.shift != 0 {
            self.earn_huge_pages(chunk, &mut accounts.evidence, place, (fresh, is_dense));
        }
    }

    #[inline(never)]
    fn earn_huge_pages(
        &self,
        chunk: &mut Chunk,
        evidence: &mut Evidence,
        place: Range,
        (fresh, is_dense): (usize, bool),
    ) {
        let earned = match self.provider.traits.huge_pages {
            HugePages::Always => chunk.blank_sections(place),
            _ => evidence.judge(chunk, place, fresh, is_dense),
        };
        // Advice divides a mapping. Parts that were divided before its first page can never be one
        // again, which `mremap` needs.
        let is_remappable = chunk.touched_bytes() == 0 && place.len >= policy::REMAPPED_FROM;
        let probe = evidence.probes[1].map(|probe| probe.range.start);
        if let Some(probe) = probe.filter(|&at| earned != 0 && is_remappable && place.contains(at))
        {
            let _ = memory::populate(probe.0, memory::page_size());
        }
        self.advise(chunk, earned, true);
    }

    /// Before pages of `part` are dropped. Or khugepaged, or the next touch, would bring all back.
    pub(super) fn keep_small(&self, chunk: &mut Chunk, part: Range) {
        self.advise(chunk, chunk.sections_under(part) & chunk.sections.huge, false);
    }

    /// Takes the search for dense sections in small pages a step on, and collapses up to `pages`
    /// huge pages of one. A kernel that cannot do that leaves it to khugepaged.
    pub fn search_for_dense(&self, pages: usize) -> Search {
        let mut arena = self.arena.lock();
        if arena.accounts.evidence.to_collapse.len == 0 {
            match self.find_dense(&mut arena) {
                Ok(section) => arena.accounts.evidence.to_collapse = section,
                Err(outcome) => return outcome,
            }
        }
        let rest = &mut arena.accounts.evidence.to_collapse;
        let step = Range { len: rest.len.min(pages * HUGE_PAGE), ..*rest };
        *rest = Range::between(step.end(), rest.end());
        // It may have been given back since. If it is purged from now on, the kernel refuses.
        let is_ours = arena.extents().find(step.start).is_some();
        drop(arena);
        let _ = is_ours.then(|| huge_pages::collapse(step));
        Search::Collapsed
    }

    fn find_dense(&self, arena: &mut Arena) -> Result<Range, Search> {
        let mut table = None;
        for _ in 0..policy::SECTIONS_PER_SEARCH {
            let from = std::mem::take(&mut arena.accounts.evidence.search_from);
            let next = arena.extents().iter_from(from).next().ok_or(Search::Ended)?;
            let (from, chunk) = (from.max(next.range().start), next.region().data());
            let small = chunk.sections_under(Range::between(from, chunk.range().end()));
            let mut sections = indices(small & !chunk.sections.huge).map(|at| chunk.section(at));
            let section = sections.find(|&section| chunk.resident_at_most(section) == section.len);
            let end = section.unwrap_or(chunk.range()).end();
            arena.accounts.evidence.search_from = end;
            let Some(section) = section else { continue };
            let open = || huge_pages::are_enabled().then(PageTable::open)?.ok();
            table = table.or_else(open);
            let mut first = arena.edit(section.start);
            let is_hole = first.usage().is_none() && first.range().covers(section);
            if !is_hole && is_dense(table.as_ref().ok_or(Search::Ended)?, section) {
                let chunk = first.chunk();
                self.advise(chunk, chunk.sections_under(section), true);
                return Ok(section);
            }
        }
        Err(Search::GoesOn)
    }

    fn advise(&self, chunk: &mut Chunk, sections: u64, are_wanted: bool) {
        for run in bitmap::runs(&[sections], 0..64, true) {
            self.provider.source().advise_huge_pages(chunk.range_of_sections(run), are_wanted);
        }
        let huge = &mut chunk.sections.huge;
        *huge = if are_wanted { *huge | sections } else { *huge & !sections };
    }
}
