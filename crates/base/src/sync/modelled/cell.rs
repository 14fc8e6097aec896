//! Plain data, of which loom reports any two uses that nothing has ordered.

use super::race;
use crate::{Address, Range};

pub fn note_read<T>(data: *const T) {
    let address = Address(data.addr());
    race::at(address, |race| race.cells.of(address).with(|_| ()));
}

pub fn note_write<T>(data: *const T) {
    let address = Address(data.addr());
    race::at(address, |race| race.cells.of(address).with_mut(|_| ()));
}

pub(crate) fn note_allocated(record: Range) {
    let is_apart = |old: &Range| old.end() <= record.start || record.end() <= old.start;
    race::with(|race| race.freed.retain(is_apart));
}

/// Freeing a record counts as a write to its cells, and any later use of it fails.
pub(crate) fn note_freed(record: Range) {
    race::with(|race| {
        let cells = race.cells.taken.range(record.start..record.end());
        cells.for_each(|(_, twin)| twin.with_mut(|_| ()));
        race.freed.push(record);
    });
}

#[derive(Default)]
#[repr(transparent)]
pub struct Cell<T>(std::cell::Cell<T>);

impl<T> Cell<T> {
    pub const fn new(value: T) -> Self {
        Self(std::cell::Cell::new(value))
    }

    pub fn get(&self) -> T
    where
        T: Copy,
    {
        note_read(self);
        self.0.get()
    }

    pub fn replace(&self, value: T) -> T {
        note_write(self);
        self.0.replace(value)
    }

    pub fn set(&self, value: T) {
        self.replace(value);
    }

    pub fn take(&self) -> T
    where
        T: Default,
    {
        self.replace(T::default())
    }
}
