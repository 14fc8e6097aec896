//! Any block by its address, whether it is in a slab or is an extent of its own.
//!
//! The page map says which. The layers above change a block's state only through here.

use crate::cache::{Caches, Door, count_free_of_extent};
use crate::extent::{Extents, Fit, Found, Part, State, Usage};
use crate::map::pages::{self, Entry, Hit};
use crate::slab::{self, Slab};
use pool_base::{Address, Range};
use pool_error::{Cause, Error, Result};

/// What the page map said of an address, so that one call asks it once.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Route(Option<&'static Entry>);

pub enum Freed {
    InSlab,
    Extent,
    /// It is only pending: its records must end before anybody else can have its address.
    Tracked(Found),
}

#[repr(C)]
pub struct Blocks {
    /// Comes first, to have the pool's address.
    pub caches: Caches,
    pub extents: Extents,
}

impl Blocks {
    #[inline(always)]
    fn route(&self, address: Address) -> Route {
        Route(pages::lookup(self.caches.name(), address))
    }

    /// Frees a live block if that takes no lock, or else says where to go on. Cannot panic.
    #[inline(always)]
    pub fn free_unlocked(&self, address: Address) -> Result<(), Route> {
        let route = self.route(address);
        // SAFETY: the pool is borrowed.
        let frees = |entry| unsafe { slab::free_unlocked(entry, self.caches.name(), address) };
        if route.0.is_some_and(frees) { Ok(()) } else { Err(route) }
    }

    /// A live block of a slab, if finding it takes no lock. Cannot panic.
    #[inline(always)]
    pub fn live_unlocked(&self, address: Address) -> Option<Hit<'_>> {
        // SAFETY: the pool is borrowed.
        let find_by = |entry| unsafe { slab::find_live(entry, self.caches.name(), address) };
        find_by(pages::direct(address)).or_else(|| find_by(self.route(address).0?))
    }

    /// The live block or loan that holds `address`.
    pub fn find(&self, address: Address) -> Result<Found, Cause> {
        let in_slab = self.look_at_slab(address, |slab| slab.find(address));
        let in_extent = |extents: &Extents| match extents.find(address) {
            Err(racked @ Cause::Racked(door)) => {
                // SAFETY: it is from one of the pool's extents.
                unsafe { Door::at(door) }.if_open(|rack| rack.find(address)).ok_or(racked)
            }
            found => found,
        };
        let in_own_rack = || self.caches.find_racked(address).map(Ok);
        in_slab.or_else(in_own_rack).unwrap_or_else(|| self.in_arena(in_extent))
    }

    /// As [`Extents::fit`], for a block that is in no slab.
    #[inline(always)]
    pub fn fit(&self, address: Address, size: usize, len: usize) -> Result<Fit, Cause> {
        let in_rack = self.caches.fit_racked(address, size, len, &self.extents);
        in_rack.map_or_else(|| self.in_arena(|it| it.fit(address, size, len)), Ok)
    }

    /// Runs `work` on the extents, and again if it has met one that was in a rack.
    #[inline(always)]
    fn in_arena<T>(&self, work: impl Fn(&Extents) -> Result<T, Cause>) -> Result<T, Cause> {
        loop {
            match work(&self.extents) {
                // SAFETY: it is from one of the pool's extents.
                Err(Cause::Racked(door)) => unsafe { Door::at(door) }.close(&self.extents),
                done => return done,
            }
        }
    }

    /// As [`Extents::part_from`], and never a racked one.
    pub fn part_from(&self, from: Address) -> Option<Part> {
        let part = |extents: &Extents| match extents.part_from(from) {
            Some(Part { usage: Some(Usage::Racked(door)), .. }) => Err(Cause::Racked(door)),
            part => Ok(part),
        };
        self.in_arena(part).ok()?
    }

    pub fn is_in_slab(&self, address: Address) -> bool {
        self.live_unlocked(address).is_some() || self.look_at_slab(address, |_| ()).is_some()
    }

    /// Frees the live block that starts at `address`.
    #[inline(always)]
    pub fn free(&self, route: Route, address: Address) -> Result<Freed> {
        let next = |state| if state == State::Tracked { State::Pending } else { State::Free };
        Ok(match self.change_in_slab(route, address, next).transpose()? {
            Some(found) if found.state == State::Tracked => Freed::Tracked(found),
            Some(_) => Freed::InSlab,
            None if self.caches.free_to_rack(address, &self.extents) => Freed::Extent,
            None => self.free_in_arena(address)?.map_or(Freed::Extent, Freed::Tracked),
        })
    }

    #[inline(always)]
    fn free_in_arena(&self, address: Address) -> Result<Option<Found>> {
        count_free_of_extent();
        let free = |extents: &Extents| {
            let freed = extents.free(address);
            match freed.as_ref().err().and_then(Error::cause) {
                Some(racked @ Cause::Racked(_)) => Err(racked),
                _ => Ok(freed),
            }
        };
        self.in_arena(free)?
    }

    /// Makes the live block that starts at `address` tracked, pending or claimed, and says what it was.
    pub fn set_state(&self, address: Address, state: State) -> Result<Found, Cause> {
        self.change_in_slab(self.route(address), address, |_| state)
            .unwrap_or_else(|| self.in_arena(|it| it.set_state(address, state)))
    }

    /// Gives a block that the caller has claimed another state. Only a slab's may become free. It
    /// fails if a free that takes no lock raced with the claim.
    pub fn end_claim(&self, block: Found, state: State) -> Result<(), Cause> {
        let start = block.range.start;
        if !block.is_in_slab() {
            self.extents.force_state(start, state);
            return Ok(());
        }
        let end =
            |slab: &Slab| (slab.replace_state(start, State::Claimed, state), state == State::Free);
        let ended = self.route(start).0.and_then(|entry| self.caches.with_slab(entry, start, end));
        ended.unwrap_or(Err(Cause::DoubleFree(start)))
    }

    /// Makes a pending block live again.
    pub fn revive(&self, block: Address) {
        self.end_wait_in_slab(block, State::Live)
            .unwrap_or_else(|| self.extents.force_state(block, State::Live));
    }

    /// Makes a pending block free, and keeps its memory.
    pub fn release(&self, block: Address) {
        self.end_wait_in_slab(block, State::Free).unwrap_or_else(|| self.extents.release(block));
    }

    /// The same, with no lock held, and an outsized chunk that is empty now goes back.
    pub fn release_and_shed(&self, block: Address) -> Result<()> {
        let in_slab = self.end_wait_in_slab(block, State::Free);
        in_slab.map_or_else(|| self.extents.release_and_shed(block), Ok)
    }

    /// The first live block that starts at or after `from`.
    pub fn first_live_from(&self, mut from: Address) -> Option<Range> {
        loop {
            let part = self.part_from(from)?;
            let live = match part.usage {
                Some(Usage::Block { state, .. }) if state.is_live() => {
                    Some(part.range).filter(|block| block.start >= from)
                }
                Some(Usage::Slab) => {
                    self.look_at_slab(part.range.start, |slab| slab.first_live_from(from)).flatten()
                }
                _ => None,
            };
            if live.is_some() {
                return live;
            }
            from = part.range.end();
        }
    }

    pub fn look_at_slab<T>(&self, address: Address, look: impl FnOnce(&Slab) -> T) -> Option<T> {
        self.caches.with_slab(self.route(address).0?, address, |slab| (look(slab), false))
    }

    #[inline(always)]
    fn change_in_slab(
        &self,
        Route(entry): Route,
        address: Address,
        next: impl FnOnce(State) -> State,
    ) -> Option<Result<Found, Cause>> {
        self.caches.with_slab(entry?, address, |slab| {
            let found = slab.find(address).and_then(|found| found.to_change_at(address));
            let changed = found.and_then(|found| {
                let state = next(found.state);
                slab.replace_state(address, found.state, state).map(|()| (found, state))
            });
            (changed.map(|it| it.0), changed.is_ok_and(|it| it.1 == State::Free))
        })
    }

    fn end_wait_in_slab(&self, block: Address, state: State) -> Option<()> {
        let end = |slab: &Slab| (slab.set_state(block, state), state == State::Free);
        self.caches.with_slab(self.route(block).0?, block, end)
    }
}
