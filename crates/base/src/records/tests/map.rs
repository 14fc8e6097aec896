use super::{TestHeap, assert_gives_all_back};
use crate::records::Map;
use proptest::collection::vec;
use proptest::prelude::*;
use std::cell::Cell;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;
use test_support::{scaled, seeded};

const KEYS: usize = scaled(500, 20);

#[derive(Clone, Debug)]
enum Step {
    /// Inserts the key, or removes it if it is there.
    Toggle,
    /// Moves the key's room to the next key.
    Rekey,
    Change,
    ChangeAtMost,
    ChangeAll,
    PopFirst,
}

fn step() -> impl Strategy<Value = Step> {
    let rare = &[Step::Rekey, Step::Change, Step::ChangeAtMost, Step::ChangeAll, Step::PopFirst];
    prop_oneof![2 => Just(Step::Toggle), 1 => proptest::sample::select(rare)]
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn agrees_with_an_ordered_map(steps in vec((step(), 0..KEYS), 1..scaled(1000, 50))) {
        let heap = TestHeap::new();
        let (mut map, mut model) = (Map::new(), BTreeMap::new());
        for (number, (step, key)) in steps.into_iter().enumerate() {
            match step {
                Step::Toggle if !model.contains_key(&key) => {
                    assert_eq!(*map.insert(heap.reserve().unwrap(), key, number), number);
                    model.insert(key, number);
                }
                Step::Toggle => assert_eq!(map.remove(key), model.remove(&key)),
                Step::Rekey if model.contains_key(&(key + 1)) => {}
                Step::Rekey => {
                    let moved = map.take(key).map(|(value, room)| *map.insert(room, key + 1, value));
                    assert_eq!(moved, model.remove(&key));
                    model.extend(moved.map(|value| (key + 1, value)));
                }
                Step::Change => {
                    map.get_mut(key).into_iter().chain(model.get_mut(&key)).for_each(|v| *v += 1);
                }
                Step::ChangeAtMost => {
                    map.at_most_mut(key).into_iter().for_each(|(key, value)| *value += key);
                    model.range_mut(..=key).last().into_iter().for_each(|(key, v)| *v += key);
                }
                Step::ChangeAll => {
                    let all_at_once: Vec<_> = map.values_mut().chain(model.values_mut()).collect();
                    all_at_once.into_iter().for_each(|value| *value += 1);
                }
                Step::PopFirst => assert_eq!(map.pop_first(), model.pop_first()),
            }
            let entry = |(&key, value)| (key, value);
            assert_eq!((map.len(), map.is_empty()), (model.len(), model.is_empty()));
            assert_eq!(map.get(key), model.get(&key));
            assert_eq!(map.at_most(key), model.range(..=key).last().map(entry));
            assert_eq!(map.at_least(key), model.range(key..).next().map(entry));
            assert_eq!(map.first(), model.first_key_value().map(entry));
            assert_eq!(map.last(), model.last_key_value().map(entry));
            assert!(map.iter_from(key).eq(model.range(key..).map(entry)));
        }
        assert!(map.iter().map(|(key, &value)| (key, value)).eq(model));
    }
}

thread_local!(static COMPARISONS: Cell<usize> = const { Cell::new(0) });

#[derive(Clone, Copy, PartialEq, Eq)]
struct Counting(usize);

impl Ord for Counting {
    fn cmp(&self, other: &Self) -> Ordering {
        COMPARISONS.set(COMPARISONS.get() + 1);
        self.0.cmp(&other.0)
    }
}

impl PartialOrd for Counting {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[test]
fn stays_shallow_when_filled_in_order() {
    let (heap, keys) = (TestHeap::new(), (0..scaled(10_000, 100)).map(Counting));
    let mut map = Map::new();
    for key in keys.clone() {
        map.insert(heap.reserve().unwrap(), key, ());
    }
    // A search compares once at each level, and passes through its key's.
    for key in keys {
        COMPARISONS.set(0);
        assert!(map.get(key).is_some());
        assert!(COMPARISONS.get() < 60);
    }
}

#[test]
fn dropping_a_map_drops_its_values() {
    assert_gives_all_back(|heap| {
        let (mut map, counted) = (Map::new(), Rc::new(()));
        for key in 0..10 {
            map.insert(heap.reserve().unwrap(), key, counted.clone());
        }
        drop(map);
        assert_eq!(Rc::strong_count(&counted), 1);
    });
}
