//! A map from ranges of addresses to values, in the library's heap.

use super::{Address, Order, Range, Ref, Tree, TreeLinks, library_heap};
use crate::sys;

struct Row<T> {
    range: Range,
    value: T,
    links: TreeLinks<Self>,
}

impl<T> Order for Row<T> {
    type Member = Self;
    type Key = Address;
    fn links(row: &Self) -> &TreeLinks<Self> {
        &row.links
    }
    fn key(row: &Self) -> Address {
        row.range.start
    }
}

/// Its ranges have different starts.
pub struct Table<T>(Tree<Row<T>>);

impl<T> Table<T> {
    pub const fn new() -> Self {
        Self(Tree::new())
    }

    /// Gives the value back if there is no memory for it.
    pub fn insert(&mut self, range: Range, value: T) -> Result<(), (sys::SystemError, T)> {
        match library_heap::grow_for(super::Heap::reserve::<Row<T>>) {
            // SAFETY: fresh room for a row.
            Ok(place) => unsafe {
                place.write(Row { range, value, links: TreeLinks::new() });
                self.0.insert(Ref::new(place));
                Ok(())
            },
            Err(error) => Err((error, value)),
        }
    }

    /// The last range that starts at or before `address`, if it holds it.
    pub fn find(&mut self, address: Address) -> Option<(Range, &mut T)> {
        let row = self.0.at_most(address).filter(|row| row.range.contains(address))?;
        // SAFETY: only the table leads to its rows, and it is borrowed.
        Some((row.range, unsafe { &mut (*row.as_ptr()).value }))
    }

    /// Removes the first row that starts in `range`, and returns its start and value.
    pub fn take_first_in(&mut self, range: Range) -> Option<(Address, T)> {
        let start = self.0.at_least(range.start)?.range.start;
        Some((start, range.contains(start).then(|| self.remove(start))??))
    }

    pub fn remove(&mut self, start: Address) -> Option<T> {
        let row = self.0.get(start)?;
        self.0.remove(row);
        // SAFETY: only the table led to the row, and freeing it does not drop the value.
        unsafe {
            let value = (&raw const (*row.as_ptr()).value).read();
            library_heap::delete(row);
            Some(value)
        }
    }
}

impl<T> Drop for Table<T> {
    fn drop(&mut self) {
        while let Some(row) = self.0.first() {
            self.remove(row.range.start);
        }
    }
}
