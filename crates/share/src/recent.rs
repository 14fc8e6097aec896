//! Which closed chunks stay mapped. It only decides: the caller maps and unmaps.
//!
//! A mapping pins all of its file, and nothing tells an importer that the exporter has gone. So one
//! is kept briefly, and only for a chunk that has already come back once.

use super::handle::Chunk;
use pool_base::{Address, MIB, Range};

/// Outlasts a turn of a ring of video frames. Longer would hold a dead exporter's memory longer.
const KEEP_MS: u64 = 1000;
/// Enough for a ring of frames that have a chunk each. A miss looks at them all.
const MAX_CHUNKS: usize = 64;
/// Of address space, which also bounds the page tables.
const MAX_BYTES: usize = 1024 * MIB;

/// A chunk, and whether it is mapped for writing.
pub type ViewKey = (Chunk, bool);

#[derive(Clone, Copy)]
pub struct Closed {
    key: ViewKey,
    at_ms: u64,
    /// Without one the key may be a new file's by now, which only has that file kept sooner.
    start: Option<Address>,
}

impl Closed {
    pub fn mapped(&self) -> Option<Range> {
        self.start.map(|start| Range { start, len: self.key.0.len })
    }

    fn ms_left(&self, now_ms: u64) -> u64 {
        (self.at_ms + KEEP_MS).saturating_sub(now_ms)
    }
}

/// The chunks that were closed last, oldest first.
pub struct Recent {
    chunks: [Closed; MAX_CHUNKS],
    count: usize,
    mapped_bytes: usize,
}

impl Recent {
    pub const fn new() -> Self {
        let key = (Chunk { inode: 0, offset: 0, len: 0, device: 0 }, false);
        Self { chunks: [Closed { key, at_ms: 0, start: None }; _], count: 0, mapped_bytes: 0 }
    }

    pub fn can_keep(len: usize) -> bool {
        len <= MAX_BYTES
    }

    /// Notes a close, with the chunk's mapping if that is kept. `evict` gets those that make way.
    pub fn add(
        &mut self,
        key: ViewKey,
        start: Option<Address>,
        now_ms: u64,
        mut evict: impl FnMut(Range),
    ) {
        let len = start.map_or(0, |_| key.0.len);
        while self.count == MAX_CHUNKS || self.mapped_bytes + len > MAX_BYTES {
            self.remove(0).mapped().map(&mut evict);
        }
        self.chunks[self.count] = Closed { key, at_ms: now_ms, start };
        self.count += 1;
        self.mapped_bytes += len;
    }

    /// Forgets a chunk, and returns it if it is still mapped or was closed a moment ago.
    pub fn take(&mut self, key: ViewKey, now_ms: u64) -> Option<Closed> {
        let index = self.chunks[..self.count].iter().rposition(|closed| closed.key == key)?;
        Some(self.remove(index)).filter(|it| it.start.is_some() || it.ms_left(now_ms) > 0)
    }

    /// Gives up the mappings whose time is over. Returns how long the next has left, if any.
    pub fn expire(&mut self, now_ms: u64, mut evict: impl FnMut(Range)) -> Option<u64> {
        while self.count > 0 && self.chunks[0].ms_left(now_ms) == 0 {
            self.remove(0).mapped().map(&mut evict);
        }
        let next = self.chunks[..self.count].iter().find(|closed| closed.start.is_some());
        next.map(|closed| closed.ms_left(now_ms))
    }

    pub fn has_mappings(&self) -> bool {
        self.mapped_bytes > 0
    }

    fn remove(&mut self, index: usize) -> Closed {
        let closed = self.chunks[index];
        self.chunks.copy_within(index + 1..self.count, index);
        self.count -= 1;
        self.mapped_bytes -= closed.mapped().map_or(0, |mapped| mapped.len);
        closed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(inode: usize, len: usize) -> ViewKey {
        (Chunk { inode: inode as u64, offset: 0, len, device: 1 }, false)
    }

    /// Keeps chunk `number` at the address `number`, and returns the numbers of those evicted.
    fn keep(recent: &mut Recent, number: usize, len: usize, now_ms: u64) -> Vec<usize> {
        let mut evicted = Vec::new();
        recent.add(key(number, len), Some(Address(number)), now_ms, |it| evicted.push(it.start.0));
        evicted
    }

    #[test]
    fn the_least_recently_closed_makes_way_for_one_too_many() {
        let mut recent = Recent::new();
        (0..MAX_CHUNKS).for_each(|number| assert_eq!(keep(&mut recent, number, MIB, 0), []));
        assert!(recent.take(key(0, MIB), 0).is_some());
        assert_eq!(keep(&mut recent, 0, MIB, 0), []);
        assert_eq!(keep(&mut recent, 100, MIB, 0), [1]);
    }

    #[test]
    fn only_mappings_count_against_the_bytes() {
        let (mut recent, quarter) = (Recent::new(), MAX_BYTES / 4);
        (0..4).for_each(|number| assert_eq!(keep(&mut recent, number, quarter, 0), []));
        recent.add(key(4, 2 * MAX_BYTES), None, 0, |_| panic!("it takes no room"));
        assert_eq!(keep(&mut recent, 5, quarter + 1, 0), [0, 1]);
        assert_eq!(keep(&mut recent, 6, MAX_BYTES, 0), [2, 3, 5]);
    }

    #[test]
    fn each_mapping_expires_in_its_own_time() {
        let (mut recent, mut evicted) = (Recent::new(), Vec::new());
        keep(&mut recent, 1, MIB, 0);
        recent.add(key(2, MIB), None, 100, drop);
        keep(&mut recent, 3, MIB, 300);
        let mut expire = |now_ms| recent.expire(now_ms, |it| evicted.push((it.start.0, now_ms)));
        assert_eq!(expire(KEEP_MS - 1), Some(1));
        assert_eq!(expire(KEEP_MS), Some(300));
        assert_eq!(expire(KEEP_MS + 300), None);
        assert_eq!(evicted, [(1, KEEP_MS), (3, KEEP_MS + 300)]);
    }

    #[test]
    fn an_old_close_is_forgotten_but_a_mapping_is_never_lost() {
        let mut recent = Recent::new();
        (1..3).for_each(|number| recent.add(key(number, MIB), None, 0, drop));
        keep(&mut recent, 3, MIB, 0);
        assert!(recent.take(key(1, MIB), KEEP_MS - 1).is_some());
        assert!(recent.take(key(2, MIB), KEEP_MS).is_none());
        assert!(recent.take(key(3, MIB), KEEP_MS).is_some_and(|it| it.mapped().is_some()));
        assert!(!recent.has_mappings());
    }
}
