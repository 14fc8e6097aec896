//! One allocation from the provider, and which of its pages are backed.

use super::Pool;
use super::atlas::Placement;
use pool_base::sys::checkers;
use pool_base::{Address, Heap, HeapFull, KIB, Kind, ListLinks, Listed, Range, Ref, bits};
use pool_provider::Grant;
use std::cell::Cell;

const MIN_PAGE: usize = 4 * KIB;
const MAX_PAGES: usize = Heap::MAX_ALLOCATION * 8;

/// Its cells belong to the arena's lock, but for `placement`. `range` changes under both locks.
pub struct Chunk {
    pub placement: Placement,
    range: Cell<Range>,
    pub pool: Ref<Pool>,
    among_empty: ListLinks<Self>,
    /// Bytes at the start that may be resident or hold old contents. The rest reads as zero.
    touched: Cell<usize>,
    /// A bit for each page that is purged or not yet committed. Such a page is wholly in a hole.
    absent: Option<Address>,
    absent_bytes: Cell<usize>,
    page_shift: u8,
    pub is_empty: Cell<bool>,
    /// Whether it is inside a block that another pool has handed to the program.
    pub is_in_a_block: Cell<bool>,
    /// Whether it has purged gaps among what was touched.
    pub is_sparse: Cell<bool>,
    pub declines_purge: Cell<bool>,
}

impl Listed for Chunk {
    fn links(&self) -> &ListLinks<Self> {
        &self.among_empty
    }
}

impl Chunk {
    pub fn create(heap: &mut Heap, pool: Ref<Pool>, grant: Grant) -> Result<Ref<Self>, HeapFull> {
        let (traits, range) = (&pool.provider.traits, grant.range);
        // The bitmap is one allocation of bookkeeping, so a huge chunk has larger pages.
        let page =
            range.len.div_ceil(MAX_PAGES).next_power_of_two().max(traits.granularity).max(MIN_PAGE);
        let bitmap_bytes = range.len.div_ceil(page).div_ceil(64) * 8;
        let absent = (traits.commits || traits.purges)
            .then(|| heap.allocate(Kind::Record, bitmap_bytes))
            .transpose()?;
        let chunk = heap.put(Self {
            placement: Placement::new(),
            range: Cell::new(range),
            pool,
            among_empty: ListLinks::new(),
            touched: Cell::new(grant.dirty),
            absent,
            absent_bytes: Cell::new(if traits.commits { range.len } else { 0 }),
            page_shift: page.ilog2() as u8,
            is_empty: Cell::new(false),
            is_in_a_block: Cell::new(false),
            is_sparse: Cell::new(false),
            declines_purge: Cell::new(false),
        });
        // SAFETY: the bitmap was allocated above with this size, and is not shared yet.
        absent.inspect(|&bitmap| unsafe {
            match chunk {
                Ok(_) => bitmap
                    .pointer::<u8>()
                    .write_bytes(if traits.commits { 0xff } else { 0 }, bitmap_bytes),
                Err(HeapFull) => heap.free(Kind::Record, bitmap, bitmap_bytes),
            }
        });
        chunk
    }

    /// # Safety
    /// Neither the arena nor the atlas has the chunk, and it will not be used again.
    pub unsafe fn destroy(chunk: Ref<Self>, heap: &mut Heap) {
        // SAFETY: the caller's promise, and the bitmap is the chunk's alone.
        unsafe {
            if let Some(bitmap) = chunk.absent {
                heap.free(Kind::Record, bitmap, size_of_val(chunk.bitmap()));
            }
            heap.delete(chunk);
        }
    }

    pub fn range(&self) -> Range {
        self.range.get()
    }

    /// Takes in the addresses that follow it. Not for a chunk that has pages.
    pub fn join(&self, next: Range) {
        debug_assert!(self.absent.is_none() && self.range().end() == next.start);
        self.set_searched(false);
        self.range.set(Range::between(self.range().start, next.end()));
        self.set_searched(true);
        self.touch(next);
    }

    /// Only before the atlas or the arena has it.
    pub fn move_to(&self, start: Address) {
        self.range.set(Range { start, ..self.range() });
    }

    /// Its blocks may hold the only pointers to what malloc gave, which are then no leak.
    pub fn set_searched(&self, is_searched: bool) {
        if self.pool.provider.traits.host_accessible {
            checkers::set_searched(self.range().start.0, self.range().len, is_searched);
        }
    }

    pub fn backed_bytes(&self) -> usize {
        self.range().len - self.absent_bytes.get()
    }

    pub fn touched_bytes(&self) -> usize {
        self.touched.get()
    }

    /// How many bytes at the start of `part` may hold old contents.
    pub fn dirty_bytes(&self, part: Range) -> usize {
        self.touched.get().saturating_sub(part.start - self.range().start).min(part.len)
    }

    pub fn touch(&self, part: Range) {
        self.touched.set(self.touched.get().max(part.end() - self.range().start));
    }

    #[inline]
    pub fn is_backed(&self, part: Range) -> bool {
        self.absent_bytes.get() == 0 || self.absent_runs(part).next().is_none()
    }

    /// The runs of absent pages that `part` needs.
    pub fn absent_runs(&self, part: Range) -> impl Iterator<Item = Range> {
        let (start, end) = self.offsets(part);
        let pages = if self.absent_bytes.get() == 0 {
            0..0
        } else {
            start >> self.page_shift..self.pages_in(end)
        };
        bits::runs(self.bitmap(), pages, true).map(|run| self.range_of(run))
    }

    /// The top `bytes` or so of the last run of backed pages that lie wholly in `hole`.
    pub fn last_backed_run(&self, hole: Range, bytes: usize) -> Option<Range> {
        let (start, end) = self.offsets(hole);
        let end = if end == self.range().len { self.pages_in(end) } else { end >> self.page_shift };
        let run = bits::runs(self.bitmap(), self.pages_in(start)..end, false).last()?;
        let first = run.end.saturating_sub(self.pages_in(bytes.min(hole.len))).max(run.start);
        Some(self.range_of(first..run.end))
    }

    /// Marks a run of pages, all of which are now the other way.
    pub fn set_absent(&self, run: Range, absent: bool) {
        let (start, end) = self.offsets(run);
        bits::fill(self.bitmap(), start >> self.page_shift..self.pages_in(end), absent);
        let before = self.absent_bytes.get();
        self.absent_bytes.set(if absent { before + run.len } else { before - run.len });
    }

    fn offsets(&self, part: Range) -> (usize, usize) {
        (part.start - self.range().start, part.end() - self.range().start)
    }

    fn pages_in(&self, bytes: usize) -> usize {
        (bytes + (1 << self.page_shift) - 1) >> self.page_shift
    }

    fn range_of(&self, pages: std::ops::Range<usize>) -> Range {
        let Range { start, len } = self.range();
        Range::between(
            start + (pages.start << self.page_shift),
            start + len.min(pages.end << self.page_shift),
        )
    }

    fn bitmap(&self) -> &[Cell<u64>] {
        let words = self.pages_in(self.range().len).div_ceil(64);
        // SAFETY: `create` allocated and filled this many words.
        self.absent
            .map_or(&[], |bitmap| unsafe { std::slice::from_raw_parts(bitmap.pointer(), words) })
    }
}
