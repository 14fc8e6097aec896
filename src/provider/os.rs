//! Ordinary memory from the kernel.

use super::{Grant, Outcome, Source, Traits};
use crate::base::{Address, MIB, Range};
use crate::error::{Code, NativeError};
use crate::sys::memory;
use nix::errno::Errno;

const HUGE_PAGE: usize = 2 * MIB;
/// A pool's first chunk is smaller, so a small pool never pays for a whole huge page.
const HUGE_PAGES_FROM: usize = 2 * HUGE_PAGE;

pub struct Os;

impl Source for Os {
    fn traits(&self) -> Traits {
        Traits { host_accessible: true, anonymous: true, purges: true, ..Traits::plain() }
    }

    fn allocate(&self, len: usize, alignment: usize) -> Outcome<Grant> {
        let huge = len >= HUGE_PAGES_FROM;
        let range = if huge && alignment < HUGE_PAGE {
            map_aligned(len, HUGE_PAGE).or_else(|_| map_aligned(len, alignment))
        } else {
            map_aligned(len, alignment)
        };
        let range = range.map_err(|errno| {
            let way_out = "; check ulimit -v, vm.overcommit_memory and vm.max_map_count";
            NativeError::system("mmap", errno, if errno == Errno::ENOMEM { way_out } else { "" })
        })?;
        memory::wish_huge_pages(range.start.0, len, huge);
        Ok(Grant { range, dirty: 0 })
    }

    fn free(&self, range: Range) -> Outcome {
        // SAFETY: a source is given only its own allocations, once they are unused.
        unsafe { memory::unmap(range.start.0, range.len) }
            .map_err(|errno| NativeError::system("munmap", errno, ""))
    }

    fn purge(&self, range: Range) -> Outcome {
        // SAFETY: a source is given only unused parts of its own allocations.
        unsafe { memory::discard(range.start.0, range.len) }.map_err(|errno| {
            let native = NativeError::system("madvise(MADV_DONTNEED)", errno, "");
            // That is how pages locked by mlockall answer, and they are as good as ever.
            if errno == Errno::EINVAL {
                NativeError { result: Code::NotSupported, ..native }
            } else {
                native
            }
        })
    }

    /// Left to itself, khugepaged fills the gaps again to make huge pages.
    fn note_sparse(&self, allocation: Range, sparse: bool) {
        if allocation.len >= HUGE_PAGES_FROM {
            memory::wish_huge_pages(allocation.start.0, allocation.len, !sparse);
        }
    }
}

/// Maps enough to hold an aligned range, and unmaps what lies around it.
fn map_aligned(len: usize, alignment: usize) -> nix::Result<Range> {
    let padded = len + alignment.saturating_sub(memory::page_size());
    let mapped = Range { start: Address(memory::map(padded)?), len: padded };
    let kept = Range { start: mapped.start + mapped.start.padding_to(alignment), len };
    let mut left = mapped;
    for margin in
        [Range::between(kept.end(), mapped.end()), Range::between(mapped.start, kept.start)]
    {
        if margin.len > 0 {
            // SAFETY: both ranges are parts of the mapping above, which nobody has seen yet.
            unsafe {
                memory::unmap(margin.start.0, margin.len)
                    .inspect_err(|_| _ = memory::unmap(left.start.0, left.len))?
            };
        }
        left = Range::between(mapped.start, kept.end());
    }
    Ok(kept)
}
