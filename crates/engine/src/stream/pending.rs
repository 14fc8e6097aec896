//! Moves blocks into a lane, and out of it: back to the stream, or to the arena.

use super::lane::{Entry, Kind, Lane, Ticket};
use crate::arena::{Arena, Extent, Usage};
use crate::class::Class;
use crate::locate::Located;
use crate::states::{FREE, LIVE, NOTED, PENDING};
use pool_base::{Address, HeapFull, Range, Ref};
use pool_provider::{Stream, StreamId};

/// What is left to do about a block that has become free for everybody.
pub enum Released {
    /// Other streams are still at work on it.
    NotYet,
    /// Its slab may be parked.
    SlabBlock(Address),
    /// Still to be made a hole.
    Extent(Ref<Extent>),
}

impl Arena {
    /// Frees a live block that has no marks, for its stream alone.
    #[inline]
    pub(super) fn park(&mut self, found: &Located, id: StreamId) -> Result<Ref<Lane>, HeapFull> {
        let lane = self.lanes.open(&mut self.heap, id)?;
        let is_in_slab = matches!(found.extent.usage(), Some(Usage::Slab(_)));
        let kind = if is_in_slab { Kind::SlabBlock } else { Kind::Extent(found.extent) };
        let entry = self.lanes.put(&mut self.heap, Entry::new(kind, found.block, lane))?;
        entry.ticket.set(self.lanes.clock);
        if is_in_slab {
            lane.brief.push_back(entry);
            lane.slab_blocks_by_size.insert(entry);
        } else {
            lane.fresh.push_back(entry);
        }
        self.withhold(found, Some(entry));
        Ok(lane)
    }

    /// Makes a live block neither live nor free.
    #[inline]
    pub(super) fn withhold(&mut self, found: &Located, entry: Option<Ref<Entry>>) {
        if found.set_state(PENDING).is_some() {
            self.lanes.slab_blocks += 1;
            self.lanes.slab_bytes += found.block.len;
        } else {
            self.remember_free(found.block.start);
            self.change_usage(found.extent, Usage::Pending(entry));
        }
    }

    /// Notes that a stream uses a live block.
    pub(super) fn mark(
        &mut self,
        found: &Located,
        id: StreamId,
        stream: Stream,
    ) -> Result<(), HeapFull> {
        if self.lanes.marks.get((found.block.start, id)).is_none() {
            let lane = self.lanes.open(&mut self.heap, id)?;
            let mark = Entry::new(Kind::Mark(stream), found.block, lane);
            let mark = self.lanes.put(&mut self.heap, mark)?;
            self.lanes.marks.insert(mark);
            lane.enter();
            found.set_state(NOTED);
        }
        Ok(())
    }

    /// Forgets the mark of a live block.
    pub(super) fn unmark(&mut self, mark: Ref<Entry>) {
        let lane = mark.lane;
        self.lanes.marks.remove(mark);
        // SAFETY: only that tree led to it.
        unsafe { self.lanes.delete(&mut self.heap, mark) };
        self.lanes.leave(&mut self.heap, lane);
    }

    /// A live block of `len` bytes from those freed on a stream. The arena must be prepared.
    #[inline]
    pub(super) fn reuse(&mut self, id: StreamId, len: usize, may_cut: bool) -> Option<Address> {
        let lane = self.lanes.get(id)?;
        match lane.fresh.back().filter(|newest| newest.block.get().len == len) {
            Some(newest) => Some(self.revive(newest)),
            None => self.search(lane, len, may_cut),
        }
    }

    fn search(&mut self, lane: Ref<Lane>, len: usize, may_cut: bool) -> Option<Address> {
        let suits =
            |entry: &Ref<Entry>| Class::of(len).is_some_and(|c| entry.block.get().len <= c.size());
        if let Some(entry) = lane.slab_blocks_by_size.at_least((len, Address(0))).filter(suits) {
            return Some(self.revive(entry));
        }
        while let Some(entry) = lane.fresh.pop_front() {
            self.merge_neighbours(entry, len);
            entry.is_filed.set(true);
            lane.filed.push_back(entry);
            lane.extents_by_size.insert(entry);
        }
        let entry = lane.extents_by_size.at_least((len, Address(0)))?;
        match entry.kind.get() {
            _ if entry.block.get().len == len => Some(self.revive(entry)),
            Kind::Extent(extent) if may_cut => {
                lane.extents_by_size.remove(entry);
                let rest = self.divide(extent, len);
                entry.kind.set(Kind::Extent(rest));
                entry.block.set(rest.range());
                lane.extents_by_size.insert(entry);
                self.change_usage(extent, Usage::Block { headroom: 0 });
                Some(extent.range().start)
            }
            _ => None,
        }
    }

    /// The newest entry to be filed takes in its lane's older extents beside it. It takes in
    /// slivers of free memory too, which would otherwise keep those apart for good.
    fn merge_neighbours(&mut self, entry: Ref<Entry>, wanted: usize) {
        let Kind::Extent(extent) = entry.kind.get() else { return };
        let lane = entry.lane;
        let may_wait_longer =
            |ticket: Ticket| ticket > lane.sealed.get() || ticket == entry.ticket.get();
        let may_merge = |other: &Ref<Extent>| match other.usage() {
            Some(Usage::Pending(Some(older))) => {
                older.lane == lane && older.is_filed.get() && may_wait_longer(older.ticket.get())
            }
            Some(_) => false,
            None => {
                other.range().len < wanted.max(extent.range().len)
                    && other.region.absent_runs(other.range()).next().is_none()
            }
        };
        while let Some(other) = self.extents().neighbours(extent).find(may_merge) {
            if let Some(Usage::Pending(Some(older))) = other.usage() {
                self.strike_off(older);
            }
            self.absorb(extent, other);
        }
        entry.block.set(extent.range());
    }

    /// The stream's extent of under `len` bytes that ends where `hole` starts.
    pub(super) fn entry_before(
        &self,
        hole: Ref<Extent>,
        id: StreamId,
        len: usize,
    ) -> Option<Ref<Entry>> {
        let before = self.extents().neighbours(hole).next()?;
        let Usage::Pending(entry) = before.usage()? else { return None };
        entry.filter(|entry| {
            let block = entry.block.get();
            entry.lane.id == id && block.end() == hole.range().start && block.len < len
        })
    }

    /// Makes all of an entry's memory one live block.
    #[inline]
    pub(super) fn revive(&mut self, entry: Ref<Entry>) -> Address {
        let (kind, block) = (entry.kind.get(), entry.block.get());
        self.strike_off(entry);
        match kind {
            Kind::Extent(extent) => self.change_usage(extent, Usage::Block { headroom: 0 }),
            _ => self.end_slab_blocks_wait(block, LIVE),
        }
        block.start
    }

    /// Ends an entry whose work has finished.
    pub(super) fn finish(&mut self, entry: Ref<Entry>) -> Released {
        let block = entry.block.get();
        self.strike_off(entry);
        if self.lanes.marks_of(block.start).next().is_some() {
            return Released::NotYet;
        }
        let extent = self.extent_of(block);
        if !matches!(extent.usage(), Some(Usage::Slab(_))) {
            return Released::Extent(extent);
        }
        self.end_slab_blocks_wait(block, FREE);
        Released::SlabBlock(block.start)
    }

    fn end_slab_blocks_wait(&mut self, block: Range, state: u8) {
        Located { block, extent: self.extent_of(block) }.set_state(state);
        self.lanes.slab_blocks -= 1;
        self.lanes.slab_bytes -= block.len;
    }

    fn extent_of(&self, block: Range) -> Ref<Extent> {
        self.extents().find(block.start).expect("a block that is waiting keeps its extent")
    }

    /// Deletes an entry. If an extent leads to it, the caller must see to that.
    #[inline(always)]
    fn strike_off(&mut self, entry: Ref<Entry>) {
        let lane = entry.lane;
        match entry.kind.get() {
            Kind::Extent(_) if !entry.is_filed.get() => lane.fresh.remove(entry),
            Kind::Extent(_) => {
                lane.filed.remove(entry);
                lane.extents_by_size.remove(entry);
            }
            Kind::SlabBlock => {
                lane.brief.remove(entry);
                lane.slab_blocks_by_size.remove(entry);
            }
            Kind::Mark(_) => {
                lane.brief.remove(entry);
                self.lanes.marks.remove(entry);
            }
        }
        // SAFETY: no list or tree leads to it now.
        unsafe { self.lanes.delete(&mut self.heap, entry) };
    }
}
