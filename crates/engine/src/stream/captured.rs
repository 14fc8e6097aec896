//! The calls on a stream that is being captured into a graph. None of them records an event on it.

use super::Streams;
use super::graphs::{ClaimRoom, GroupId, Role};
use super::lane::Kind;
use crate::block::Blocks;
use crate::extent::{Found, State};
use crate::policy;
use pool_base::Address;
use pool_base::sync::Ordering::Relaxed;
use pool_base::sys::clock;
use pool_error::{Cause, Result};
use pool_provider::{Capture, Device, Stream};

pub const CAPTURE_FAILED: Cause =
    Cause::InvalidState("the stream's capture has failed; end it before the stream is used again");

const OUT_OF_REACH: Cause = Cause::NotSupported(
    "the block is from before the capture, and the stream's earlier work cannot be waited for, \
     since its context is neither the provider's nor a primary one; keep the block until the graph \
     has been destroyed, and free it then",
);

/// A stream that is being captured, during the call that was given it.
#[derive(Clone, Copy)]
pub struct Within<'a> {
    pub device: Device<'a>,
    pub stream: Stream,
    pub capture: Capture,
}

/// One shortage's wait for graphs whose end the driver has yet to tell of.
pub struct GraphWait {
    ended: u64,
    deadline_ms: Option<u64>,
}

impl Streams {
    /// Has the capture share memory with the other graphs of that number.
    pub fn share(&self, blocks: &Blocks, within: Within<'_>, number: u64) -> Result<()> {
        let late =
            "the capture already has other memory of this pool; call this before it allocates";
        match self.join(blocks, within, GroupId::Shared(number))? {
            Some(GroupId::Shared(joined)) if joined == number => Ok(()),
            _ => Err(Cause::InvalidState(late).into()),
        }
    }

    /// A block for the capture: what it or its group has freed, or else a `fresh` one. `on_reuse`
    /// is told of the former.
    pub fn allocate_within(
        &self,
        blocks: &Blocks,
        len: usize,
        within: Within<'_>,
        on_reuse: impl FnOnce(Address) -> Result<()>,
        fresh: impl FnOnce() -> Result<Address>,
    ) -> Result<Address> {
        let (room, capture) = (self.prepare_claim(blocks, within)?, within.capture);
        let reuse = || Ok(self.lanes.lock().graphs.reuse(blocks, capture, len)?);
        let reused = blocks.extents.books.retry(reuse)?;
        let start = reused.map_or_else(fresh, Ok)?;
        self.claim(blocks, room, start, capture, Role::Own)?;
        reused.map_or(Ok(()), on_reuse).map(|()| start)
    }

    /// As [`Streams::free`].
    pub fn free_within(
        &self,
        blocks: &Blocks,
        address: Address,
        within: Within<'_>,
        on_tracked: impl FnOnce(Found),
    ) -> Result<()> {
        let (books, capture) = (&blocks.extents.books, within.capture);
        self.claim_given(blocks, address, within)?;
        books.retry(|| Ok(self.lanes.lock().graphs.open_branch(books.heap, capture)?))?;
        let found = blocks.set_state(address, State::Pending)?;
        on_tracked(found);
        self.free_shared(blocks, within.device, found.range, Some(capture))
    }

    /// As [`Streams::record_use`].
    pub fn record_use_within(
        &self,
        blocks: &Blocks,
        address: Address,
        within: Within<'_>,
    ) -> Result<()> {
        self.claim_given(blocks, address, within)?;
        self.lanes.lock().graphs.spread(address, within.capture);
        Ok(())
    }

    /// For a free on a stream whose capture has failed. Returns whether any graph has the block, and
    /// so keeps it until the stream's earlier work is done.
    pub fn hold_if_claimed(&self, block: Address) -> bool {
        let mut lanes = self.lanes.lock();
        let now = lanes.open_epoch();
        lanes.graphs.hold_as_input(block, now)
    }

    /// For a reset. The driver tells of a graph's end on a thread of its own, so this allows for that.
    pub fn outwait_graphs(&self, blocks: &Blocks) -> Result<()> {
        let deadline = clock::now_ms() + policy::LONGEST_WAIT_MS;
        while self.are_in_use() && self.release_ended_graphs(blocks) {
            if clock::now_ms() >= deadline {
                let cause =
                    "a graph that has memory of this pool can still be launched; destroy it first";
                return Err(Cause::InvalidState(cause).into());
            }
            clock::nap();
        }
        Ok(())
    }

    /// Comes before the tries that [`Streams::await_graph_end`] may have repeated.
    pub fn begin_graph_wait(&self) -> GraphWait {
        let ended = if self.are_in_use() { self.lanes.lock().graphs.ended } else { 0 };
        GraphWait { ended, deadline_ms: None }
    }

    /// For a shortage that is about to fail. Returns whether another graph has ended, or does soon.
    #[cold]
    pub fn await_graph_end(&self, blocks: &Blocks, wait: &mut GraphWait) -> bool {
        if !self.are_in_use() {
            return false;
        }
        let deadline = *wait.deadline_ms.get_or_insert(clock::now_ms() + policy::LATE_GRAPH_END_MS);
        loop {
            let is_any_left = self.release_ended_graphs(blocks);
            let ended = self.lanes.lock().graphs.ended;
            if std::mem::replace(&mut wait.ended, ended) != ended {
                return true;
            }
            if !is_any_left || clock::now_ms() >= deadline {
                return false;
            }
            clock::nap();
        }
    }

    /// Returns whether any graph is left.
    pub(super) fn release_ended_graphs(&self, blocks: &Blocks) -> bool {
        let graphs = &mut self.lanes.lock().graphs;
        graphs.release_ended(blocks);
        !graphs.is_empty()
    }

    /// Puts a capture that is new to the pool in `group`. Returns the group that it is in.
    fn join(&self, blocks: &Blocks, within: Within<'_>, group: GroupId) -> Result<Option<GroupId>> {
        let (books, capture) = (&blocks.extents.books, within.capture);
        if let Some(joined) = self.lanes.lock().graphs.group_of(capture) {
            return Ok(Some(joined));
        }
        self.release_ended_graphs(blocks);
        books.health.defer(self.bound_stranded(blocks));
        let mut watch = Some(within.device.watch_graph(within.stream)?.ok_or(CAPTURE_FAILED)?);
        books.retry(|| {
            let graphs = &mut self.lanes.lock().graphs;
            graphs.add(books.heap, capture, group, &mut watch)?;
            self.are_in_use.store(true, Relaxed);
            Ok(graphs.group_of(capture))
        })
    }

    /// Claims a block that the program has named. If it is from before the capture, only a wait for
    /// the device can tell when the stream's earlier work on it is done.
    fn claim_given(&self, blocks: &Blocks, block: Address, within: Within<'_>) -> Result<()> {
        let Within { device, stream, capture } = within;
        let is_own = self.lanes.lock().graphs.was_allocated_in(block, capture);
        if !is_own && !device.events.is_on_device(stream) {
            return Err(OUT_OF_REACH.into());
        }
        self.claim(blocks, self.prepare_claim(blocks, within)?, block, capture, Role::Input)
    }

    /// All that can fail comes first, since a graph's block must not be left without its claim.
    fn prepare_claim(&self, blocks: &Blocks, within: Within<'_>) -> Result<ClaimRoom> {
        let books = &blocks.extents.books;
        self.join(blocks, within, GroupId::Alone(within.capture.id))?;
        books.retry(|| Ok(ClaimRoom::reserve(books.heap)?))
    }

    fn claim(
        &self,
        blocks: &Blocks,
        room: ClaimRoom,
        block: Address,
        capture: Capture,
        role: Role,
    ) -> Result<()> {
        let mut lanes = self.lanes.lock();
        // The capture has just failed and lost its graph, so nothing would hold the block.
        if role == Role::Input && lanes.graphs.group_of(capture).is_none() {
            return Err(CAPTURE_FAILED.into());
        }
        let (found, now) = (blocks.set_state(block, State::Tracked)?, lanes.open_epoch());
        lanes.graphs.claim(room, block, Kind::of(found), capture, role);
        lanes.graphs.note_earlier_work(block, capture, now);
        Ok(())
    }
}
