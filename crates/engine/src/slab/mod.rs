//! Slabs: extents cut into blocks of one size class, with a state byte for each block.

mod class;
mod free;
mod plan;
mod sentinel;
mod shelf;
mod states;
mod thin;

pub use class::{CLASSES, Class};
pub use free::{Claimed, find_live, free_run, free_unlocked, free_unseen};
pub use plan::{Plan, first_bypasses, uses_slabs};
pub use shelf::Shelf;
pub use states::{GROUP, States};

use crate::extent::{Extents, Found, Home, State};
use crate::map::pages::{Claim, Geometry};
use pool_base::records::StateLines;
use pool_base::sync::AtomicU8;
use pool_base::sync::Ordering::{Acquire, Relaxed, Release};
use pool_base::sys::cpu;
use pool_base::{Address, Range, bitmap};
use pool_error::Cause;
use sentinel::Sentinel;

/// A ring owns it, and so it is under that cache's lock. Its extent is for the ring to release.
pub struct Slab {
    /// Comes first, so that the page map has let go of the states before they are freed.
    claim: Claim,
    lines: StateLines,
    count: u16,
    /// Blocks below this have been offered at some time. The rest are fresh.
    offered: u16,
    purged: u16,
    lost: u16,
    /// The block that was made `Guarded`, which its bin's thread may have changed since.
    guarded: Option<u16>,
    class: Class,
    shelf: Shelf,
    sentinel: Sentinel,
    /// Whether the CPU can touch its blocks.
    pub is_on_host: bool,
}

impl Slab {
    /// A slab of fresh blocks at `place`, as many as that and `lines` hold. `None` if the page map
    /// has no room for it.
    #[inline(always)]
    pub fn new(
        pool: Address,
        place: Range,
        class: Class,
        lines: StateLines,
        is_watched: bool,
    ) -> Option<Self> {
        let Range { start, len } = lines.range();
        let count = (place.len as u32 / class.size() as u32).min(len as u32) as u16;
        let claim = Claim::new(pool, Range { len: usize::from(count) * class.size(), ..place })?;
        for group in 0..len.div_ceil(GROUP) {
            // SAFETY: lines of that length, which no slab has.
            unsafe { States(start).skip_groups(group).fill(0..GROUP, State::Fresh) };
        }
        let sentinel = if is_watched { Sentinel::for_slab_at(place) } else { Sentinel::None };
        let (offered, purged, shelf) = (0, 0, Shelf::Active);
        Some(Self {
            claim,
            lines,
            count,
            offered,
            purged,
            lost: 0,
            guarded: None,
            class,
            shelf,
            sentinel,
            is_on_host: false,
        })
    }

    /// Lets frees find it.
    ///
    /// # Safety
    /// The lock of `cache`, which is the pool's, is held. The slab is at `record` in one of that
    /// cache's rings, and is dropped only under that lock.
    #[inline(always)]
    pub unsafe fn publish(&self, cache: Address, record: Address) {
        let (size, inverse, states) = (self.class.size(), self.class.inverse(), self.states().0);
        let count = self.unlocked_count();
        let geometry = Geometry { size, inverse, count, states, cache, slab: record };
        // SAFETY: the caller's promise.
        unsafe { self.claim.publish(&geometry) };
    }

    /// For good: no free finds it from now on.
    pub fn withdraw(&mut self) {
        self.claim.truncate(0);
    }

    /// Ends the slab, but for its states.
    pub fn into_lines(self) -> StateLines {
        self.lines
    }

    pub fn class(&self) -> Class {
        self.class
    }

    pub fn start(&self) -> Address {
        self.claim.start()
    }

    pub fn states(&self) -> States {
        States(self.lines.range().start)
    }

    pub fn count(&self) -> usize {
        self.count.into()
    }

    pub fn blocks(&self) -> Range {
        Range { start: self.start(), len: self.count() * self.class.size() }
    }

    /// Groups that have a block which has been offered.
    pub fn groups(&self) -> usize {
        usize::from(self.offered).div_ceil(GROUP)
    }

    pub fn has_fresh(&self) -> bool {
        self.offered < self.count
    }

    /// Keeps the block that has this state from everybody, if it is the slab's and is free.
    pub fn guard(&mut self, state: Address) {
        let index = state.0.wrapping_sub(self.states().0.0);
        let (free, guarded) = (State::Free as u8, State::Guarded as u8);
        if index < self.count()
            && self.state(index).compare_exchange(free, guarded, Acquire, Relaxed).is_ok()
        {
            self.guarded = Some(index as u16);
        }
    }

    /// For the thread that the block was kept for.
    pub fn end_guard(&mut self) {
        if let Some(index) = self.guarded.take().map(usize::from) {
            self.change_all(index..index + 1, State::Guarded, State::Free);
        }
    }

    /// The live block that holds `address`.
    pub fn find(&self, address: Address) -> Result<Found, Cause> {
        let (range, state) = self.block_at(address).ok_or(Cause::VacantPointer)?;
        let found = |state| Ok(Found { range, state, home: Home::Slab });
        match state.load(Relaxed) {
            now if now == State::Live as u8 => found(State::Live),
            now if now == State::Tracked as u8 => found(State::Tracked),
            now if now == State::Claimed as u8 => found(State::Claimed),
            now if now != State::Fresh as u8 && range.start == address => {
                Err(Cause::DoubleFree(address))
            }
            _ => Err(Cause::VacantPointer),
        }
    }

    /// For a block of the slab's that has been offered.
    pub fn set_state(&self, block: Address, state: State) {
        self.block_at(block).expect("the block is the slab's").1.store(state as u8, Release);
    }

    /// The same, unless a free that takes no lock has just changed it from `old`.
    pub fn replace_state(&self, block: Address, old: State, new: State) -> Result<(), Cause> {
        let (_, state) = self.block_at(block).ok_or(Cause::DoubleFree(block))?;
        let replaced = state.compare_exchange(old as u8, new as u8, Release, Relaxed);
        replaced.map(drop).map_err(|_| Cause::DoubleFree(block))
    }

    pub fn first_free(&self) -> Option<Address> {
        (0..self.groups()).find_map(|group| {
            let mask = self.free_mask(group);
            let index = group * GROUP + mask.trailing_zeros() as usize;
            (mask != 0).then(|| self.start() + index * self.class.size())
        })
    }

    /// The first live block that starts at or after `from`.
    pub fn first_live_from(&self, from: Address) -> Option<Range> {
        let size = self.class.size();
        let first = (from.max(self.start()) - self.start()).div_ceil(size);
        let mut blocks = (first..self.offered.into()).map(|index| self.start() + index * size);
        blocks.find_map(|block| Some(self.find(block).ok()?.range))
    }

    pub fn is_unused(&self) -> bool {
        if self.unbacked_blocks() > 0 || self.guarded.is_some() {
            return self.taken_blocks() == 0;
        }
        (0..self.groups()).all(|group| {
            let offered = GROUP.min(usize::from(self.offered) - group * GROUP);
            self.free_mask(group) == bitmap::run(0, offered)
        })
    }

    /// Blocks that are live or pending.
    pub fn taken_blocks(&self) -> usize {
        // In this order, a guarded block that becomes free meanwhile is not counted twice.
        let free = self.free_blocks();
        let is_guarded =
            |&index: &u16| self.state(index.into()).load(Relaxed) == State::Guarded as u8;
        let kept = self.unbacked_blocks() + self.guarded.iter().filter(|it| is_guarded(it)).count();
        usize::from(self.offered).saturating_sub(free + kept)
    }

    pub fn free_bytes(&self) -> usize {
        self.free_blocks() * self.class.size()
    }

    /// Of the blocks that have been offered.
    pub fn backed_bytes(&self) -> usize {
        (usize::from(self.offered) - self.unbacked_blocks()) * self.class.size()
    }

    /// Unlike the others, this reads a byte at a time.
    pub fn pending_blocks(&self) -> usize {
        let state = |index| self.state(index).load(Relaxed);
        (0..self.offered.into()).filter(|&index| state(index) == State::Pending as u8).count()
    }

    /// Whether the last whole group, the part that a sweep used last, is three-quarters free.
    pub fn has_drained(&self) -> bool {
        let group = (usize::from(self.offered) / GROUP).saturating_sub(1);
        4 * self.free_in(group) >= 3 * GROUP.min(self.count())
    }

    /// Makes up to `wanted` fresh blocks of one group free. Returns the group and their mask.
    #[inline(always)]
    pub fn offer_fresh(&mut self, wanted: usize) -> (usize, u64) {
        let first = usize::from(self.offered);
        let count = wanted.min(GROUP - first % GROUP).min(self.count() - first);
        // SAFETY: the indices are below the count, and those blocks are fresh.
        unsafe { self.states().fill(first..first + count, State::Free) };
        self.offered += count as u16;
        // A slab's first offer may come before it is published.
        if self.sentinel == Sentinel::Armed && self.claim.is_published() {
            self.set_shelf(self.shelf);
        }
        (first / GROUP, bitmap::run(first % GROUP, count))
    }

    /// # Safety
    /// No other thread is in the pool.
    pub unsafe fn free_all(&self) {
        if self.unbacked_blocks() > 0 {
            let taken = [State::Live, State::Tracked, State::Pending, State::Claimed].into_iter();
            return taken
                .for_each(|from| _ = self.change_all(0..self.offered.into(), from, State::Free));
        }
        // SAFETY: no more are offered than the count, and the caller's promise.
        unsafe { self.states().fill(0..self.offered.into(), State::Free) };
    }

    /// Gives the addresses of the fresh blocks back, if there is bookkeeping for that at hand.
    pub fn drop_fresh(&mut self, extents: &Extents) {
        let len = usize::from(self.offered) * self.class.size();
        if len == 0 {
            return;
        }
        let _ = extents.truncate(self.start(), len, || {
            self.count = self.offered;
            self.claim.truncate(len);
            self.set_shelf(self.shelf);
        });
    }

    #[inline(always)]
    fn block_at(&self, address: Address) -> Option<(Range, &AtomicU8)> {
        let (size, offset) = (self.class.size(), address.0.wrapping_sub(self.start().0));
        // A slab is far below 4 GiB, and a narrow division is much the quicker.
        let index = self.blocks().contains(address).then(|| offset as u32 / size as u32)? as usize;
        let block = Range { start: self.start() + index * size, len: size };
        // SAFETY: the index is below the count.
        Some((block, unsafe { self.states().get(index) }))
    }

    #[inline(always)]
    fn free_mask(&self, group: usize) -> u64 {
        assert!(group * GROUP < self.lines.range().len);
        // SAFETY: checked above, and lines are whole groups.
        unsafe { self.states().skip_groups(group).free_mask() }
    }

    fn state(&self, index: usize) -> &AtomicU8 {
        assert!(index < self.count());
        // SAFETY: checked above.
        unsafe { self.states().get(index) }
    }

    fn unbacked_blocks(&self) -> usize {
        usize::from(self.purged + self.lost)
    }

    fn free_blocks(&self) -> usize {
        (0..self.groups()).map(|group| self.free_in(group)).sum()
    }

    fn free_in(&self, group: usize) -> usize {
        cpu::count_ones(self.free_mask(group)) as usize
    }
}
