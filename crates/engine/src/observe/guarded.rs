//! One watched block, and the bytes of it that nobody should touch.

use crate::policy::{LONGEST_PATTERN, MAX_GUARD};
use pool_base::sys::checkers::{self, Checker, Request, ask_valgrind};
use pool_base::{Address, Range};
use pool_error::{Finding, History, Misuse};

/// Neither is a likely value, nor a likely top byte of an address.
const GUARD_BYTE: u8 = 0xfd;
const FREED_BYTE: u8 = 0xdd;

/// What would notice a stray access.
#[derive(Clone, Copy, PartialEq)]
pub enum Detector {
    /// The memory is not the CPU's, or nobody looks for that.
    None,
    /// The library, by finding a pattern changed.
    Pattern,
    Checker(Checker),
}

/// With [`Detector::Pattern`], its extent is host memory that stays the block's while it is live or
/// in quarantine.
pub struct Guarded {
    /// Exactly what was asked for.
    pub block: Range,
    pub extent_len: usize,
    pub history: History,
    pub detector: Detector,
    /// Valgrind's name for the pool, unless the block is inside another that Valgrind knows of.
    pub valgrind_pool: Option<Address>,
}

impl Guarded {
    /// `is_defined` if its bytes may have been written where Valgrind could not see.
    pub fn open(&self, is_defined: bool) {
        let Range { start, len } = self.block;
        if self.detector == Detector::Checker(Checker::Memcheck) {
            self.valgrind_pool
                .map(|pool| ask_valgrind(Request::AllocateBlock, [pool.0, start.0, len]));
            let state = if is_defined { Request::MakeDefined } else { Request::MakeUndefined };
            ask_valgrind(state, [start.0, len, 0]);
        }
        self.forbid(self.guard(), GUARD_BYTE);
    }

    /// Ends what `open` began. The bytes are anybody's again.
    pub fn close(&self) {
        let start = self.block.start;
        if self.detector == Detector::Checker(Checker::Memcheck) {
            self.valgrind_pool.map(|pool| ask_valgrind(Request::FreeBlock, [pool.0, start.0, 0]));
        }
        self.allow(Range::between(start, self.guard().end()));
    }

    pub fn begin_quarantine(&self) {
        self.forbid(self.whole(), FREED_BYTE);
    }

    pub fn end_quarantine(&self) {
        self.allow(self.whole());
    }

    /// For a block that is live or else in quarantine. Mends what it finds, so that it is told once.
    pub fn damage(&self, is_live: bool) -> Option<Finding> {
        let (range, pattern) = match is_live {
            _ if self.detector != Detector::Pattern => return None,
            true => (self.guard(), GUARD_BYTE),
            false => (self.whole(), FREED_BYTE),
        };
        // SAFETY: host memory that only a faulty program would be writing.
        let bytes = unsafe { std::slice::from_raw_parts(range.start.pointer::<u8>(), range.len) };
        // The first pass is the one that vectorizes.
        let first = (bytes.iter().fold(0, |any, byte| any | byte ^ pattern) != 0)
            .then(|| bytes.iter().position(|&byte| byte != pattern))??;
        self.forbid(range, pattern);
        let offset = range.start + first - self.block.start;
        let misuse =
            if is_live { Misuse::Overrun { offset } } else { Misuse::WriteAfterFree { offset } };
        Some(Finding { misuse, block: self.block, history: self.history })
    }

    /// What its extent has beyond what was asked for.
    pub fn slack(&self) -> usize {
        self.extent_len - self.block.len
    }

    fn guard(&self) -> Range {
        Range { start: self.block.end(), len: self.slack().min(MAX_GUARD) }
    }

    fn whole(&self) -> Range {
        let whole = Range::between(self.block.start, self.guard().end());
        let most = if self.detector == Detector::Pattern { LONGEST_PATTERN } else { usize::MAX };
        Range { len: whole.len.min(most), ..whole }
    }

    fn forbid(&self, Range { start, len }: Range, pattern: u8) {
        match self.detector {
            Detector::None => {}
            // SAFETY: host memory in the block's extent that is not the program's to use.
            Detector::Pattern => unsafe { start.pointer::<u8>().write_bytes(pattern, len) },
            Detector::Checker(_) => checkers::forbid(start.0, len),
        }
    }

    fn allow(&self, Range { start, len }: Range) {
        if let Detector::Checker(_) = self.detector {
            // AddressSanitizer's shadow has a byte for every eight, and extents end on one.
            checkers::allow(start.0, len.next_multiple_of(8));
        }
    }
}
