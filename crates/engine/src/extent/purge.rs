//! Gives memory back to the provider: whole chunks, and the pages of holes.

use super::arena::Edit;
use super::chunk::MIN_PAGE;
use super::{Extents, Locked, Usage};
use crate::map::chunks::{self, ChunkMap};
use pool_base::{Address, Range};
use pool_error::{Code, Result};

impl Extents {
    /// Gives back `excess` spare bytes, or as many as it can. If `may_overshoot`, a chunk goes even
    /// if it is more than is left of that. Returns the first failure.
    pub fn shed(&self, mut excess: usize, may_overshoot: bool) -> Result<()> {
        let mut result = self.shed_chunks(&mut excess, false);
        if self.provider.traits.purges {
            result = result.and(self.purge_holes(&mut excess));
        }
        result = result.and(self.shed_chunks(&mut excess, may_overshoot));
        self.books.purge();
        result
    }

    pub fn shed_empty_chunks(&self) -> Result<()> {
        self.shed_chunks(&mut { usize::MAX }, true)
    }

    /// The bytes that were spare all the time since the last call.
    pub fn take_idle_bytes(&self) -> usize {
        self.arena.lock().accounts.take_idle()
    }

    /// For a pool that is being destroyed: takes its chunks out of the map.
    pub fn leave(&self, map: &mut ChunkMap) {
        for chunk in self.arena.lock().extents().regions().map(|region| region.data()) {
            map.remove(chunk.key());
            chunk.set_searched(false);
        }
    }

    /// After [`Extents::leave`]: gives every chunk back. Returns the first failure.
    pub fn retire(&mut self) -> Result<()> {
        let chunks = self.arena.get_mut().extents().regions().map(|region| region.data());
        let retired = chunks.map(|chunk| {
            if chunk.is_sparse {
                // Another pool may get the chunk next.
                self.provider.source().note_sparse(chunk.range(), false);
            }
            self.provider.retire(chunk.range(), chunk.touched_bytes())
        });
        retired.fold(Ok(()), Result::and)
    }

    /// A chunk made for one outsized block goes back at once, unless such blocks keep coming.
    #[inline(always)]
    pub(super) fn shed_if_outsized(
        &self,
        mut arena: Locked<'_>,
        empty: Option<Range>,
    ) -> Result<()> {
        let accounts = &mut arena.accounts;
        let held = accounts.totals().held;
        let most = || self.usual_chunk_size(held).max(accounts.keep_chunks_up_to);
        let Some(chunk) = empty.filter(|chunk| chunk.len > most()) else { return Ok(()) };
        if !self.provider.traits.chunk_per_block {
            accounts.largest_given_back = accounts.largest_given_back.max(chunk.len);
        }
        drop(arena);
        self.shed_chunk(chunk.start)
    }

    fn shed_chunks(&self, excess: &mut usize, may_overshoot: bool) -> Result<()> {
        let mut result = Ok(());
        // Other threads may empty chunks as fast as this one gives them back.
        let at_most = self.arena.lock().empty_chunks().count();
        for _ in 0..at_most {
            let arena = self.arena.lock();
            let next = arena
                .empty_chunks()
                .map(|chunk| (chunk.range().start, chunk.backed_bytes()))
                .find(|&(_, backed)| backed <= *excess || may_overshoot && *excess > 0);
            drop(arena);
            let Some((start, backed)) = next else { break };
            *excess = excess.saturating_sub(backed);
            result = result.and(self.shed_chunk(start));
        }
        result
    }

    /// Gives back a chunk that is still empty. If the provider fails, the pool has lost it all the same.
    #[cold]
    fn shed_chunk(&self, start: Address) -> Result<()> {
        // First out of the map, because the provider may hand the addresses out again at once.
        let mut map = chunks::lock();
        let mut arena = self.arena.lock();
        if !arena.extents().find(start).is_some_and(|hole| hole.region().is_unused()) {
            return Ok(());
        }
        let chunk = arena.edit(start).remove_chunk();
        map.remove(chunk.key());
        chunk.set_searched(false);
        let transfer = self.transfers.start(&arena, 0);
        drop((arena, map));
        let freed = self.provider.free(chunk.range());
        let mut arena = self.arena.lock();
        arena.accounts.let_go(chunk.backed_bytes());
        transfer.succeed(&arena);
        freed
    }

    /// Largest hole first and from the top down, which is the memory that best fit would use last.
    fn purge_holes(&self, excess: &mut usize) -> Result<()> {
        let mut bound = Range { start: Address(0), len: usize::MAX };
        let mut arena = self.arena.lock();
        while *excess > 0
            && let Some(hole) = arena.extents().largest_hole_up_to(bound)
            && hole.range().len >= MIN_PAGE
        {
            // Only the hole's backed runs go down while it stays as it is, so this loop ends.
            bound = hole.range();
            let chunk = hole.region().data();
            let Some(run) = chunk.last_backed_run(bound, *excess).filter(|_| !chunk.declines_purge)
            else {
                bound.start = Address(bound.start.0 - 1);
                continue;
            };
            // Withholding the whole hole takes no bookkeeping, which may be what is short. But the
            // rest of a reserved range must stay on offer, or another thread would reserve a second.
            let mut hole = arena.edit(run.start);
            match self.provider.traits.reservation.map(|_| hole.spares(self.books.heap)) {
                Some(Ok(spares)) => hole.carve(spares, run, Usage::Withheld),
                _ => hole.withhold(),
            }
            let transfer = self.transfers.start(&arena, 0);
            drop(arena);
            let purged = self.provider.purge(run);
            arena = self.arena.lock();
            if self.end_purge(arena.edit(run.start), run, purged)? {
                arena.accounts.let_go(run.len);
                *excess = excess.saturating_sub(run.len);
                transfer.succeed(&arena);
            }
        }
        Ok(())
    }

    /// Returns whether `run` has gone. After a failure, the provider would only fail again.
    fn end_purge(&self, mut withheld: Edit<'_>, run: Range, purged: Result<()>) -> Result<bool> {
        let (chunk, is_gone) = (withheld.chunk(), purged.is_ok());
        match purged {
            Ok(()) => {
                chunk.set_absent(run, true);
                if chunk.dirty_bytes(run) > 0 && !std::mem::replace(&mut chunk.is_sparse, true) {
                    self.provider.source().note_sparse(chunk.range(), true);
                }
                if !self.provider.traits.anonymous {
                    chunk.touch(run);
                }
            }
            Err(error) if error.code() == Code::NotSupported => chunk.declines_purge = true,
            Err(error) => {
                // Nobody knows what state the run is in, so it stays withheld.
                if let Ok(spares) = withheld.spares(self.books.heap) {
                    withheld.release();
                    withheld.carve(spares, run, Usage::Withheld);
                }
                return Err(error);
            }
        }
        withheld.release();
        Ok(is_gone)
    }
}
