//! What every layer of a pool stands on: the heap for its records, and its health.

mod health;
mod untold;

pub use health::Health;
pub use untold::Untold;

use pool_base::Range;
use pool_base::records::{Blank, Heap, HeapFull};
use pool_base::sys::lock::Rank;
use pool_error::{Cause, Error, Result};
use pool_provider::registry::Share;
use pool_provider::{BACK_OFF, Provider, announce_loss};

/// Why an attempt has stopped. A full heap stops one only before it has changed anything.
pub enum Setback {
    HeapFull,
    Failed(Error),
}

impl From<HeapFull> for Setback {
    fn from(HeapFull: HeapFull) -> Self {
        Self::HeapFull
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Cause> for Setback {
    fn from(cause: Cause) -> Self {
        Self::Failed(cause.into())
    }
}

pub struct Books {
    /// Lasts until the pool is destroyed, whatever its type says.
    pub heap: &'static Heap,
    /// Where the heap's segments come from.
    pub provider: Share,
    pub health: Health,
    /// A call on a stream must not wait, as freeing a segment may if that is a driver's.
    pub may_free_segments: bool,
}

impl Books {
    /// A heap for a new pool, which stays until [`Books::dismantle`].
    pub fn new_heap(provider: &Provider) -> Result<&'static Heap> {
        let segment = new_segment(provider, Heap::segment_wish(0), &announce_loss)?;
        // SAFETY: host memory that the provider has just given, and that only `dismantle` gives back.
        Ok(unsafe { Heap::within(segment, Rank::PoolHeap) })
    }

    /// Gives a heap's memory back to its provider. Returns the first failure. A heap that is
    /// poisoned has lost track of it.
    ///
    /// # Safety
    /// As for [`Heap::dismantle`].
    pub unsafe fn dismantle(heap: *const Heap, provider: &Provider) -> Result<()> {
        // SAFETY: the caller's promise.
        let segments = unsafe { (!(*heap).raw_lock().is_poisoned()).then(|| (*heap).dismantle()) };
        let segments = segments.into_iter().flatten();
        let retired = segments.map(|segment| provider.retire(segment, segment.len));
        retired.fold(Ok(()), Result::and).map_err(Error::blaming_metadata)
    }

    /// With no lock held.
    pub fn reserve<T>(&self) -> Result<Blank<T>> {
        self.retry(|| Ok(self.heap.reserve()?))
    }

    /// Grows the heap unless it has an empty page. With no lock held.
    #[cold]
    pub fn make_room(&self) -> Result<()> {
        self.reserve::<[u8; Heap::MAX_ALLOCATION]>().map(drop)
    }

    /// Makes an attempt, again with a larger heap whenever it finds the heap full. The attempt takes
    /// its own locks, so none is held while the metadata provider is called.
    pub fn retry<T>(&self, mut attempt: impl FnMut() -> Result<T, Setback>) -> Result<T> {
        let mut full_at = None;
        loop {
            match attempt() {
                Ok(done) => return Ok(done),
                Err(Setback::Failed(error)) => return Err(error),
                Err(Setback::HeapFull) => self.grow_if_still(&mut full_at)?,
            }
        }
    }

    /// Sets a segment aside, if the provider has one.
    pub fn grow_ahead(&self, len: usize) {
        if let Ok(segment) = self.new_segment(len) {
            // SAFETY: as in `new_heap`.
            unsafe { self.heap.add_segment(segment) };
        }
    }

    pub fn each_segment(&self, visit: impl FnMut(Range)) {
        if !self.heap.raw_lock().is_poisoned() {
            self.heap.each_segment(visit);
        }
    }

    /// Gives the kernel the heap's empty pages.
    pub fn purge(&self) {
        if self.provider.traits.anonymous {
            // SAFETY: checked above.
            unsafe { self.heap.purge() };
        }
    }

    /// A segment stays for good, so threads that find the heap full together add one between them.
    #[cold]
    fn grow_if_still(&self, full_at: &mut Option<usize>) -> Result<()> {
        let capacity = self.heap.capacity();
        if full_at.replace(capacity) != Some(capacity) {
            return Ok(());
        }
        let segment = self.new_segment(Heap::segment_wish(capacity))?;
        // SAFETY: as in `new_heap`.
        unsafe {
            if !self.may_free_segments {
                self.heap.add_segment(segment);
            } else if !self.heap.add_segment_at(capacity, segment) {
                self.health.defer(self.provider.free(segment).map_err(Error::blaming_metadata));
            }
        }
        Ok(())
    }

    fn new_segment(&self, wish: usize) -> Result<Range> {
        new_segment(&self.provider, wish, &|error| self.health.note_loss(error))
    }
}

fn new_segment(provider: &Provider, mut wish: usize, on_loss: &dyn Fn(&Error)) -> Result<Range> {
    let on_loss = |error: &Error| on_loss(&error.clone().blaming_metadata());
    loop {
        match provider.allocate_committed(wish, Heap::SEGMENT_ALIGNMENT, &on_loss) {
            Ok(grant) => return Ok(grant.range),
            Err(error) if wish == Heap::MIN_SEGMENT => return Err(error.blaming_metadata()),
            Err(_) => wish = (wish / BACK_OFF).max(Heap::MIN_SEGMENT),
        }
    }
}
