//! What a pool knows of one stream: the blocks freed on it, and how far its work has come.

use super::fences::{FenceKey, Fences, Loose};
use crate::block::Blocks;
use crate::extent::Found;
use crate::policy;
use crate::slab::Class;
use pool_base::records::{Blank, HeapFull, Map, Node, Stock};
use pool_base::{Address, Range};
use pool_provider::{Stream, Tracking};

/// When a block was freed, on a clock that moves on with each fence. A fence covers every epoch up
/// to its own.
pub type Epoch = u64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A block that several streams use. It is free once each of them is done with it.
    Shared,
    SlabBlock,
    /// One extent, or several neighbours merged.
    Extent,
}

impl Kind {
    /// Of a block that one stream has.
    pub fn of(found: Found) -> Self {
        if found.is_in_slab() { Self::SlabBlock } else { Self::Extent }
    }
}

const KINDS: [Kind; 3] = [Kind::Shared, Kind::SlabBlock, Kind::Extent];

/// Memory that the stream's work may still touch.
#[derive(Clone, Copy)]
pub struct Entry {
    pub block: Range,
    epoch: Epoch,
}

/// An entry's kind, and its place among those of its lane.
type Key = (Kind, u64);
type SizeKey = (Kind, usize, Address);
pub type EntryNode = Node<Key, Entry>;

/// What a free still needs.
pub enum Due {
    Nothing,
    /// The lane's newest fence, which has been taken out of it, moved after this free.
    Renewal(Loose),
    Fence,
}

#[derive(Default)]
pub struct Lane {
    /// Oldest first, of each kind.
    entries: Map<Key, Entry>,
    /// The entries that were there when the stream last had to search. Newer ones are not merged
    /// until it does again.
    by_size: Map<SizeKey, u64>,
    indexed_up_to: u64,
    /// Room for entries, which spares a pair of calls two visits to the heap.
    pub stock: Stock<EntryNode>,
    pub fences: Fences,
    last_serial: u64,
    pub fenced: Epoch,
    pub finished: Epoch,
    /// Entries up to this are wanted elsewhere, and must not take a newer one's epoch by merging.
    pub sealed: Epoch,
    /// That of a rack's fence, which speaks only after the older ones. So none of those is renewed.
    inherited: Epoch,
    /// Frees since its memory was last wanted elsewhere.
    streak: u32,
    pub tracking: Tracking,
    /// The stream's handle, if that lasts, so that a later call can try to fence the lane.
    pub stream: Option<Stream>,
    /// Whether a wait for the device can stand in for a fence. Found out when one is missed.
    pub is_on_device: bool,
    /// The bytes of the shared blocks that have come since the last fence.
    pub unfenced_shared: usize,
    /// Frees whose event is still being recorded.
    pub recording: usize,
    /// Whether one of those must record another, for entries that came meanwhile with none.
    pub is_fence_owed: bool,
    /// Frees since a thread last had the chance of a rack.
    pub frees_without_rack: usize,
    /// Live blocks that the stream uses, its racks, and threads that are visiting the lane.
    pub users: usize,
}

impl Lane {
    pub fn is_idle(&self) -> bool {
        self.users == 0 && self.entries.is_empty() && self.fences.is_empty()
    }

    pub fn push(&mut self, room: Blank<EntryNode>, kind: Kind, block: Range, epoch: Epoch) {
        self.last_serial += 1;
        self.entries.insert(room, (kind, self.last_serial), Entry { block, epoch });
    }

    /// Takes over every entry of a lane whose work comes before this one's.
    pub fn absorb(&mut self, other: &mut Self) {
        other.by_size = Map::new();
        while let Some((key, _)) = other.entries.first() {
            let (entry, room) = other.entries.take(key).expect("it is the first");
            self.push(room, key.0, entry.block, entry.epoch);
        }
    }

    /// Counts a free.
    pub fn count_free(&mut self) -> Due {
        let streak = self.streak;
        self.streak = streak.wrapping_add(1);
        if streak < policy::EAGER_FREES || streak.is_multiple_of(policy::FREES_PER_FENCE) {
            return Due::Fence;
        }
        match self.tracking {
            Tracking::Nothing => Due::Nothing,
            Tracking::SameEvent => self
                .fences
                .pop_newest_after(self.sealed.max(self.inherited))
                .map_or(Due::Fence, Due::Renewal),
            Tracking::NewEvent => Due::Fence,
        }
    }

    /// For a caller that goes on to [`fence_free`](super::visit::Visit::fence_free).
    pub fn begin_recording(&mut self) {
        (self.users, self.recording) = (self.users + 1, self.recording + 1);
    }

    pub fn seal(&mut self, epoch: Epoch) {
        (self.sealed, self.streak) = (self.sealed.max(epoch), 0);
    }

    pub fn oldest(&self) -> Option<Epoch> {
        KINDS.into_iter().filter_map(|kind| Some(self.first_from((kind, 0))?.1.epoch)).min()
    }

    pub fn has_unfenced(&self) -> bool {
        let mut newest =
            KINDS.into_iter().filter_map(|kind| self.entries.at_most((kind, u64::MAX)));
        newest.any(|(_, entry)| entry.epoch > self.fenced)
    }

    /// The bytes whose free has missed its fence, and that a wait for the device would give back.
    pub fn stranded(&self) -> usize {
        if self.is_on_device && self.recording == 0 { self.unfenced_shared } else { 0 }
    }

    pub fn bytes(&self) -> usize {
        self.entries.iter().map(|(_, entry)| entry.block.len).sum()
    }

    /// Whether it has an entry up to `epoch`.
    pub fn has_any_by(&self, epoch: Epoch) -> bool {
        self.oldest().is_some_and(|oldest| oldest <= epoch)
    }

    /// After a wait for the device that began when `epoch` was closed.
    pub fn note_device_wait(&mut self, epoch: Epoch) {
        if self.is_on_device {
            (self.fenced, self.finished) = (self.fenced.max(epoch), self.finished.max(epoch));
            self.unfenced_shared = 0;
        }
    }

    /// Removes an entry whose work has finished. Extents count only up to `extents_up_to`.
    pub fn pop_finished(&mut self, extents_up_to: Epoch) -> Option<(Kind, Range)> {
        let key = KINDS.into_iter().find_map(|kind| {
            let most = if kind == Kind::Extent { extents_up_to } else { Epoch::MAX };
            let (key, entry) = self.first_from((kind, 0))?;
            (entry.epoch <= most.min(self.finished)).then_some(key)
        })?;
        Some((key.0, self.remove(key)))
    }

    /// A live block of `len` bytes from those freed on the stream.
    pub fn reuse(&mut self, blocks: &Blocks, len: usize) -> Result<Option<Address>, HeapFull> {
        let key = match self.entries.last() {
            Some((key @ (Kind::Extent, _), newest)) if newest.block.len == len => key,
            _ => match self.search(blocks, len)? {
                Some((key, block)) if key.0 == Kind::Extent && block.len > len => {
                    return self.cut(blocks, block, len);
                }
                Some((key, _)) => key,
                None => return Ok(None),
            },
        };
        Ok(Some(self.revive(blocks, key)))
    }

    /// The lane's entry for exactly this extent, if that has been searched.
    pub fn extent_key(&self, block: Range) -> Option<Key> {
        Some((Kind::Extent, *self.by_size.get((Kind::Extent, block.len, block.start))?))
    }

    /// Makes all of an entry's memory one live block.
    pub fn revive(&mut self, blocks: &Blocks, key: Key) -> Address {
        let start = self.remove(key).start;
        blocks.revive(start);
        start
    }

    pub fn add_fence(&mut self, fence: Loose) {
        (self.fenced, self.unfenced_shared) = (self.fenced.max(fence.epoch), 0);
        self.fences.push(fence);
    }

    /// Takes over a rack's fences. The newest covers the frees `up_to` an epoch, or none.
    pub fn inherit(&mut self, mut fences: Fences, up_to: Option<Epoch>) {
        while let Some(fence) = fences.pop_oldest() {
            let Some(epoch) = up_to.filter(|_| fences.is_empty()) else {
                self.fences.push(fence);
                continue;
            };
            self.add_fence(Loose { epoch, ..fence });
            self.inherited = epoch;
        }
    }

    /// Returns whether the event is the caller's to destroy.
    pub fn answer(&mut self, key: FenceKey, is_done: bool) -> bool {
        let (epoch, has_ended) = self.fences.answer(key, is_done);
        if is_done {
            self.finished = self.finished.max(epoch);
        }
        has_ended
    }

    /// A block of a slab that suits `len`, or else the shortest extent that holds it.
    fn search(&mut self, blocks: &Blocks, len: usize) -> Result<Option<(Key, Range)>, HeapFull> {
        self.index(blocks, len)?;
        let best_of = |kind, most: usize| {
            let ((its_kind, len, start), &serial) =
                self.by_size.at_least((kind, len, Address(0)))?;
            (its_kind == kind && len <= most).then_some(((kind, serial), Range { start, len }))
        };
        let in_slab = Class::of(len).and_then(|class| best_of(Kind::SlabBlock, class.size()));
        Ok(in_slab.or_else(|| best_of(Kind::Extent, usize::MAX)))
    }

    /// Adds the newer entries to `by_size`, oldest first. An extent takes in older ones beside it.
    fn index(&mut self, blocks: &Blocks, wanted: usize) -> Result<(), HeapFull> {
        let next = |lane: &Self| {
            let first_of = |kind| lane.first_from((kind, lane.indexed_up_to + 1));
            let both = [Kind::SlabBlock, Kind::Extent].into_iter().filter_map(first_of);
            both.min_by_key(|&((_, serial), _)| serial)
        };
        while let Some((key @ (kind, serial), Entry { mut block, epoch })) = next(self) {
            let room = blocks.extents.books.heap.reserve()?;
            if kind == Kind::Extent {
                let gives_up = |other| self.give_up_for_merging(other, epoch);
                block = blocks.extents.merge_pending(block.start, wanted, gives_up);
            }
            self.file(room, key, block);
            self.indexed_up_to = serial;
        }
        Ok(())
    }

    /// Removes the lane's entry for `block`, if it has one that can wait for `newer` instead.
    fn give_up_for_merging(&mut self, block: Range, newer: Epoch) -> bool {
        let may_wait = |entry: &Entry| entry.epoch > self.sealed || entry.epoch == newer;
        let key = self.extent_key(block).filter(|&key| self.entries.get(key).is_some_and(may_wait));
        key.map(|key| self.remove(key)).is_some()
    }

    /// Makes the first `len` bytes of an extent a live block, if extents can be cut.
    fn cut(&mut self, blocks: &Blocks, of: Range, len: usize) -> Result<Option<Address>, HeapFull> {
        if blocks.extents.provider.traits.chunk_per_block {
            return Ok(None);
        }
        blocks.extents.revive_first(of.start, len)?;
        let found = self.by_size.take((Kind::Extent, of.len, of.start));
        let (serial, room) = found.expect("a search has just found it");
        self.file(room, (Kind::Extent, serial), Range::between(of.start + len, of.end()));
        Ok(Some(of.start))
    }

    /// Enters an entry in `by_size`, with the block that it has now.
    fn file(&mut self, room: Blank<Node<SizeKey, u64>>, key @ (kind, serial): Key, block: Range) {
        self.entries.get_mut(key).expect("the key is an entry's").block = block;
        self.by_size.insert(room, (kind, block.len, block.start), serial);
    }

    /// The first entry from `key` on that is of its kind.
    fn first_from(&self, key: Key) -> Option<(Key, Entry)> {
        let (found, &entry) = self.entries.at_least(key)?;
        (found.0 == key.0).then_some((found, entry))
    }

    fn remove(&mut self, key @ (kind, serial): Key) -> Range {
        let (entry, room) = self.entries.take(key).expect("the key is an entry's");
        if serial <= self.indexed_up_to {
            self.by_size.remove((kind, entry.block.len, entry.block.start));
        }
        self.stock.put(room);
        entry.block
    }
}
