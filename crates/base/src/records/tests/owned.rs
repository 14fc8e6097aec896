use super::{TestHeap, assert_gives_all_back};
use crate::records::{Heap, Stock};
use std::rc::Rc;

#[test]
fn a_record_is_dropped_once_and_its_room_goes_back() {
    assert_gives_all_back(|heap| {
        let counted = Rc::new(());
        let record = heap.reserve().unwrap().write((counted.clone(), [0u8; 200]));
        assert_eq!(Rc::strong_count(&counted), 2);
        drop(record);
        assert_eq!(Rc::strong_count(&counted), 1);
        drop((heap.reserve::<[u8; 1000]>(), heap.reserve::<()>(), heap.words(0, 0)));
    });
}

#[test]
fn a_record_that_is_taken_apart_leaves_its_room_for_another() {
    assert_gives_all_back(|heap| {
        let room = heap.reserve().unwrap();
        let place = room.address();
        let mut record = room.write(String::from("first"));
        record.push('!');
        let (value, room) = record.into_parts();
        assert_eq!((&*value, room.address()), ("first!", place));
        assert_eq!(*room.write(String::from("second")), "second");
    });
}

#[test]
fn a_stock_serves_when_the_heap_is_full() {
    let (heap, mut stock) = (TestHeap::of(Heap::MIN_SEGMENT), Stock::<u64>::new());
    let mut all: Vec<_> = std::iter::from_fn(|| stock.take(&heap).ok()).collect();
    let kept = all.pop().unwrap();
    let place = kept.address();
    stock.put(kept);
    assert!(heap.reserve::<u64>().is_err());
    assert_eq!(stock.take(&heap).unwrap().address(), place);
}

#[test]
fn a_stock_gives_back_what_it_cannot_keep_and_then_the_rest() {
    assert_gives_all_back(|heap| {
        let mut stock = Stock::<u64>::new();
        (0..20).for_each(|_| stock.put(heap.reserve().unwrap()));
    });
}
