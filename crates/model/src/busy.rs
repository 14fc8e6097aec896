//! Slots that have been released, but that a device's stream still reads.

use super::{Pipeline, Stage, lock};
use pool_error::Result;
use pool_provider::{Device, Event, Stream};
use std::collections::VecDeque;
use std::sync::Mutex;

/// Events that must be done before a slot is written, each with the buffer whose device made it.
/// Whoever asks about one takes it out first, so that the lock is never held across a callback.
/// That is the holder of the slot's stage or the loader that has the slot, and never both.
#[derive(Default)]
pub struct Busy(Mutex<VecDeque<(usize, Event)>>);

impl Pipeline {
    /// For a stage that is held.
    pub fn keep_slot_for(&self, stage: &Stage, stream: Stream) -> Result<()> {
        let has_device = |buffer: &usize| self.buffers[*buffer].1.provider.device().is_some();
        let buffer = stage.parts.iter().map(|part| part.buffer).find(has_device);
        let (buffer, slot) = buffer.zip(stage.slot()).ok_or(Device::MISSING)?;
        // A slot that is never refilled would otherwise keep an event for every pass.
        self.end_events(slot, |device, event| device.is_done(event))?;
        let event = self.device_of(buffer).record(Some(stream))?;
        lock(&self.busy[slot].0).push_back((buffer, event));
        Ok(())
    }

    pub(super) fn await_slot(&self, slot: usize) -> Result<()> {
        self.end_events(slot, |device, event| device.wait(event).map(|()| true))
    }

    /// Ends every event, even if asking about it fails. Returns the first failure.
    pub(super) fn outlast_streams(&self) -> Result<()> {
        let mut first_failure = None;
        for slot in 0..self.busy.len() {
            self.end_events(slot, |device, event| {
                if let Err(error) = device.wait(event) {
                    first_failure.get_or_insert(error);
                }
                Ok(true)
            })?;
        }
        first_failure.map_or(Ok(()), Err)
    }

    /// Oldest first, up to the first that is not done.
    fn end_events(
        &self,
        slot: usize,
        mut is_done: impl FnMut(Device<'_>, Event) -> Result<bool>,
    ) -> Result<()> {
        let events = || lock(&self.busy[slot].0);
        while let Some((buffer, event)) = { events().pop_front() } {
            let device = self.device_of(buffer);
            let answer = is_done(device, event);
            if !matches!(answer, Ok(true)) {
                events().push_front((buffer, event));
                return answer.map(drop);
            }
            device.events.destroy(event);
        }
        Ok(())
    }

    fn device_of(&self, buffer: usize) -> Device<'_> {
        self.buffers[buffer].1.provider.device().expect("a provider's device does not change")
    }
}
