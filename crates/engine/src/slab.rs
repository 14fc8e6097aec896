//! An extent cut into blocks of one class.

use super::arena::{Arena, Extent, Usage};
use super::class::{Class, UNIT};
use super::front::Table;
use super::states::{FREE, GROUP, States, UNBORN};
use pool_base::sys::cpu;
use pool_base::{Address, HeapFull, Kind, ListLinks, Listed, Range, Ref, bits};
use std::cell::Cell;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

/// Its cells belong to its cache's lock. It is made and freed under the arena's lock too, so a
/// holder of either lock may read the rest.
pub struct Slab {
    links: ListLinks<Self>,
    pub states: States,
    pub base: Address,
    /// Blocks below this have been offered at some time.
    born: AtomicUsize,
    /// Falls only under both locks.
    count: AtomicUsize,
    pub class: Class,
    pub published: Cell<Option<Table>>,
    pub parked: Cell<bool>,
    /// Sweeps in a row that found nothing.
    pub barren_sweeps: Cell<u8>,
    state_bytes: u16,
    extent: Ref<Extent>,
}

impl Listed for Slab {
    fn links(&self) -> &ListLinks<Self> {
        &self.links
    }
}

impl Slab {
    /// Makes a slab of `count` unborn blocks at `place` in `hole`.
    pub fn create(
        arena: &mut Arena,
        hole: Ref<Extent>,
        place: Range,
        class: Class,
        count: usize,
    ) -> Result<Ref<Self>, HeapFull> {
        let state_bytes = count.next_multiple_of(GROUP);
        let record = arena.heap.reserve::<Self>()?;
        // SAFETY: reserved on the line above, and never written or shared.
        let undo = |arena: &mut Arena| unsafe { arena.heap.delete(Ref::new(record)) };
        let states =
            States(arena.heap.allocate(Kind::States, state_bytes).inspect_err(|_| undo(arena))?);
        let slab = Self {
            links: ListLinks::new(),
            states,
            base: place.start,
            born: AtomicUsize::new(0),
            count: AtomicUsize::new(count),
            class,
            published: Cell::new(None),
            parked: Cell::new(false),
            barren_sweeps: Cell::new(0),
            state_bytes: state_bytes as u16,
            extent: arena.carve(hole, place, Usage::Withheld),
        };
        // SAFETY: both were allocated above with these sizes.
        let slab = unsafe {
            states.fill(0..state_bytes, UNBORN);
            record.write(slab);
            Ref::new(record)
        };
        slab.extent.change_usage(Usage::Slab(slab));
        arena.note_use(slab.extent);
        Ok(slab)
    }

    /// # Safety
    /// The slab has no live block, is in no ring or bin, and will not be used again.
    pub unsafe fn destroy(slab: Ref<Self>, arena: &mut Arena) {
        slab.withdraw();
        arena.release(slab.extent);
        // SAFETY: neither the front table nor the extent leads here now.
        unsafe {
            arena.heap.free(Kind::States, slab.states.0, slab.state_bytes.into());
            arena.heap.delete(slab);
        }
    }

    pub fn withdraw(&self) {
        self.published.take().inspect(|table| table.withdraw(self.blocks()));
    }

    /// Whether frees may take the fast path, if the slab is published.
    pub fn set_open(&self, is_open: bool) {
        let count = if is_open { self.count() } else { 0 };
        self.published.get().inspect(|table| table.set_count(self.blocks(), count));
    }

    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub fn born(&self) -> usize {
        self.born.load(Relaxed)
    }

    pub fn blocks(&self) -> Range {
        Range { start: self.base, len: self.count() * self.class.size() }
    }

    /// The block that holds `address`, and its state.
    pub fn block_at(&self, address: Address) -> Option<(Range, &AtomicU8)> {
        let size = self.class.size();
        // A slab is far below 4 GiB, and a narrow division is much the quicker.
        let index =
            self.blocks().contains(address).then(|| (address - self.base) as u32 / size as u32)?
                as usize;
        // SAFETY: the index is below the count.
        Some((Range { start: self.base + index * size, len: size }, unsafe {
            self.states.get(index)
        }))
    }

    /// Groups that have a born block.
    pub fn groups(&self) -> usize {
        self.born().div_ceil(GROUP)
    }

    pub fn free_mask(&self, group: usize) -> u64 {
        assert!(group * GROUP < self.state_bytes.into());
        // SAFETY: checked above.
        unsafe { self.states.skip_groups(group).free_mask() }
    }

    fn free_in(&self, group: usize) -> usize {
        cpu::count_ones(self.free_mask(group)) as usize
    }

    pub fn first_free(&self) -> Option<Address> {
        (0..self.groups()).find_map(|group| {
            let mask = self.free_mask(group);
            (mask != 0).then(|| {
                self.base + (group * GROUP + mask.trailing_zeros() as usize) * self.class.size()
            })
        })
    }

    pub fn is_unused(&self) -> bool {
        (0..self.groups()).all(|group| {
            self.free_mask(group) == bits::run(0, GROUP.min(self.born() - group * GROUP))
        })
    }

    pub fn live_blocks(&self) -> usize {
        let free: usize = (0..self.groups()).map(|group| self.free_in(group)).sum();
        self.born().saturating_sub(free)
    }

    /// Whether the last full group, the part that a sweep used last, is three-quarters free.
    pub fn has_drained(&self) -> bool {
        let group = (self.born() / GROUP).saturating_sub(1);
        4 * self.free_in(group) >= 3 * GROUP.min(self.count())
    }

    /// Turns up to `wanted` unborn blocks of one group FREE. Returns the group and their mask.
    pub fn give_birth(&self, wanted: usize) -> (usize, u64) {
        let first = self.born();
        let count = wanted.min(GROUP - first % GROUP).min(self.count() - first);
        // SAFETY: the indices are below the count.
        unsafe { self.states.fill(first..first + count, FREE) };
        self.born.store(first + count, Relaxed);
        (first / GROUP, bits::run(first % GROUP, count))
    }

    pub fn free_all(&self) {
        // SAFETY: no more are born than the count.
        unsafe { self.states.free_first(self.born()) };
    }

    /// Gives the addresses of the unborn blocks, which must be some but not all, back to the arena.
    pub fn cut_tail(&self, arena: &mut Arena) -> Result<(), HeapFull> {
        arena.prepare()?;
        let before = self.blocks();
        self.count.store(self.born(), Relaxed);
        let kept = self.blocks();
        if let Some(table) = self.published.get() {
            table.set_count(kept, self.count());
            let units_kept = kept.len.next_multiple_of(UNIT);
            table.withdraw(Range {
                start: self.base + units_kept,
                len: before.len.saturating_sub(units_kept),
            });
        }
        arena.shrink(self.extent, kept.len);
        Ok(())
    }
}
