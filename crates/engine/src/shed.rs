//! Gives free memory back to the provider: on request, under pressure, or once it has been idle.

use super::Pool;
use super::arena::Usage;
use super::atlas;
use super::chunk::Chunk;
use super::collect::Reach;
use super::room::Locked;
use pool_base::sys::{clock, tls};
use pool_base::{Address, KIB, MIB, Range, Ref};
use pool_error::thread::report;
use pool_error::{Code, Error, Result};
use std::sync::atomic::Ordering::Relaxed;

/// Memory goes back when it has been spare for a whole period. A shorter one would purge between
/// the phases of a program that takes the memory again at once.
pub const TICK_MS: u64 = 1000;
/// Idle memory that is kept all the same, so that a quiet pool does not purge and fault in turn.
const IDLE_ALLOWED: usize = 2 * MIB;
/// No smaller hole holds a page.
const MIN_PURGE: usize = 4 * KIB;

impl Pool {
    pub fn trim(&self, keep: usize) -> Result<()> {
        self.pass_gate()?;
        let reclaimed = self.fence_all().and(self.reclaim(None));
        self.end_quarantine();
        self.collect(Reach::Trim);
        let excess = if keep == 0 {
            usize::MAX
        } else {
            self.arena.lock().spare_bytes().saturating_sub(keep)
        };
        let shed = self.shed(excess, true);
        let mut arena = self.arena.lock();
        arena.set_watermark(0);
        // This call's own failure comes first. An earlier one then waits for the next call.
        reclaimed.and(shed)?;
        arena.take_finding()?;
        arena.unreported.take().map_or(Ok(()), |fault| Err(Error::from(&fault)))
    }

    /// Gives back idle memory, if it is time to.
    #[inline]
    pub(super) fn tick(&self) -> Result<()> {
        let (now, due) = (clock::now_ms(), self.next_tick_ms.load(Relaxed));
        let is_mine = now >= due
            && self.next_tick_ms.compare_exchange(due, now + TICK_MS, Relaxed, Relaxed).is_ok();
        if is_mine { self.shed_idle() } else { Ok(()) }
    }

    /// The same inside an allocation.
    #[inline]
    pub(super) fn tick_quietly(&self) {
        if let Err(error) = &self.tick() {
            self.defer(error);
        }
    }

    #[inline]
    pub(super) fn tick_unless_keeping(&self) {
        if !tls::KEEPS_MEMORY.is_raised() {
            self.tick_quietly();
        }
    }

    #[cold]
    fn shed_idle(&self) -> Result<()> {
        let reclaimed = self.reclaim(None);
        self.collect(Reach::Glance);
        let mut arena = self.arena.lock();
        arena.set_watermark(0);
        self.relax_sampling(&mut arena.pace);
        let excess = arena.take_idle_bytes().saturating_sub(IDLE_ALLOWED);
        drop(arena);
        reclaimed.and(if excess > 0 { self.shed(excess, false) } else { Ok(()) })
    }

    /// Gives back `excess` spare bytes, or as many as it can. Returns the first failure.
    pub(super) fn shed(&self, mut excess: usize, may_overshoot: bool) -> Result<()> {
        let mut result = self.give_back_empty_chunks(&mut excess, false);
        if self.provider.traits.purges {
            result = result.and(self.purge_holes(&mut excess));
        }
        result = result.and(self.give_back_empty_chunks(&mut excess, may_overshoot));
        if self.metadata_provider.traits.anonymous {
            // SAFETY: checked above.
            unsafe { self.arena.lock().heap.discard_empty_pages() };
        }
        result
    }

    pub(super) fn give_back_empty_chunks(
        &self,
        excess: &mut usize,
        may_overshoot: bool,
    ) -> Result<()> {
        let mut result = Ok(());
        // Other threads may empty chunks as fast as this one gives them back.
        let at_most = self.arena.lock().empty_chunks().count();
        for _ in 0..at_most {
            let arena = self.arena.lock();
            let should_go = |chunk: &Ref<Chunk>| {
                chunk.backed_bytes() <= *excess || may_overshoot && *excess > 0
            };
            let Some(chunk) = arena.empty_chunks().find(should_go) else { break };
            *excess = excess.saturating_sub(chunk.backed_bytes());
            result = result.and(self.give_back(arena, chunk));
        }
        result
    }

    /// Gives back an empty chunk. If the provider fails, the pool has lost the chunk all the same.
    pub(super) fn give_back(&self, mut arena: Locked<'_>, chunk: Ref<Chunk>) -> Result<()> {
        arena.remove(chunk);
        let (range, backed, transfer) =
            (chunk.range(), chunk.backed_bytes(), self.transfers.start(0));
        drop(arena);
        // First out of the atlas, because the provider may hand the addresses out again at once.
        let atlas = atlas::lock();
        self.arena.lock().leaving_chunks.remove(chunk);
        atlas.remove(chunk);
        drop(atlas);
        let freed = self.provider.free(range);
        let mut arena = self.arena.lock();
        arena.let_go(backed);
        transfer.succeed();
        // SAFETY: removed from both above.
        unsafe { Chunk::destroy(chunk, &mut arena.heap) };
        freed
    }

    /// Largest hole first and from the top down, which is the memory that best fit would use last.
    fn purge_holes(&self, excess: &mut usize) -> Result<()> {
        let mut bound = Range { start: Address(0), len: usize::MAX };
        let mut arena = self.arena.lock();
        while *excess > 0
            && let Some(hole) = arena.extents().largest_hole_up_to(bound)
            && hole.range().len >= MIN_PURGE
        {
            let (chunk, whole) = (hole.region, hole.range());
            // Only the hole's backed runs go down while it stays as it is, so this loop ends.
            bound = whole;
            let Some(run) =
                chunk.last_backed_run(whole, *excess).filter(|_| !chunk.declines_purge.get())
            else {
                bound.start = Address(whole.start.0 - 1);
                continue;
            };
            // Withholding the whole hole takes no bookkeeping, which may be what is short. But the
            // rest of a reserved range must stay on offer, or another thread would reserve a second.
            let spares_rest = self.provider.traits.reservation.is_some() && arena.prepare().is_ok();
            let withheld =
                arena.carve(hole, if spares_rest { run } else { whole }, Usage::Withheld);
            let transfer = self.transfers.start(0);
            drop(arena);
            let purged = self.provider.purge(run);
            arena = self.arena.lock();
            match purged {
                Ok(()) => {
                    arena.release(withheld);
                    self.note_purged(chunk, run);
                    arena.let_go(run.len);
                    *excess = excess.saturating_sub(run.len);
                    transfer.succeed();
                }
                Err(error) if error.code() == Code::NotSupported => {
                    arena.release(withheld);
                    chunk.declines_purge.set(true);
                }
                Err(error) => {
                    // Nobody knows what state the run is in, so it stays withheld.
                    if arena.prepare().is_ok() {
                        let hole = arena.release(withheld);
                        arena.carve(hole, run, Usage::Withheld);
                    }
                    // The provider would only fail again on the rest.
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    fn note_purged(&self, chunk: Ref<Chunk>, run: Range) {
        chunk.set_absent(run, true);
        if chunk.dirty_bytes(run) > 0 && !chunk.is_sparse.replace(true) {
            self.provider.source().note_sparse(chunk.range(), true);
        }
        if !self.provider.traits.anonymous {
            chunk.touch(run);
        }
    }

    /// Keeps a failure to give memory back, met inside an allocation, for the next trim or destroy.
    #[cold]
    pub(super) fn defer(&self, error: &Error) {
        if let Some(finding) = error.finding() {
            self.arena.lock().notes.unreported.get_or_insert(*finding);
            return;
        }
        if let Some(fault) = error.fault() {
            self.arena.lock().unreported.get_or_insert(*fault);
        }
        report::announce(Some(self.identity), error);
    }
}
