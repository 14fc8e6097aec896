//! Takes memory back from the lanes: what is done already or, if it must, by waiting.

use super::lane::{Lane, Ticket};
use super::pending::Released;
use crate::{Pool, front};
use pool_base::Ref;
use pool_base::sys::clock;
use pool_error::{Cause, Result};
use pool_provider::{Device, StreamId};

/// Memory may come back in ways that a waiter does not see, so it tries again this often.
const RETRY_MS: u64 = 10;
/// An event that is being recorded may be up this thread's own stack, so that wait is bounded.
const MAX_WAIT_FOR_RECORDING_MS: u64 = 1000;

/// The frees that a thread is waiting out. Later ones do not prolong the wait.
#[derive(Clone, Copy)]
pub struct Horizon {
    ticket: Ticket,
    set_at_ms: u64,
}

impl Pool {
    /// Gives the arena whatever is done, and has the streams fence the rest at their next free.
    /// The stream `asking` keeps what nobody else has wanted, since it merges better there.
    #[cold]
    pub(crate) fn reclaim(&self, asking: Option<StreamId>) -> Result<()> {
        let now = self.arena.lock().lanes.close_ticket();
        self.visit_lanes(|lane, device| {
            let arena = self.arena.lock();
            if Some(lane.id) != asking && lane.oldest().is_some() {
                lane.seal(now);
            }
            let sealed = lane.sealed.get();
            drop(arena);
            self.poll(lane, device).and(self.harvest(lane, device, sealed).map(drop))
        })
    }

    /// The same inside an allocation.
    pub(crate) fn reclaim_quietly(&self, asking: Option<StreamId>) {
        self.reclaim(asking).unwrap_or_else(|error| self.defer(&error));
    }

    /// Fences every free so far that can be, with no help from its stream, which may be gone.
    /// `None` if no stream has been used.
    pub(crate) fn fence_all(&self) -> Result<Option<Horizon>> {
        let mut arena = self.arena.lock();
        if arena.lanes.is_empty() {
            return Ok(None);
        }
        let ticket = arena.lanes.close_ticket();
        arena.lanes.iter().for_each(|lane| lane.seal(ticket));
        drop(arena);
        self.visit_lanes(|lane, device| {
            let arena = self.arena.lock();
            let is_due = lane.has_unfenced() && lane.is_covered.get();
            drop(arena);
            if is_due { self.fence(lane, device, None) } else { Ok(()) }
        })?;
        Ok(Some(Horizon { ticket, set_at_ms: clock::now_ms() }))
    }

    /// Waits until some memory has come back, or may have. Returns whether there is more to wait for.
    ///
    /// It polls, since a wait for one event could be for a stream that stays stalled.
    pub(crate) fn await_streams(&self, horizon: Horizon) -> Result<bool> {
        let retry_at = clock::now_ms() + RETRY_MS;
        loop {
            let now = clock::now_ms();
            let awaits_recording = now < horizon.set_at_ms + MAX_WAIT_FOR_RECORDING_MS;
            let (mut has_gained, mut is_awaited) = (false, false);
            self.visit_lanes(|lane, device| {
                self.poll(lane, device)?;
                has_gained |= self.harvest(lane, device, Ticket::MAX)?;
                let _arena = self.arena.lock();
                let is_fenced = |ticket| {
                    ticket <= lane.fenced.get() || awaits_recording && lane.fencing.get() > 0
                };
                is_awaited |= lane
                    .oldest()
                    .is_some_and(|oldest| oldest <= horizon.ticket && is_fenced(oldest));
                Ok(())
            })?;
            if has_gained || !is_awaited || now >= retry_at {
                return Ok(is_awaited);
            }
            clock::nap();
        }
    }

    /// Waits until every block that has been freed on a stream is free for everybody.
    pub fn synchronize(&self) -> Result<()> {
        self.pass_gate()?;
        let Some(horizon) = self.fence_all()? else { return Ok(()) };
        while self.await_streams(horizon)? {}
        let arena = self.arena.lock();
        let is_left =
            |lane: Ref<Lane>| lane.oldest().is_some_and(|oldest| oldest <= horizon.ticket);
        if arena.lanes.iter().any(is_left) { Err(Cause::Untracked.into()) } else { Ok(()) }
    }

    /// For a reset, which frees live blocks whoever may be using them.
    pub(crate) fn forget_marks(&self) {
        let mut arena = self.arena.lock();
        while let Some(mark) = arena.lanes.marks.first() {
            arena.unmark(mark);
        }
    }

    /// For a destroy: waits for the work that freed blocks may be in, and ends every event.
    pub(crate) fn outlast_streams(&self) -> Result<()> {
        let mut result = self.fence_all().map(drop);
        self.visit_lanes(|lane, device| {
            for fences in &lane.fences {
                while self.end_oldest(lane, fences, device, |fence| {
                    let waited = device.wait(fence.event);
                    result = std::mem::replace(&mut result, Ok(())).and(waited);
                    Ok(true)
                })? {}
            }
            let _arena = self.arena.lock();
            if lane.has_unfenced() && !device.is_dead() {
                result = std::mem::replace(&mut result, Ok(())).and(Err(Cause::Untracked.into()));
            }
            Ok(())
        })?;
        result
    }

    /// Frees a lane's entries that are done, its extents only up to a ticket. Returns whether any was.
    pub(super) fn harvest(
        &self,
        lane: Ref<Lane>,
        device: Device<'_>,
        extents_up_to: Ticket,
    ) -> Result<bool> {
        let (mut result, mut arena) = (Ok(false), self.arena.lock());
        if device.is_dead() {
            lane.finished.set(Ticket::MAX);
        }
        while let Some(entry) = lane.finished_entry(extents_up_to) {
            result = result.map(|_| true);
            match arena.finish(entry) {
                Released::NotYet => {}
                Released::Extent(extent) if !self.provider.traits.chunk_per_block => {
                    arena.release(extent);
                }
                Released::Extent(extent) => {
                    let chunk = arena.release(extent).region;
                    result = self.give_back(arena, chunk).and(result);
                    arena = self.arena.lock();
                }
                Released::SlabBlock(block) => {
                    drop(arena);
                    front::with_slab(self, block, |rings, slab| {
                        rings[slab.class.index()].map(|ring| ring.wake(slab))
                    });
                    arena = self.arena.lock();
                }
            }
        }
        result
    }

    /// Runs `work` in each lane, with no lock held. Returns the first failure.
    fn visit_lanes(&self, mut work: impl FnMut(Ref<Lane>, Device<'_>) -> Result<()>) -> Result<()> {
        let Some(device) = self.provider.device() else { return Ok(()) };
        let enter = |from| self.arena.lock().lanes.first_from(from).inspect(|lane| lane.enter());
        let (mut result, mut from) = (Ok(()), Some(StreamId(0)));
        while let Some(lane) = from.and_then(enter) {
            result = result.and(work(lane, device));
            from = lane.id.0.checked_add(1).map(StreamId);
            self.leave(lane);
        }
        result
    }

    pub(super) fn leave(&self, lane: Ref<Lane>) {
        let arena = &mut *self.arena.lock();
        arena.lanes.leave(&mut arena.heap, lane);
    }
}
