//! When free memory goes back to the provider: on request, or once it has been idle.

use super::Pool;
use crate::cache::Scope;
use crate::observe::Watcher;
use crate::policy::{DECAY_PERIOD_MS, IDLE_ALLOWED};
use pool_base::sync::Ordering::Relaxed;
use pool_base::sys::{clock, tls};
use pool_error::Result;

impl Pool {
    pub fn trim(&self, keep: usize) -> Result<()> {
        self.check_usable()?;
        let (blocks, extents) = (&self.blocks, &self.blocks.extents);
        let reclaimed = self.streams.fence_all(blocks).and(self.streams.reclaim(blocks, None));
        self.end_quarantine();
        blocks.caches.collect(Scope::Trim, extents);
        let excess =
            if keep == 0 { usize::MAX } else { extents.totals().spare().saturating_sub(keep) };
        let shed = extents.shed(excess, true);
        extents.set_watermark(0);
        // This call's own failure comes first. An earlier one then waits for the next call.
        reclaimed.and(shed)?;
        self.watcher.as_deref().map_or(Ok(()), Watcher::take_finding)?;
        self.health().take_unreported()
    }

    /// Gives back idle memory, if a period has passed and no other thread has noticed.
    pub(super) fn decay_if_due(&self) -> Result<()> {
        let (now, due) = (clock::now_ms(), self.next_decay_ms.load(Relaxed));
        let next = now + DECAY_PERIOD_MS;
        let is_mine =
            now >= due && self.next_decay_ms.compare_exchange(due, next, Relaxed, Relaxed).is_ok();
        if is_mine { self.decay() } else { Ok(()) }
    }

    /// The same before an extent is placed, unless the call is on a stream and so must not wait.
    pub(super) fn decay_in_allocation(&self) {
        if !tls::KEEPS_MEMORY.is_raised() {
            self.health().defer(self.decay_if_due());
        }
    }

    #[cold]
    #[inline(never)]
    fn decay(&self) -> Result<()> {
        let extents = &self.blocks.extents;
        let reclaimed = self.streams.reclaim(&self.blocks, None);
        self.blocks.caches.collect(Scope::Decay, extents);
        extents.set_watermark(0);
        self.profiler.relax();
        let excess = extents.take_idle_bytes().saturating_sub(IDLE_ALLOWED);
        reclaimed.and(if excess > 0 { extents.shed(excess, false) } else { Ok(()) })
    }
}
