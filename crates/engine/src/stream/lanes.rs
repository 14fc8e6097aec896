//! All that the streams' lock guards.

use super::On;
use super::crowd::{Caller, Crowd};
use super::graphs::Graphs;
use super::lane::{EntryNode, Epoch, Kind, Lane};
use crate::block::Blocks;
use crate::policy;
use pool_base::records::{Blank, Heap, HeapFull, Map, Node};
use pool_base::{Address, Range};
use pool_provider::{Stream, StreamId};

/// A stream that uses a block, besides the one that will free it.
struct Use {
    stream: Stream,
    /// For its entry in the stream's lane, so that a plain free needs no memory. Taken by the free.
    room: Option<Blank<EntryNode>>,
}

/// The bookkeeping that one more entry takes, in a lane that may be new.
pub struct Room {
    lane: Option<Blank<Node<StreamId, Lane>>>,
    entry: Blank<EntryNode>,
}

pub struct UseRoom(Room, Blank<Node<(Address, StreamId), Use>>);

#[derive(Default)]
pub struct Lanes {
    pub by_id: Map<StreamId, Lane>,
    uses: Map<(Address, StreamId), Use>,
    pub graphs: Graphs,
    pub crowd: Crowd,
    /// The last epoch that has been closed. Frees get the next.
    closed: Epoch,
    count_when_tidied: usize,
}

impl Lanes {
    /// For a lane that has a user or an entry.
    pub fn lane(&mut self, id: StreamId) -> &mut Lane {
        self.by_id.get_mut(id).expect("a lane stays while it is in use")
    }

    pub fn reserve(&mut self, heap: &Heap, id: StreamId) -> Result<Room, HeapFull> {
        match self.by_id.get_mut(id) {
            Some(lane) => Ok(Room { lane: None, entry: lane.stock.take(heap)? }),
            None => Ok(Room { lane: Some(heap.reserve()?), entry: heap.reserve()? }),
        }
    }

    pub fn reserve_use(&mut self, heap: &Heap, id: StreamId) -> Result<UseRoom, HeapFull> {
        Ok(UseRoom(self.reserve(heap, id)?, heap.reserve()?))
    }

    /// Adds a block that has just been freed on a stream. Returns the stream's lane.
    pub fn push(&mut self, room: Room, id: StreamId, kind: Kind, block: Range) -> &mut Lane {
        let epoch = self.open_epoch();
        let lane = self.open(room.lane, id);
        lane.push(room.entry, kind, block, epoch);
        lane
    }

    /// Frees a lane's entries that are done, its extents only up to an epoch. Returns whether any was.
    pub fn release_finished(&mut self, blocks: &Blocks, id: StreamId, up_to: Epoch) -> bool {
        let mut was_any = false;
        while let Some((kind, block)) = self.lane(id).pop_finished(up_to) {
            was_any = true;
            if kind == Kind::Shared {
                self.uses.remove((block.start, id));
            }
            if self.users_of(block.start).next().is_none() {
                self.graphs.settle(blocks, block, None);
            }
        }
        was_any
    }

    /// The streams that use a live block, or that are not done with a freed one.
    pub fn users_of(&self, block: Address) -> impl Iterator<Item = StreamId> {
        let uses = self.uses.iter_from((block, StreamId(0)));
        uses.map_while(move |((start, id), _)| (start == block).then_some(id))
    }

    /// Notes that a stream uses a live block, unless that is known.
    pub fn add_use(&mut self, UseRoom(room, node): UseRoom, block: Address, on: On<'_>) {
        if self.uses.get((block, on.id)).is_none() {
            self.open(room.lane, on.id).users += 1;
            let room = Some(room.entry);
            self.uses.insert(node, (block, on.id), Use { stream: on.stream, room });
        }
    }

    /// Forgets a stream's use of a live block, if it has one.
    pub fn remove_use(&mut self, block: Address, id: StreamId) {
        if self.uses.remove((block, id)).is_some() {
            self.leave(id);
        }
    }

    /// For a reset, after every freed block has been released.
    pub fn remove_all_uses(&mut self) {
        while let Some(((_, id), _)) = self.uses.pop_first() {
            self.leave(id);
        }
    }

    /// Puts a freed block in the lane of one more stream that uses it. The use's hold on the lane
    /// passes to the caller. Also says whether that stream is the last.
    pub fn queue_next_use(&mut self, block: Range) -> (StreamId, Stream, bool) {
        let uses = self.uses.iter_from((block.start, StreamId(0)));
        let mut unqueued = uses
            .take_while(|((start, _), _)| *start == block.start)
            .filter_map(|((_, id), it)| it.room.is_some().then_some((id, it.stream)));
        let (id, stream) = unqueued.next().expect("only the block's free queues its uses");
        let is_last = unqueued.count() == 0;
        let room = self.uses.get_mut((block.start, id)).and_then(|it| it.room.take());
        let entry = room.expect("it has not been queued");
        self.push(Room { lane: None, entry }, id, Kind::Shared, block).unfenced_shared += block.len;
        (id, stream, is_last)
    }

    /// Ends one hold on a lane, which goes if nothing else keeps it.
    pub fn leave(&mut self, id: StreamId) {
        let lane = self.lane(id);
        lane.users -= 1;
        if lane.is_idle() {
            self.by_id.remove(id);
            self.count_when_tidied = self.count_when_tidied.min(self.by_id.len());
        }
    }

    /// Counts a free in a stream's lane. Returns whether its thread should have a rack for that.
    pub fn is_rack_due(&mut self, thread: Caller, id: StreamId) -> bool {
        self.crowd.count_free(thread, id);
        self.crowd.wants_racks() && {
            let frees = &mut self.lane(id).frees_without_rack;
            *frees = if *frees + 1 == policy::REPLACEMENTS_PER_RACK { 0 } else { *frees + 1 };
            *frees == 0
        }
    }

    /// Whether it is time to look through the lanes. If so, the count starts again.
    pub fn is_tidying_due(&mut self) -> bool {
        let is_due = self.by_id.len() > policy::FEW_LANES + 2 * self.count_when_tidied;
        if is_due {
            self.count_when_tidied = self.by_id.len();
        }
        is_due
    }

    /// The epoch of a free that comes now.
    pub fn open_epoch(&self) -> Epoch {
        self.closed + 1
    }

    /// The epoch of every free so far. Later ones get a later one.
    pub fn close_epoch(&mut self) -> Epoch {
        self.closed += 1;
        self.closed
    }

    fn open(&mut self, room: Option<Blank<Node<StreamId, Lane>>>, id: StreamId) -> &mut Lane {
        match room {
            Some(room) => self.by_id.insert(room, id, Lane::default()),
            None => self.lane(id),
        }
    }
}
