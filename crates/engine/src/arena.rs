//! What a pool's threads share under one lock: its extents, its bookkeeping heap and its accounts.

use super::chunk::Chunk;
use super::sample::Pace;
use super::slab::Slab;
use super::stream::{Entry, Lanes};
use super::tally::Tallies;
use super::watch::Notes;
use pool_base::{Address, Heap, HeapFull, List, MIB, Range, Ranges, Ref, Span};
use pool_error::Fault;

/// Unused slabs are recycled each time usage has grown by an eighth, or by this if it is more.
/// Steps of a 16th and a 32nd measured no better.
const MIN_RECYCLING_STEP: usize = 2 * MIB;
/// Huge pages make headroom resident, so all of it may be an eighth of usage, or this if it is more.
const MIN_HEADROOM_BUDGET: usize = 4 * MIB;
/// A freed extent leaves no state behind. These tell a prompt double free from a wild pointer.
const FREES_REMEMBERED: usize = 16;

#[derive(Clone, Copy)]
pub enum Usage {
    /// `headroom` is what was left free after it, out of the arena's budget, for it to grow into.
    Block {
        headroom: usize,
    },
    /// A block that is a chunk of another pool, and only that pool's to free.
    Lent,
    Slab(Ref<Slab>),
    /// Freed, but a stream's work may still touch it. It has no entry if several streams' may.
    Pending(Option<Ref<Entry>>),
    /// Freed, and kept from reuse by a watched pool.
    Quarantined,
    /// In a provider's hands: being committed or purged, or after a purge that failed.
    Withheld,
}

pub type Extent = Span<Ref<Chunk>, Usage>;

pub struct Arena {
    /// Changed only through the arena's methods, which keep the accounts.
    extents: Ranges<Ref<Chunk>, Usage>,
    pub heap: Heap,
    pub lanes: Lanes,
    pub notes: Notes,
    pub pace: Pace,
    pub tallies: Tallies,
    empty_chunks: List<Chunk>,
    /// Out of use but still in the atlas, which is how the child of a fork may find one.
    pub leaving_chunks: List<Chunk>,
    /// Backed bytes of every chunk, until the provider has them back.
    held: usize,
    peak_held: usize,
    /// Bytes of every extent that is not a hole.
    used: usize,
    watermark: usize,
    /// Of all live blocks.
    headroom: usize,
    /// The least that `spare_bytes` has been since the last tick: memory that nobody needed.
    idle: usize,
    /// A free that empties a chunk larger than this gives it back at once.
    pub keep_chunks_up_to: usize,
    /// The largest chunk given back that way. If the pool then has to grow, it keeps the next.
    pub largest_given_back: usize,
    /// Holes merge, so this is how a large block's second free is told from a wild one.
    recent_frees: [Address; FREES_REMEMBERED],
    frees: usize,
    /// A failure to give memory back that no call has returned yet.
    pub unreported: Option<Fault>,
}

impl Arena {
    #[inline(always)]
    pub fn new(heap: Heap) -> Self {
        Self {
            extents: Ranges::new(),
            heap,
            lanes: Lanes::new(),
            notes: Notes::new(),
            pace: Pace::default(),
            tallies: Tallies::new(),
            empty_chunks: List::new(),
            leaving_chunks: List::new(),
            held: 0,
            peak_held: 0,
            used: 0,
            watermark: MIN_RECYCLING_STEP,
            headroom: 0,
            idle: 0,
            keep_chunks_up_to: 0,
            largest_given_back: 0,
            recent_frees: [Address(0); FREES_REMEMBERED],
            frees: 0,
            unreported: None,
        }
    }

    pub fn extents(&self) -> &Ranges<Ref<Chunk>, Usage> {
        &self.extents
    }

    pub fn chunks(&self) -> impl Iterator<Item = Ref<Chunk>> + use<> {
        let is_first = |extent: &Ref<Extent>| extent.range().start == extent.region.range().start;
        self.extents
            .iter()
            .filter(is_first)
            .map(|extent| extent.region)
            .chain(self.leaving_chunks.iter())
    }

    /// Sends every free down the slow path. No other thread may be in the pool.
    pub fn withdraw_slabs(&self) {
        for extent in self.extents.iter() {
            if let Some(Usage::Slab(slab)) = extent.usage() {
                slab.withdraw();
            }
        }
    }

    pub fn held(&self) -> usize {
        self.held
    }

    pub fn peak_held(&self) -> usize {
        self.peak_held
    }

    pub fn used(&self) -> usize {
        self.used
    }

    /// Backed bytes in holes.
    pub fn spare_bytes(&self) -> usize {
        self.held.saturating_sub(self.used)
    }

    /// The bytes that were spare all the time since the last call.
    pub fn take_idle_bytes(&mut self) -> usize {
        let spare = self.spare_bytes();
        std::mem::replace(&mut self.idle, spare)
    }

    pub fn is_within_watermark(&self, len: usize) -> bool {
        self.used + len <= self.watermark
    }

    /// Whether using `len` more bytes passes the watermark, which then moves on.
    pub fn passes_watermark(&mut self, len: usize) -> bool {
        let passes = !self.is_within_watermark(len);
        if passes {
            self.set_watermark(len);
        }
        passes
    }

    pub fn set_watermark(&mut self, about_to_use: usize) {
        let usage = self.used + about_to_use;
        self.watermark = usage + (usage / 8).max(MIN_RECYCLING_STEP);
    }

    pub fn headroom_left(&self) -> usize {
        (self.used / 8).max(MIN_HEADROOM_BUDGET).saturating_sub(self.headroom)
    }

    pub fn forget_peak(&mut self) {
        self.peak_held = self.held;
    }

    pub fn hold(&mut self, bytes: usize) {
        self.held += bytes;
        self.peak_held = self.peak_held.max(self.held);
    }

    pub fn let_go(&mut self, bytes: usize) {
        self.held -= bytes;
        self.note_spare();
    }

    /// Must come before each `add`, `shrink`, `divide` and partial `carve`.
    pub fn prepare(&mut self) -> Result<(), HeapFull> {
        self.extents.prepare(&mut self.heap)
    }

    /// Adds a chunk's addresses, or more of them. Returns the hole that has them.
    pub fn add(&mut self, chunk: Ref<Chunk>, range: Range) -> Ref<Extent> {
        let hole = self.extents.add(&mut self.heap, chunk, range);
        self.note_hole(hole)
    }

    #[inline(always)]
    pub fn carve(&mut self, hole: Ref<Extent>, part: Range, usage: Usage) -> Ref<Extent> {
        if hole.region.is_empty.replace(false) {
            self.empty_chunks.remove(hole.region);
        }
        self.used += part.len;
        let extent = self.extents.carve(hole, part, usage);
        if let Usage::Block { headroom } = usage {
            self.headroom += headroom;
        }
        if !matches!(usage, Usage::Withheld) {
            self.note_use(extent);
        }
        extent
    }

    /// Up to `multiple` times `place`, as far as `hole` goes on and is backed.
    pub fn lengthen(&self, hole: Ref<Extent>, place: Range, multiple: usize) -> Range {
        let times = ((hole.range().end() - place.start) / place.len).min(multiple).max(1);
        let longer = Range { len: times * place.len, ..place };
        if hole.region.is_backed(longer) { longer } else { place }
    }

    /// Returns the hole that the extent became part of.
    #[inline(always)]
    pub fn release(&mut self, extent: Ref<Extent>) -> Ref<Extent> {
        self.used -= extent.range().len;
        if let Some(Usage::Block { headroom }) = extent.usage() {
            self.headroom -= headroom;
        }
        let hole = self.extents.release(&mut self.heap, extent);
        self.note_hole(hole)
    }

    pub fn shrink(&mut self, extent: Ref<Extent>, len: usize) {
        self.used -= extent.range().len - len;
        self.extents.shrink(&mut self.heap, extent, len);
    }

    #[inline(always)]
    pub fn extend(&mut self, extent: Ref<Extent>, hole: Ref<Extent>, more: usize) {
        self.used += more;
        self.extents.extend(&mut self.heap, extent, hole, more);
        self.note_use(extent);
    }

    /// For an extent that stays in use, and has no headroom from now on.
    #[inline]
    pub fn change_usage(&mut self, extent: Ref<Extent>, usage: Usage) {
        if let Some(Usage::Block { headroom }) = extent.usage() {
            self.headroom -= headroom;
        }
        extent.change_usage(usage);
    }

    pub fn divide(&mut self, extent: Ref<Extent>, len: usize) -> Ref<Extent> {
        self.extents.divide(extent, len)
    }

    /// `neighbour` is pending, or a hole that is backed.
    pub fn absorb(&mut self, extent: Ref<Extent>, neighbour: Ref<Extent>) {
        if neighbour.usage().is_none() {
            self.used += neighbour.range().len;
        }
        self.extents.absorb(&mut self.heap, extent, neighbour);
        self.note_use(extent);
    }

    pub fn empty_chunks(&self) -> impl Iterator<Item = Ref<Chunk>> + use<> {
        self.empty_chunks.iter()
    }

    /// Takes an empty chunk out of use. Its bytes count as held until they are let go.
    pub fn remove(&mut self, chunk: Ref<Chunk>) {
        let hole = self.extents.find(chunk.range().start).expect("an empty chunk is one hole");
        self.empty_chunks.remove(chunk);
        self.leaving_chunks.push_back(chunk);
        self.extents.remove_hole(&mut self.heap, hole);
    }

    pub fn remember_free(&mut self, block: Address) {
        self.recent_frees[self.frees % FREES_REMEMBERED] = block;
        self.frees += 1;
    }

    pub fn was_freed_lately(&self, block: Address) -> bool {
        self.recent_frees[..self.frees.min(FREES_REMEMBERED)].contains(&block)
    }

    /// Notes that the caller may now write to an extent.
    pub fn note_use(&mut self, extent: Ref<Extent>) {
        extent.region.touch(extent.range());
        self.note_spare();
    }

    fn note_spare(&mut self) {
        self.idle = self.idle.min(self.spare_bytes());
    }

    fn note_hole(&mut self, hole: Ref<Extent>) -> Ref<Extent> {
        let chunk = hole.region;
        if hole.range() == chunk.range() && !chunk.is_empty.replace(true) {
            self.empty_chunks.push_back(chunk);
        }
        hole
    }
}
