//! The allocator for bookkeeping: runs of cache lines in 4 KiB pages, in segments given to it.
//!
//! The heap never asks for memory itself, since its owner holds a lock. It says that it is full,
//! and the owner unlocks, gets a segment and tries again. Segments stay until the heap is dismantled.

use super::{Address, KIB, List, ListLinks, Listed, MIB, Range, Ref, bits};
use crate::sys::memory;
use std::cell::Cell;
use std::ptr::NonNull;

pub const LINE: usize = 64;
const PAGE: usize = 4 * KIB;
/// Every line of a page but its header.
const ALL_LINES: u64 = !1;
/// A heap's first page serves both kinds, so that a pool with one slab needs no page for states.
const FIRST_STATE_LINES: u64 = 0xff << 56;
const SEGMENT_WORDS: usize = Heap::MAX_SEGMENT / PAGE / 64;
/// Rooms are filed by their longest free run: 1, 2, 4, 8, 16 or 32 lines and up, or the whole page.
const GRADES: usize = 7;

/// A line that has held block states never holds a record, and free lines hold no links. So a bad
/// free that races with the recycling of its slab can only ever touch a state byte.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Record,
    States,
}

#[derive(Debug)]
pub struct HeapFull;

/// The lines of one page that are free for one kind.
struct Room {
    links: ListLinks<Room>,
    free: Cell<u64>,
}

#[repr(C)]
struct PageHeader {
    rooms: [Room; 2],
    segment: Ref<Segment>,
}

/// Lives in its own first page.
struct Segment {
    links: ListLinks<Segment>,
    /// What the heap was given, in the first of the segments made from it.
    given: Option<Range>,
    pages: Range,
    unopened: [Cell<u64>; SEGMENT_WORDS],
    held_states: [Cell<u64>; SEGMENT_WORDS],
}

impl Listed for Room {
    fn links(&self) -> &ListLinks<Self> {
        &self.links
    }
}

impl Listed for Segment {
    fn links(&self) -> &ListLinks<Self> {
        &self.links
    }
}

pub struct Heap {
    rooms: [[List<Room>; GRADES]; 2],
    /// Newest first.
    segments: List<Segment>,
    capacity: usize,
}

impl Heap {
    pub const MAX_ALLOCATION: usize = PAGE - LINE;
    pub const SEGMENT_ALIGNMENT: usize = PAGE;
    pub const MIN_SEGMENT: usize = 2 * PAGE;
    /// Keeps a segment's record, with its bits for each page, to a few lines.
    const MAX_SEGMENT: usize = MIB;
    /// A large heap gets enough at a time for huge pages, since every free reads a state from it.
    /// Worth some 3% on the `crowded` workload.
    const HUGE_FROM: usize = 512 * KIB;
    const HUGE_SEGMENT: usize = 4 * MIB;

    pub const fn new() -> Self {
        Self {
            rooms: [const { [const { List::new() }; GRADES] }; 2],
            segments: List::new(),
            capacity: 0,
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// A good size for the next segment.
    pub fn segment_wish(&self) -> usize {
        let doubled = self.capacity.next_power_of_two().max(2 * Self::MIN_SEGMENT);
        if doubled < Self::HUGE_FROM { doubled } else { Self::HUGE_SEGMENT }
    }

    /// # Safety
    /// `given` is host memory that is the heap's alone until it is dismantled, and holds an aligned
    /// run of [`Heap::MIN_SEGMENT`] bytes.
    pub unsafe fn add_segment(&mut self, given: Range) {
        let whole = given.whole_units(PAGE).expect("a segment holds whole pages");
        for offset in (0..whole.len).step_by(Self::MAX_SEGMENT) {
            let len = (whole.len - offset).min(Self::MAX_SEGMENT);
            let pages = Range { start: whole.start + offset, len };
            let record = Segment {
                links: ListLinks::new(),
                given: (offset == 0).then_some(given),
                pages,
                unopened: Default::default(),
                held_states: Default::default(),
            };
            // SAFETY: the lines after the first page's header, which `open` is not given.
            let segment = unsafe { write(pages.start + LINE, record) };
            bits::fill(&segment.unopened, 1..len / PAGE, true);
            let state_lines = if self.capacity == 0 { FIRST_STATE_LINES } else { 0 };
            let record_lines =
                ALL_LINES & !bits::run(1, lines(size_of::<Segment>())) & !state_lines;
            self.open(segment, 0, [record_lines, state_lines]);
            self.segments.push_front(segment);
            self.capacity += len;
        }
    }

    /// What the heap has been given.
    pub fn given(&self) -> impl Iterator<Item = Range> + use<> {
        self.segments.iter().filter_map(|segment| segment.given)
    }

    /// Yields what the heap was given, each range once the heap is done with it.
    pub fn dismantle(self) -> impl Iterator<Item = Range> {
        std::iter::from_fn(move || self.segments.pop_front()).filter_map(|segment| segment.given)
    }

    /// Uninitialised bytes, aligned to a line.
    pub fn allocate(&mut self, kind: Kind, bytes: usize) -> Result<Address, HeapFull> {
        debug_assert!(bytes <= Self::MAX_ALLOCATION);
        let count = lines(bytes);
        loop {
            for list in &self.rooms[kind as usize][count.ilog2() as usize..] {
                let Some(room) = list.front() else { continue };
                let starts = run_starts(room.free.get(), count);
                if starts != 0 {
                    let first = starts.trailing_zeros() as usize;
                    self.set_free(kind, room, room.free.get() & !bits::run(first, count));
                    return Ok(page_of(room.address()) + first * LINE);
                }
            }
            self.open_another_page(kind)?;
        }
    }

    /// # Safety
    /// The arguments are those of an allocation from this heap that nothing will use again.
    pub unsafe fn free(&mut self, kind: Kind, start: Address, bytes: usize) {
        let page = page_of(start);
        let room = room_of(page, kind);
        let freed = bits::run((start - page) / LINE, lines(bytes));
        debug_assert_eq!(room.free.get() & freed, 0);
        self.set_free(kind, room, room.free.get() | freed);
    }

    /// Room for a record, which the caller writes.
    pub fn reserve<T>(&mut self) -> Result<NonNull<T>, HeapFull> {
        const { assert!(size_of::<T>() <= Self::MAX_ALLOCATION && align_of::<T>() <= LINE) };
        NonNull::new(self.allocate(Kind::Record, size_of::<T>())?.pointer()).ok_or(HeapFull)
    }

    #[inline]
    pub fn put<T>(&mut self, record: T) -> Result<Ref<T>, HeapFull> {
        let place = self.reserve::<T>()?;
        // SAFETY: fresh lines that fit a `T`.
        Ok(unsafe { write(Address::of(place.as_ptr()), record) })
    }

    /// Frees a record without dropping it.
    ///
    /// # Safety
    /// It came from this heap, and no copy of the pointer will be used again.
    pub unsafe fn delete<T>(&mut self, record: Ref<T>) {
        // SAFETY: the caller's promise.
        unsafe { self.free(Kind::Record, record.address(), size_of::<T>()) };
    }

    /// Gives the kernel the pages that hold nothing. They stay mapped.
    ///
    /// # Safety
    /// Every segment is private anonymous memory.
    pub unsafe fn discard_empty_pages(&mut self) {
        let mut closed_any = false;
        for kind in [Kind::Record, Kind::States] {
            while let Some(room) = self.rooms[kind as usize][GRADES - 1].pop_front() {
                let page = page_of(room.address());
                // SAFETY: an open page starts with its header.
                let segment = unsafe { (*page.pointer::<PageHeader>()).segment };
                let index = (page - segment.pages.start) / PAGE;
                bits::fill(&segment.unopened, index..index + 1, true);
                closed_any = true;
            }
        }
        for segment in self.segments.iter().take_while(|_| closed_any) {
            for run in bits::runs(&segment.unopened, 0..SEGMENT_WORDS * 64, true) {
                let start = segment.pages.start + run.start * PAGE;
                let unopened = Range { start, len: run.len() * PAGE };
                if let Some(pages) = unopened.whole_units(memory::page_size()) {
                    // SAFETY: the caller vouches for the mapping, and these pages hold nothing.
                    let _ = unsafe { memory::discard(pages.start.0, pages.len) };
                }
            }
        }
    }

    fn open_another_page(&mut self, kind: Kind) -> Result<(), HeapFull> {
        let usable_page = |segment: Ref<Segment>| {
            (0..SEGMENT_WORDS).find_map(|word| {
                let barred = if kind == Kind::Record { segment.held_states[word].get() } else { 0 };
                let usable = segment.unopened[word].get() & !barred;
                (usable != 0).then(|| (segment, word * 64 + usable.trailing_zeros() as usize))
            })
        };
        let (segment, index) = self.segments.iter().find_map(usable_page).ok_or(HeapFull)?;
        bits::fill(&segment.unopened, index..index + 1, false);
        bits::fill(&segment.held_states, index..index + 1, kind == Kind::States);
        let mut free = [0; 2];
        free[kind as usize] = ALL_LINES;
        self.open(segment, index, free);
        Ok(())
    }

    fn open(&mut self, segment: Ref<Segment>, index: usize, free: [u64; 2]) {
        const { assert!(size_of::<PageHeader>() <= LINE) };
        let page = segment.pages.start + index * PAGE;
        let rooms = [(); 2].map(|()| Room { links: ListLinks::new(), free: Cell::new(0) });
        // SAFETY: the first line of a page of this heap that holds nothing.
        unsafe { write(page, PageHeader { rooms, segment }) };
        for kind in [Kind::Record, Kind::States] {
            self.set_free(kind, room_of(page, kind), free[kind as usize]);
        }
    }

    fn set_free(&mut self, kind: Kind, room: Ref<Room>, free: u64) {
        let (old, new) = (grade(room.free.replace(free)), grade(free));
        if old != new {
            let lists = &self.rooms[kind as usize];
            if let Some(old) = old {
                lists[old].remove(room);
            }
            if let Some(new) = new {
                lists[new].push_front(room);
            }
        }
    }
}

/// # Safety
/// `place` is the heap's, unused, and fits a `T`.
#[inline(always)]
unsafe fn write<T>(place: Address, record: T) -> Ref<T> {
    // SAFETY: the caller's promise.
    unsafe {
        place.pointer::<T>().write(record);
        Ref::new(NonNull::new_unchecked(place.pointer()))
    }
}

fn lines(bytes: usize) -> usize {
    bytes.div_ceil(LINE).max(1)
}

fn page_of(address: Address) -> Address {
    Address(address.0 & !(PAGE - 1))
}

fn room_of(open_page: Address, kind: Kind) -> Ref<Room> {
    let room = open_page + kind as usize * size_of::<Room>();
    // SAFETY: an open page starts with its header, and the header with its rooms.
    unsafe { Ref::new(NonNull::new_unchecked(room.pointer())) }
}

/// The bits of `free` at which `count` set bits start.
fn run_starts(mut free: u64, count: usize) -> u64 {
    let mut proven = 1;
    while proven < count {
        let step = proven.min(count - proven);
        free &= free >> step;
        proven += step;
    }
    free
}

fn grade(free: u64) -> Option<usize> {
    let (mut starts, mut passed) = (free, usize::from(free == ALL_LINES));
    for step in [1, 2, 4, 8, 16, 32] {
        passed += usize::from(starts != 0);
        starts &= starts >> step;
    }
    passed.checked_sub(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Random, heap};
    use std::collections::HashSet;

    #[test]
    fn lines_never_overlap_and_state_lines_never_hold_records() {
        let ((mut heap, segment), mut random) = (heap(), Random(2));
        let (mut live, mut taken, mut once_states) = (Vec::new(), HashSet::new(), HashSet::new());
        for step in 0..20_000 {
            if live.len() > random.below(200) || step % 1000 > 900 && !live.is_empty() {
                let (kind, start, bytes): (_, Address, _) =
                    live.swap_remove(random.below(live.len()));
                (0..lines(bytes)).for_each(|line| assert!(taken.remove(&(start.0 + line * LINE))));
                // SAFETY: allocated below, from an anonymous mapping.
                unsafe {
                    heap.free(kind, start, bytes);
                    heap.discard_empty_pages();
                }
                continue;
            }
            let kind = [Kind::Record, Kind::States][random.below(2)];
            let bytes = 1 + (random.below(Heap::MAX_ALLOCATION) >> random.below(6));
            let start = heap.allocate(kind, bytes).unwrap();
            assert!(segment.covers(Range { start, len: bytes }));
            for line in (0..lines(bytes)).map(|line| start.0 + line * LINE) {
                assert!(taken.insert(line));
                match kind {
                    Kind::States => _ = once_states.insert(line),
                    Kind::Record => assert!(!once_states.contains(&line)),
                }
            }
            live.push((kind, start, bytes));
        }
        assert!(heap.dismantle().eq([segment]));
    }
}
