//! Divides a provider's one buffer or file among its allocations.

use super::Outcome;
use nix::errno::Errno;
use pool_base::records::{Ranges, Search, library_heap};
use pool_base::{Address, Bytes, Range};
use pool_error::NativeError;

pub struct Space {
    whole: Range,
    /// Empty until the first allocation.
    ranges: Ranges<(), ()>,
}

impl Space {
    pub fn new(whole: Range) -> Self {
        Self { whole, ranges: Ranges::default() }
    }

    /// `what` is the word for the space, in a message.
    pub fn take(&mut self, len: usize, alignment: usize, what: &str) -> Outcome<Range> {
        let Self { whole, ranges } = self;
        let spares = library_heap::grow_for(|heap| {
            if ranges.last().is_none() {
                let room = (heap.reserve()?, ranges.spares(heap)?);
                ranges.add_region(room, *whole, ());
            }
            ranges.spares(heap)
        })?;
        for search in [Search::Quick, Search::Exhaustive] {
            if let Some(mut hole) = ranges.best_fit(len, alignment, search) {
                let range = hole.range().fit(len, alignment).expect("it was chosen for that");
                hole.carve(spares, range, ());
                return Ok(range);
            }
        }
        ranges.restock(spares);
        let largest = Bytes(ranges.largest_hole().map_or(0, |hole| hole.range().len));
        let cause = format_args!(
            "the {what} of {} has at most {largest} left in one piece",
            Bytes(whole.len)
        );
        Err(NativeError::with_errno(cause, Errno::ENOMEM))
    }

    /// Makes two allocations of the one that holds `boundary`.
    pub fn divide_at(&mut self, boundary: Address) -> Outcome {
        let spares = library_heap::grow_for(|heap| self.ranges.spares(heap))?;
        let mut span = self.ranges.find_mut(boundary).expect("it is in an allocation");
        match boundary - span.range().start {
            0 => self.ranges.restock(spares),
            len => span.divide(spares, len),
        }
        Ok(())
    }

    /// Takes back one allocation, or several that lie side by side.
    pub fn give_back(&mut self, range: Range) {
        let mut next = range.start;
        while next < range.end() {
            let mut span =
                self.ranges.find_mut(next).expect("a source is given only its own allocations");
            next = span.range().end();
            span.release();
        }
    }
}
