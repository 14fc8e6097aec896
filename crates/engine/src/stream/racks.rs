//! When a thread gets a rack for a stream, what goes to it, and who closes it.

use super::lane::Kind;
use super::lanes::Lanes;
use super::rack::StreamRack;
use super::visit::Visit;
use super::{On, Streams};
use crate::block::Blocks;
use crate::cache::{Caches, Door, Rack};
use crate::extent::Request;
use crate::policy::{RACKED, STREAM_RACKS};
use pool_base::Address;
use pool_base::sync::AtomicPtr;
use pool_base::sync::Ordering::{Acquire, Relaxed, Release};
use pool_base::sys::lock::RawLock;
use pool_error::{Result, thread};
use pool_provider::{StreamId, Urgency};

/// One thread's. No other record is on its cache lines.
#[repr(align(64))]
struct Racks([StreamRack; STREAM_RACKS]);

#[inline(always)]
fn racks_at(place: &AtomicPtr<()>) -> &[StreamRack] {
    // SAFETY: only `make_own` writes there, a record that lasts as long as the pool.
    unsafe { place.load(Acquire).cast::<Racks>().as_ref() }.map_or(&[], |racks| &racks.0)
}

#[inline(always)]
fn own(caches: &Caches) -> &[StreamRack] {
    caches.own_stream_racks().map_or(&[], racks_at)
}

fn all(caches: &Caches) -> impl Iterator<Item = &StreamRack> {
    caches.all_stream_racks().flat_map(racks_at)
}

#[inline(always)]
fn open_for(caches: &Caches, id: StreamId) -> Option<&StreamRack> {
    own(caches).iter().find(|rack| rack.id() == id && rack.door.is_open())
}

/// Its stream may be gone for good.
fn is_unused(rack: &StreamRack) -> bool {
    rack.door.contents().live == 0
}

/// With no lock held.
fn make_own(blocks: &Blocks) -> Option<&[StreamRack]> {
    let Blocks { caches, extents } = blocks;
    let place = caches.own(extents).and(caches.own_stream_racks())?;
    if racks_at(place).is_empty() {
        let room = extents.books.reserve().ok()?;
        // The fork handlers lock every rack, so none must come under them.
        let _registry = thread::registry();
        // A callback may have made them meanwhile.
        if racks_at(place).is_empty() {
            let racks = room.write(Racks(std::array::from_fn(|_| StreamRack::new())));
            place.store(racks.into_raw().cast().as_ptr(), Release);
        }
    }
    Some(racks_at(place))
}

impl Streams {
    /// A block from this thread's rack for the stream.
    #[inline(always)]
    pub(super) fn take_racked(&self, blocks: &Blocks, len: usize, on: On<'_>) -> Option<Address> {
        let rack = open_for(&blocks.caches, on.id).filter(|_| len <= *RACKED.end())?;
        rack.door.serve(&blocks.extents, |it| {
            let block = it.take(len, 1, blocks.extents.books.heap);
            if block.is_none() {
                it.note_miss(len);
                rack.is_lane_due.fetch_or(it.has_surplus(), Relaxed);
            }
            block
        })
    }

    /// `None` if the block is for the lane.
    #[inline(always)]
    pub(super) fn free_to_rack(
        &self,
        blocks: &Blocks,
        address: Address,
        on: On<'_>,
    ) -> Option<Result<()>> {
        let rack = open_for(&blocks.caches, on.id)?;
        let freed = rack.free(self, blocks, address, on)?;
        Some(match rack.is_lane_due.load(Relaxed) {
            true => freed.and(self.see_to_lane(blocks, rack, on)),
            false => freed,
        })
    }

    /// Gives this thread a rack for the stream, if it has one to spare. With no lock held.
    #[cold]
    pub(super) fn open_rack(&self, blocks: &Blocks, id: StreamId) -> Option<()> {
        let Blocks { caches, extents } = blocks;
        // Bookkeeping that can run out must be left for the frees that need it.
        let may_have =
            extents.books.provider.traits.anonymous && !extents.provider.traits.chunk_per_block;
        (may_have && open_for(caches, id).is_none()).then_some(())?;
        let rack = make_own(blocks)?
            .iter()
            .filter(|it| is_unused(it))
            .min_by_key(|it| it.door.is_open())?;
        rack.door.furnish(&extents.books)?;
        let mut lanes = self.lanes.lock();
        rack.unbind(&mut lanes, extents);
        // A shortage closes them under this lock, so it is seen here or comes later.
        (!caches.are_racks_barred()).then_some(())?;
        self.has_had_racks.store(true, Relaxed);
        rack.bind(&mut lanes, id)
    }

    /// Has the lanes inherit from this thread's racks that somebody has closed.
    #[inline(always)]
    pub(super) fn unbind_own_closed(&self, lanes: &mut Lanes, blocks: &Blocks) {
        if lanes.crowd.racks > 0 {
            let closed = own(&blocks.caches).iter().filter(|rack| !rack.door.is_open());
            closed.for_each(|rack| rack.unbind(lanes, &blocks.extents));
        }
    }

    /// Has the lanes inherit from every rack.
    pub fn close_racks(&self, blocks: &Blocks) {
        if self.are_in_use() {
            Self::unbind_all(&mut self.lanes.lock(), blocks, |_| true);
        }
    }

    /// Before the pool grows for `request`. If that is on a stream, this may find it a block.
    ///
    /// Threads that have racks leave each other's alone, but for slack ones and once a period.
    pub fn close_racks_for(
        &self,
        blocks: &Blocks,
        request: &Request,
        asking: Option<StreamId>,
    ) -> Option<Address> {
        self.has_had_racks.load(Relaxed).then_some(())?;
        let is_peer = asking.is_some()
            && request.urgency == Urgency::Low
            && request.len <= *RACKED.end()
            && !own(&blocks.caches).is_empty();
        let others = own(&blocks.caches).iter().filter(|rack| Some(rack.id()) != asking);
        others.filter(|it| is_unused(it)).for_each(|rack| rack.door.close(&blocks.extents));
        let mut lanes = self.lanes.lock();
        let closes_all = !is_peer || lanes.crowd.is_sweep_due();
        Self::unbind_all(&mut lanes, blocks, |rack| closes_all || rack.is_slack());
        drop(lanes);
        self.reuse_from_lane(blocks, request.len, asking?).ok()?
    }

    /// Has each rack whose lane has entries with no fence record one at its next free.
    pub(super) fn prompt_racks(&self, blocks: &Blocks) {
        let lanes = self.lanes.lock();
        let open = all(&blocks.caches).take_while(|_| lanes.crowd.racks > 0);
        for rack in open.filter(|rack| rack.door.is_open()) {
            if lanes.by_id.get(rack.id()).is_some_and(|lane| lane.has_unfenced()) {
                rack.is_lane_due.store(true, Relaxed);
            }
        }
    }

    pub fn doors(caches: &Caches) -> impl Iterator<Item = &Door> {
        all(caches).map(|rack| &rack.door)
    }

    pub fn raw_locks_of_racks(caches: &Caches) -> impl Iterator<Item = &RawLock> {
        all(caches).map(StreamRack::raw_lock)
    }

    /// Those that are closed, and the open ones that `should` says to.
    pub(super) fn unbind_all(lanes: &mut Lanes, blocks: &Blocks, should: impl Fn(&Rack) -> bool) {
        let is_any = lanes.crowd.racks > 0;
        for rack in all(&blocks.caches).take_while(|_| is_any) {
            if rack.door.if_open(|it| Some(should(it))).unwrap_or(true) {
                rack.unbind(lanes, &blocks.extents);
            }
        }
    }

    /// Gives the lane the rack's surplus, as if that had just been freed, and fences what it has.
    #[cold]
    fn see_to_lane(&self, blocks: &Blocks, rack: &StreamRack, on: On<'_>) -> Result<()> {
        let (extents, mut lanes) = (&blocks.extents, self.lanes.lock());
        rack.is_lane_due.store(false, Relaxed);
        while let Ok(room) = lanes.reserve(extents.books.heap, on.id)
            && let Some(block) = rack.door.if_open(|it| it.shed(extents))
        {
            lanes.push(room, on.id, Kind::Extent, block);
        }
        if rack.door.if_open(|it| Some(it.is_bloated())) == Some(true) {
            rack.unbind(&mut lanes, extents);
        }
        let unfenced = lanes.by_id.get_mut(on.id).filter(|lane| lane.has_unfenced());
        let Some(lane) = unfenced else { return Ok(()) };
        lane.begin_recording();
        drop(lanes);
        Visit { streams: self, blocks, device: on.device, id: on.id }.fence_free(on.stream, false)
    }
}
