//! The extents that one thread cuts into blocks and merges again, without the arena's lock.
//!
//! An extent comes when the thread frees or shrinks it, and only in return for a request that the rack
//! could not serve. Whoever else needs one of its blocks, or its memory, has it all given back.

use super::pieces::{Piece, Pieces};
use crate::extent::{Extents, Fit, Found, Home, Spares, State, Unracking};
use crate::policy::{self, FREES_REMEMBERED, LOOSE_STEP, RACK_PIECES, RACKED};
use pool_base::records::{Blank, Owned};
use pool_base::{Address, Range};

/// In bytes.
#[derive(Clone, Copy, Default)]
pub struct Contents {
    pub live: usize,
    pub idle: usize,
}

/// Whose blocks a rack has.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Role {
    /// The only thread that replaces many. The arena is as quick for it, and packs better.
    Alone = 0,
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

/// At least one for each piece, so that giving them back cannot fail.
struct Reserve {
    spares: [Option<Spares>; RACK_PIECES],
    count: usize,
}

pub struct Rack {
    pieces: Pieces,
    reserve: Reserve,
    tally: Tally,
    /// What the arena knows it by.
    door: Address,
    pub role: Role,
}

impl Reserve {
    /// A stream's idle piece becomes pending, and any other a hole.
    fn give_back(&mut self, piece: Piece, role: Role, arena: &mut Unracking<'_>) {
        self.count -= 1;
        let spares = self.spares[self.count].take().expect("each piece has spares");
        let is_pending = piece.is_idle() && role == Role::OnStream;
        let state = if is_pending { State::Pending } else { piece.state };
        arena.give_back(piece.range(), state, spares);
    }
}

impl Rack {
    /// Writes it in place, since it is a quarter of a small stack.
    pub fn new(room: Blank<Self>, door: Address) -> Owned<Self> {
        // SAFETY: zeros suit the numbers, flags, states and role, and the rest is written.
        unsafe {
            room.write_with(|rack| {
                rack.write_bytes(0, 1);
                (0..RACK_PIECES).for_each(|at| (&raw mut (*rack).reserve.spares[at]).write(None));
                (*rack).door = door;
            })
        }
    }

    pub fn contents(&self) -> Contents {
        Contents { live: self.tally.live, idle: self.tally.idle }
    }

    pub fn bytes(&self) -> usize {
        self.tally.live + self.tally.idle
    }

    /// Whether it should give way to other racks.
    pub fn is_slack(&self) -> bool {
        self.tally.idle > policy::SLACK_RACK.max(policy::IDLE_PER_LIVE_IN_RACK * self.tally.live)
    }

    /// Whether a few live pieces pin so much that it should start again.
    pub fn is_bloated(&self) -> bool {
        self.bytes() > policy::MOST_RACKED_PER_PEAK * self.tally.peak_live
    }

    /// The live block that starts at `address`.
    pub fn find(&self, address: Address) -> Option<Found> {
        self.pieces.find(address, State::Live).map(|at| self.found(at))
    }

    /// A block from the shortest idle piece that holds `len` bytes.
    #[inline(always)]
    pub fn take(&mut self, len: usize, alignment: usize, extents: &Extents) -> Option<Address> {
        self.cut(self.pieces.best_fit(len, alignment)?, len, extents)
    }

    /// For a block that is likely to go on growing: the start of the longest unused extent.
    pub fn take_roomy(
        &mut self,
        len: usize,
        alignment: usize,
        extents: &Extents,
    ) -> Option<Address> {
        let will_do = |it: &Range| it.len >= len && it.start.padding_to(alignment) == 0;
        let unused = self.pieces.unused_extents().filter(|(_, it)| will_do(it));
        self.cut(unused.max_by_key(|(_, it)| it.len)?.0, len, extents)
    }

    /// For a request that goes to the arena.
    pub fn note_miss(&mut self, len: usize) {
        self.tally.wanted += len;
        self.tally.peak_live = self.tally.peak_live.max(self.tally.live + len);
    }

    /// Whether it has more than its peak is worth.
    pub fn has_surplus(&self) -> bool {
        self.bytes() > policy::RACKED_PER_PEAK * self.tally.peak_live
    }

    /// Gives back its shortest unused extent, if it has a surplus.
    pub fn shed(&mut self, extents: &Extents) -> Option<Range> {
        self.has_surplus().then_some(())?;
        let (at, extent) = self.pieces.unused_extents().min_by_key(|(_, it)| it.len)?;
        self.reserve.give_back(self.pieces.remove(at), self.role, &mut extents.unrack());
        self.tally.idle -= extent.len;
        Some(extent)
    }

    /// Frees a block of the rack's, or one that it can take in.
    #[inline(always)]
    pub fn free(&mut self, address: Address, extents: &Extents) -> Option<()> {
        let least = if self.role == Role::OnStream { 0 } else { *RACKED.start() };
        let own = self.pieces.find(address, State::Live);
        own.or_else(|| self.take_in(address, least, extents)).map(|at| self.free_at(at, extents))
    }

    pub fn free_claimed(&mut self, block: Address, extents: &Extents) -> Option<()> {
        self.pieces.find(block, State::Claimed).map(|at| self.free_at(at, extents))
    }

    /// As [`Extents::fit`], for a block of the rack's or a shrinking one that it can take in.
    pub fn fit(
        &mut self,
        block: Address,
        size: usize,
        len: usize,
        extents: &Extents,
    ) -> Option<Fit> {
        let own = self.pieces.find(block, State::Live);
        let Some(at) =
            own.or_else(|| self.take_in(block, *RACKED.start().max(&(len + 1)), extents))
        else {
            self.tally.wanted = self.tally.wanted.max(len);
            return None;
        };
        let (found, after) = (self.found(at), self.pieces.idle_bytes_after(at));
        if (size..=len).contains(&found.range.len) {
            return Some(Fit::Done(found));
        }
        if len > found.range.len + after {
            // The arena has quicker ways to move a very long one.
            (found.range.len < policy::REMAPPED_FROM).then_some(())?;
            self.pieces[at].state = State::Claimed;
            return Some(Fit::Claimed(found));
        }
        if after == 0 {
            self.make_room(extents)?;
        }
        self.pieces.set_live(at, len);
        self.count_live(len as isize - found.range.len as isize);
        self.tell_of_idle(extents);
        Some(Fit::Done(found))
    }

    /// Gives every piece back to the arena. A stream's idle ones are left for [`Rack::pop_pending`].
    pub fn empty(&mut self, extents: &Extents) {
        let (mut arena, role) = (extents.unrack(), self.role);
        self.pieces.retain(|piece| {
            self.reserve.give_back(piece, role, &mut arena);
            piece.is_idle() && role == Role::OnStream
        });
        let Tally { recent_frees, frees, .. } = std::mem::take(&mut self.tally);
        for free in frees.saturating_sub(FREES_REMEMBERED)..frees {
            arena.remember_free(recent_frees[free % FREES_REMEMBERED]);
        }
    }

    /// For a rack that has been emptied.
    pub fn pop_pending(&mut self) -> Option<Range> {
        Some(self.pieces.remove(self.pieces.len().checked_sub(1)?).range())
    }

    fn found(&self, at: usize) -> Found {
        Found { range: self.pieces[at].range(), state: State::Live, home: Home::Rack }
    }

    /// Makes the start of an idle piece a block.
    #[inline(always)]
    fn cut(&mut self, at: usize, len: usize, extents: &Extents) -> Option<Address> {
        let idle = self.pieces[at].range();
        if idle.len > len {
            self.make_room(extents)?;
        }
        self.pieces.set_live(at, len);
        self.count_live(len as isize);
        Some(idle.start)
    }

    #[inline(always)]
    fn free_at(&mut self, at: usize, extents: &Extents) {
        let block = self.pieces[at].range();
        self.pieces.free(at);
        let Tally { live, idle, recent_frees, frees, .. } = &mut self.tally;
        recent_frees[*frees % FREES_REMEMBERED] = block.start;
        (*frees, *live, *idle) = (*frees + 1, *live - block.len, *idle + block.len);
        self.tell_of_idle(extents);
    }

    /// Makes a live block of the arena's, of at least `least` bytes, a piece.
    #[inline(never)]
    fn take_in(&mut self, block: Address, least: usize, extents: &Extents) -> Option<usize> {
        let lengths = least.max(1)..=self.tally.wanted.min(*RACKED.end());
        (!lengths.is_empty()).then(|| self.make_room(extents))??;
        let extent = extents.rack(block, lengths, self.door)?;
        self.tally.wanted -= extent.len;
        self.tally.idle += extent.len;
        self.count_live(extent.len as isize);
        Some(self.pieces.add(extent))
    }

    /// For idle bytes that have become live, or the other way.
    fn count_live(&mut self, gained: isize) {
        let Tally { live, peak_live, idle, .. } = &mut self.tally;
        (*live, *idle) = (live.wrapping_add_signed(gained), idle.wrapping_add_signed(-gained));
        *peak_live = (*peak_live).max(*live);
    }

    fn tell_of_idle(&mut self, extents: &Extents) {
        let Tally { idle, told, .. } = &mut self.tally;
        if *idle >= *told + LOOSE_STEP && self.role != Role::OnStream {
            extents.loose.add(*idle - std::mem::replace(told, *idle));
        }
    }

    /// For one more piece.
    fn make_room(&mut self, extents: &Extents) -> Option<()> {
        let Reserve { spares, count } = &mut self.reserve;
        if *count == self.pieces.len() {
            let place = spares.get_mut(*count)?;
            *place = Some(extents.spares().ok()?);
            *count += 1;
        }
        Some(())
    }
}
