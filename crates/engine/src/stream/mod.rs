//! Blocks that are allocated and freed in the order of a device's stream.
//!
//! A block that is freed on a stream waits in that stream's *lane*, where the same stream can have
//! it again at once. It goes back to the arena when somebody else needs memory and a *fence*, an
//! event recorded after the free, is done. `docs/gpu.md` is the manual.

mod fence;
mod lane;
mod pending;
mod reclaim;

pub use lane::{Entry, Lanes};

use super::Pool;
use super::arena::Arena;
use super::locate::Located;
use super::room::{Locked, Request};
use lane::Kind;
use pool_base::Address;
use pool_base::sys::tls;
use pool_error::Result;
use pool_provider::{Device, MAX_SIZE, Stream, StreamId};

impl Pool {
    /// Always an extent, of exactly the size, since those merge and a slab's blocks do not.
    #[inline]
    pub fn allocate_on(&self, size: usize, stream: Stream) -> Result<Address> {
        self.pass_allocation_gate()?;
        let id = self.device()?.identify(stream)?;
        let wanted = Request { stream: Some(id), ..Request::new(size, self.alignment_mask + 1) };
        if size <= MAX_SIZE {
            let len = self.size_on_stream(size);
            let may_cut = !self.provider.traits.chunk_per_block;
            let reused = self.prepared(self.arena.lock())?.reuse(id, len, may_cut);
            let grown = || self.grow_into_hole(&wanted.with_len(len), id, stream);
            if let Some(start) = reused.or_else(grown) {
                if self.watch.is_some() {
                    self.watch_new(start, &wanted)?;
                }
                self.sample_extent(start, size);
                return Ok(start);
            }
        }
        self.touch();
        let _keeping = tls::KEEPS_MEMORY.raise();
        Ok(self.allocate_from_arena(wanted)?.start)
    }

    #[inline]
    pub(super) fn size_on_stream(&self, size: usize) -> usize {
        match self.provider.traits.chunk_per_block {
            true => self.good_size(size),
            false => self.exact_size(size),
        }
    }

    /// Where the pool would have to back a hole, and the stream has freed what lies before it,
    /// only the difference needs backing.
    #[inline(never)]
    fn grow_into_hole(&self, request: &Request, id: StreamId, stream: Stream) -> Option<Address> {
        let find = |arena: &Arena| {
            let hole = request.choose_hole(arena).filter(|&hole| !request.is_backed_in(hole))?;
            arena.entry_before(hole, id, request.len)
        };
        find(&self.arena.lock())?;
        self.reclaim_quietly(Some(id));
        let mut arena = self.arena.lock();
        let entry = find(&arena)?;
        let Kind::Extent(extent) = entry.kind.get() else { return None };
        let start = arena.revive(entry);
        if self.extend(arena, extent, request.len).is_none() {
            self.free_on(start, stream).unwrap_or_else(|error| self.defer(&error));
            return None;
        }
        Some(start)
    }

    #[inline]
    pub fn free_on(&self, address: Address, stream: Stream) -> Result<()> {
        self.pass_gate()?;
        let device = self.device()?;
        let identified = device.identify(stream);
        if device.is_dead() {
            return self.free(address).and(identified.map(drop));
        }
        let (id, site) = (identified?, self.debug_site());
        let (arena, (parked, finding)) = self.with_live_block(address, |arena, found| {
            if arena.lanes.marks_of(address).any(|mark| mark.lane.id != id) {
                arena.mark(found, id, stream)?;
                arena.withhold(found, None);
                return Ok((None, self.end_records(arena, found, site, false).1));
            }
            let lane = arena.park(found, id)?;
            arena.lanes.marks_of(address).next().inspect(|&own| arena.unmark(own));
            Ok((Some(lane), self.end_records(arena, found, site, false).1))
        })?;
        let freed = match parked {
            None => self.fence_marks(arena, address, device),
            Some(lane) if lane.is_fence_due() => {
                lane.enter();
                self.fence_after_free(arena, lane, device, stream, false)
            }
            Some(_) => Ok(()),
        };
        finding.map_or(freed, |finding| Err(finding.into()))
    }

    /// Makes the block's free, whenever it comes, wait for the work that `stream` has by then.
    pub fn mark_in_use_on(&self, address: Address, stream: Stream) -> Result<()> {
        self.pass_gate()?;
        let id = self.device()?.identify(stream)?;
        self.with_live_block(address, |arena, found| arena.mark(found, id, stream)).map(drop)
    }

    /// A plain free of a block that has marks.
    #[cold]
    pub(super) fn free_marked(&self, mut arena: Locked<'_>, found: &Located) -> Result<()> {
        let device = self.device()?;
        arena.withhold(found, None);
        self.fence_marks(arena, found.block.start, device)
    }

    /// Puts each mark of a block that has been freed in its lane, with a fence. The block waits
    /// while it has any mark, so it cannot go before the last is filed.
    #[cold]
    fn fence_marks<'a>(
        &'a self,
        mut arena: Locked<'a>,
        block: Address,
        device: Device<'_>,
    ) -> Result<()> {
        let mut result = Ok(());
        loop {
            let mut unfiled = arena.lanes.marks_of(block).filter(|mark| mark.ticket.get() == 0);
            let mark = unfiled.next().expect("only this call files the block's marks");
            let (lane, is_last) = (mark.lane, unfiled.next().is_none());
            let Kind::Mark(stream) = mark.kind.get() else { unreachable!("it is a mark") };
            mark.ticket.set(arena.lanes.clock);
            // The mark's hold on the lane passes to this thread.
            lane.brief.push_back(mark);
            result = result.and(self.fence_after_free(arena, lane, device, stream, true));
            if is_last {
                return result;
            }
            arena = self.arena.lock();
        }
    }

    #[inline]
    fn device(&self) -> Result<Device<'_>> {
        Ok(self.provider.device().ok_or(Device::MISSING)?)
    }
}
