//! Takes memory for the bookkeeping heap from the metadata provider.

use super::Pool;
use super::room::Locked;
use pool_base::sys::{memory, process};
use pool_base::{Heap, HeapFull, MIB, Range};
use pool_error::{Error, Result};
use pool_provider::{BACK_OFF, Provider};

/// Enough for all that a pool holds to become blocks of 96 B.
const HELD_PER_BOOKKEEPING: usize = 64;
/// Too little for huge pages, which would make it resident.
const LONGEST_SEGMENT_AHEAD: usize = 2 * MIB;

impl Pool {
    #[inline]
    pub(super) fn prepared<'a>(&'a self, mut arena: Locked<'a>) -> Result<Locked<'a>> {
        while arena.prepare().is_err() {
            arena = self.grow_heap(arena)?;
        }
        Ok(arena)
    }

    /// Runs `work` under the arena's lock, again with more memory whenever it finds the heap full.
    pub(super) fn with_heap<T>(
        &self,
        mut work: impl FnMut(&mut Heap) -> Result<T, HeapFull>,
    ) -> Result<T> {
        let mut arena = self.arena.lock();
        loop {
            match work(&mut arena.heap) {
                Ok(done) => return Ok(done),
                Err(HeapFull) => arena = self.grow_heap(arena)?,
            }
        }
    }

    /// Under RLIMIT_AS, chunks can take every address, and small blocks in them will need states.
    /// So each chunk brings its share of bookkeeping, if that leaves `room` for the request.
    pub(super) fn with_bookkeeping_ahead<'a>(
        &'a self,
        mut arena: Locked<'a>,
        room: usize,
    ) -> Locked<'a> {
        let usual = self.usual_chunk_size(&arena);
        let share = (usual / HELD_PER_BOOKKEEPING).next_power_of_two();
        let len = share.min(LONGEST_SEGMENT_AHEAD);
        let is_free_until_touched =
            self.provider.traits.anonymous && self.metadata_provider.traits.anonymous;
        if !is_free_until_touched || len < Heap::MIN_SEGMENT {
            return arena;
        }
        for taken in 0..share / len {
            // Near the limit no whole chunk will come, so one segment is its share.
            let spared = if taken == 0 { room } else { room.max(usual) };
            let is_wanted = arena.heap.capacity() < arena.held() / HELD_PER_BOOKKEEPING
                && process::has_address_limit()
                && memory::has_room_for(len + spared);
            if !is_wanted {
                break;
            }
            arena = self.grow_heap_by(arena, len, |_| false).unwrap_or_else(|_| self.arena.lock());
        }
        arena
    }

    #[cold]
    pub(super) fn grow_heap<'a>(&'a self, arena: Locked<'a>) -> Result<Locked<'a>> {
        let (wish, capacity) = (arena.heap.segment_wish(), arena.heap.capacity());
        // A call on a stream must not wait, as a driver's free may.
        let may_free = self.metadata_provider.traits.anonymous || self.provider.device().is_none();
        // A segment stays for good. On the `crowd` workload, one for each thread that found the
        // heap full would make up to 20 times the bookkeeping.
        self.grow_heap_by(arena, wish, |heap| may_free && heap.capacity() != capacity)
    }

    fn grow_heap_by<'a>(
        &'a self,
        arena: Locked<'a>,
        wish: usize,
        is_too_late: impl FnOnce(&Heap) -> bool,
    ) -> Result<Locked<'a>> {
        drop(arena);
        let segment = new_segment(&self.metadata_provider, wish, &|error| self.defer(error))?;
        let mut arena = self.arena.lock();
        if is_too_late(&arena.heap) {
            drop(arena);
            let freed = self.metadata_provider.free(segment);
            freed.unwrap_or_else(|error| self.defer(&blame_metadata(error)));
            return Ok(self.arena.lock());
        }
        // SAFETY: host memory that the provider has just given, and that only `destroy` gives back.
        unsafe { arena.heap.add_segment(segment) };
        Ok(arena)
    }
}

/// Memory for a bookkeeping heap.
pub fn new_segment(
    provider: &Provider,
    mut wish: usize,
    on_loss: &dyn Fn(&Error),
) -> Result<Range> {
    loop {
        match provider.allocate_committed(wish, Heap::SEGMENT_ALIGNMENT, &|error| {
            on_loss(&blame_metadata(error.clone()))
        }) {
            Ok(grant) => return Ok(grant.range),
            Err(error) if wish == Heap::MIN_SEGMENT => return Err(blame_metadata(error)),
            Err(_) => wish = (wish / BACK_OFF).max(Heap::MIN_SEGMENT),
        }
    }
}

pub fn blame_metadata(error: Error) -> Error {
    error.blaming_metadata()
}
