//! Watches every block of a pool: in debug mode, or under Valgrind or a sanitizer.
//!
//! Such a pool has no slabs. So the fast paths miss without having to check anything, and every
//! free takes the arena's lock, where two at once cannot both succeed.

use super::guarded::{Detector, Guarded};
use super::quarantine::{Records, Room};
use crate::block::Blocks;
use crate::extent::State;
use crate::policy;
use pool_base::sys::checkers::{Checker, Request, ask_valgrind};
use pool_base::sys::lock::{Lock, Rank, RawLock};
use pool_base::{Address, Range};
use pool_error::{Finding, History, Misuse, Result, Site};
use pool_provider::Traits;

pub struct Watcher {
    pub is_debug: bool,
    detector: Detector,
    /// The pool's handle, which is its name to Valgrind.
    pool: Address,
    records: Lock<Records>,
}

impl Watcher {
    /// `None` if nothing wants the pool watched.
    pub fn new(pool: Address, traits: &Traits, is_debug: bool) -> Option<Self> {
        let checker = Checker::present().filter(|_| traits.host_accessible || traits.migrates);
        let detector = match checker {
            // It needs only the lock, which it is told of.
            None | Some(Checker::Thread) if is_debug && traits.host_accessible => Detector::Pattern,
            None | Some(Checker::Thread) => Detector::None,
            Some(checker) => Detector::Checker(checker),
        };
        if checker == Some(Checker::Memcheck) {
            ask_valgrind(Request::CreatePool, [pool.0, 0, 0]);
        }
        let records = Lock::new(Rank::Watcher, Records::default());
        (is_debug || checker.is_some()).then_some(Self { is_debug, detector, pool, records })
    }

    /// Whether a stray access to a block of the pool's would be seen.
    pub fn sees_strays(&self) -> bool {
        self.detector != Detector::None
    }

    /// Where the call in progress is from. With no lock held.
    pub fn site(&self) -> Option<Site> {
        self.is_debug.then(Site::of_caller).flatten()
    }

    /// Starts to watch a new block. If `is_on_stream`, a device may still be at work on it.
    pub fn watch(
        &self,
        blocks: &Blocks,
        start: Address,
        size: usize,
        is_on_stream: bool,
    ) -> Result<()> {
        let (extents, history) = (&blocks.extents, History { allocated: self.site(), freed: None });
        let room = extents.books.retry(|| Ok(Room::reserve(extents.books.heap)?))?;
        let block = Guarded {
            block: Range { start, len: size.max(1) },
            extent_len: blocks.set_state(start, State::Tracked)?.range.len,
            history,
            detector: if is_on_stream { Detector::None } else { self.detector },
            valgrind_pool: (!extents.is_in_a_block(start)).then_some(self.pool),
        };
        let mut records = self.records.lock();
        block.open(extents.provider.traits.shared);
        records.add(room, block);
        Ok(())
    }

    /// For a block that has just become pending. Returns whether it has gone into quarantine, and
    /// what the free should report.
    pub fn free(
        &self,
        blocks: &Blocks,
        start: Address,
        site: Option<Site>,
        may_quarantine: bool,
    ) -> (bool, Option<Finding>) {
        let mut records = self.records.lock();
        let Some(block) = records.live_at(start) else { return (false, None) };
        // A block of any size is worth keeping where a stray write would be seen.
        let is_worth_it = |&room: &usize| {
            block.detector != Detector::None || self.is_debug && block.extent_len <= room
        };
        let room = quarantine_room(blocks).filter(|_| may_quarantine).filter(is_worth_it);
        let earlier = records.unreported.take();
        records.free(blocks, start, site, room);
        // What has just been found goes first, while the earlier waits again.
        let finding = records.unreported.take();
        records.unreported = finding.and(earlier);
        (room.is_some(), finding.or(earlier))
    }

    /// Notes that a live block has another size. Returns whether it is watched.
    pub fn resize(&self, start: Address, size: usize, extent_len: usize) -> bool {
        self.records.lock().resize(start, size.max(1), extent_len).is_some()
    }

    /// How much of a live block its owner may use.
    pub fn usable(&self, block: Range) -> Range {
        self.records.lock().live_at(block.start).map_or(block, |watched| watched.block)
    }

    /// What the live blocks' extents have beyond that, in all.
    pub fn slack(&self) -> usize {
        self.records.lock().slack
    }

    pub fn has_seen(&self, start: Address) -> bool {
        self.records.lock().at_most(start).is_some_and(|watched| watched.block.start == start)
    }

    /// What is remembered of the block that `address` starts or, failing that, is in.
    pub fn history_of(&self, address: Address) -> History {
        let records = self.records.lock();
        let watched = records.at_most(address).filter(|watched| watched.block.contains(address));
        watched.map_or_else(History::default, |watched| watched.history)
    }

    /// Returns whether that has freed anything.
    pub fn end_quarantine(&self, blocks: &Blocks) -> bool {
        self.records.lock().end_quarantine(blocks)
    }

    /// Checks every guard, and every block in quarantine.
    pub fn verify(&self) -> Result<()> {
        self.records.lock().check_all();
        self.take_finding()
    }

    /// Keeps what was found inside an allocation for a later call.
    pub fn defer(&self, finding: Finding) {
        self.records.lock().unreported.get_or_insert(finding);
    }

    pub fn take_finding(&self) -> Result<()> {
        let finding = self.records.lock().unreported.take();
        finding.map_or(Ok(()), |finding| Err(finding.into()))
    }

    /// For memory that may no longer be there.
    pub fn stop_touching_blocks(&self) {
        self.records.lock().stop_touching_blocks();
    }

    /// For a reset: ends every live block, which goes into quarantine if that is worth it.
    pub fn reset(&self, blocks: &Blocks) -> Result<()> {
        self.free_all(blocks, quarantine_room(blocks).filter(|_| self.sees_strays()));
        self.take_finding()
    }

    /// For a destroy, to which a live block is a leak.
    pub fn close(&self, blocks: &Blocks) -> Result<()> {
        let leak = self.free_all(blocks, None).filter(|_| self.is_debug);
        if self.detector == Detector::Checker(Checker::Memcheck) {
            ask_valgrind(Request::DestroyPool, [self.pool.0, 0, 0]);
        }
        self.take_finding().and(leak.map_or(Ok(()), |leak| Err(leak.into())))
    }

    pub fn raw_lock(&self) -> &RawLock {
        self.records.raw()
    }

    /// Returns what was still live.
    fn free_all(&self, blocks: &Blocks, room: Option<usize>) -> Option<Finding> {
        let (site, mut records) = (self.site(), self.records.lock());
        if room.is_none() {
            records.end_quarantine(blocks);
        }
        records.check_all();
        let (mut count, mut bytes, mut largest) = (0, 0, None::<(Range, History)>);
        let mut from = Address(0);
        while let Some(&Guarded { block, history, .. }) = records.live_from(from) {
            (count, bytes, from) = (count + 1, bytes + block.len, block.start + 1);
            largest =
                largest.filter(|(other, _)| other.len >= block.len).or(Some((block, history)));
            // It is pending already if a fork has cut its free short.
            room.inspect(|_| _ = blocks.set_state(block.start, State::Pending));
            records.free(blocks, block.start, site, room);
        }
        let misuse = Misuse::Leak { blocks: count, bytes };
        largest.map(|(block, history)| Finding { misuse, block, history })
    }
}

/// `None` if freed blocks cannot be kept.
fn quarantine_room(blocks: &Blocks) -> Option<usize> {
    let room = policy::QUARANTINE_BYTES.min(blocks.extents.limit() / policy::LIMIT_PER_QUARANTINE);
    (!blocks.extents.provider.traits.chunk_per_block).then_some(room)
}
