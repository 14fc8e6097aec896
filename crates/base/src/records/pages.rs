//! The inside of a heap: runs of cache lines in 4 KiB pages, in the segments that it was given.

use super::Heap;
use super::chain::{Chain, ChainLinks, Chained};
use super::link::Link;
use crate::sys::memory;
use crate::{Address, KIB, MIB, Range, bitmap};
use std::cell::Cell;
use std::ptr::NonNull;

pub const LINE: usize = 64;
pub const PAGE: usize = 4 * KIB;
/// Every line of a page but its header.
const ALL_LINES: u64 = !1;
/// A heap's first page serves both kinds, so that a pool with one slab needs no page for states.
const FIRST_STATE_LINES: u64 = 0xf << 60;
/// Keeps a segment's record, with its bits for each page, to a few lines.
const MAX_SEGMENT: usize = MIB;
const SEGMENT_WORDS: usize = MAX_SEGMENT / PAGE / 64;
/// Rooms are filed by their longest free run: 1, 2, 4, 8, 16 or 32 lines and up, or the whole page.
const GRADES: usize = 7;

/// A line that has held states never holds a record, and free lines hold no links.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Record,
    States,
}

/// The lines of one page that are free for one kind.
struct Room {
    links: ChainLinks<Room>,
    free: Cell<u64>,
}

#[repr(C)]
struct PageHeader {
    rooms: [Room; 2],
    segment: Link<Segment>,
    heap: &'static Heap,
}

/// Lives in its own first page.
struct Segment {
    links: ChainLinks<Segment>,
    /// What the heap was given, in the first of the segments made from it.
    given: Option<Range>,
    pages: Range,
    unopened: Cell<[u64; SEGMENT_WORDS]>,
    held_states: Cell<[u64; SEGMENT_WORDS]>,
}

impl Chained for Room {
    fn links(&self) -> &ChainLinks<Self> {
        &self.links
    }
}

impl Chained for Segment {
    fn links(&self) -> &ChainLinks<Self> {
        &self.links
    }
}

pub struct Pages {
    /// The room that each kind allocates from. It is in no list, so using it needs no refiling.
    current: [Option<Link<Room>>; 2],
    rooms: [[Chain<Room>; GRADES]; 2],
    /// Newest first.
    segments: Chain<Segment>,
    capacity: usize,
}

// SAFETY: its links lead only into its own segments.
unsafe impl Send for Pages {}

impl Pages {
    pub const fn new() -> Self {
        Self {
            current: [None; 2],
            rooms: [const { [const { Chain::new() }; GRADES] }; 2],
            segments: Chain::new(),
            capacity: 0,
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// # Safety
    /// As for [`Heap::add_segment`], and these are the pages of `heap`.
    pub unsafe fn add_segment(&mut self, heap: &'static Heap, given: Range) {
        let whole = given.whole_units(PAGE).expect("a segment holds whole pages");
        for offset in (0..whole.len).step_by(MAX_SEGMENT) {
            let len = (whole.len - offset).min(MAX_SEGMENT);
            let pages = Range { start: whole.start + offset, len };
            let record = Segment {
                links: ChainLinks::new(),
                given: (offset == 0).then_some(given),
                pages,
                unopened: Default::default(),
                held_states: Default::default(),
            };
            // SAFETY: the lines after the first page's header, which `open` is not given.
            let segment = unsafe { write(pages.start + LINE, record) };
            fill(&segment.unopened, 1..len / PAGE, true);
            let state_lines = if self.capacity == 0 { FIRST_STATE_LINES } else { 0 };
            let own_lines = if pages.contains(Address::of(heap)) { size_of::<Heap>() } else { 0 };
            let taken = bitmap::run(1, lines(size_of::<Segment>()) + own_lines.div_ceil(LINE));
            let page = open(heap, segment, 0);
            self.set_free(
                Kind::Record,
                room_of(page, Kind::Record),
                ALL_LINES & !taken & !state_lines,
            );
            self.set_free(Kind::States, room_of(page, Kind::States), state_lines);
            self.segments.push_front(segment);
            self.capacity += len;
        }
    }

    pub fn given(&self) -> impl Iterator<Item = Range> + use<> {
        self.segments.iter().filter_map(|segment| segment.given)
    }

    /// Yields each range once nothing in it will be read again.
    pub fn into_given(self) -> impl Iterator<Item = Range> {
        std::iter::from_fn(move || self.segments.pop_front()).filter_map(|segment| segment.given)
    }

    /// Uninitialised bytes, aligned to a line.
    #[inline(always)]
    pub fn allocate(&mut self, kind: Kind, bytes: usize) -> Option<Address> {
        let count = lines(bytes);
        loop {
            if let Some(room) = self.current[kind as usize]
                && let starts @ 1.. = run_starts(room.free.get(), count)
            {
                let first = starts.trailing_zeros() as usize;
                room.free.set(room.free.get() & !bitmap::run(first, count));
                return Some(page_of(room.address()) + first * LINE);
            }
            self.change_room(kind, count)?;
        }
    }

    /// # Safety
    /// The arguments are those of an allocation from this heap that nothing will use again.
    pub unsafe fn free(&mut self, kind: Kind, start: Address, bytes: usize) {
        let page = page_of(start);
        let room = room_of(page, kind);
        let freed = bitmap::run((start - page) / LINE, lines(bytes));
        debug_assert_eq!(room.free.get() & freed, 0);
        self.set_free(kind, room, room.free.get() | freed);
    }

    /// # Safety
    /// As for [`Heap::purge`].
    pub unsafe fn purge(&mut self) {
        let mut closed_any = false;
        for kind in [Kind::Record, Kind::States] {
            self.file_current(kind);
            while let Some(room) = self.rooms[kind as usize][GRADES - 1].pop_front() {
                let page = page_of(room.address());
                // SAFETY: an open page starts with its header.
                let segment = unsafe { (*page.pointer::<PageHeader>()).segment };
                let index = (page - segment.pages.start) / PAGE;
                fill(&segment.unopened, index..index + 1, true);
                closed_any = true;
            }
        }
        for segment in self.segments.iter().take_while(|_| closed_any) {
            for run in bitmap::runs(&segment.unopened.get(), 0..SEGMENT_WORDS * 64, true) {
                let start = segment.pages.start + run.start * PAGE;
                let unopened = Range { start, len: run.len() * PAGE };
                if let Some(pages) = unopened.whole_units(memory::page_size()) {
                    // SAFETY: the caller vouches for the mapping, and these pages hold nothing.
                    let _ = unsafe { memory::discard(pages.start.0, pages.len) };
                }
            }
        }
    }

    /// Makes the fullest room that has `count` lines in a row the current one, or else a new page.
    #[inline(never)]
    fn change_room(&mut self, kind: Kind, count: usize) -> Option<()> {
        self.file_current(kind);
        let fits = |room: &Link<Room>| run_starts(room.free.get(), count) != 0;
        let mut lists = self.rooms[kind as usize][count.ilog2() as usize..].iter();
        match lists.find(|list| list.front().as_ref().is_some_and(fits)) {
            Some(list) => self.current[kind as usize] = list.pop_front(),
            None => self.open_another_page(kind)?,
        }
        Some(())
    }

    fn file_current(&mut self, kind: Kind) {
        if let Some(room) = self.current[kind as usize].take() {
            self.set_free(kind, room, room.free.take());
        }
    }

    fn open_another_page(&mut self, kind: Kind) -> Option<()> {
        let usable_page = |segment: Link<Segment>| {
            (0..SEGMENT_WORDS).find_map(|word| {
                let barred = if kind == Kind::Record { segment.held_states.get()[word] } else { 0 };
                let usable = segment.unopened.get()[word] & !barred;
                (usable != 0).then(|| (segment, word * 64 + usable.trailing_zeros() as usize))
            })
        };
        let (segment, index) = self.segments.iter().find_map(usable_page)?;
        fill(&segment.unopened, index..index + 1, false);
        fill(&segment.held_states, index..index + 1, kind == Kind::States);
        // SAFETY: a segment's first page is always open.
        let room = room_of(open(unsafe { heap_of(segment.pages.start) }, segment, index), kind);
        room.free.set(ALL_LINES);
        self.current[kind as usize] = Some(room);
        Some(())
    }

    fn set_free(&mut self, kind: Kind, room: Link<Room>, free: u64) {
        if self.current[kind as usize] == Some(room) {
            return room.free.set(free);
        }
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

/// Gives a page that holds nothing its header, with no line free yet.
fn open(heap: &'static Heap, segment: Link<Segment>, index: usize) -> Address {
    const { assert!(size_of::<PageHeader>() <= LINE) };
    let page = segment.pages.start + index * PAGE;
    let rooms = [(); 2].map(|()| Room { links: ChainLinks::new(), free: Cell::new(0) });
    // SAFETY: the first line of a page of the heap that holds nothing.
    unsafe { write(page, PageHeader { rooms, segment, heap }) };
    page
}

/// Where a heap that lives in `given` goes: after the record of its first segment.
pub fn place_for_heap(given: Range) -> Address {
    given.start + given.start.padding_to(PAGE) + (1 + lines(size_of::<Segment>())) * LINE
}

/// # Safety
/// `allocation` is in an open page of a heap.
pub unsafe fn heap_of(allocation: Address) -> &'static Heap {
    // SAFETY: an open page starts with its header, of which this part never changes.
    unsafe { (*page_of(allocation).pointer::<PageHeader>()).heap }
}

fn fill(bitmap: &Cell<[u64; SEGMENT_WORDS]>, pages: std::ops::Range<usize>, value: bool) {
    let mut words = bitmap.get();
    bitmap::fill(&mut words, pages, value);
    bitmap.set(words);
}

/// # Safety
/// `place` is the heap's, unused, and fits a `T`.
#[inline(always)]
unsafe fn write<T>(place: Address, record: T) -> Link<T> {
    // SAFETY: the caller's promise.
    unsafe {
        place.pointer::<T>().write(record);
        Link::new(NonNull::new_unchecked(place.pointer()))
    }
}

fn lines(bytes: usize) -> usize {
    bytes.div_ceil(LINE).max(1)
}

fn page_of(address: Address) -> Address {
    Address(address.0 & !(PAGE - 1))
}

fn room_of(open_page: Address, kind: Kind) -> Link<Room> {
    let room = open_page + kind as usize * size_of::<Room>();
    // SAFETY: an open page starts with its header, and the header with its rooms.
    unsafe { Link::new(NonNull::new_unchecked(room.pointer())) }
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
