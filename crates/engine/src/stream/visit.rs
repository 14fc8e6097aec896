//! Records events on one lane, and asks about them. No lock is held across a call to the driver.

use super::Streams;
use super::fences::Loose;
use super::lane::{Epoch, Lane};
use crate::block::Blocks;
use pool_error::Result;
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
        let lasting = device.events.lasts(stream).then_some(stream);
        let tracking = device.events.tracking(stream);
        let end_recording = |lane: &mut Lane| {
            let is_over = !std::mem::take(&mut lane.is_fence_owed);
            lane.recording -= usize::from(is_over);
            (lane.stream, lane.tracking) = (lasting, tracking);
            is_over
        };
        let mut fenced = Ok(());
        loop {
            fenced = fenced.and(match is_from_earlier_call {
                true => self.fence_later(stream),
                false => self.fence(stream, || device.record(stream).map(Some)),
            });
            if self.with(end_recording) {
                break;
            }
        }
        let released = self.release_finished(0).map(drop);
        let Self { streams, blocks, .. } = self;
        self.leave();
        if streams.lanes.lock().is_tidying_due() {
            blocks.extents.books.health.defer(streams.reclaim_finished(blocks, None));
        }
        polled.and(fenced).and(released)
    }

    /// The same in one call to the driver, for frees up to `epoch`.
    #[inline(never)]
    pub fn renew_fence(self, stream: Stream, old: Loose, epoch: Epoch) -> Result<()> {
        let is_renewed = self.device.events.record_again(stream, old.event);
        let mut lanes = self.streams.lanes.lock();
        let lane = lanes.lane(self.id);
        lane.add_fence(Loose { epoch: if is_renewed { epoch } else { old.epoch }, ..old });
        if !is_renewed || lane.is_fence_owed {
            drop(lanes);
            return self.fence_free(stream, false);
        }
        // The fence keeps the lane.
        (lane.recording, lane.users) = (lane.recording - 1, lane.users - 1);
        Ok(())
    }

    /// Covers every free so far, unless a capture is in the way or the stream is another thread's.
    pub fn fence_later(&self, stream: Stream) -> Result<()> {
        self.fence(stream, || self.device.record_later(stream, self.id))
    }

    fn fence(&self, stream: Stream, record: impl FnOnce() -> Result<Option<Event>>) -> Result<()> {
        if self.device.is_dead() {
            return Ok(());
        }
        let add_fence = || -> Result<bool> {
            // First the room, since an event that is not done cannot be destroyed.
            let room = self.blocks.extents.books.reserve()?;
            let epoch = self.streams.lanes.lock().close_epoch();
            let Some(event) = record()? else { return Ok(false) };
            self.with(|lane| lane.add_fence(Loose { room, event, epoch }));
            Ok(true)
        };
        let added = add_fence();
        // The handle may be gone by the time that somebody waits.
        if !matches!(added, Ok(true)) {
            let is_on_device = self.device.events.is_on_device(stream);
            self.with(|lane| lane.is_on_device |= is_on_device);
            self.streams.prompt_racks(self.blocks);
        }
        added.map(drop)
    }

    /// Ends the fences that are done.
    pub fn poll(&self) -> Result<()> {
        self.end_fences(|event| self.device.is_done(event))
    }

    /// Ends fences, oldest first, for as long as `is_done` says so.
    pub fn end_fences(&self, mut is_done: impl FnMut(Event) -> Result<bool>) -> Result<()> {
        while let Some((key, event)) = self.with(|lane| lane.fences.ask()) {
            let answer = is_done(event);
            if self.with(|lane| lane.answer(key, matches!(answer, Ok(true)))) {
                self.device.events.destroy(event);
            }
            if !answer? {
                break;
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
