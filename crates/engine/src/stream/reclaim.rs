//! Takes memory back from the lanes: what is done already or, if it must, by waiting.

use super::Streams;
use super::lane::{Epoch, Lane};
use super::visit::Visit;
use crate::block::Blocks;
use crate::policy;
use pool_base::sys::clock;
use pool_error::{Cause, Result};
use pool_provider::StreamId;

/// The frees that a thread is waiting out. Later ones do not prolong the wait.
#[derive(Clone, Copy)]
pub struct Horizon {
    epoch: Epoch,
    set_at_ms: u64,
}

/// For a lane that [`Streams::fence_all`] has passed over without a failure, and that no wait for
/// the device covers.
fn why_unfenced(lane: &Lane) -> Cause {
    let captured = "a graph is being captured, and an event after some freed blocks' work would \
                    spoil it; call again when the capture has ended";
    if lane.stream.is_some() { Cause::InvalidState(captured) } else { Cause::Untracked }
}

impl Streams {
    /// For a pool that is about to grow or to shrink. It waits only if much is stranded.
    pub fn reclaim(&self, blocks: &Blocks, asking: Option<StreamId>) -> Result<()> {
        if !self.are_in_use() {
            return Ok(());
        }
        self.reclaim_finished(blocks, asking).and(self.bound_stranded(blocks))
    }

    /// Releases whatever is done, and has the streams fence the rest at their next free. The stream
    /// `asking` keeps what nobody else has wanted, since it merges better there.
    pub(super) fn reclaim_finished(&self, blocks: &Blocks, asking: Option<StreamId>) -> Result<()> {
        self.release_ended_graphs(blocks);
        let mut lanes = self.lanes.lock();
        Self::unbind_all(&mut lanes, blocks, |_| false);
        let now = lanes.close_epoch();
        drop(lanes);
        self.prompt_racks(blocks);
        self.visit_all(blocks, |visit| {
            let (sealed, stranded_on) = visit.with(|lane| {
                if Some(visit.id) != asking && lane.oldest().is_some() {
                    lane.seal(now);
                }
                (lane.sealed, lane.stream.filter(|_| lane.stranded() > 0))
            });
            let fenced = stranded_on.map_or(Ok(()), |stream| visit.fence_later(stream));
            fenced.and(visit.poll()).and(visit.release_finished(sealed).map(drop))
        })
    }

    /// Fences every free so far that can be. `None` if there is nothing to wait for.
    pub fn fence_all(&self, blocks: &Blocks) -> Result<Option<Horizon>> {
        let mut lanes = self.lanes.lock();
        Self::unbind_all(&mut lanes, blocks, |_| true);
        if lanes.by_id.is_empty() && !lanes.graphs.is_any_lingering() {
            return Ok(None);
        }
        let epoch = lanes.close_epoch();
        lanes.by_id.values_mut().for_each(|lane| lane.seal(epoch));
        drop(lanes);
        self.visit_all(blocks, |visit| {
            let due = visit.with(|lane| lane.stream.filter(|_| lane.has_unfenced()));
            due.map_or(Ok(()), |stream| visit.fence_later(stream))
        })?;
        Ok(Some(Horizon { epoch, set_at_ms: clock::now_ms() }))
    }

    /// Waits until some memory has come back, or may have. Returns whether there is more to wait for.
    ///
    /// It polls, since a wait for one event could be for a stream that stays stalled.
    pub fn wait(&self, blocks: &Blocks, horizon: Horizon) -> Result<bool> {
        let retry_at = clock::now_ms() + policy::STREAM_RETRY_MS;
        loop {
            let now = clock::now_ms();
            let awaits_recording = now < horizon.set_at_ms + policy::LONGEST_WAIT_MS;
            let (mut has_gained, mut is_awaited) = (false, false);
            self.visit_all(blocks, |visit| {
                visit.poll()?;
                has_gained |= visit.release_finished(Epoch::MAX)?;
                is_awaited |= visit.with(|lane| {
                    let oldest = lane.oldest().filter(|&oldest| oldest <= horizon.epoch);
                    let is_being_fenced = awaits_recording && lane.recording > 0;
                    oldest.is_some_and(|oldest| oldest <= lane.fenced || is_being_fenced)
                });
                Ok(())
            })?;
            if has_gained || !is_awaited || now >= retry_at {
                return Ok(is_awaited);
            }
            clock::nap();
        }
    }

    /// For what is left when [`Streams::wait`] has no more to wait for: waits for the whole device,
    /// if that frees anything. Returns whether it did.
    pub fn wait_for_unfenced(&self, blocks: &Blocks, horizon: Horizon) -> Result<bool> {
        let lanes = self.lanes.lock();
        let is_due = lanes.graphs.is_any_lingering()
            || lanes.by_id.iter().any(|(_, it)| it.is_on_device && it.has_any_by(horizon.epoch));
        drop(lanes);
        if !is_due || !self.wait_for_device(blocks)? {
            return Ok(false);
        }
        self.visit_all(blocks, |visit| visit.release_finished(Epoch::MAX).map(drop))?;
        Ok(true)
    }

    /// Returns whether the device has a way to.
    pub(super) fn wait_for_device(&self, blocks: &Blocks) -> Result<bool> {
        let Some(device) = blocks.extents.provider.device() else { return Ok(false) };
        let epoch = self.lanes.lock().close_epoch();
        if !device.wait_for_device()? {
            return Ok(false);
        }
        let mut lanes = self.lanes.lock();
        lanes.by_id.values_mut().for_each(|lane| lane.note_device_wait(epoch));
        lanes.graphs.note_device_wait(blocks, epoch);
        Ok(true)
    }

    /// Waits until every block that has been freed on a stream is free for everybody, or is a graph's.
    pub fn synchronize(&self, blocks: &Blocks) -> Result<()> {
        self.release_ended_graphs(blocks);
        let Some(horizon) = self.fence_all(blocks)? else { return Ok(()) };
        while self.wait(blocks, horizon)? {}
        self.wait_for_unfenced(blocks, horizon)?;
        let lanes = self.lanes.lock();
        match lanes.by_id.iter().map(|(_, lane)| lane).find(|it| it.has_any_by(horizon.epoch)) {
            Some(lane) => Err(why_unfenced(lane).into()),
            None => Ok(()),
        }
    }

    /// For a destroy: waits for the work that freed blocks may be in, and ends every event. The
    /// provider cannot be left to wait, since a pool's parent does not.
    pub fn outlast(&self, blocks: &Blocks) -> Result<()> {
        if !self.are_in_use() {
            return Ok(());
        }
        self.release_ended_graphs(blocks);
        self.lanes.lock().graphs.stop_watching();
        let fenced = self.fence_all(blocks).map(drop);
        let ended = fenced.and(self.visit_all(blocks, |visit| {
            let mut waited = Ok(());
            visit.end_fences(|event| {
                waited = std::mem::replace(&mut waited, Ok(())).and(visit.device.wait(event));
                Ok(true)
            })?;
            waited
        }));
        let has_unfenced = || self.lanes.lock().by_id.iter().any(|(_, lane)| lane.has_unfenced());
        // A graph that has been destroyed may still be running.
        let has_groups = self.lanes.lock().graphs.has_groups();
        if ended.is_ok() && !has_groups && !has_unfenced() {
            return Ok(());
        }
        ended.and(self.wait_for_device(blocks))?;
        let is_alive = blocks.extents.provider.device().is_some_and(|device| !device.is_dead());
        if is_alive && has_unfenced() { Err(Cause::Untracked.into()) } else { Ok(()) }
    }

    /// Runs `work` in each lane, with no lock held. Returns the first failure.
    pub(super) fn visit_all(
        &self,
        blocks: &Blocks,
        mut work: impl FnMut(&Visit<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some(device) = blocks.extents.provider.device() else { return Ok(()) };
        let enter = |from| {
            let mut lanes = self.lanes.lock();
            let (id, _) = lanes.by_id.at_least(from)?;
            lanes.lane(id).users += 1;
            Some(Visit { streams: self, blocks, device, id })
        };
        let (mut result, mut from) = (Ok(()), Some(StreamId(0)));
        while let Some(visit) = from.and_then(enter) {
            result = result.and(work(&visit));
            from = visit.id.0.checked_add(1).map(StreamId);
            visit.leave();
        }
        result
    }
}
