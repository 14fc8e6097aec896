//! Allocation: the fast path, and the choice between a slab and the arena.

use super::Pool;
use super::arena::Usage;
use super::class::{self, Class, UNIT};
use super::room::Request;
use pool_base::{Address, KIB, Range};
use pool_error::{Cause, Result};
use pool_provider::MAX_SIZE;

/// Blocks too large for a class are whole multiples of this, which keeps their neighbours aligned.
const LARGE_STEP: usize = 4 * KIB;

pub struct Block {
    pub start: Address,
    /// How many bytes at its start may hold old contents.
    pub dirty: usize,
}

impl Block {
    pub fn used_before(start: Address) -> Self {
        Self { start, dirty: usize::MAX }
    }
}

impl Pool {
    /// A block of this thread's current slab, if that has one. Cannot panic.
    #[inline(always)]
    pub fn allocate_fast(&self, size: usize) -> Option<Address> {
        self.fast_bin(size)?.take_or_sweep()
    }

    /// The same for a thread whose slot is past the fast ones.
    #[inline(always)]
    pub fn allocate_on_late_thread(&self, size: usize) -> Option<Address> {
        let cache = self.caches.own_if_late()?;
        cache.bin(self.class_of(size, self.alignment_mask)?).take_or_sweep()
    }

    /// The same for `alignment`, a power of two.
    #[inline(always)]
    pub fn allocate_aligned_fast(&self, size: usize, alignment: usize) -> Option<Address> {
        self.caches
            .fast_bin(self.class_of(size, self.alignment_mask | (alignment - 1))?)
            .take_or_sweep()
    }

    /// The same, cleared.
    #[inline(always)]
    pub fn allocate_zeroed_fast(&self, size: usize) -> Option<Address> {
        let start = self.provider.traits.host_accessible.then(|| self.allocate_fast(size))??;
        // SAFETY: the start of a block of host memory that nobody else has seen.
        unsafe { start.pointer::<u8>().write_bytes(0, size) };
        Some(start)
    }

    /// `alignment` is a power of two.
    #[inline(always)]
    pub fn allocate(&self, size: usize, alignment: usize) -> Result<Block> {
        let alignment = alignment.max(self.alignment_mask + 1);
        if let Some(block) = self.allocate_large(size, alignment) {
            return Ok(block);
        }
        match self.allocate_small(size, alignment) {
            Some(start) => Ok(Block::used_before(start)),
            None => self.allocate_from_arena(Request::new(size, alignment)),
        }
    }

    /// A block of a slab, unless this one should come from the arena.
    #[inline(never)]
    pub(super) fn allocate_small(&self, size: usize, alignment: usize) -> Option<Address> {
        self.pass_allocation_gate().ok()?;
        self.touch();
        self.allocate_from_slab(
            self.class_of(size, alignment - 1).filter(|&class| self.uses_slabs(class))?,
            size,
        )
    }

    /// `wanted` has the caller's own size, which is rounded from here on.
    #[inline(never)]
    pub(super) fn allocate_from_arena(&self, wanted: Request) -> Result<Block> {
        self.pass_allocation_gate()?;
        if wanted.len > MAX_SIZE {
            return Err(Cause::ImpossibleSize.into());
        }
        if wanted.is_loan {
            return self.allocate_by_any_means(wanted);
        }
        let block = match self.watch {
            Some(_) => self.allocate_watched(wanted),
            None => self.allocate_by_any_means(wanted),
        };
        block.inspect(|block| self.sample_extent(block.start, wanted.len))
    }

    #[inline]
    pub(super) fn allocate_by_any_means(&self, wanted: Request) -> Result<Block> {
        match self.allocate_good_size(wanted) {
            Ok(block) => Ok(block),
            Err(error) => self.allocate_under_pressure(wanted, error),
        }
    }

    pub fn allocate_zeroed(&self, size: usize) -> Result<Address> {
        if !self.provider.can_fill() {
            return Err(Cause::NotSupported(
                "the CPU cannot touch this memory and its provider has no fill callback",
            )
            .into());
        }
        let Block { start, dirty } = self.allocate(size, 1)?;
        let len = size.min(dirty);
        if len > 0 {
            // SAFETY: the start of a block that nobody else has seen.
            unsafe { self.provider.fill(Range { start, len }, 0) }
                .inspect_err(|_| self.discard(start))?;
        }
        Ok(start)
    }

    /// The usable size that a request for `size` gets, unless memory is short.
    pub fn usable_size_for(&self, size: usize) -> usize {
        if self.watch.is_some() { size.max(1) } else { self.good_size(size) }
    }

    #[inline]
    pub(super) fn good_size(&self, size: usize) -> usize {
        match self.class_of(size, self.alignment_mask) {
            Some(class) if self.uses_slabs(class) => class.size(),
            _ if size > MAX_SIZE => size,
            _ if self.provider.traits.chunk_per_block => {
                self.provider.round_up(self.exact_size(size))
            }
            _ if size > class::LARGEST => self.exact_size(size.next_multiple_of(LARGE_STEP)),
            _ => self.exact_size(size),
        }
    }

    pub(super) fn exact_size(&self, size: usize) -> usize {
        (size.max(1) + self.alignment_mask) & !self.alignment_mask
    }

    /// The class whose blocks hold `size` and are aligned to `alignment_mask + 1`.
    #[inline(always)]
    pub(super) fn class_of(&self, size: usize, alignment_mask: usize) -> Option<Class> {
        let last_byte = size.saturating_sub(1) | alignment_mask;
        (last_byte < class::LARGEST && alignment_mask < UNIT).then(|| Class::of(last_byte + 1))?
    }

    #[inline]
    pub(super) fn allocate_good_size(&self, wanted: Request) -> Result<Block> {
        self.check_conceivable(wanted.len)?;
        let len = match wanted.stream {
            None => self.good_size(wanted.len),
            Some(_) => self.size_on_stream(wanted.len),
        };
        self.allocate_extent(&wanted.with_len(len))
    }

    #[inline(never)]
    pub(super) fn allocate_extent(&self, request: &Request) -> Result<Block> {
        self.tick_unless_keeping();
        self.occupy(*request, |arena, hole, place| {
            let dirty = hole.region.dirty_bytes(place);
            let block = Usage::Block { headroom: request.gap };
            arena.carve(hole, place, if request.is_loan { Usage::Lent } else { block });
            Ok(Block { start: place.start, dirty })
        })
    }

    /// Frees a block inside an allocating call, which is no place to return the provider's failure.
    pub(super) fn discard(&self, block: Address) {
        if !super::free_fast(self, block) {
            self.free(block).unwrap_or_else(|error| self.defer(&error));
        }
    }
}
