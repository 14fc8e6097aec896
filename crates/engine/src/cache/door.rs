//! The lock on a rack, through which its thread uses it and any thread can close it.

use super::rack::{Contents, Rack, Role};
use crate::books::Books;
use crate::extent::Extents;
use pool_base::records::Owned;
use pool_base::sync::AtomicBool;
use pool_base::sync::Ordering::Relaxed;
use pool_base::sys::lock::{Lock, Rank, RawLock};
use pool_base::{Address, Range};
use std::mem::take;

/// It stays where it is for as long as its pool, since the arena knows a rack by it.
pub struct Door {
    /// Changes under the lock. A rack that is not open has no extents.
    is_open: AtomicBool,
    rack: Lock<Option<Owned<Rack>>>,
}

impl Door {
    pub fn new() -> Self {
        Self { is_open: AtomicBool::new(false), rack: Lock::new(Rank::Cache, None) }
    }

    /// # Safety
    /// `door` is from an extent that is racked, or was, of a pool that lasts for `'a`.
    pub unsafe fn at<'a>(door: Address) -> &'a Self {
        // SAFETY: the caller's promise, and a pool keeps its doors.
        unsafe { &*door.pointer::<Self>() }
    }

    pub fn raw_lock(&self) -> &RawLock {
        self.rack.raw()
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    #[inline(always)]
    pub fn if_open<T>(&self, work: impl FnOnce(&mut Rack) -> Option<T>) -> Option<T> {
        self.is_open().then(|| self.when_settled(work))?
    }

    /// The same, but if the rack is being closed, that is over when this returns.
    #[inline(always)]
    pub fn when_settled<T>(&self, work: impl FnOnce(&mut Rack) -> Option<T>) -> Option<T> {
        work(self.rack.lock().as_mut().filter(|_| self.is_open())?)
    }

    /// For a request, with no lock held. If the rack needs a larger heap, it gets one or closes.
    #[inline(always)]
    pub fn serve<T>(
        &self,
        extents: &Extents,
        work: impl FnOnce(&mut Rack) -> Option<T>,
    ) -> Option<T> {
        let (served, is_cramped) =
            self.if_open(|rack| Some((work(rack), take(&mut rack.is_cramped))))?;
        if is_cramped && extents.books.make_room().is_err() {
            self.close(extents);
        }
        served
    }

    pub fn has_rack(&self) -> bool {
        self.rack.lock().is_some()
    }

    /// Gives it a rack, unless it has one. With no lock held.
    pub fn furnish(&self, books: &Books) -> Option<()> {
        if !self.has_rack() {
            let room = books.reserve().ok()?;
            // A callback may have made one meanwhile.
            self.rack.lock().get_or_insert_with(|| room.write(Rack::new(Address::of(self))));
        }
        Some(())
    }

    /// Opens its rack, if `role` gives one. That runs under the lock.
    pub fn open(&self, role: impl FnOnce() -> Option<Role>) -> Option<()> {
        let mut rack = self.rack.lock();
        rack.as_mut()?.role = role()?;
        self.is_open.store(true, Relaxed);
        Some(())
    }

    /// For the caller that has the rack in hand.
    pub fn shut(&self, rack: &mut Rack, extents: &Extents) {
        self.is_open.store(false, Relaxed);
        rack.empty(extents);
    }

    pub fn close(&self, extents: &Extents) {
        if let Some(rack) = self.rack.lock().as_mut().filter(|_| self.is_open()) {
            self.shut(rack, extents);
        }
    }

    /// Closes a stream's rack, and visits the pieces that were idle at its close.
    pub fn drain(&self, extents: &Extents, visit: impl FnMut(Range)) {
        self.close(extents);
        if let Some(rack) = self.rack.lock().as_mut() {
            rack.drain_pending(visit);
        }
    }

    pub fn contents(&self) -> Contents {
        self.when_settled(|rack| Some(rack.contents())).unwrap_or_default()
    }
}
