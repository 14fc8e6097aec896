//! The chunk map: every pool and every chunk in the process, exact to the byte.
//!
//! A chunk may lie inside a live block of another pool, and is then deeper than that block's chunk.
//! Chunks of one depth never overlap. While the map is locked, no pool in it can go away.

use pool_base::records::{Blank, Map, Node};
use pool_base::sys::lock::{Guard, Lock, Rank};
use pool_base::{Address, Range};
use pool_error::Identity;
use std::any::Any;

/// What the map needs to know of a pool.
pub trait Owner: Any + Sync {
    fn identity(&self) -> &Identity;

    fn has_live_block_over(&self, range: Range) -> bool;
}

/// How deep a chunk is, and where it starts.
pub type Key = (usize, Address);
pub type ChunkRoom = Blank<Node<Key, Entry>>;
pub type OwnerRoom = Blank<Node<Address, &'static dyn Owner>>;

pub struct Entry {
    range: Range,
    owner: Address,
}

pub struct ChunkMap {
    /// By handle. An owner is removed before it is freed.
    owners: Map<Address, &'static dyn Owner>,
    chunks: Map<Key, Entry>,
}

pub static CHUNK_MAP: Lock<ChunkMap> =
    Lock::new(Rank::ChunkMap, ChunkMap { owners: Map::new(), chunks: Map::new() });

pub fn lock() -> Guard<'static, ChunkMap> {
    CHUNK_MAP.lock()
}

impl ChunkMap {
    pub fn add_owner(&mut self, room: OwnerRoom, owner: &'static dyn Owner) {
        self.owners.insert(room, owner.identity().handle, owner);
    }

    pub fn remove_owner(&mut self, handle: Address) {
        self.owners.remove(handle);
    }

    pub fn owner(&self, handle: Address) -> Option<&dyn Owner> {
        self.owners.get(handle).copied()
    }

    pub fn owners_from(&self, handle: Address) -> impl Iterator<Item = &dyn Owner> {
        self.owners.iter_from(handle).map(|(_, &owner)| owner)
    }

    /// The chunks that hold `address`, innermost first.
    pub fn outward_from(&self, address: Address) -> impl Iterator<Item = (Range, &dyn Owner)> {
        self.overlapping(Range { start: address, len: 1 })
            .filter_map(|(_, chunk)| Some((chunk.range, self.owner(chunk.owner)?)))
    }

    /// The pool that keeps `range` from being a chunk of `owner`, if one does.
    pub fn obstacle_to(&self, range: Range, owner: Address) -> Option<&Identity> {
        let others = self.overlapping(range).filter_map(|(_, chunk)| self.owner(chunk.owner));
        let is_in_the_way = |other: &&dyn Owner| {
            other.identity().handle == owner || !other.has_live_block_over(range)
        };
        others.filter(is_in_the_way).last().map(Owner::identity)
    }

    /// Whether any chunk lies inside this one.
    pub fn has_deeper(&self, (depth, _): Key, range: Range) -> bool {
        self.depth_for(range) > depth + 1
    }

    pub fn insert(&mut self, room: ChunkRoom, range: Range, owner: Address) -> Key {
        let key = (self.depth_for(range), range.start);
        self.chunks.insert(room, key, Entry { range, owner });
        key
    }

    pub fn set_len(&mut self, key: Key, len: usize) {
        self.chunks.get_mut(key).expect("a pool's chunks are in the map").range.len = len;
    }

    pub fn remove(&mut self, key: Key) {
        self.chunks.remove(key);
    }

    /// Every chunk, with its owner's handle.
    pub fn chunks(&self) -> impl Iterator<Item = (Range, Address)> {
        self.chunks.iter().map(|(_, chunk)| (chunk.range, chunk.owner))
    }

    /// For an owner that has lost track of its chunks. It takes a search through every pool's.
    pub fn remove_first_of(&mut self, owner: Address) -> Option<Range> {
        let (key, _) = self.chunks.iter().find(|(_, chunk)| chunk.owner == owner)?;
        self.chunks.remove(key).map(|chunk| chunk.range)
    }

    fn depth_for(&self, range: Range) -> usize {
        self.overlapping(range).next().map_or(0, |(depth, _)| depth + 1)
    }

    /// At each depth, deepest first, the last chunk that overlaps `range`.
    fn overlapping(&self, range: Range) -> impl Iterator<Item = (usize, &Entry)> {
        let depths = self.chunks.last().map_or(0, |((deepest, _), _)| deepest + 1);
        let last_byte = range.start + (range.len - 1);
        (0..depths).rev().filter_map(move |depth| {
            let (key, chunk) = self.chunks.at_most((depth, last_byte))?;
            (key.0 == depth && chunk.range.end() > range.start).then_some((depth, chunk))
        })
    }
}
