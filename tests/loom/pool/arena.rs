//! A few fixed places for slabs, and bookkeeping that lasts until the execution ends.

use super::slab::Slab;
use crate::base::{Address, HeapFull, Kind, Range, Ref};
use crate::shadow;
use real_std::cell::Cell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

pub enum Usage {
    Withheld,
    Slab(Ref<Slab>),
}

pub struct Extent {
    pub start: Address,
    slab: Cell<Option<Ref<Slab>>>,
}

impl Extent {
    pub fn change_usage(&self, usage: Usage) {
        if let Usage::Slab(slab) = usage {
            self.slab.set(Some(slab));
        }
    }
}

pub struct Arena {
    pub heap: Heap,
    extents: Vec<Ref<Extent>>,
}

impl Arena {
    pub fn new(places: &[Address]) -> Self {
        let mut heap = Heap::default();
        let extent = |&start| heap.put(Extent { start, slab: None.into() }).ok();
        Self { extents: places.iter().filter_map(extent).collect(), heap }
    }

    pub fn hole(&self) -> Option<Ref<Extent>> {
        self.extents.iter().copied().find(|extent| extent.slab.get().is_none())
    }

    pub fn slabs(&self) -> impl Iterator<Item = Ref<Slab>> {
        self.extents.iter().filter_map(|extent| extent.slab.get())
    }

    pub fn carve(&mut self, hole: Ref<Extent>, _: Range, _: Usage) -> Ref<Extent> {
        hole
    }

    pub fn release(&mut self, extent: Ref<Extent>) {
        assert!(extent.slab.take().is_some(), "a slab was recycled twice");
    }

    pub fn lengthen(&self, _: Ref<Extent>, place: Range, _: usize) -> Range {
        place
    }

    pub fn used(&self) -> usize {
        0
    }

    pub fn prepare(&mut self) -> Result<(), HeapFull> {
        Ok(())
    }

    pub fn note_use(&mut self, _: Ref<Extent>) {}

    pub fn shrink(&mut self, _: Ref<Extent>, _: usize) {}
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line([u8; 64]);

/// Its unsafe functions ask what the library's do.
#[derive(Default)]
pub struct Heap {
    records: Vec<Vec<MaybeUninit<Line>>>,
    spare_states: Vec<Address>,
    /// Whether each slab gets new states. Otherwise it gets the last freed, as in the library.
    pub never_reuses_states: bool,
}

impl Heap {
    pub fn reserve<T>(&mut self) -> Result<NonNull<T>, HeapFull> {
        let mut room = vec![MaybeUninit::zeroed(); size_of::<T>().div_ceil(size_of::<Line>())];
        let record = NonNull::new(room.as_mut_ptr().cast());
        self.records.push(room);
        record.ok_or(HeapFull)
    }

    pub fn put<T>(&mut self, value: T) -> Result<Ref<T>, HeapFull> {
        let record = self.reserve()?;
        // SAFETY: room for one, which lasts as long as the pool.
        unsafe {
            record.write(value);
            Ok(Ref::new(record))
        }
    }

    pub unsafe fn delete<T>(&mut self, record: Ref<T>) {
        shadow::note_freed(record.as_ptr());
    }

    pub fn allocate(&mut self, _: Kind, _: usize) -> Result<Address, HeapFull> {
        match self.spare_states.pop() {
            Some(states) if !self.never_reuses_states => Ok(states),
            _ => Ok(self.put([0u8; super::states::GROUP])?.address()),
        }
    }

    pub unsafe fn free(&mut self, _: Kind, states: Address, _: usize) {
        self.spare_states.push(states);
    }
}
