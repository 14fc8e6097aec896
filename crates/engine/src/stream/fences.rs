//! Events that were recorded on one stream, oldest first.

use super::On;
use super::lane::Epoch;
use crate::books::Books;
use crate::policy;
use pool_base::records::{Blank, Map, Node};
use pool_error::Result;
use pool_provider::{Device, Event, Tracking};

/// An event that was recorded after some frees.
pub struct Fence {
    event: Event,
    epoch: Epoch,
    /// Threads that are asking about the event, and so keep it from being destroyed.
    askers: usize,
    is_done: bool,
}

/// A fence's place among its stream's.
pub type FenceKey = u64;
type FenceRoom = Blank<Node<FenceKey, Fence>>;

/// A fence that is in no queue.
pub struct Loose {
    pub room: FenceRoom,
    pub event: Event,
    pub epoch: Epoch,
}

#[derive(Default)]
pub struct Fences {
    all: Map<FenceKey, Fence>,
    last_key: FenceKey,
}

impl Fences {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn push(&mut self, Loose { room, event, epoch }: Loose) {
        self.last_key += 1;
        self.all.insert(room, self.last_key, Fence { event, epoch, askers: 0, is_done: false });
    }

    /// For a queue that nobody asks about.
    pub fn pop_oldest(&mut self) -> Option<Loose> {
        self.take(self.all.first()?.0)
    }

    /// If it is past `epoch`, and nobody is asking about it.
    pub fn pop_newest_after(&mut self, epoch: Epoch) -> Option<Loose> {
        let (key, fence) = self.all.last()?;
        (fence.askers == 0 && fence.epoch > epoch).then(|| self.take(key))?
    }

    /// The oldest event that is not known to be done. It stays until [`Fences::answer`].
    pub fn ask(&mut self) -> Option<(FenceKey, Event)> {
        let (key, _) = self.all.iter().find(|(_, fence)| !fence.is_done)?;
        let fence = self.all.get_mut(key)?;
        fence.askers += 1;
        Some((key, fence.event))
    }

    /// Returns the fence's epoch, and whether its event is the caller's to destroy.
    pub fn answer(&mut self, key: FenceKey, is_done: bool) -> (Epoch, bool) {
        let fence = self.all.get_mut(key).expect("a fence stays while it is asked about");
        fence.askers -= 1;
        fence.is_done |= is_done;
        (fence.epoch, fence.is_done && fence.askers == 0 && self.all.remove(key).is_some())
    }

    /// For a queue that one thread has to itself: puts its newest event after the work that the stream
    /// has now.
    pub fn advance(&mut self, on: On<'_>, tracking: Tracking, books: &Books) -> Result<()> {
        let On { device, stream, .. } = on;
        let newest = self.all.last().filter(|_| tracking == Tracking::SameEvent);
        if newest.is_some_and(|(_, fence)| device.events.record_again(stream, fence.event)) {
            return Ok(());
        }
        if self.all.len() > policy::FENCES_KEPT {
            self.end_oldest(device)?;
        }
        let room = self.end_oldest(device)?.map_or_else(|| books.reserve(), Ok)?;
        self.push(Loose { room, event: device.record(stream)?, epoch: 0 });
        Ok(())
    }

    /// If it is done. Returns its room.
    fn end_oldest(&mut self, device: Device<'_>) -> Result<Option<FenceRoom>> {
        let is_done = self.all.first().map_or(Ok(false), |(_, it)| device.is_done(it.event))?;
        let ended = is_done.then(|| self.pop_oldest()).flatten();
        Ok(ended.inspect(|it| device.events.destroy(it.event)).map(|it| it.room))
    }

    fn take(&mut self, key: FenceKey) -> Option<Loose> {
        let (Fence { event, epoch, .. }, room) = self.all.take(key)?;
        Some(Loose { room, event, epoch })
    }
}
