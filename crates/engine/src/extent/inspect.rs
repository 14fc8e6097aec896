//! What can be asked about the extents, without changing them.

use super::arena::Extent;
use super::{Extents, State, Usage};
use pool_base::{Address, Range};

/// The blocks of slabs are not among these.
#[derive(Clone, Copy, Default)]
pub struct Census {
    pub live_blocks: usize,
    pub live_bytes: usize,
    pub pending_bytes: usize,
    pub held: usize,
    pub peak_held: usize,
    /// The longest run that is free and backed.
    pub largest_free: usize,
}

/// An extent that is in use, or as much of a hole as is all backed or all absent.
#[derive(Clone, Copy)]
pub struct Part {
    pub chunk: Range,
    pub range: Range,
    pub usage: Option<Usage>,
    pub is_backed: bool,
}

impl Part {
    fn of(extent: &Extent, from: Address) -> Self {
        let (chunk, usage, whole) = (extent.region().data(), extent.usage(), extent.range());
        let rest = Range::between(from.max(whole.start), whole.end());
        let (range, is_backed) = match (usage, chunk.first_absent_run(rest)) {
            (Some(_), _) => (whole, true),
            (None, None) => (rest, true),
            (None, Some(run)) if run.start > rest.start => {
                (Range::between(rest.start, run.start), true)
            }
            (None, Some(run)) => (Range::between(rest.start, run.end().min(rest.end())), false),
        };
        Self { chunk: chunk.range(), range, usage, is_backed }
    }
}

impl Extents {
    pub fn held(&self) -> usize {
        self.arena.lock().accounts.held()
    }

    /// Bytes of every extent that is not a hole.
    pub fn used(&self) -> usize {
        self.arena.lock().accounts.used()
    }

    /// Backed bytes in holes.
    pub fn spare(&self) -> usize {
        self.arena.lock().accounts.spare()
    }

    /// With no scan. Purged addresses are no use to a pool that cannot back them.
    pub fn largest_hole(&self) -> usize {
        let arena = self.arena.lock();
        let largest = arena.extents().largest_hole();
        largest.map_or(0, |hole| hole.range().len).min(arena.accounts.spare())
    }

    /// Whether `address` is inside a block that another pool has handed to the program.
    pub fn is_in_a_block(&self, address: Address) -> bool {
        let (depth, _) = self.arena.lock().edit(address).chunk().key();
        depth > 0 && !self.provider.traits.is_near
    }

    /// The part that holds `from`, or else the next one.
    pub fn part_from(&self, from: Address) -> Option<Part> {
        self.arena.lock().extents().iter_from(from).next().map(|extent| Part::of(extent, from))
    }

    pub fn census(&self) -> Census {
        let arena = self.arena.lock();
        let (held, peak_held) = (arena.accounts.held(), arena.accounts.peak_held());
        let mut census = Census { held, peak_held, ..Census::default() };
        for extent in arena.extents().iter_from(Address(0)) {
            let mut from = extent.range().start;
            while from < extent.range().end() {
                let Part { range, usage, is_backed, .. } = Part::of(extent, from);
                match usage {
                    Some(Usage::Block { state: State::Pending, .. }) => {
                        census.pending_bytes += range.len;
                    }
                    Some(Usage::Block { .. } | Usage::Loan) => {
                        census.live_blocks += 1;
                        census.live_bytes += range.len;
                    }
                    None if is_backed => census.largest_free = census.largest_free.max(range.len),
                    _ => {}
                }
                from = range.end();
            }
        }
        census
    }
}
