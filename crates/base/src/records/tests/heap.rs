use super::{TestHeap, mapping, panics};
use crate::records::{Heap, LINE, Owned, StateLines, library_heap};
use crate::sys::memory;
use crate::{Address, KIB, MIB, Range};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use std::collections::BTreeSet;
use test_support::{scaled, seeded};

#[derive(Clone, Debug)]
enum Step {
    Record(usize),
    States(usize),
    Free(Index),
    FreeAll,
    Purge,
}

fn step() -> impl Strategy<Value = Step> {
    let bytes =
        || (0..Heap::MAX_ALLOCATION, 0..6usize).prop_map(|(most, shift)| 1usize + (most >> shift));
    prop_oneof![
        60 => bytes().prop_map(Step::Record),
        60 => bytes().prop_map(Step::States),
        80 => any::<Index>().prop_map(Step::Free),
        1 => Just(Step::FreeAll),
        40 => Just(Step::Purge),
    ]
}

enum Allocation {
    /// Each word is the record's number.
    Record(Owned<[u64]>, u64),
    States(StateLines),
}

impl Allocation {
    fn range(&self) -> Range {
        match self {
            Self::Record(words, _) => {
                Range { start: Address(words.as_ptr().addr()), len: size_of_val(&**words) }
            }
            Self::States(states) => states.range(),
        }
    }

    fn lines(&self) -> impl Iterator<Item = usize> + use<> {
        (self.range().start.0..self.range().end().0).step_by(LINE)
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn lines_never_overlap_and_state_lines_never_hold_records(
        steps in vec(step(), 1..scaled(2000, 50)),
    ) {
        let mut heap = TestHeap::of(Heap::MIN_SEGMENT);
        let mut live: Vec<Allocation> = Vec::new();
        let (mut taken, mut once_states) = (BTreeSet::new(), BTreeSet::new());
        for (number, step) in (1..).zip(steps) {
            let freed = match step {
                Step::Free(_) if live.is_empty() => continue,
                Step::Free(which) => vec![live.swap_remove(which.index(live.len()))],
                Step::FreeAll => std::mem::take(&mut live),
                Step::Purge => {
                    // SAFETY: its segments are anonymous mappings.
                    unsafe { heap.purge() };
                    continue;
                }
                Step::Record(_) | Step::States(_) => {
                    let made = allocate(&mut heap, &step, number);
                    assert!(heap.mappings.iter().any(|given| given.covers(made.range())));
                    for line in made.lines() {
                        assert!(line.is_multiple_of(LINE) && taken.insert(line));
                        match made {
                            Allocation::States(_) => _ = once_states.insert(line),
                            Allocation::Record(..) => assert!(!once_states.contains(&line)),
                        }
                    }
                    live.push(made);
                    continue;
                }
            };
            for gone in freed {
                assert!(gone.lines().all(|line| taken.remove(&line)));
                if let Allocation::Record(words, number) = gone {
                    assert!(words.iter().all(|&word| word == number));
                }
            }
        }
        drop(live);
        // SAFETY: nothing of the heap's is left.
        assert!(unsafe { heap.dismantle() }.eq(heap.mappings.iter().rev().copied()));
    }
}

/// Grows the heap if it is full, which must be enough.
fn allocate(heap: &mut TestHeap, step: &Step, number: u64) -> Allocation {
    let attempt = |heap: &Heap| match *step {
        Step::Record(bytes) => {
            heap.words(bytes.div_ceil(8), number).map(|words| Allocation::Record(words, number))
        }
        Step::States(bytes) => heap.state_lines(bytes).map(Allocation::States),
        _ => unreachable!(),
    };
    attempt(heap).unwrap_or_else(|_| {
        heap.grow(Heap::segment_wish(heap.capacity()));
        attempt(heap).unwrap()
    })
}

#[test]
fn a_long_segment_is_used_to_its_end_and_reported_whole() {
    let mut heap = TestHeap::of(Heap::MIN_SEGMENT);
    let long = heap.grow(MIB + 64 * KIB);
    assert_eq!(heap.capacity(), Heap::MIN_SEGMENT + long.len);
    let pages: Vec<_> =
        std::iter::from_fn(|| heap.reserve::<[u8; Heap::MAX_ALLOCATION]>().ok()).collect();
    // The first page of each of its three parts starts with that part's own record.
    assert_eq!(pages.len(), heap.capacity() / Heap::SEGMENT_ALIGNMENT - 3);
    let mut visited = Vec::new();
    heap.each_segment(|given| visited.push(given));
    assert_eq!(visited, [long, heap.mappings[0]]);
}

#[test]
fn of_two_segments_for_one_shortage_only_the_first_is_taken() {
    let heap = TestHeap::of(Heap::MIN_SEGMENT);
    let (seen, offers) = (heap.capacity(), [(); 2].map(|()| mapping(Heap::MIN_SEGMENT)));
    // SAFETY: fresh mappings.
    let taken = offers.map(|given| unsafe { heap.heap.add_segment_at(seen, given) });
    assert_eq!((taken, heap.capacity()), ([true, false], 2 * Heap::MIN_SEGMENT));
    for given in offers {
        // SAFETY: the heap is not used again.
        unsafe { memory::unmap(given.start.0, given.len).unwrap() };
    }
}

#[test]
fn a_count_of_words_whose_size_wraps_is_refused() {
    let heap = TestHeap::new();
    assert!(panics(|| heap.words(usize::MAX / 8 + 2, 0)));
    assert_eq!(*heap.words(2, 7).unwrap(), [7, 7]);
}

#[test]
fn threads_may_drop_records_that_others_made() {
    let heap = TestHeap::of(scaled(16, 1) * Heap::MIN_SEGMENT);
    let (before, shared) = (heap.free_lines(), &*heap);
    let (sender, receiver) = std::sync::mpsc::sync_channel(8);
    std::thread::scope(|scope| {
        for _ in 0..2 {
            let sender = sender.clone();
            let make = move |number| shared.words(1 + number % 32, number as u64).unwrap();
            scope
                .spawn(move || (0..scaled(20_000, 30)).try_for_each(|n| sender.send((n, make(n)))));
        }
        drop(sender);
        for (number, words) in receiver {
            assert!(words.iter().all(|&word| word == number as u64));
        }
    });
    assert_eq!(heap.free_lines(), before);
}

#[test]
fn the_librarys_heap_grows_past_its_reserve() {
    let reserve = || library_heap::reserve::<[u8; Heap::MAX_ALLOCATION]>().unwrap();
    let blanks: Vec<_> = (0..200).map(|_| reserve()).collect();
    let places: BTreeSet<_> = blanks.iter().map(|blank| blank.address()).collect();
    assert_eq!(places.len(), blanks.len());
}
