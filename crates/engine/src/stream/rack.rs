//! A rack that one thread keeps for one stream, so that its calls take no lock that others use.
//!
//! Its idle pieces are pending, and it fences them with events of its own. While it is *bound* it
//! holds the stream's lane, which *inherits* its idle pieces and its events when it closes.

use super::fences::Fences;
use super::lane::{EntryNode, Kind};
use super::lanes::Lanes;
use super::visit::Visit;
use super::{On, Streams};
use crate::block::Blocks;
use crate::cache::{Door, Role};
use crate::extent::Extents;
use pool_base::Address;
use pool_base::records::Stock;
use pool_base::sync::Ordering::Relaxed;
use pool_base::sync::{AtomicBool, AtomicU64};
use pool_base::sys::lock::{Lock, Rank, RawLock};
use pool_error::Result;
use pool_provider::{StreamId, Tracking};
use std::mem::take;

pub struct StreamRack {
    pub door: Door,
    /// The stream that it was last bound to. Only its thread writes it, under both locks.
    id: AtomicU64,
    /// Asks its thread's next free to see to the lane: to shed into it, and to fence it.
    pub is_lane_due: AtomicBool,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    /// While it is bound: an entry for each idle piece, so that inheriting them cannot fail.
    entries: Option<Stock<EntryNode>>,
    tracking: Tracking,
    /// The newest comes after every idle piece's work.
    fences: Fences,
    /// Whether its thread has taken those out, to advance them with no lock held.
    is_recording: bool,
}

impl StreamRack {
    pub fn new() -> Self {
        Self {
            door: Door::new(),
            id: AtomicU64::new(0),
            is_lane_due: AtomicBool::new(false),
            state: Lock::new(Rank::StreamRack, State::default()),
        }
    }

    pub fn raw_lock(&self) -> &RawLock {
        self.state.raw()
    }

    #[inline(always)]
    pub fn id(&self) -> StreamId {
        StreamId(self.id.load(Relaxed))
    }

    /// Opens it for a stream, if that has a lane and the rack is not in use.
    pub fn bind(&self, lanes: &mut Lanes, id: StreamId) -> Option<()> {
        let (lane, mut state) = (lanes.by_id.get_mut(id)?, self.state.lock());
        (state.entries.is_none() && !state.is_recording).then_some(())?;
        self.door.open(|| Some(Role::OnStream))?;
        self.id.store(id.0, Relaxed);
        (state.entries, state.tracking) = (Some(Stock::keeping_all()), lane.tracking);
        self.is_lane_due.store(lane.has_unfenced(), Relaxed);
        lane.users += 1;
        lanes.crowd.racks += 1;
        Some(())
    }

    /// Closes it, and has the lane inherit from it.
    pub fn unbind(&self, lanes: &mut Lanes, extents: &Extents) {
        let (id, mut state) = (self.id(), self.state.lock());
        let Some(mut entries) = state.entries.take() else { return };
        let (epoch, lane) = (lanes.close_epoch(), lanes.lane(id));
        let had_unfenced = lane.has_unfenced();
        self.door.drain(extents, |block| {
            lane.push(entries.pop().expect("each piece has one"), Kind::Extent, block, epoch);
        });
        // The rack's events may be from before the lane's own frees, so they speak only after the
        // lane's. Failing that, a free that has the stream in hand records another.
        let may_speak = !had_unfenced && lane.recording == 0;
        lane.is_fence_owed |= lane.recording > 0;
        lane.inherit(take(&mut state.fences), may_speak.then_some(epoch));
        lanes.crowd.racks -= 1;
        match state.is_recording {
            // The hold on the lane passes to that free.
            true => lanes.lane(id).recording += 1,
            false => lanes.leave(id),
        }
    }

    /// For its thread. Frees a block of the rack's, or one that it can take in.
    #[inline(always)]
    pub fn free(
        &self,
        streams: &Streams,
        blocks: &Blocks,
        address: Address,
        on: On<'_>,
    ) -> Option<Result<()>> {
        let (extents, mut state) = (&blocks.extents, self.state.lock());
        // A callback's call may come in the middle of another.
        (!state.is_recording).then_some(())?;
        self.door.if_open(|rack| {
            let filled =
                state.entries.as_mut()?.fill_to(rack.piece_count() + 1, extents.books.heap);
            rack.is_cramped |= filled.is_err();
            filled.ok().and_then(|()| rack.free(address, extents))
        })?;
        let tracking = state.tracking;
        if tracking == Tracking::Nothing {
            return Some(Ok(()));
        }
        state.is_recording = true;
        let mut fences = take(&mut state.fences);
        drop(state);
        let advanced = fences.advance(on, tracking, &extents.books);
        let mut state = self.state.lock();
        if advanced.is_ok() && state.entries.is_some() {
            (state.fences, state.is_recording) = (fences, false);
            return Some(Ok(()));
        }
        drop(state);
        Some(advanced.and(self.fence_in_lane(streams, blocks, on, fences)))
    }

    /// For a free whose event has failed, or whose rack has been unbound meanwhile.
    #[cold]
    fn fence_in_lane(
        &self,
        streams: &Streams,
        blocks: &Blocks,
        on: On<'_>,
        fences: Fences,
    ) -> Result<()> {
        let mut lanes = streams.lanes.lock();
        self.unbind(&mut lanes, &blocks.extents);
        self.state.lock().is_recording = false;
        lanes.lane(on.id).inherit(fences, None);
        drop(lanes);
        Visit { streams, blocks, device: on.device, id: on.id }.fence_free(on.stream, false)
    }
}
