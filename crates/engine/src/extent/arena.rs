//! What a pool's threads share under one lock: its extents, and the accounts of them.

use super::chunk::Chunk;
use super::{Found, State, Usage};
use crate::policy::{self, LEAST_GROWTH_PER_COLLECTION};
use pool_base::records::{Blank, Cursor, Heap, HeapFull, Ranges, Region, Search, Side, Span};
use pool_base::{Address, Range};
use pool_error::Cause;

pub type Extent = Span<Chunk, Usage>;
pub type Spares = pool_base::records::Spares<Chunk, Usage>;

#[derive(Default)]
pub struct Arena {
    /// Changed only through an [`Edit`], which keeps the accounts.
    extents: Ranges<Chunk, Usage>,
    pub accounts: Accounts,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    /// Backed bytes of every chunk, until the provider has them back.
    pub held: usize,
    pub peak_held: usize,
    /// Bytes of every extent that is not a hole.
    pub used: usize,
    /// Of all live blocks.
    headroom: usize,
}

impl Totals {
    /// Backed bytes in holes.
    pub fn spare(self) -> usize {
        self.held.saturating_sub(self.used)
    }

    /// How much headroom growing blocks may still be given.
    pub fn headroom_left(self) -> usize {
        let budget = (self.used / policy::USAGE_PER_HEADROOM).max(policy::LEAST_HEADROOM_BUDGET);
        budget.saturating_sub(self.headroom)
    }
}

#[derive(Default)]
pub struct Accounts {
    totals: Totals,
    /// The usage past which it is time to collect unused slabs.
    watermark: usize,
    /// The least that has been spare in this period of decay: memory that nobody needed.
    idle: usize,
    /// A free that empties a chunk larger than this gives it back at once.
    pub keep_chunks_up_to: usize,
    /// The largest chunk given back that way. If the pool then has to grow, it keeps the next.
    pub largest_given_back: usize,
    /// Holes merge, so this is how a large block's second free is told from a wild one.
    recent_frees: [Address; policy::FREES_REMEMBERED],
    frees: usize,
}

impl Arena {
    pub fn extents(&self) -> &Ranges<Chunk, Usage> {
        &self.extents
    }

    pub fn empty_chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.extents.regions().take_while(|region| region.is_unused()).map(Region::data)
    }

    pub fn spares(&mut self, heap: &Heap) -> Result<Spares, HeapFull> {
        self.extents.spares(heap)
    }

    /// The live block or loan that holds `address`.
    pub fn find(&self, address: Address) -> Result<Found, Cause> {
        self.accounts.identify(self.extents.find(address), address)
    }

    /// The live block that starts at `address`.
    #[inline(always)]
    pub fn edit_block(&mut self, address: Address) -> Result<(Edit<'_>, Found), Cause> {
        let (extent, accounts) = (self.extents.find_mut(address), &mut self.accounts);
        let found = accounts.identify(extent.as_deref(), address)?.starting_at(address)?;
        Ok((Edit { extent: extent.ok_or(Cause::ForeignPointer)?, accounts }, found))
    }

    /// A block that was live a moment ago, unless a faulty program has freed it since.
    pub fn edit_exactly(&mut self, block: Range) -> Result<Edit<'_>, Cause> {
        let (extent, found) = self.edit_block(block.start)?;
        if found.range == block { Ok(extent) } else { Err(Cause::DoubleFree(block.start)) }
    }

    /// The extent that holds an address which is known to be in a chunk.
    pub fn edit(&mut self, address: Address) -> Edit<'_> {
        let extent = self.extents.find_mut(address).expect("the address is in a chunk");
        Edit { extent, accounts: &mut self.accounts }
    }

    /// The smallest hole that holds `len` aligned bytes.
    #[inline(always)]
    pub fn best_fit(&mut self, len: usize, alignment: usize, search: Search) -> Option<Edit<'_>> {
        let extent = self.extents.best_fit(len, alignment, search)?;
        Some(Edit { extent, accounts: &mut self.accounts })
    }

    /// The new chunk's hole. Its bytes count as held once the caller says so.
    pub fn add_chunk(&mut self, room: (Blank<Region<Chunk>>, Spares), chunk: Chunk) -> Edit<'_> {
        let extent = self.extents.add_region(room, chunk.range(), chunk);
        Edit { extent, accounts: &mut self.accounts }
    }

    pub fn free_all(&mut self, keeps_pending: bool) {
        let Some(extent) = self.extents.first_from_mut(Address(0)) else { return };
        let mut edit = Edit { extent, accounts: &mut self.accounts };
        loop {
            match edit.usage() {
                Some(Usage::PENDING) if keeps_pending => {}
                Some(Usage::Loan | Usage::Block { .. }) => _ = edit.free(),
                _ => {}
            }
            let Some(next) = edit.extent.into_next() else { return };
            edit.extent = next;
        }
    }
}

impl Accounts {
    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn hold(&mut self, bytes: usize) {
        self.totals.held += bytes;
        self.totals.peak_held = self.totals.peak_held.max(self.totals.held);
    }

    pub fn let_go(&mut self, bytes: usize) {
        self.totals.held -= bytes;
        self.idle = self.idle.min(self.totals.spare());
    }

    /// The bytes that were spare all the time since the last call.
    pub fn take_idle(&mut self) -> usize {
        let spare = self.totals.spare();
        std::mem::replace(&mut self.idle, spare)
    }

    /// Whether using `len` more bytes passes the watermark, which then moves on.
    #[inline(always)]
    pub fn passes_watermark(&mut self, len: usize) -> bool {
        let passes = self.totals.used + len > self.watermark.max(LEAST_GROWTH_PER_COLLECTION);
        if passes {
            self.set_watermark(len);
        }
        passes
    }

    pub fn set_watermark(&mut self, about_to_use: usize) {
        let usage = self.totals.used + about_to_use;
        let step = usage / policy::USAGE_PER_COLLECTION;
        self.watermark = usage + step.max(LEAST_GROWTH_PER_COLLECTION);
    }

    /// What `extent`, which holds `address`, is to a caller that takes it for a live block.
    #[inline(always)]
    fn identify(&self, extent: Option<&Extent>, address: Address) -> Result<Found, Cause> {
        let found = |range, state, is_loan| Ok(Found { range, state, is_loan, is_in_slab: false });
        match extent.and_then(|extent| Some((extent.range(), extent.usage()?))) {
            Some((range, Usage::Block { state: state @ (State::Live | State::Tracked), .. })) => {
                found(range, state, false)
            }
            Some((range, Usage::Loan)) => found(range, State::Live, true),
            Some((range, Usage::Block { .. })) if range.start == address => {
                Err(Cause::DoubleFree(address))
            }
            // The page map would have led to any of its blocks.
            Some((_, Usage::Slab)) => Err(Cause::VacantPointer),
            _ if self.was_freed_lately(address) => Err(Cause::DoubleFree(address)),
            _ if extent.is_some() => Err(Cause::VacantPointer),
            _ => Err(Cause::ForeignPointer),
        }
    }

    #[inline(always)]
    fn remember_free(&mut self, block: Address) {
        self.recent_frees[self.frees % policy::FREES_REMEMBERED] = block;
        self.frees += 1;
    }

    #[cold]
    fn was_freed_lately(&self, block: Address) -> bool {
        self.recent_frees.iter().take(self.frees).any(|&freed| freed == block)
    }
}

/// An extent, and the changes that can be made to it.
pub struct Edit<'a> {
    extent: Cursor<'a, Chunk, Usage>,
    accounts: &'a mut Accounts,
}

impl std::ops::Deref for Edit<'_> {
    type Target = Extent;

    fn deref(&self) -> &Extent {
        &self.extent
    }
}

impl Edit<'_> {
    #[inline(always)]
    pub fn spares(&mut self, heap: &Heap) -> Result<Spares, HeapFull> {
        self.extent.spares(heap)
    }

    pub fn chunk(&mut self) -> &mut Chunk {
        self.extent.region_data()
    }

    /// Puts `part` of a hole to use.
    #[inline(always)]
    pub fn carve(&mut self, spares: Spares, part: Range, usage: Usage) {
        self.extent.carve(spares, part, usage);
        match usage {
            Usage::Withheld => return self.accounts.totals.used += part.len,
            Usage::Block { headroom, .. } => self.accounts.totals.headroom += headroom,
            Usage::Loan | Usage::Slab => {}
        }
        self.note_use(part.len);
    }

    /// Withholds all of a hole, which takes no bookkeeping.
    pub fn withhold(&mut self) {
        self.accounts.totals.used += self.range().len;
        self.extent.occupy(Usage::Withheld);
    }

    /// For a block, which has no headroom from now on.
    pub fn set_state(&mut self, state: State) {
        self.end_headroom();
        if state == State::Pending {
            self.accounts.remember_free(self.extent.range().start);
        }
        self.extent.set_usage(Usage::Block { state, headroom: 0 });
    }

    /// Makes the extent a hole. Returns its chunk's range if that is empty now.
    #[inline(always)]
    pub fn release(&mut self) -> Option<Range> {
        self.accounts.totals.used -= self.range().len;
        self.end_headroom();
        self.extent.release();
        self.region().is_unused().then(|| self.range())
    }

    /// The same for a live block.
    #[inline(always)]
    pub fn free(&mut self) -> Option<Range> {
        self.accounts.remember_free(self.extent.range().start);
        self.release()
    }

    /// Ends the extent after `len` bytes, and gives it `usage`. The edit moves to the rest, which
    /// has the usage that it had.
    pub fn divide(&mut self, spares: Spares, len: usize, usage: Usage) {
        let before = self.usage().expect("only an extent in use is divided");
        self.extent.set_usage(usage);
        self.extent.divide(spares, len);
        self.extent.set_usage(before);
    }

    /// Releases all but the first `len` bytes.
    pub fn shrink(mut self, spares: Spares, len: usize) {
        self.extent.divide(spares, len);
        self.accounts.totals.used -= self.range().len;
        self.extent.release();
    }

    /// Takes in the first `more` bytes of the hole after it, which are backed.
    #[inline(always)]
    pub fn extend(&mut self, more: usize) {
        self.extent.extend(more);
        self.note_use(more);
    }

    /// Takes in a neighbour that is pending, or is a hole that is backed.
    pub fn absorb(&mut self, side: Side) {
        let hole = self.neighbour(side).filter(|other| other.usage().is_none());
        let gained = hole.map_or(0, |hole| hole.range().len);
        self.extent.absorb(side);
        self.note_use(gained);
    }

    /// At a chunk's last extent: takes in the addresses that follow. The edit moves to their hole.
    pub fn join(&mut self, spares: Spares, next: Range) {
        self.chunk().join(next);
        self.extent.lengthen_region(spares, next.len);
    }

    /// At the hole that is all of a chunk: forgets the chunk, whose bytes still count as held.
    pub fn remove_chunk(self) -> Chunk {
        self.extent.remove_region()
    }

    #[inline(always)]
    fn end_headroom(&mut self) {
        if let Some(Usage::Block { headroom, .. }) = self.usage() {
            self.accounts.totals.headroom -= headroom;
        }
    }

    /// Notes that the extent has `gained` bytes from a hole, and may be written to.
    #[inline(always)]
    fn note_use(&mut self, gained: usize) {
        let range = self.range();
        self.chunk().touch(range);
        self.accounts.totals.used += gained;
        self.accounts.idle = self.accounts.idle.min(self.accounts.totals.spare());
    }
}
