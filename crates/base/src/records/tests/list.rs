use super::{TestHeap, assert_gives_all_back};
use crate::records::{Item, List, Position};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use std::collections::VecDeque;
use std::rc::Rc;
use test_support::{scaled, seeded};

#[derive(Clone, Debug)]
enum Step {
    Push,
    Pop,
    Rotate,
    TurnTo(Index),
    Remove(Index),
    MoveToBack(Index),
    Change(Index),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => Just(Step::Push),
        1 => Just(Step::Pop),
        1 => Just(Step::Rotate),
        1 => any::<Index>().prop_map(Step::TurnTo),
        1 => any::<Index>().prop_map(Step::Remove),
        1 => any::<Index>().prop_map(Step::MoveToBack),
        1 => any::<Index>().prop_map(Step::Change),
    ]
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn agrees_with_a_deque(steps in vec(step(), 1..scaled(100, 50))) {
        let heap = TestHeap::new();
        let (mut list, mut model) = (List::new(), VecDeque::<(Position<usize>, usize)>::new());
        for (number, step) in steps.into_iter().enumerate() {
            let len = model.len();
            // SAFETY: the model has the position of each item in the list, and no other.
            unsafe {
                match step {
                    Step::Push => {
                        let item = heap.reserve().unwrap().write(Item::new(number));
                        model.push_back((list.push_back(item), number));
                    }
                    Step::Pop => assert_eq!(
                        list.pop_front().map(|mut item| *item.get_mut()),
                        model.pop_front().map(|(_, value)| value)
                    ),
                    Step::Rotate => {
                        assert!(list.rotate() == model.front().map(|front| front.0));
                        model.rotate_left(len.min(1));
                    }
                    _ if len == 0 => {}
                    Step::TurnTo(which) => {
                        model.rotate_left(which.index(len));
                        list.turn_to(model[0].0);
                    }
                    Step::Remove(which) => {
                        let (position, value) = model.remove(which.index(len)).unwrap();
                        assert_eq!(*list.remove(position).get_mut(), value);
                    }
                    Step::MoveToBack(which) => {
                        let (position, value) = model.remove(which.index(len)).unwrap();
                        let item = list.remove(position);
                        assert!(list.push_back(item) == position);
                        model.push_back((position, value));
                    }
                    Step::Change(which) => {
                        let (position, value) = &mut model[which.index(len)];
                        *Position::from_ptr(position.as_ptr()).unwrap().get_mut() = number;
                        *value = number;
                    }
                }
                for (index, (position, _)) in model.iter().enumerate() {
                    assert!(position.next() == model[(index + 1) % model.len()].0);
                }
            }
            assert_eq!((list.len(), list.is_empty()), (model.len(), model.is_empty()));
            assert!(list.iter().eq(model.iter().map(|(_, value)| value)));
        }
    }
}

#[test]
fn dropping_a_list_drops_its_items() {
    assert_gives_all_back(|heap| {
        let (mut list, counted) = (List::new(), Rc::new(()));
        for _ in 0..5 {
            list.push_back(heap.reserve().unwrap().write(Item::new(counted.clone())));
        }
        drop(list);
        assert_eq!(Rc::strong_count(&counted), 1);
    });
}
