//! Finds a place for a new extent, and backs it.

use super::Pool;
use super::arena::{Arena, Extent, Usage};
use super::collect::Reach;
use pool_base::sys::lock::Guard;
use pool_base::{HeapFull, LINE, Range, Ref, Search};
use pool_error::{Cause, Result};
use pool_provider::StreamId;

pub type Locked<'a> = Guard<'a, Arena>;

#[derive(Clone, Copy)]
pub struct Request {
    pub len: usize,
    pub alignment: usize,
    /// The size of hole to look for first, at least `len`.
    pub room: usize,
    /// How far into a hole to start, where it has that much beyond `room`. A multiple of `alignment`.
    pub gap: usize,
    pub search: Search,
    pub is_loan: bool,
    pub stream: Option<StreamId>,
}

impl Request {
    pub fn new(len: usize, alignment: usize) -> Self {
        let search = Search::Quick;
        Self { len, alignment, room: len, gap: 0, search, is_loan: false, stream: None }
    }

    pub fn with_len(self, len: usize) -> Self {
        Self { len, room: len, ..self }
    }

    pub fn choose_hole(&self, arena: &Arena) -> Option<Ref<Extent>> {
        let extents = arena.extents();
        // When memory is short, a worse fit that needs no more of it is the better choice.
        let backed = (self.search == Search::Exhaustive)
            .then(|| extents.holes_from(self.room).find(|&hole| self.is_backed_in(hole)));
        backed
            .flatten()
            .or_else(|| Some(extents.best_fit(self.room, self.alignment, self.search)?.0))
    }

    pub fn is_backed_in(&self, hole: Ref<Extent>) -> bool {
        self.place_in(hole.range()).is_some_and(|place| hole.region.is_backed(place))
    }

    fn place_in(&self, hole: Range) -> Option<Range> {
        let first = hole.fit(self.len, self.alignment)?;
        let beyond_room = (hole.end() - first.start).saturating_sub(self.room);
        let gap = self.gap.min(beyond_room & !(self.alignment.max(LINE) - 1));
        Some(Range { start: first.start + gap, ..first })
    }
}

impl Pool {
    /// Finds or makes a backed place for `request`, and has `settle` carve it from its hole.
    pub(super) fn occupy<T>(
        &self,
        mut request: Request,
        mut settle: impl FnMut(&mut Arena, Ref<Extent>, Range) -> Result<T, HeapFull>,
    ) -> Result<T> {
        let mut arena = self.arena.lock();
        if arena.passes_watermark(request.len) {
            drop(arena);
            self.collect(Reach::Growing);
            arena = self.arena.lock();
            arena.set_watermark(request.len);
        }
        if !arena.lanes.is_empty() {
            arena = self.reclaim_before_growing(arena, &request);
        }
        let (mut refusal, mut may_join) = (None, self.provider.traits.joins);
        loop {
            arena = self.prepared(arena)?;
            // The provider may have died in the call that has just returned.
            self.pass_allocation_gate()?;
            let hole = match self.shared_hole(&arena, &request) {
                Some(hole) => hole,
                None => {
                    if let Some(error) = refusal {
                        return Err(error);
                    }
                    let joining = std::mem::take(&mut may_join);
                    let grown = if joining {
                        self.grow_at_end(arena, &request)
                    } else {
                        self.grow(arena, &request)
                    };
                    match grown {
                        Ok((locked, hole)) => {
                            arena = locked;
                            // If other threads grew the pool too, this chunk can stay untouched.
                            self.shared_hole(&arena, &request).unwrap_or(hole)
                        }
                        Err(error) => {
                            // Look once more, for less: the lock was dropped.
                            refusal = (!joining).then_some(error);
                            (request.room, request.gap) = (request.len, 0);
                            arena = self.arena.lock();
                            continue;
                        }
                    }
                }
            };
            let Some(place) = request.place_in(hole.range()).filter(|_| arena.prepare().is_ok())
            else {
                request.room = request.len;
                continue;
            };
            let (locked, hole) = self.back(arena, hole, place)?;
            arena = locked;
            if let Ok(settled) = arena.prepare().and_then(|()| settle(&mut arena, hole, place)) {
                return Ok(settled);
            }
            arena = self.grow_heap(arena)?;
        }
    }

    fn shared_hole(&self, arena: &Arena, request: &Request) -> Option<Ref<Extent>> {
        if self.provider.traits.chunk_per_block { None } else { request.choose_hole(arena) }
    }

    #[cold]
    fn reclaim_before_growing<'a>(&'a self, arena: Locked<'a>, request: &Request) -> Locked<'a> {
        if request.choose_hole(&arena).is_some_and(|hole| request.is_backed_in(hole)) {
            return arena;
        }
        drop(arena);
        self.reclaim_quietly(request.stream);
        self.arena.lock()
    }

    /// Makes sure that every page under `part` of `hole` is backed and counted. The arena must be
    /// prepared. Returns the hole that has `part` now.
    #[inline]
    pub(super) fn back<'a>(
        &'a self,
        arena: Locked<'a>,
        hole: Ref<Extent>,
        part: Range,
    ) -> Result<(Locked<'a>, Ref<Extent>)> {
        match hole.region.absent_runs(part).map(|run| run.len).sum() {
            0 => Ok((arena, hole)),
            absent => self.back_absent(arena, hole, part, absent),
        }
    }

    #[cold]
    fn back_absent<'a>(
        &'a self,
        mut arena: Locked<'a>,
        mut hole: Ref<Extent>,
        part: Range,
        absent: usize,
    ) -> Result<(Locked<'a>, Ref<Extent>)> {
        self.allowance(&arena, absent)?;
        let chunk = hole.region;
        if self.provider.traits.commits {
            // Whole pages are withheld, so that nobody is given the rest of one before it is ready.
            let join = |all: Range, run: Range| {
                Range::between(all.start.min(run.start), all.end().max(run.end()))
            };
            let withheld =
                arena.carve(hole, chunk.absent_runs(part).fold(part, join), Usage::Withheld);
            let mut transfer = self.transfers.start(absent);
            while let Some(run) = { chunk.absent_runs(part).next() } {
                drop(arena);
                let committed = self.provider.commit(run);
                arena = self.arena.lock();
                committed.inspect_err(|_| _ = arena.release(withheld))?;
                chunk.set_absent(run, false);
                arena.hold(run.len);
                transfer.deliver(run.len);
            }
            transfer.succeed();
            hole = arena.release(withheld);
        } else {
            chunk.absent_runs(part).for_each(|run| chunk.set_absent(run, false));
            arena.hold(absent);
        }
        if chunk.backed_bytes() == chunk.range().len && chunk.is_sparse.replace(false) {
            self.provider.source().note_sparse(chunk.range(), false);
        }
        Ok((arena, hole))
    }

    /// How much more the pool may hold, if that is at least `needed`.
    pub(super) fn allowance(&self, arena: &Arena, needed: usize) -> Result<usize> {
        let limit = self.limit();
        let allowance = limit.saturating_sub(arena.held() + self.transfers.promised());
        if needed <= allowance {
            Ok(allowance)
        } else {
            Err(Cause::LimitExceeded { needed, limit }.into())
        }
    }
}
