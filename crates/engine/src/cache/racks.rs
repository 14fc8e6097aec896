//! When a thread's rack opens, what goes to it, and who closes it.
//!
//! It opens once the thread has replaced many large blocks, so most programs never have one.

use super::Caches;
use super::door::Door;
use super::rack::{Rack, Role};
use crate::extent::{Extents, Fit, Found, Request, State};
use crate::policy::{RACKED, REPLACEMENTS_PER_RACK};
use pool_base::Address;
use pool_base::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};
use pool_base::sync::{AtomicPtr, AtomicU32};
use pool_base::sys::{process, tls};

/// What a pool's racks have in common.
#[derive(Default)]
pub struct Racks {
    /// The door that was last due to open, and the last other one before that.
    last_opener: AtomicPtr<Door>,
    rival: AtomicPtr<Door>,
    /// Calls that are short of memory. None opens meanwhile, or it could keep what they need.
    shortages: AtomicU32,
}

impl Racks {
    /// For a door that is due to open: whether another has been since, or is still open.
    fn finds_rival_of(&self, door: &Door) -> bool {
        let own = std::ptr::from_ref(door).cast_mut();
        let last = self.last_opener.swap(own, AcqRel);
        if last != own {
            self.rival.store(last, Release);
            return !last.is_null();
        }
        // SAFETY: a door of this pool's, which keeps them.
        unsafe { self.rival.load(Acquire).as_ref() }.is_some_and(Door::is_open)
    }
}

pub struct Shortage<'a>(&'a AtomicU32);

impl Drop for Shortage<'_> {
    fn drop(&mut self) {
        // A fork in a callback has forgotten this one already.
        if self.0.load(Relaxed) > 0 {
            self.0.fetch_sub(1, Relaxed);
        }
    }
}

pub fn suits_a_rack(request: &Request) -> bool {
    RACKED.contains(&request.len) && request.usage.is_plain_block()
}

/// The thread's count of replacements is twice their number, and odd after a free.
pub fn count_free_of_extent() {
    tls::REPLACEMENTS.set(tls::REPLACEMENTS.get() | 1);
}

/// Returns whether there have been enough, in which case the count starts again.
fn count_request() -> bool {
    let count = tls::REPLACEMENTS.get().next_multiple_of(2);
    let is_enough = count >= 2 * REPLACEMENTS_PER_RACK;
    tls::REPLACEMENTS.set(if is_enough { 0 } else { count });
    is_enough
}

/// For a request that goes to the arena.
#[cold]
fn miss(door: &Door, rack: &mut Rack, len: usize, extents: &Extents) {
    if rack.role == Role::Alone && rack.contents().idle > 0 {
        return door.shut(rack, extents);
    }
    rack.note_miss(len);
    while rack.shed(extents).is_some() {}
    if rack.is_bloated() {
        door.shut(rack, extents);
    }
}

impl Caches {
    /// A block from this thread's rack, for a request that suits one. If there is none, the caller asks
    /// the arena.
    #[inline(always)]
    pub fn take_racked(&self, request: &Request, extents: &Extents) -> Option<Address> {
        if !self.own_door().is_some_and(Door::is_open) {
            count_request().then(|| self.open_rack(true, extents))??;
        }
        let door = self.own_door()?;
        door.serve(extents, |rack| {
            let block = rack.take(request.len, request.alignment, extents.books.heap);
            block.is_none().then(|| miss(door, rack, request.len, extents));
            block
        })
    }

    /// The same for a block that has outgrown its place.
    pub fn take_racked_roomy(
        &self,
        len: usize,
        alignment: usize,
        extents: &Extents,
    ) -> Option<Address> {
        let door = self.own_door().filter(|_| RACKED.contains(&len))?;
        door.serve(extents, |rack| {
            (rack.role == Role::Contended).then_some(())?;
            let block = rack.take_roomy(len, alignment, extents.books.heap);
            block.is_none().then(|| miss(door, rack, len, extents));
            block
        })
    }

    /// As [`Extents::fit`], if this thread's rack can do it. A thread that is alone uses the arena.
    #[inline(always)]
    pub fn fit_racked(
        &self,
        block: Address,
        size: usize,
        len: usize,
        extents: &Extents,
    ) -> Option<Fit> {
        (!process::has_one_thread() && len <= *RACKED.end()).then_some(())?;
        if !self.own_door().is_some_and(Door::is_open) {
            count_free_of_extent();
            count_request().then(|| self.open_rack(false, extents))??;
        }
        let door = self.own_door()?;
        door.serve(extents, |rack| {
            let before = (rack.role == Role::Contended).then(|| rack.bytes())?;
            let fit = rack.fit(block, size, len, extents);
            if rack.bytes() > before {
                miss(door, rack, 0, extents);
            }
            fit
        })
    }

    /// Frees a block into this thread's rack. Returns whether it did.
    #[inline(always)]
    pub fn free_to_rack(&self, address: Address, extents: &Extents) -> bool {
        self.own_door().and_then(|it| it.if_open(|rack| rack.free(address, extents))).is_some()
    }

    /// The same for one that it has claimed there. If not, the block is the arena's by now.
    pub fn free_claimed_to_rack(&self, block: Address, extents: &Extents) -> bool {
        let free =
            |door: &Door| door.when_settled(|rack| rack.free_own(block, State::Claimed, extents));
        let is_freed = self.own_door().and_then(free).is_some();
        if !is_freed {
            self.close_own_rack(extents);
        }
        is_freed
    }

    /// The live block of this thread's rack that starts at `address`.
    pub fn find_racked(&self, address: Address) -> Option<Found> {
        self.own_door()?.if_open(|rack| rack.find(address))
    }

    /// All the bytes in this thread's rack, if `block` is from there.
    pub fn len_of_rack_with(&self, block: Address) -> Option<usize> {
        self.own_door()?.if_open(|rack| rack.find(block).map(|_| rack.bytes()))
    }

    /// A pool that has halted no longer knows which that is.
    pub fn close_own_rack(&self, extents: &Extents) {
        self.own_door().map_or_else(|| self.close_racks(extents), |door| door.close(extents));
    }

    pub fn close_racks(&self, extents: &Extents) {
        self.doors().for_each(|door| door.close(extents));
    }

    /// Before the pool grows for `request`. Returns whether it has closed any.
    ///
    /// Threads that have racks leave each other's alone, or none would ever settle. That does not go
    /// for one that has much idle and little live.
    pub fn close_racks_for(&self, request: &Request, extents: &Extents) -> bool {
        let mut open = self.doors().filter(|door| door.is_open()).peekable();
        let is_peer = open.peek().is_some()
            && request.has_missed_rack
            && self.own_door().is_some_and(Door::has_rack);
        let close = |door: &Door| {
            door.if_open(|rack| (!is_peer || rack.is_slack()).then(|| door.shut(rack, extents)))
        };
        open.filter_map(close).count() > 0
    }

    /// Closes them, and none opens until the result is dropped.
    pub fn bar_racks(&self, extents: &Extents) -> Shortage<'_> {
        self.racks.shortages.fetch_add(1, Relaxed);
        let shortage = Shortage(&self.racks.shortages);
        // An opener reads the count under its lock, so it sees the count or is closed here.
        self.iter().for_each(|cache| cache.door.close(extents));
        shortage
    }

    pub fn are_racks_barred(&self) -> bool {
        self.racks.shortages.load(Relaxed) > 0
    }

    /// For the child of a fork, in which other threads' shortages will never end.
    pub fn unbar_racks(&self) {
        self.racks.shortages.store(0, Relaxed);
    }

    /// Those that may have a rack.
    pub fn doors(&self) -> impl Iterator<Item = &Door> {
        let has_any = !self.racks.last_opener.load(Relaxed).is_null();
        self.iter().take_while(move |_| has_any).map(|cache| &cache.door)
    }

    /// Where this thread keeps its racks for streams, whose type this layer does not know.
    #[inline(always)]
    pub fn own_stream_racks(&self) -> Option<&AtomicPtr<()>> {
        Some(&self.slots.own().cache()?.stream_racks)
    }

    pub fn all_stream_racks(&self) -> impl Iterator<Item = &AtomicPtr<()>> {
        self.iter().map(|cache| &cache.stream_racks)
    }

    #[inline(always)]
    fn own_door(&self) -> Option<&Door> {
        Some(&self.slots.own().cache()?.door)
    }

    /// With no lock held.
    #[cold]
    fn open_rack(&self, even_if_alone: bool, extents: &Extents) -> Option<()> {
        (!extents.provider.traits.chunk_per_block).then(|| self.own(extents))??;
        let door = self.own_door()?;
        let is_alone = !self.racks.finds_rival_of(door);
        (even_if_alone || !is_alone).then(|| door.furnish(&extents.books))??;
        let role = if is_alone { Role::Alone } else { Role::Contended };
        door.open(|| (!self.are_racks_barred()).then_some(role))
    }
}
