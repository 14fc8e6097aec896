//! The extents that one thread cuts into blocks and merges again, without the arena's lock.
//!
//! An extent comes when the thread frees or shrinks it, and only in return for a request that the rack
//! could not serve. Whoever else needs one of its blocks, or its memory, has it all given back.

use crate::extent::{Extents, Fit, Found, Home, Reserve, State};
use crate::policy::{self, FREES_REMEMBERED, LOOSE_STEP, RACK_PIECES, RACKED};
use pool_base::records::{Cursor, Heap, HeapFull, Ranges, Search, Side, Span, Stock};
use pool_base::{Address, Range};

/// Each extent is a region. A piece is live or claimed, or is a hole and called *idle*.
type Pieces = Ranges<(), State>;

/// In bytes.
#[derive(Clone, Copy, Default)]
pub struct Contents {
    pub live: usize,
    pub idle: usize,
}

/// Whose blocks a rack has.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The only thread that replaces many. The arena is as quick for it, and packs better.
    Alone,
    Contended,
    /// One stream's, whose work may still touch the idle pieces.
    OnStream,
}

/// What starts again when the rack is emptied.
#[derive(Default)]
struct Tally {
    live: usize,
    peak_live: usize,
    idle: usize,
    /// The most of that which the pool has heard of.
    told: usize,
    /// Bytes that the thread has had to ask the arena for, less those that have come since.
    wanted: usize,
    /// For the arena, which tells a second free by them.
    recent_frees: [Address; FREES_REMEMBERED],
    frees: usize,
}

pub struct Rack {
    pieces: Pieces,
    /// Enough for giving every piece back.
    reserve: Reserve,
    tally: Tally,
    /// What the arena knows it by.
    door: Address,
    pub role: Role,
    /// Whether it has found the heap full, which only a caller with no lock can mend.
    pub is_cramped: bool,
}

fn no_pieces() -> Pieces {
    Pieces::with(Stock::keeping_all())
}

fn as_found(piece: &Span<(), State>) -> Found {
    Found { range: piece.range(), state: State::Live, home: Home::Rack }
}

#[inline(always)]
fn unless_full<T>(reserved: Result<T, HeapFull>, is_cramped: &mut bool) -> Option<T> {
    reserved.inspect_err(|_| *is_cramped = true).ok()
}

impl Role {
    /// What an idle piece is to the arena.
    fn idle_state(self) -> State {
        if self == Self::OnStream { State::Pending } else { State::Free }
    }
}

impl Tally {
    /// For idle bytes that have become live, or the other way.
    #[inline(always)]
    fn count_live(&mut self, gained: isize) {
        self.live = self.live.wrapping_add_signed(gained);
        self.idle = self.idle.wrapping_add_signed(-gained);
        self.peak_live = self.peak_live.max(self.live);
    }
}

impl Rack {
    pub fn new(door: Address) -> Self {
        let (pieces, reserve, tally) = (no_pieces(), Reserve::new(), Tally::default());
        Self { pieces, reserve, tally, door, role: Role::Alone, is_cramped: false }
    }

    pub fn contents(&self) -> Contents {
        Contents { live: self.tally.live, idle: self.tally.idle }
    }

    pub fn bytes(&self) -> usize {
        self.tally.live + self.tally.idle
    }

    pub fn piece_count(&self) -> usize {
        self.pieces.span_count()
    }

    /// Whether it should give way to other racks.
    pub fn is_slack(&self) -> bool {
        self.tally.idle > policy::SLACK_RACK.max(policy::IDLE_PER_LIVE_IN_RACK * self.tally.live)
    }

    /// Whether it has more than its peak is worth.
    pub fn has_surplus(&self) -> bool {
        self.bytes() > self.tally.peak_live + self.allowance()
    }

    /// Whether a few live pieces pin so much that it should start again.
    pub fn is_bloated(&self) -> bool {
        self.bytes() > self.tally.peak_live + 2 * self.allowance()
    }

    /// The live block that starts at `address`.
    pub fn find(&self, address: Address) -> Option<Found> {
        let piece = self.pieces.find(address).filter(|it| it.range().start == address)?;
        (piece.usage() == Some(State::Live)).then(|| as_found(piece))
    }

    /// A block from the shortest idle piece that holds `len` bytes.
    #[inline(always)]
    pub fn take(&mut self, len: usize, alignment: usize, heap: &Heap) -> Option<Address> {
        self.cut(len, alignment, heap, |pieces| pieces.best_fit(len, alignment, Search::Quick))
    }

    /// For a block that is likely to go on growing: the start of a long extent that is unused.
    pub fn take_roomy(&mut self, len: usize, alignment: usize, heap: &Heap) -> Option<Address> {
        let longest = self.unused_extents().max_by_key(|it| it.len)?;
        self.cut(len, alignment, heap, |pieces| pieces.find_mut(longest.start))
    }

    /// For a request that goes to the arena.
    pub fn note_miss(&mut self, len: usize) {
        self.tally.wanted += len;
        self.tally.peak_live = self.tally.peak_live.max(self.tally.live + len);
    }

    /// Gives back a short extent that is unused, if it has a surplus.
    pub fn shed(&mut self, extents: &Extents) -> Option<Range> {
        self.has_surplus().then_some(())?;
        let extent = self.unused_extents().min_by_key(|it| it.len)?;
        self.pieces.find_mut(extent.start)?.remove_region();
        extents.unrack().give_back(extent, self.role.idle_state(), &mut self.reserve);
        self.tally.idle -= extent.len;
        Some(extent)
    }

    /// Frees a block of the rack's, or one that it can take in.
    #[inline(always)]
    pub fn free(&mut self, block: Address, extents: &Extents) -> Option<()> {
        self.free_own(block, State::Live, extents).or_else(|| {
            let least = if self.role == Role::OnStream { 1 } else { *RACKED.start() };
            self.take_in(block, least, extents)?;
            self.free_own(block, State::Live, extents)
        })
    }

    /// For a block of the rack's that is in that state.
    #[inline(always)]
    pub fn free_own(&mut self, block: Address, state: State, extents: &Extents) -> Option<()> {
        let mut piece = self.pieces.find_mut(block)?;
        let Range { start, len } = piece.range();
        (start == block && piece.usage() == Some(state)).then(|| piece.release())?;
        self.tally.recent_frees[self.tally.frees % FREES_REMEMBERED] = block;
        self.tally.frees += 1;
        self.count_idle(len, extents);
        Some(())
    }

    /// As [`Extents::fit`], for a block of the rack's or a shrinking one that it can take in.
    pub fn fit(
        &mut self,
        block: Address,
        size: usize,
        len: usize,
        extents: &Extents,
    ) -> Option<Fit> {
        let (heap, least) = (extents.books.heap, (len + 1).max(*RACKED.start()));
        let Some(found) = self.find(block).or_else(|| self.take_in(block, least, extents)) else {
            self.tally.wanted = self.tally.wanted.max(len);
            return None;
        };
        if len < found.range.len {
            self.make_room(heap)?;
            let mut piece = self.pieces.find_mut(block)?;
            let spares = unless_full(piece.spares(heap), &mut self.is_cramped)?;
            piece.divide(spares, len);
            piece.release();
            self.count_idle(found.range.len - len, extents);
        } else if size > found.range.len {
            let (mut piece, more) = (self.pieces.find_mut(block)?, len - found.range.len);
            let after = piece.neighbour(Side::After).filter(|it| it.usage().is_none());
            if after.is_none_or(|idle| idle.range().len < more) {
                // The arena has quicker ways to move a very long one.
                (found.range.len < policy::REMAPPED_FROM)
                    .then(|| piece.set_usage(State::Claimed))?;
                return Some(Fit::Claimed(found));
            }
            piece.extend(more);
            self.tally.count_live(more as isize);
        }
        Some(Fit::Done(found))
    }

    /// Gives every piece back to the arena. A stream's rack waits for [`Rack::drain_pending`].
    pub fn empty(&mut self, extents: &Extents) {
        let mut arena = extents.unrack();
        for piece in self.pieces.iter_from(Address(0)) {
            let state = piece.usage().unwrap_or(self.role.idle_state());
            arena.give_back(piece.range(), state, &mut self.reserve);
        }
        let Tally { recent_frees, frees, .. } = std::mem::take(&mut self.tally);
        for free in frees.saturating_sub(FREES_REMEMBERED)..frees {
            arena.remember_free(recent_frees[free % FREES_REMEMBERED]);
        }
        drop(arena);
        self.reserve = Reserve::new();
        if self.role != Role::OnStream {
            self.pieces = no_pieces();
        }
    }

    /// Visits the pieces that were idle when it was emptied.
    pub fn drain_pending(&mut self, visit: impl FnMut(Range)) {
        let idle = self.pieces.iter_from(Address(0)).filter(|piece| piece.usage().is_none());
        idle.map(Span::range).for_each(visit);
        self.pieces = no_pieces();
    }

    /// The last few to be freed.
    fn unused_extents(&self) -> impl Iterator<Item = Range> {
        let unused = self.pieces.regions().take_while(|it| it.is_unused());
        unused.take(policy::UNUSED_EXTENTS_TRIED).map(|it| it.range())
    }

    fn allowance(&self) -> usize {
        self.tally.peak_live.min(policy::MOST_RACK_ALLOWANCE)
    }

    /// Makes a block of the idle piece that `choose` finds.
    #[inline(always)]
    fn cut(
        &mut self,
        len: usize,
        alignment: usize,
        heap: &Heap,
        choose: impl FnOnce(&mut Pieces) -> Option<Cursor<'_, (), State>>,
    ) -> Option<Address> {
        let count = self.piece_count();
        let mut idle = choose(&mut self.pieces)?;
        let block = idle.range().fit(len, alignment)?;
        if block == idle.range() {
            idle.occupy(State::Live);
        } else {
            (count < RACK_PIECES).then_some(())?;
            let spares = self.reserve.cover(count + 2, heap).and_then(|()| idle.spares(heap));
            idle.carve(unless_full(spares, &mut self.is_cramped)?, block, State::Live);
        }
        self.tally.count_live(len as isize);
        Some(block.start)
    }

    /// Makes a live block of the arena's, of at least `least` bytes, a piece.
    #[inline(never)]
    fn take_in(&mut self, block: Address, least: usize, extents: &Extents) -> Option<Found> {
        let (lengths, heap) = (least..=self.tally.wanted.min(*RACKED.end()), extents.books.heap);
        (!lengths.is_empty()).then(|| self.make_room(heap))??;
        let room = heap.reserve().and_then(|region| Ok((region, self.pieces.spares(heap)?)));
        let room = unless_full(room, &mut self.is_cramped)?;
        let Some(extent) = extents.rack(block, lengths, self.door) else {
            self.pieces.restock(room.1);
            return None;
        };
        (self.tally.wanted, self.tally.idle) =
            (self.tally.wanted - extent.len, self.tally.idle + extent.len);
        self.tally.count_live(extent.len as isize);
        let mut piece = self.pieces.add_region(room, extent, ());
        piece.occupy(State::Live);
        Some(as_found(&piece))
    }

    #[inline(always)]
    fn count_idle(&mut self, bytes: usize, extents: &Extents) {
        self.tally.count_live(-(bytes as isize));
        let Tally { idle, told, .. } = &mut self.tally;
        if *idle >= *told + LOOSE_STEP && self.role != Role::OnStream {
            extents.loose.add(*idle - std::mem::replace(told, *idle));
        }
    }

    /// For one more piece.
    fn make_room(&mut self, heap: &Heap) -> Option<()> {
        let count = self.piece_count();
        (count < RACK_PIECES).then_some(())?;
        unless_full(self.reserve.cover(count + 1, heap), &mut self.is_cramped)
    }
}
