//! Divides a provider's one buffer or file among its allocations.

use super::Outcome;
use nix::errno::Errno;
use pool_base::{Bytes, Range, Ranges, Search, library_heap};
use pool_error::NativeError;

pub struct Space {
    whole: Range,
    /// Empty until the first allocation.
    ranges: Ranges<(), ()>,
}

impl Space {
    pub fn new(whole: Range) -> Self {
        Self { whole, ranges: Ranges::new() }
    }

    /// `what` is the word for the space, in a message.
    pub fn take(&mut self, len: usize, alignment: usize, what: &str) -> Outcome<Range> {
        let Self { whole, ranges } = self;
        library_heap::grow_for(|heap| {
            if ranges.last().is_none() {
                ranges.prepare(heap)?;
                ranges.add(heap, (), *whole);
            }
            ranges.prepare(heap)
        })?;
        let fit = |search| ranges.best_fit(len, alignment, search);
        let Some((hole, range)) = fit(Search::Quick).or_else(|| fit(Search::Exhaustive)) else {
            let largest = Bytes(ranges.largest_hole().map_or(0, |hole| hole.range().len));
            let cause = format_args!(
                "the {what} of {} has at most {largest} left in one piece",
                Bytes(whole.len)
            );
            return Err(NativeError::with_errno(cause, Errno::ENOMEM));
        };
        ranges.carve(hole, range, ());
        Ok(range)
    }

    /// Takes back one allocation, or several that lie side by side.
    pub fn give_back(&mut self, range: Range) {
        let mut next = range.start;
        while next < range.end() {
            let span = self.ranges.find(next).expect("a source is given only its own allocations");
            next = span.range().end();
            library_heap::with(|heap| self.ranges.release(heap, span));
        }
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        library_heap::with(|heap| self.ranges.clear(heap));
    }
}
