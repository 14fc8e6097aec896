//! Records events on one lane, and asks about them. No lock is held across a call to the driver.

use super::Streams;
use super::lane::{Epoch, Lane};
use crate::block::Blocks;
use pool_error::{Cause, Result};
use pool_provider::{Device, Event, Stream, StreamId};

/// The visitor counts among the lane's users, so the lane stays until [`Visit::leave`].
pub struct Visit<'a> {
    pub streams: &'a Streams,
    pub blocks: &'a Blocks,
    pub device: Device<'a>,
    pub id: StreamId,
}

impl Visit<'_> {
    pub fn with<T>(&self, work: impl FnOnce(&mut Lane) -> T) -> T {
        work(self.streams.lanes.lock().lane(self.id))
    }

    pub fn leave(self) {
        self.streams.lanes.lock().leave(self.id);
    }

    /// Fences the free that the lane counts as `recording`, ends the events that are done by now,
    /// and leaves. A `stream` from an earlier call may not mean the same on this thread.
    #[inline(never)]
    pub fn fence_free(self, stream: Stream, is_from_earlier_call: bool) -> Result<()> {
        let (device, polled) = (self.device, self.poll());
        let is_same = match is_from_earlier_call && !device.is_dead() {
            true => device.identify(stream).map(|id| id == self.id),
            false => Ok(true),
        };
        let is_covered =
            self.with(|lane| lane.is_covered) || !device.is_dead() && device.events.covers(stream);
        let fenced = is_same.and_then(|is_same| match (is_same, is_covered) {
            (true, _) => self.fence(Some(stream)),
            (false, true) => self.fence(None),
            (false, false) => Err(Cause::Untracked.into()),
        });
        self.with(|lane| (lane.recording, lane.is_covered) = (lane.recording - 1, is_covered));
        let released = self.release_finished(0).map(drop);
        let Self { streams, blocks, .. } = self;
        self.leave();
        if streams.lanes.lock().is_tidying_due() {
            blocks.extents.books.health.defer(streams.reclaim(blocks, None));
        }
        polled.and(fenced).and(released)
    }

    /// Covers every free so far with an event on `stream` or, for `None`, on all streams.
    pub fn fence(&self, stream: Option<Stream>) -> Result<()> {
        if self.device.is_dead() {
            return Ok(());
        }
        // First the room, since an event that is not done cannot be destroyed.
        let room = self.blocks.extents.books.reserve()?;
        let epoch = self.streams.lanes.lock().close_epoch();
        let event = self.device.record(stream)?;
        self.with(|lane| lane.add_fence(room, stream.is_none(), event, epoch));
        Ok(())
    }

    /// Ends the fences that are done.
    pub fn poll(&self) -> Result<()> {
        self.end_fences(|event| self.device.is_done(event))
    }

    /// Ends fences of each sort, oldest first, for as long as `is_done` says so.
    pub fn end_fences(&self, mut is_done: impl FnMut(Event) -> Result<bool>) -> Result<()> {
        for on_all in [false, true] {
            while let Some((key, event)) = self.with(|lane| lane.ask(on_all)) {
                let answer = is_done(event);
                if self.with(|lane| lane.answer(key, matches!(answer, Ok(true)))) {
                    self.device.events.destroy(event);
                }
                if !answer? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Frees the entries that are done, extents only up to an epoch. Returns whether any was.
    pub fn release_finished(&self, extents_up_to: Epoch) -> Result<bool> {
        let (mut lanes, extents) = (self.streams.lanes.lock(), &self.blocks.extents);
        if self.device.is_dead() {
            lanes.lane(self.id).finished = Epoch::MAX;
        }
        let was_any = lanes.release_finished(self.blocks, self.id, extents_up_to);
        drop(lanes);
        if was_any && extents.provider.traits.chunk_per_block {
            extents.shed_empty_chunks()?;
        }
        Ok(was_any)
    }
}
