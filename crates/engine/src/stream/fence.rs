//! Records events, and asks about them. The caller has entered the lane, and holds no lock.

use super::lane::{Fence, Lane};
use crate::Pool;
use crate::room::Locked;
use pool_base::{List, ListLinks, Ref};
use pool_error::{Cause, Result};
use pool_provider::{Device, Stream};
use std::cell::Cell;

impl Pool {
    /// Fences a lane, ends the events that are done by now, and leaves it. A mark's `stream` is from
    /// an earlier call, and may not mean the same on this thread.
    #[inline(never)]
    pub(super) fn fence_after_free(
        &self,
        arena: Locked<'_>,
        lane: Ref<Lane>,
        device: Device<'_>,
        stream: Stream,
        is_marks: bool,
    ) -> Result<()> {
        lane.fencing.set(lane.fencing.get() + 1);
        let was_covered = lane.is_covered.get();
        drop(arena);
        let polled = self.poll(lane, device);
        let is_same = match is_marks && !device.is_dead() {
            true => device.identify(stream).map(|id| id == lane.id),
            false => Ok(true),
        };
        let is_covered = was_covered || !device.is_dead() && device.events.covers(stream);
        let fenced = match is_same {
            Ok(true) => self.fence(lane, device, Some(stream)),
            Ok(false) if is_covered => self.fence(lane, device, None),
            Ok(false) => Err(Cause::Untracked.into()),
            Err(error) => Err(error),
        };
        let arena = self.arena.lock();
        lane.fencing.set(lane.fencing.get() - 1);
        lane.is_covered.set(is_covered);
        drop(arena);
        let harvested = self.harvest(lane, device, 0).map(drop);
        self.leave(lane);
        if self.arena.lock().lanes.tidying_is_due() {
            self.reclaim_quietly(None);
        }
        polled.and(fenced).and(harvested)
    }

    /// Covers every free so far with an event on `stream` or, for `None`, on all streams.
    pub(super) fn fence(
        &self,
        lane: Ref<Lane>,
        device: Device<'_>,
        stream: Option<Stream>,
    ) -> Result<()> {
        if device.is_dead() {
            return Ok(());
        }
        // First the room, since an event that is not done cannot be destroyed.
        let place = self.with_heap(|heap| heap.reserve::<Fence>())?;
        let ticket = self.arena.lock().lanes.close_ticket();
        let recorded = device.record(stream);
        let mut arena = self.arena.lock();
        // SAFETY: room for a fence, which is either written or given back.
        unsafe {
            let event = recorded.inspect_err(|_| arena.heap.delete(Ref::new(place)))?;
            place.write(Fence { event, ticket, users: Cell::new(1), links: ListLinks::new() });
            lane.fences[usize::from(stream.is_none())].push_back(Ref::new(place));
        }
        lane.fenced.set(lane.fenced.get().max(ticket));
        Ok(())
    }

    /// Ends a lane's fences that are done.
    pub(super) fn poll(&self, lane: Ref<Lane>, device: Device<'_>) -> Result<()> {
        for fences in &lane.fences {
            while self.end_oldest(lane, fences, device, |fence| device.is_done(fence.event))? {}
        }
        Ok(())
    }

    /// Ends the oldest of `fences` if `is_done` says so, and returns whether it did.
    pub(super) fn end_oldest(
        &self,
        lane: Ref<Lane>,
        fences: &List<Fence>,
        device: Device<'_>,
        is_done: impl FnOnce(&Fence) -> Result<bool>,
    ) -> Result<bool> {
        let arena = self.arena.lock();
        let Some(fence) = fences.front() else { return Ok(false) };
        fence.users.set(fence.users.get() + 1);
        drop(arena);
        let answer = is_done(&fence);
        let mut arena = self.arena.lock();
        // Another thread may have had the same answer first.
        let is_mine_to_end = matches!(answer, Ok(true)) && fences.front() == Some(fence);
        if is_mine_to_end {
            fences.remove(fence);
            lane.finished.set(lane.finished.get().max(fence.ticket));
        }
        fence.users.set(fence.users.get() - 1 - usize::from(is_mine_to_end));
        if fence.users.get() == 0 {
            let event = fence.event;
            // SAFETY: neither its list nor a thread leads to it.
            unsafe { arena.heap.delete(fence) };
            drop(arena);
            device.events.destroy(event);
        }
        answer
    }
}
