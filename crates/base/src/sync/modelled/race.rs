//! The part of a model in which loom watches, and the twins that it watches through.

use super::atomic::Twin;
use super::futex::Sleepers;
use crate::{Address, Range};
use loom::cell::UnsafeCell;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

/// Loom counts making a twin as a write, so all are made before the threads are.
pub(super) struct Twins<T> {
    spare: Vec<Rc<T>>,
    pub taken: BTreeMap<Address, Rc<T>>,
}

impl<T: Default> Twins<T> {
    fn new(count: usize) -> Self {
        Self { spare: (0..count).map(|_| Rc::default()).collect(), taken: BTreeMap::new() }
    }

    pub fn of(&mut self, address: Address) -> Rc<T> {
        let twin = self.taken.entry(address);
        twin.or_insert_with(|| self.spare.pop().expect("the race has too few twins")).clone()
    }
}

pub(super) struct Race {
    pub atomics: Twins<Twin>,
    pub cells: Twins<UnsafeCell<()>>,
    pub freed: Vec<Range>,
    pub sleepers: Sleepers,
}

thread_local!(static RACE: RefCell<Option<Race>> = const { RefCell::new(None) });

/// Has loom watch `work`, which starts threads, joins them, and touches up to `twins` atomics and
/// as many cells.
pub fn watch<T>(twins: usize, work: impl FnOnce() -> T) -> T {
    let (atomics, cells) = (Twins::new(twins), Twins::new(twins));
    RACE.set(Some(Race { atomics, cells, freed: Vec::new(), sleepers: Sleepers::default() }));
    let result = work();
    RACE.set(None);
    result
}

/// `None` outside a race, and once a model has failed, since loom must not be called then.
pub(super) fn with<T>(work: impl FnOnce(&mut Race) -> T) -> Option<T> {
    RACE.with_borrow_mut(|race| race.as_mut().filter(|_| !std::thread::panicking()).map(work))
}

/// The same, for a use of `address`.
pub(super) fn at<T>(address: Address, work: impl FnOnce(&mut Race) -> T) -> Option<T> {
    with(|race| {
        let is_freed = race.freed.iter().any(|record| record.contains(address));
        assert!(!is_freed, "a record was used after it was freed");
        work(race)
    })
}
