//! Blocks that are allocated and freed in the order of a device's stream.
//!
//! A block that is freed on a stream is pending in that stream's *lane*, where the same stream can
//! have it again at once. It is released when somebody else needs memory and a *fence*, an event
//! recorded after the free, is done. `docs/gpu.md` is the manual.

mod captured;
mod crowd;
mod fences;
mod graphs;
mod lane;
mod lanes;
mod progress;
mod rack;
mod racks;
mod reclaim;
mod stranded;
mod visit;

pub use captured::{CAPTURE_FAILED, GraphWait, Within};
pub use progress::Progress;

use crate::block::Blocks;
use crate::extent::{Found, Request, State};
use crowd::Caller;
use lane::{Due, Kind, Lane};
use lanes::Lanes;
use pool_base::sync::AtomicBool;
use pool_base::sync::Ordering::Relaxed;
use pool_base::sys::lock::{Lock, Rank, RawLock};
use pool_base::{Address, Range};
use pool_error::Result;
use pool_provider::{Capture, Device, Stream, StreamId};
use visit::Visit;

/// A stream, during the call that was given it.
#[derive(Clone, Copy)]
pub struct On<'a> {
    pub device: Device<'a>,
    pub stream: Stream,
    pub id: StreamId,
}

pub struct Streams {
    /// Spares a pool that has never had a lane the lock. Rises under it.
    are_in_use: AtomicBool,
    /// The same for its racks.
    has_had_racks: AtomicBool,
    lanes: Lock<Lanes>,
}

impl Streams {
    #[inline(always)]
    pub fn new() -> Self {
        let lanes = Lock::new(Rank::Streams, Lanes::default());
        Self { are_in_use: AtomicBool::new(false), has_had_racks: AtomicBool::new(false), lanes }
    }

    pub fn are_in_use(&self) -> bool {
        self.are_in_use.load(Relaxed)
    }

    /// Whether [`Streams::record_use`] has been called for a live block, or a graph may touch it.
    pub fn has_use_of(&self, block: Address) -> bool {
        self.are_in_use() && {
            let lanes = self.lanes.lock();
            lanes.users_of(block).next().is_some() || lanes.graphs.claims(block)
        }
    }

    /// A block for `request`, made of what the stream has freed.
    pub fn reuse(&self, blocks: &Blocks, request: &Request, on: On<'_>) -> Result<Option<Address>> {
        if let Some(block) = self.take_racked(blocks, request.len, on) {
            return Ok(Some(block));
        }
        let in_lane = self.reuse_from_lane(blocks, request.len, on.id)?;
        Ok(in_lane.or_else(|| self.grow_into_hole(blocks, request, on)))
    }

    #[inline(always)]
    fn reuse_from_lane(
        &self,
        blocks: &Blocks,
        len: usize,
        id: StreamId,
    ) -> Result<Option<Address>> {
        blocks.extents.books.retry(|| {
            let mut lanes = self.lanes.lock();
            self.unbind_own_closed(&mut lanes, blocks);
            Ok(lanes.by_id.get_mut(id).map_or(Ok(None), |lane| lane.reuse(blocks, len))?)
        })
    }

    /// Where the pool would have to back a hole, and the stream has freed what lies before it, only
    /// the difference needs backing.
    #[inline(never)]
    fn grow_into_hole(&self, blocks: &Blocks, request: &Request, on: On<'_>) -> Option<Address> {
        let (extents, health) = (&blocks.extents, &blocks.extents.books.health);
        let find = || extents.pending_before_hole(request).filter(|block| block.len < request.len);
        let block = find()?;
        self.lanes.lock().by_id.get(on.id)?.extent_key(block)?;
        health.defer(self.reclaim(blocks, Some(on.id)));
        let block = find()?;
        let revive = |lane: &mut Lane| Some(lane.revive(blocks, lane.extent_key(block)?));
        self.lanes.lock().by_id.get_mut(on.id).and_then(revive)?;
        if extents.extend(block.start, request.len) {
            return Some(block.start);
        }
        health.defer(self.free(blocks, block.start, on, |_| ()));
        None
    }

    /// Frees the live block that starts at `address`. `on_tracked` runs if it is tracked, before
    /// anybody can have it again. If an event fails, the block is gone all the same.
    pub fn free(
        &self,
        blocks: &Blocks,
        address: Address,
        on: On<'_>,
        on_tracked: impl FnOnce(Found),
    ) -> Result<()> {
        if let Some(freed) = self.free_to_rack(blocks, address, on) {
            return freed;
        }
        let (books, thread) = (&blocks.extents.books, Caller::this_thread());
        let (mut lanes, room) = books.retry(|| {
            let mut lanes = self.lanes.lock();
            let room = lanes.reserve(books.heap, on.id)?;
            Ok((lanes, room))
        })?;
        if lanes.users_of(address).any(|id| id != on.id) || lanes.graphs.claims(address) {
            drop(lanes);
            self.record_use(blocks, address, on)?;
            let found = blocks.set_state(address, State::Pending)?;
            on_tracked(found);
            return self.free_shared(blocks, on.device, found.range, None);
        }
        let found = blocks.set_state(address, State::Pending)?;
        self.are_in_use.store(true, Relaxed);
        let lane = lanes.push(room, on.id, Kind::of(found), found.range);
        let due = lane.count_free();
        if !matches!(due, Due::Nothing) {
            lane.begin_recording();
        }
        if found.state == State::Tracked {
            lanes.remove_use(address, on.id);
            on_tracked(found);
        }
        let visit = Visit { streams: self, blocks, device: on.device, id: on.id };
        let is_rack_due = lanes.is_rack_due(thread, on.id);
        let fenced = match due {
            Due::Nothing => {
                drop(lanes);
                Ok(())
            }
            Due::Renewal(fence) => {
                let epoch = lanes.close_epoch();
                drop(lanes);
                visit.renew_fence(on.stream, fence, epoch)
            }
            Due::Fence => {
                drop(lanes);
                visit.fence_free(on.stream, false)
            }
        };
        is_rack_due.then(|| self.open_rack(blocks, on.id));
        fenced
    }

    /// Makes the block's free, whenever it comes, wait for the work that the stream has by then.
    pub fn record_use(&self, blocks: &Blocks, address: Address, on: On<'_>) -> Result<()> {
        let books = &blocks.extents.books;
        let has_stranded = books.retry(|| {
            let mut lanes = self.lanes.lock();
            let room = lanes.reserve_use(books.heap, on.id)?;
            blocks.set_state(address, State::Tracked)?;
            self.are_in_use.store(true, Relaxed);
            lanes.add_use(room, address, on);
            let lane = lanes.lane(on.id);
            let has_stranded = lane.stranded() > 0;
            lane.users += usize::from(has_stranded);
            Ok(has_stranded)
        })?;
        // The stream is in reach now, and may never free anything.
        if has_stranded {
            let visit = Visit { streams: self, blocks, device: on.device, id: on.id };
            books.health.defer(visit.fence_later(on.stream).and(visit.poll()));
            visit.leave();
        }
        Ok(())
    }

    /// Queues a pending block on each stream that uses it, with a fence. It waits while any use is
    /// left, so it cannot go before the last is queued. Then it passes to the graphs, if any has it.
    #[cold]
    pub fn free_shared(
        &self,
        blocks: &Blocks,
        device: Device<'_>,
        block: Range,
        freed_in: Option<Capture>,
    ) -> Result<()> {
        let mut lanes = self.lanes.lock();
        if lanes.users_of(block.start).next().is_none() {
            lanes.graphs.settle(blocks, block, freed_in);
            return Ok(());
        }
        drop(lanes);
        let mut result = Ok(());
        loop {
            let mut lanes = self.lanes.lock();
            let (id, stream, is_last) = lanes.queue_next_use(block);
            lanes.lane(id).recording += 1;
            drop(lanes);
            result =
                result.and(Visit { streams: self, blocks, device, id }.fence_free(stream, true));
            if is_last {
                return result;
            }
        }
    }

    /// For a reset, which frees live blocks whoever may be using them.
    pub fn forget_uses(&self) {
        self.lanes.lock().remove_all_uses();
    }

    pub fn raw_lock(&self) -> &RawLock {
        self.lanes.raw()
    }
}
