//! What a watched pool knows of each block, and the bytes that it keeps an eye on.
//!
//! All of it is under the arena's lock.

use crate::arena::Extent;
use pool_base::sys::checkers::{self, Checker, Request, ask_valgrind};
use pool_base::{Address, List, ListLinks, Listed, MIB, Order, Range, Ref, Tree, TreeLinks};
use pool_error::{Finding, History, Misuse};
use std::cell::Cell;

/// Neither is a likely value, nor a likely top byte of an address.
const GUARD_BYTE: u8 = 0xfd;
const FREED_BYTE: u8 = 0xdd;
/// Filling more of a freed block would make all of a sparse one resident.
const MAX_PATTERN: usize = 4 * MIB;

/// Who would notice a stray access.
#[derive(Clone, Copy, PartialEq)]
pub enum Witness {
    /// The memory is not the CPU's, or nobody looks for that.
    None,
    /// The library, by finding a pattern changed.
    Pattern,
    Checker(Checker),
}

#[derive(Clone, Copy)]
pub enum Fate {
    Live,
    /// Freed, and kept from reuse so that a late access or a second free cannot hit another block.
    Quarantined(Ref<Extent>),
    /// Only remembered.
    Gone,
}

pub struct Note {
    /// Exactly what was asked for.
    pub block: Cell<Range>,
    /// Bytes after it that nobody should touch.
    pub guard: Cell<usize>,
    pub history: Cell<History>,
    pub fate: Cell<Fate>,
    witness: Cell<Witness>,
    /// Valgrind's name for the pool, unless the block is inside another that Valgrind knows of.
    valgrind_pool: Option<Address>,
    by_address: TreeLinks<Self>,
    by_age: ListLinks<Self>,
}

impl Order for Note {
    type Member = Self;
    type Key = Address;
    fn links(note: &Self) -> &TreeLinks<Self> {
        &note.by_address
    }
    fn key(note: &Self) -> Address {
        note.block.get().start
    }
}

impl Listed for Note {
    fn links(&self) -> &ListLinks<Self> {
        &self.by_age
    }
}

pub struct Notes {
    pub by_address: Tree<Note>,
    /// Both have the oldest first.
    pub quarantine: List<Note>,
    pub gone: List<Note>,
    /// In quarantine too, but outside its counts, where it would evict all the others.
    pub outsized: Option<Ref<Note>>,
    pub quarantined_bytes: usize,
    pub quarantined_blocks: usize,
    pub gone_blocks: usize,
    /// The first that no call has returned yet.
    pub unreported: Option<Finding>,
}

impl Notes {
    pub const fn new() -> Self {
        Self {
            by_address: Tree::new(),
            quarantine: List::new(),
            gone: List::new(),
            outsized: None,
            quarantined_bytes: 0,
            quarantined_blocks: 0,
            gone_blocks: 0,
            unreported: None,
        }
    }

    pub fn has_seen(&self, start: Address) -> bool {
        self.by_address.get(start).is_some()
    }

    #[inline]
    pub fn live_at(&self, start: Address) -> Option<Ref<Note>> {
        self.by_address.get(start).filter(|note| matches!(note.fate.get(), Fate::Live))
    }

    /// What has just been found goes first, while `earlier` waits again.
    pub fn take_before(&mut self, earlier: Option<Finding>) -> Option<Finding> {
        match self.unreported {
            Some(_) => std::mem::replace(&mut self.unreported, earlier),
            None => earlier,
        }
    }

    /// For memory that may no longer be there.
    pub fn stop_touching_blocks(&self) {
        let patterned = self.by_address.iter().filter(|note| note.witness() == Witness::Pattern);
        patterned.for_each(|note| note.witness.set(Witness::None));
    }

    pub fn check(&mut self, note: &Note) {
        self.unreported = self.unreported.or_else(|| note.damage());
    }
}

impl Note {
    pub fn new(block: Range, witness: Witness, valgrind_pool: Option<Address>) -> Self {
        Self {
            block: Cell::new(block),
            guard: Cell::new(0),
            history: Cell::default(),
            fate: Cell::new(Fate::Live),
            witness: Cell::new(witness),
            valgrind_pool,
            by_address: TreeLinks::new(),
            by_age: ListLinks::new(),
        }
    }

    pub fn witness(&self) -> Witness {
        self.witness.get()
    }

    /// `is_defined` if its bytes may have been written where Valgrind could not see.
    pub fn open(&self, guard: usize, is_defined: bool) {
        let Range { start, len } = self.block.get();
        self.guard.set(guard);
        if self.witness() == Witness::Checker(Checker::Memcheck) {
            self.valgrind_pool
                .map(|pool| ask_valgrind(Request::AllocateBlock, [pool.0, start.0, len]));
            let state = if is_defined { Request::MakeDefined } else { Request::MakeUndefined };
            ask_valgrind(state, [start.0, len, 0]);
        }
        self.fence_off(self.guarded(), GUARD_BYTE);
    }

    /// Ends what `open` began. The bytes are anybody's again.
    pub fn close(&self) {
        let Range { start, len } = self.block.get();
        if self.witness() == Witness::Checker(Checker::Memcheck) {
            self.valgrind_pool.map(|pool| ask_valgrind(Request::FreeBlock, [pool.0, start.0, 0]));
        }
        self.lift(Range { start, len: len + self.guard.get() });
    }

    pub fn quarantine(&self, extent: Ref<Extent>) {
        self.fate.set(Fate::Quarantined(extent));
        self.fence_off(self.whole(), FREED_BYTE);
    }

    pub fn end_quarantine(&self) {
        self.lift(self.whole());
    }

    /// Mends what it finds, so that each fault is told once.
    fn damage(&self) -> Option<Finding> {
        let (range, pattern) = match self.fate.get() {
            _ if self.witness() != Witness::Pattern => return None,
            Fate::Live => (self.guarded(), GUARD_BYTE),
            Fate::Quarantined(_) => (self.whole(), FREED_BYTE),
            Fate::Gone => return None,
        };
        // SAFETY: host memory that only a faulty program would be writing.
        let bytes = unsafe { std::slice::from_raw_parts(range.start.pointer::<u8>(), range.len) };
        // The first pass is the one that vectorizes.
        let first = (bytes.iter().fold(0, |any, byte| any | byte ^ pattern) != 0)
            .then(|| bytes.iter().position(|&byte| byte != pattern))??;
        self.fence_off(range, pattern);
        let (block, history) = (self.block.get(), self.history.get());
        let offset = range.start + first - block.start;
        let misuse = match pattern {
            GUARD_BYTE => Misuse::Overrun { offset },
            _ => Misuse::WriteAfterFree { offset },
        };
        Some(Finding { misuse, block, history })
    }

    fn guarded(&self) -> Range {
        Range { start: self.block.get().end(), len: self.guard.get() }
    }

    fn whole(&self) -> Range {
        let whole = Range::between(self.block.get().start, self.guarded().end());
        let most = if self.witness() == Witness::Pattern { MAX_PATTERN } else { usize::MAX };
        Range { len: whole.len.min(most), ..whole }
    }

    fn fence_off(&self, Range { start, len }: Range, pattern: u8) {
        match self.witness() {
            Witness::None => {}
            // SAFETY: host memory in the block's extent that is not the program's to use.
            Witness::Pattern => unsafe { start.pointer::<u8>().write_bytes(pattern, len) },
            Witness::Checker(_) => checkers::forbid(start.0, len),
        }
    }

    fn lift(&self, Range { start, len }: Range) {
        if let Witness::Checker(_) = self.witness() {
            // AddressSanitizer's shadow has a byte for every eight, and extents end on one.
            checkers::allow(start.0, len.next_multiple_of(8));
        }
    }
}
