//! A buffer that the caller already has.

use super::{Grant, Outcome, Source, Traits};
use crate::base::{Bytes, Range, Ranges, Search, library_heap};
use crate::error::NativeError;
use crate::sys::lock::{Lock, Rank, RawLock};
use nix::errno::Errno;

pub struct Fixed {
    buffer: Range,
    traits: Traits,
    /// Empty until the first allocation.
    ranges: Lock<Ranges<(), ()>>,
}

impl Fixed {
    /// `traits` says what the memory is like. `None` if the buffer has no aligned block.
    pub fn new(buffer: Range, traits: Traits) -> Option<Self> {
        let buffer = buffer.whole_units(traits.min_alignment)?;
        let traits = Traits {
            granularity: traits.min_alignment,
            capacity: Some(buffer.len),
            joins: true,
            ..traits
        };
        Some(Self { buffer, traits, ranges: Lock::new(Rank::Provider, Ranges::new()) })
    }
}

impl Source for Fixed {
    fn traits(&self) -> Traits {
        self.traits
    }

    fn allocate(&self, len: usize, alignment: usize) -> Outcome<Grant> {
        let mut ranges = self.ranges.lock();
        let prepared = library_heap::grow_for(|heap| {
            if ranges.last().is_none() {
                ranges.prepare(heap)?;
                ranges.add(heap, (), self.buffer);
            }
            ranges.prepare(heap)
        });
        prepared.map_err(|errno| NativeError::system("mmap for its bookkeeping", errno, ""))?;
        let Some((hole, range)) = ranges.best_fit(len, alignment, Search::Exhaustive) else {
            let (size, largest) = (
                Bytes(self.buffer.len),
                Bytes(ranges.largest_hole().map_or(0, |hole| hole.range().len)),
            );
            let cause =
                format_args!("the buffer of {size} has at most {largest} left in one piece");
            return Err(NativeError::system(cause, Errno::ENOMEM, ""));
        };
        ranges.carve(hole, range, ());
        Ok(Grant { range, dirty: len })
    }

    fn free(&self, range: Range) -> Outcome {
        let mut ranges = self.ranges.lock();
        let mut next = range.start;
        while next < range.end() {
            let span = ranges.find(next).expect("a source is given only its own allocations");
            next = span.range().end();
            library_heap::with(|heap| ranges.release(heap, span));
        }
        Ok(())
    }

    fn raw_lock(&self) -> Option<&RawLock> {
        Some(self.ranges.raw())
    }

    fn close(&self) {
        let mut ranges = self.ranges.lock();
        library_heap::with(|heap| ranges.clear(heap));
    }
}
