//! The simplest account of what a pool should have, to check a script's calls against.

use super::TestPool;
use super::device::{Device, bytes};
use super::script::{Allocation, Call, Ending, Phase, Use};
use crate::lookup;
use pool_base::{Address, Range};
use pool_error::{Code, Result};
use proptest::sample::Index;
use std::collections::BTreeMap;

/// Small blocks are marked all through; large ones this often, and at the end.
const MARK_STEP: usize = 4096;
const MARK_LEN: usize = 256;
static ZEROS: [u8; MARK_STEP] = [0; _];

/// A live block, with a byte of its own written into it.
#[derive(Clone, Copy)]
pub struct Marked {
    pub range: Range,
    pub mark: u8,
}

impl Marked {
    fn patches(self, len: usize) -> impl Iterator<Item = &'static mut [u8]> {
        let last = self.range.len.saturating_sub(MARK_LEN);
        let offsets =
            (0..last).step_by(MARK_STEP).chain([last]).filter(move |&offset| offset < len);
        // SAFETY: parts of a live block that one thread has, used one at a time.
        offsets.map(move |offset| unsafe {
            bytes(Range { start: self.range.start + offset, len: MARK_LEN.min(len - offset) })
        })
    }

    pub fn write(range: Range, mark: u8) -> Self {
        let block = Self { range, mark };
        block
            .patches(range.len)
            .for_each(|patch| patch.copy_from_slice(&[mark; MARK_LEN][..patch.len()]));
        block
    }

    /// Checks the marks in the first `len` bytes.
    pub fn check(self, len: usize) {
        let expected = [self.mark; MARK_LEN];
        for patch in self.patches(len.min(self.range.len)) {
            assert!(*patch == expected[..patch.len()], "the block of {} has changed", self.range);
        }
    }
}

pub struct Model<'a> {
    pool: &'a TestPool,
    device: Option<&'a Device>,
    next_mark: u8,
    live: BTreeMap<Address, Marked>,
    starts: Vec<Address>,
    pub refusals: usize,
}

impl<'a> Model<'a> {
    pub fn new(pool: &'a TestPool, device: Option<&'a Device>) -> Self {
        Self { pool, device, next_mark: 0, live: BTreeMap::new(), starts: Vec::new(), refusals: 0 }
    }

    pub fn run(&mut self, script: &[Phase]) {
        for phase in script {
            phase.calls.iter().for_each(|&call| self.call(call, phase));
            self.check_accounts();
            match phase.ending {
                Ending::Nothing => {}
                Ending::Trim { keep } => self.trim(keep.below(24)),
                Ending::Reset => self.reset(),
            }
        }
        while !self.starts.is_empty() {
            self.free(0);
        }
        self.pool.trim(0).unwrap();
        self.check_accounts();
        assert_eq!(self.pool.held(), 0);
    }

    fn call(&mut self, call: Call, phase: &Phase) {
        let size = call.size.below(phase.max_shift);
        if self.starts.len() > call.crowd.index(2 * phase.population) {
            let (usage, which) =
                (call.when_crowded.0, call.when_crowded.1.index(self.starts.len()));
            return match usage {
                Use::Free => self.free(which),
                Use::Reallocate => self.reallocate(which, size),
                Use::FreeInside { offset } => self.misuse(which, offset),
            };
        }
        match call.otherwise {
            Allocation::Aligned { shift } => {
                let alignment = 1 << shift.index(phase.max_shift + 1);
                let start = self
                    .pool
                    .allocate_aligned_fast(size, alignment)
                    .map_or_else(|| self.pool.allocate(size, alignment), Ok);
                assert!(start.iter().all(|start| start.padding_to(alignment) == 0));
                self.admit(start, size);
            }
            Allocation::Zeroed => {
                let start = self
                    .pool
                    .allocate_zeroed_fast(size)
                    .map_or_else(|| self.pool.allocate_zeroed(size, 1), Ok);
                assert!(start.iter().all(|&start| {
                    // SAFETY: a new block.
                    unsafe { bytes(Range { start, len: size }) }
                        .chunks(MARK_STEP)
                        .all(|part| *part == ZEROS[..part.len()])
                }));
                self.admit(start, size);
            }
            Allocation::Plain => self.admit(self.pool.malloc(size), size),
        }
    }

    fn admit(&mut self, start: Result<Address>, size: usize) {
        let start = match start {
            Ok(start) => start,
            Err(error) => return self.refused(error.code()),
        };
        let range = Range { start, len: self.pool.usable_size(start).unwrap() };
        assert!(
            range.len >= size.max(1)
                && start.padding_to(self.pool.provider().traits.min_alignment) == 0
        );
        let before = self.live.range(..range.end()).next_back();
        assert!(before.is_none_or(|(_, other)| other.range.end() <= start), "{range} overlaps");
        self.device.inspect(|device| device.assert_backed(range));
        self.next_mark = self.next_mark.wrapping_add(1);
        self.live.insert(start, Marked::write(range, self.next_mark));
        self.starts.push(start);
    }

    fn refused(&mut self, code: Code) {
        assert!(matches!(code, Code::OutOfMemory | Code::LimitExceeded), "{code:?}");
        self.refusals += 1;
    }

    fn take(&mut self, which: usize) -> Marked {
        let start = self.starts.swap_remove(which);
        self.live.remove(&start).inspect(|block| block.check(usize::MAX)).unwrap()
    }

    fn free(&mut self, which: usize) {
        let start = self.take(which).range.start;
        self.pool.release(start).unwrap();
        let again = self.pool.release(start).unwrap_err().code();
        assert!(matches!(again, Code::DoubleFree | Code::InvalidPointer));
    }

    fn reallocate(&mut self, which: usize, size: usize) {
        let old = self.take(which);
        match self.pool.realloc(old.range.start, size) {
            Ok(start) => {
                Marked { range: Range { start, ..old.range }, ..old }.check(size);
                self.admit(Ok(start), size);
            }
            Err(error) => {
                assert!(size > old.range.len, "shrinking failed");
                self.refused(error.code());
                old.check(usize::MAX);
                self.admit(Ok(old.range.start), old.range.len);
            }
        }
    }

    fn misuse(&mut self, which: usize, offset: Index) {
        let block = self.live[&self.starts[which]].range;
        let inside = block.start + 1 + offset.index(block.len - 1);
        assert_eq!(self.pool.release(inside).unwrap_err().code(), Code::InvalidPointer);
        let info = lookup::block_info(inside).unwrap();
        assert!(
            info.block == block
                && info.chunk.covers(block)
                && info.pool == self.pool.identity().handle
        );
    }

    fn reset(&mut self) {
        let held = self.pool.held();
        // SAFETY: a model has its pool to itself.
        unsafe { self.pool.reset() }.unwrap();
        self.live.clear();
        self.starts.clear();
        assert_eq!(
            self.pool.held(),
            if self.pool.provider().traits.chunk_per_block { 0 } else { held }
        );
        self.check_accounts();
    }

    fn trim(&mut self, keep: usize) {
        self.pool.trim(keep).unwrap();
        self.live.values().for_each(|block| block.check(usize::MAX));
        self.check_accounts();
    }

    fn check_accounts(&self) {
        let stats = self.pool.stats().unwrap();
        assert_eq!(stats.live_blocks, self.live.len());
        let counters = self.pool.counters().unwrap();
        assert!(counters.live_bytes.abs_diff(stats.live_bytes) <= counters.live_error);
        assert_eq!(
            stats.live_bytes,
            self.live.values().map(|block| block.range.len).sum::<usize>()
        );
        assert!(
            stats.live_bytes <= stats.held
                && stats.held <= stats.peak_held
                && stats.peak_held <= self.pool.limit()
        );
        self.device.inspect(|device| assert_eq!(stats.held, device.backed_bytes()));
    }
}
