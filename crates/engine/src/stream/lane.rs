//! What a pool knows of one stream: the blocks freed on it, and how far its work has come.
//!
//! Every cell here belongs to the arena's lock.

use crate::arena::Extent;
use pool_base::{
    Address, Heap, HeapFull, List, ListLinks, Listed, Order, Range, Ref, Tree, TreeLinks,
};
use pool_provider::{Event, Stream, StreamId};
use std::cell::Cell;

/// When a block was freed, on a clock that moves on with each fence. A fence covers every ticket
/// up to its own.
pub type Ticket = u64;

/// A stream that is new, or whose memory was wanted elsewhere, has an event at this many frees.
const EAGER_FREES: u32 = 32;
/// After those, one in this many has. An event takes a dozen driver calls, and a free without, none.
const FREES_PER_FENCE: u32 = 256;
/// Lanes are looked through when they have doubled, so that short-lived streams leave nothing.
const FEW_LANES: usize = 16;
const SPARE_ENTRIES: usize = 4;

#[derive(Clone, Copy)]
pub enum Kind {
    /// One freed extent, or several neighbours merged.
    Extent(Ref<Extent>),
    SlabBlock,
    /// This stream uses the block too. It is in none of the lane's lists while the block is live.
    Mark(Stream),
}

/// Memory that a stream's work may still touch.
pub struct Entry {
    pub kind: Cell<Kind>,
    pub block: Cell<Range>,
    pub lane: Ref<Lane>,
    /// 0 for the mark of a live block.
    pub ticket: Cell<Ticket>,
    pub is_filed: Cell<bool>,
    by_age: ListLinks<Self>,
    sorted: TreeLinks<Self>,
}

impl Entry {
    pub fn new(kind: Kind, block: Range, lane: Ref<Lane>) -> Self {
        Self {
            kind: Cell::new(kind),
            block: Cell::new(block),
            lane,
            ticket: Cell::new(0),
            is_filed: Cell::new(false),
            by_age: ListLinks::new(),
            sorted: TreeLinks::new(),
        }
    }
}

impl Listed for Entry {
    fn links(&self) -> &ListLinks<Self> {
        &self.by_age
    }
}

pub struct BySize;

impl Order for BySize {
    type Member = Entry;
    type Key = (usize, Address);
    fn links(entry: &Entry) -> &TreeLinks<Entry> {
        &entry.sorted
    }
    fn key(entry: &Entry) -> Self::Key {
        (entry.block.get().len, entry.block.get().start)
    }
}

pub struct ByBlock;

impl Order for ByBlock {
    type Member = Entry;
    type Key = (Address, StreamId);
    fn links(mark: &Entry) -> &TreeLinks<Entry> {
        &mark.sorted
    }
    fn key(mark: &Entry) -> Self::Key {
        (mark.block.get().start, mark.lane.id)
    }
}

pub struct Fence {
    pub event: Event,
    pub ticket: Ticket,
    /// Its lane's list counts as one, and each thread that is asking about the event.
    pub users: Cell<usize>,
    pub links: ListLinks<Self>,
}

impl Listed for Fence {
    fn links(&self) -> &ListLinks<Self> {
        &self.links
    }
}

/// Each list has the oldest first.
pub struct Lane {
    pub id: StreamId,
    /// Extents freed since the stream last had to search. They are not merged until it does.
    pub fresh: List<Entry>,
    /// Older extents, which are in `extents_by_size`.
    pub filed: List<Entry>,
    pub extents_by_size: Tree<BySize>,
    /// Marks, and the blocks in `slab_blocks_by_size`. These go back as soon as they are seen done.
    pub brief: List<Entry>,
    pub slab_blocks_by_size: Tree<BySize>,
    /// Events on the stream, and events on all streams, which one stalled stream holds up.
    pub fences: [List<Fence>; 2],
    pub fenced: Cell<Ticket>,
    pub finished: Cell<Ticket>,
    /// Entries up to this are wanted elsewhere, and must not take a newer one's ticket by merging.
    pub sealed: Cell<Ticket>,
    /// Frees since its memory was last wanted elsewhere.
    streak: Cell<u32>,
    /// Whether an event on all streams is known to come after this one's work. Until it is, every
    /// free needs an event.
    pub is_covered: Cell<bool>,
    /// Frees whose event is still being recorded.
    pub fencing: Cell<usize>,
    /// Marks of live blocks, and threads that have let go of the lock but not of the lane.
    pub users: Cell<usize>,
    links: TreeLinks<Self>,
}

impl Order for Lane {
    type Member = Self;
    type Key = StreamId;
    fn links(lane: &Self) -> &TreeLinks<Self> {
        &lane.links
    }
    fn key(lane: &Self) -> StreamId {
        lane.id
    }
}

impl Lane {
    fn new(id: StreamId) -> Self {
        Self {
            id,
            fresh: List::new(),
            filed: List::new(),
            extents_by_size: Tree::new(),
            brief: List::new(),
            slab_blocks_by_size: Tree::new(),
            fences: [List::new(), List::new()],
            fenced: Cell::new(0),
            finished: Cell::new(0),
            sealed: Cell::new(0),
            streak: Cell::new(0),
            is_covered: Cell::new(false),
            fencing: Cell::new(0),
            users: Cell::new(0),
            links: TreeLinks::new(),
        }
    }

    pub fn enter(&self) {
        self.users.set(self.users.get() + 1);
    }

    /// Counts a free, and returns whether it should have an event.
    #[inline]
    pub fn is_fence_due(&self) -> bool {
        let streak = self.streak.replace(self.streak.get().wrapping_add(1));
        streak < EAGER_FREES || streak.is_multiple_of(FREES_PER_FENCE) || !self.is_covered.get()
    }

    pub fn seal(&self, ticket: Ticket) {
        self.sealed.set(self.sealed.get().max(ticket));
        self.streak.set(0);
    }

    pub fn oldest(&self) -> Option<Ticket> {
        self.lists().filter_map(List::front).map(|entry| entry.ticket.get()).min()
    }

    pub fn has_unfenced(&self) -> bool {
        self.lists().filter_map(List::back).any(|entry| entry.ticket.get() > self.fenced.get())
    }

    pub fn has_fences(&self) -> bool {
        self.fences.iter().any(|fences| fences.front().is_some())
    }

    /// An entry whose work has finished. Extents count only up to the ticket `extents_up_to`.
    pub fn finished_entry(&self, extents_up_to: Ticket) -> Option<Ref<Entry>> {
        let front_up_to = |list: &List<Entry>, most: Ticket| {
            list.front().filter(|entry| entry.ticket.get() <= most.min(self.finished.get()))
        };
        front_up_to(&self.brief, Ticket::MAX)
            .or_else(|| front_up_to(&self.filed, extents_up_to))
            .or_else(|| front_up_to(&self.fresh, extents_up_to))
    }

    fn lists(&self) -> impl Iterator<Item = &List<Entry>> {
        [&self.fresh, &self.filed, &self.brief].into_iter()
    }
}

pub struct Lanes {
    by_id: Tree<Lane>,
    pub marks: Tree<ByBlock>,
    pub clock: Ticket,
    count: usize,
    count_when_tidied: usize,
    /// Freed blocks of slabs that are waiting. Their states make a scan count them as live.
    pub slab_blocks: usize,
    pub slab_bytes: usize,
    /// Room for entries, which spares a pair two visits to the heap.
    spares: [Option<Ref<Entry>>; SPARE_ENTRIES],
}

impl Lanes {
    pub const fn new() -> Self {
        Self {
            by_id: Tree::new(),
            marks: Tree::new(),
            clock: 1,
            count: 0,
            count_when_tidied: 0,
            slab_blocks: 0,
            slab_bytes: 0,
            spares: [None; SPARE_ENTRIES],
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = Ref<Lane>> + use<> {
        self.by_id.iter()
    }

    #[inline]
    pub fn get(&self, id: StreamId) -> Option<Ref<Lane>> {
        self.by_id.get(id)
    }

    pub fn first_from(&self, id: StreamId) -> Option<Ref<Lane>> {
        self.by_id.at_least(id)
    }

    #[inline]
    pub fn open(&mut self, heap: &mut Heap, id: StreamId) -> Result<Ref<Lane>, HeapFull> {
        if let Some(lane) = self.get(id) {
            return Ok(lane);
        }
        let lane = heap.put(Lane::new(id))?;
        self.by_id.insert(lane);
        self.count += 1;
        Ok(lane)
    }

    #[inline]
    pub fn put(&mut self, heap: &mut Heap, entry: Entry) -> Result<Ref<Entry>, HeapFull> {
        let Some(spare) = self.spares.iter_mut().find_map(Option::take) else {
            return heap.put(entry);
        };
        // SAFETY: nothing else leads to a spare.
        unsafe { spare.as_ptr().write(entry) };
        Ok(spare)
    }

    /// # Safety
    /// Nothing leads to the entry.
    #[inline]
    pub unsafe fn delete(&mut self, heap: &mut Heap, entry: Ref<Entry>) {
        match self.spares.iter_mut().find(|spare| spare.is_none()) {
            Some(spare) => *spare = Some(entry),
            // SAFETY: the caller's promise.
            None => unsafe { heap.delete(entry) },
        }
    }

    /// Undoes [`Lane::enter`]. The caller must not use the lane again, unless it has an entry there.
    pub fn leave(&mut self, heap: &mut Heap, lane: Ref<Lane>) {
        lane.users.set(lane.users.get() - 1);
        if lane.users.get() == 0 && lane.oldest().is_none() && !lane.has_fences() {
            self.by_id.remove(lane);
            self.count -= 1;
            self.count_when_tidied = self.count_when_tidied.min(self.count);
            // SAFETY: no entry, thread or tree leads to it.
            unsafe { heap.delete(lane) };
        }
    }

    /// Whether it is time to look through the lanes. If so, the count starts again.
    pub fn tidying_is_due(&mut self) -> bool {
        let is_due = self.count > FEW_LANES + 2 * self.count_when_tidied;
        if is_due {
            self.count_when_tidied = self.count;
        }
        is_due
    }

    /// The ticket of every free so far. Later ones get a later one.
    pub fn close_ticket(&mut self) -> Ticket {
        self.clock += 1;
        self.clock - 1
    }

    #[inline]
    pub fn marks_of(&self, block: Address) -> impl Iterator<Item = Ref<Entry>> + use<> {
        let first = self.marks.at_least((block, StreamId(0)));
        std::iter::successors(first, |&mark| Tree::<ByBlock>::next(mark))
            .take_while(move |mark| mark.block.get().start == block)
    }
}
