//! Takes chunks from the provider.

use super::Pool;
use super::arena::{Arena, Extent};
use super::atlas;
use super::chunk::Chunk;
use super::room::{Locked, Request};
use pool_base::sys::{process, tls};
use pool_base::{GIB, HeapFull, KIB, MIB, Ref, Search};
use pool_error::{Cause, Code, NativeError, Operation, Result};
use pool_provider::{Ask, BACK_OFF, Grant};

/// Enough for a slab of each class to 8 KiB, and too small for huge pages.
pub const FIRST_CHUNK: usize = 2 * MIB;
/// Untouched OS memory is free, and large chunks let more holes merge.
const ANONYMOUS_CHUNK: std::ops::RangeInclusive<usize> = 32 * MIB..=GIB;
/// Any other chunk costs in full until it is empty. Chosen on the device-churn figure, where
/// doubling chunks held 1.9 times the live bytes.
const CHUNK: usize = 24 * MIB;
/// A pool takes a buffer in this many steps, so that other pools can share it.
const STEPS_IN_BUFFER: usize = 8;
/// A pool within a pool takes a quarter of what it holds, and no less than this.
const NEAR_CHUNK: usize = 4 * KIB;
/// Addresses to spare, since a hole that has been purged takes them and nothing else.
const RESERVED_PER_LIMIT: usize = 4;

type Grown<'a> = Result<(Locked<'a>, Ref<Extent>)>;

impl Pool {
    /// Adds a chunk that can hold `request`. Returns its hole.
    #[cold]
    pub(super) fn grow<'a>(&'a self, arena: Locked<'a>, request: &Request) -> Grown<'a> {
        let arena = self.with_bookkeeping_ahead(self.without_empty_chunks(arena), request.room);
        let mut wish = self.chunk_wish(&arena, request.room);
        if self.provider.traits.is_near && self.chunk_size.is_none() && wish < 2 * request.alignment
        {
            // The rest could hold no other slab.
            wish = self.provider.round_up(request.room);
        }
        self.acquire(arena, request, wish)
    }

    /// Asks a provider whose allocations join for just what the last hole lacks. The hole that is
    /// returned may still be too small, if the provider's next bytes were somebody else's.
    #[cold]
    pub(super) fn grow_at_end<'a>(&'a self, arena: Locked<'a>, request: &Request) -> Grown<'a> {
        let granule = self.provider.traits.granularity;
        let lacking = match arena.extents().last() {
            Some(last) => {
                let free_from =
                    if last.usage().is_none() { last.range().start } else { last.range().end() };
                (free_from.padding_to(request.alignment) + request.len)
                    .saturating_sub(last.range().end() - free_from)
            }
            None => request.len + request.alignment.saturating_sub(granule),
        };
        let lacking = lacking.max(granule);
        let wish = self.chunk_wish(&arena, lacking);
        self.acquire(arena, &Request::new(lacking, granule), wish)
    }

    /// What the pool asks for when the request at hand needs no more.
    pub(super) fn usual_chunk_size(&self, arena: &Arena) -> usize {
        let traits = &self.provider.traits;
        let adaptive = match traits.capacity {
            _ if traits.reservation.is_some() => self.reservation(),
            Some(capacity) if traits.joins => capacity / STEPS_IN_BUFFER,
            Some(capacity) => (capacity / STEPS_IN_BUFFER).min(CHUNK),
            None if traits.is_near => (arena.held() / 4).clamp(NEAR_CHUNK, CHUNK),
            None if traits.anonymous => {
                (arena.held() / 4).clamp(*ANONYMOUS_CHUNK.start(), *ANONYMOUS_CHUNK.end())
                    & !(2 * MIB - 1)
            }
            None => CHUNK,
        };
        if traits.chunk_per_block {
            0
        } else {
            self.provider.round_up(self.chunk_size.unwrap_or(adaptive))
        }
    }

    /// A smaller range has smaller pages in its chunk's bitmap, which a small limit would feel.
    fn reservation(&self) -> usize {
        let ample = self.limit().saturating_mul(RESERVED_PER_LIMIT).max(GIB);
        self.provider.traits.reservation.unwrap_or(0).min(ample)
    }

    fn chunk_wish(&self, arena: &Arena, room: usize) -> usize {
        let usual = self.usual_chunk_size(arena);
        let is_first = self.chunk_size.or(self.provider.traits.reservation).is_none()
            && arena.extents().last().is_none()
            && room <= FIRST_CHUNK;
        let mut wish = if is_first { usual.min(FIRST_CHUNK) } else { usual };
        // Under RLIMIT_AS, an end that no such block fits in is no longer free.
        let is_ours_to_choose = self.provider.traits.anonymous && self.chunk_size.is_none();
        if is_ours_to_choose && room > FIRST_CHUNK && process::has_address_limit() {
            wish -= wish % room;
        }
        self.provider.round_up(room.max(wish))
    }

    /// None of them can hold the request, so they would only add to the peak.
    fn without_empty_chunks<'a>(&'a self, mut arena: Locked<'a>) -> Locked<'a> {
        arena.keep_chunks_up_to = arena.largest_given_back;
        if arena.empty_chunks().next().is_none() || tls::KEEPS_MEMORY.is_raised() {
            return arena;
        }
        drop(arena);
        self.give_back_empty_chunks(&mut { usize::MAX }, true)
            .unwrap_or_else(|error| self.defer(&error));
        self.arena.lock()
    }

    fn acquire<'a>(
        &'a self,
        mut arena: Locked<'a>,
        request: &Request,
        mut wish: usize,
    ) -> Grown<'a> {
        let (len, alignment, is_final) =
            (request.len, request.alignment, request.search == Search::Exhaustive);
        let (provider, traits) = (&self.provider, &self.provider.traits);
        let needed = provider.round_up(len);
        let padded = provider.round_up(len + alignment - 1);
        loop {
            let allowance = self.allowance(&arena, needed)?;
            // What is only reserved does not count against the limit.
            let allowance = if traits.commits { usize::MAX } else { allowance };
            wish = (wish.min(allowance).min(provider.largest_allocation())
                & !(traits.granularity - 1))
                .max(needed);
            let most = (wish.max(padded) + traits.overshoot).min(allowance);
            let transfer = self.transfers.start(if traits.commits { 0 } else { most });
            drop(arena);
            match provider.allocate(&Ask { size: len, alignment, wish, most, is_final }, &|error| {
                self.defer(error)
            }) {
                Ok(Some(grant)) => {
                    let grown = self.adopt(grant).inspect_err(|_| {
                        provider.free(grant.range).unwrap_or_else(|error| self.defer(&error))
                    })?;
                    transfer.succeed();
                    return Ok(grown);
                }
                Ok(None) => {
                    return Err(Cause::LimitExceeded { needed: padded, limit: self.limit() }.into());
                }
                Err(error) if wish == needed || traits.backs_off || !error.is_shortage() => {
                    return Err(error);
                }
                Err(_) => wish /= BACK_OFF,
            }
            drop(transfer);
            arena = self.arena.lock();
        }
    }

    /// Enters fresh memory in the atlas and the arena.
    fn adopt(&self, grant: Grant) -> Grown<'_> {
        let range = grant.range;
        loop {
            let atlas = atlas::lock();
            let site = atlas.site_for(self, range).map_err(|other| {
                let cause = format_args!("its {range} overlap memory of pool {other}, and are not inside one live block of it");
                self.provider.fault(Operation::Allocate, range.len, NativeError::new(Code::ProviderSpecific, cause))
            })?;
            let mut arena = self.arena.lock();
            let joinable = |before: &Ref<Chunk>| {
                // A chunk on its way back to the provider is still in the atlas.
                self.provider.traits.joins
                    && before.pool == self.reference()
                    && arena.extents().find(before.range().start).is_some()
            };
            let before = site.touching_before.filter(joinable);
            let chunk = arena.prepare().and_then(|()| match before {
                Some(before) => Ok(before).inspect(|before| before.join(range)),
                None => Chunk::create(&mut arena.heap, self.reference(), grant)
                    .inspect(|&chunk| atlas.insert(&site, chunk)),
            });
            drop(atlas);
            match chunk {
                Ok(chunk) => {
                    arena.hold(if self.provider.traits.commits { 0 } else { range.len });
                    let hole = arena.add(chunk, range);
                    return Ok((arena, hole));
                }
                Err(HeapFull) => drop(self.grow_heap(arena)?),
            }
        }
    }
}
