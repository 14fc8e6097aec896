//! Allocation: the fast paths, and the choice between a slab and an extent.

use super::Pool;
use crate::cache::{Bin, Scope, suits_a_rack};
use crate::extent::{Fill, Miss, Request, State, Usage};
use crate::policy;
use crate::slab::{self, Class};
use pool_base::{Address, Range};
use pool_error::{Cause, Result};
use pool_provider::{Grant, MAX_SIZE, StreamId};
use std::mem::take;

/// An extent that a caller has asked for, before its size is rounded.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub size: usize,
    pub alignment: usize,
    pub is_loan: bool,
    /// Whether it will be cleared lazily.
    pub is_zeroed: bool,
    pub callbacks: Callbacks,
    pub stream: Option<StreamId>,
}

/// The pressure callbacks that a shortage should go to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Callbacks {
    None,
    /// Those of the pools that this one is within.
    Outer,
    /// Those, and then its own.
    All,
}

impl Wanted {
    pub fn as_request(&self, len: usize) -> Request {
        let block = Usage::Block { state: State::Live, headroom: 0, is_cleared: self.is_zeroed };
        let usage = if self.is_loan { Usage::Loan } else { block };
        let fill = if self.is_zeroed { Fill::Doubtful } else { Fill::Unknown };
        Request { fill, ..Request::new(len, self.alignment, usage) }
    }

    /// A block of a slab that serves in place of the extent.
    pub fn served_by(&self, start: Address) -> Grant {
        Grant { range: Range { start, len: self.size }, dirty: self.size }
    }
}

/// The fast paths. None of them can panic.
impl Pool {
    /// This thread's bin for `size`, or an empty one. `None` if no class is that large.
    #[inline(always)]
    pub fn fast_bin(&self, size: usize) -> Option<&Bin> {
        self.blocks.caches.fast_bin(size)
    }

    /// A block of this thread's current slab, if that has one.
    #[inline(always)]
    pub fn allocate_fast(&self, size: usize) -> Option<Address> {
        self.fast_bin(size)?.take_or_sweep()
    }

    /// The same for `alignment`, a power of two.
    #[inline(always)]
    pub fn allocate_aligned_fast(&self, size: usize, alignment: usize) -> Option<Address> {
        self.blocks.caches.fast_aligned_bin(size, alignment)?.take_or_sweep()
    }

    /// The same, cleared.
    #[inline(always)]
    pub fn allocate_zeroed_fast(&self, size: usize) -> Option<Address> {
        let start = (size < self.clears_fast_below).then(|| self.allocate_fast(size))??;
        // SAFETY: the start of a block of host memory that nobody else has seen.
        unsafe { start.pointer::<u8>().write_bytes(0, size) };
        Some(start)
    }

    /// Fills the start of `blocks` from this thread's current slab. Returns how many.
    #[inline(always)]
    pub fn allocate_run(&self, size: usize, blocks: &mut [Address]) -> usize {
        let Some(bin) = self.fast_bin(size) else { return 0 };
        bin.take_many(blocks)
    }
}

impl Pool {
    /// `alignment` is a power of two.
    #[inline(always)]
    pub fn allocate(&self, size: usize, alignment: usize) -> Result<Address> {
        Ok(self.allocate_block(&self.want(size, alignment))?.range.start)
    }

    pub fn allocate_zeroed(&self, size: usize, alignment: usize) -> Result<Address> {
        if !self.provider().can_fill() {
            let cause = "the CPU cannot touch this memory and its provider has no fill callback";
            return Err(Cause::NotSupported(cause).into());
        }
        if size >= policy::CLEARED_LAZILY_FROM && self.is_lazy() {
            // An extent, since only those know which of their pages are still zeros.
            self.check_running()?;
            let Grant { range, dirty } =
                self.allocate_extent(&Wanted { is_zeroed: true, ..self.want(size, alignment) })?;
            if let len @ 1.. = size.min(dirty) {
                // SAFETY: the start of a block that nobody else has seen.
                unsafe { self.clear_lazily(Range { len, ..range }, range.len) };
            }
            return Ok(range.start);
        }
        let Grant { range: Range { start, .. }, dirty } =
            self.allocate_block(&self.want(size, alignment))?;
        if let len @ 1.. = size.min(dirty) {
            // SAFETY: the start of a block that nobody else has seen.
            unsafe { self.provider().fill(Range { start, len }, 0) }
                .inspect_err(|_| self.discard(start))?;
        }
        Ok(start)
    }

    /// Fills `blocks` from `done` on. If that fails, it frees them all.
    pub fn allocate_batch(
        &self,
        size: usize,
        blocks: &mut [Address],
        mut done: usize,
    ) -> Result<()> {
        while done < blocks.len() {
            let (before, rest) = blocks.split_at_mut(done);
            let give_up = |_: &_| before.iter_mut().for_each(|block| self.discard(take(block)));
            rest[0] = self.allocate(size, 1).inspect_err(give_up)?;
            done += 1 + self.allocate_run(size, &mut blocks[done + 1..]);
        }
        Ok(())
    }

    /// The usable size that a request for `size` gets, unless memory is short.
    pub fn usable_size_for(&self, size: usize) -> usize {
        if self.watcher.is_some() { size.max(1) } else { self.good_size(size) }
    }

    /// A block that could be in a slab has its class's size as an extent too.
    #[inline(always)]
    pub(super) fn good_size(&self, size: usize) -> usize {
        self.slab_class(size, 1).map_or_else(|| self.blocks.extents.good_size(size), Class::size)
    }

    /// The class of the slabs that such a block comes from, if it does.
    #[inline(always)]
    pub(super) fn slab_class(&self, size: usize, alignment: usize) -> Option<Class> {
        let class = self.blocks.caches.class_of(size, alignment)?;
        (self.watcher.is_none() && slab::uses_slabs(&self.blocks.extents, class)).then_some(class)
    }

    #[inline(always)]
    pub(super) fn want(&self, size: usize, alignment: usize) -> Wanted {
        let alignment = alignment.max(self.provider().traits.min_alignment);
        Wanted {
            size,
            alignment,
            is_loan: false,
            is_zeroed: false,
            callbacks: Callbacks::All,
            stream: None,
        }
    }

    #[inline(always)]
    pub(super) fn allocate_block(&self, wanted: &Wanted) -> Result<Grant> {
        self.check_running()?;
        match self.allocate_from_slab(wanted.size, wanted.alignment) {
            Some(start) => Ok(wanted.served_by(start)),
            None => self.allocate_extent(wanted),
        }
    }

    /// An extent for the program, which the watcher and the profiler hear of.
    #[inline(always)]
    pub(super) fn allocate_extent(&self, wanted: &Wanted) -> Result<Grant> {
        if wanted.size > MAX_SIZE {
            return Err(Cause::ImpossibleSize.into());
        }
        let block = match &self.watcher {
            Some(watcher) => self.allocate_watched(watcher, wanted),
            None => self.place_by_any_means(wanted),
        };
        block.inspect(|block| self.profiler.count(&self.blocks, block.range.start, wanted.size))
    }

    #[inline(always)]
    pub(super) fn place_by_any_means(&self, wanted: &Wanted) -> Result<Grant> {
        self.place_good_size(wanted).or_else(|error| self.place_under_pressure(wanted, error))
    }

    #[inline(always)]
    pub(super) fn place_good_size(&self, wanted: &Wanted) -> Result<Grant> {
        self.blocks.extents.check_conceivable(wanted.size)?;
        let len = match wanted.stream {
            None => self.good_size(wanted.size),
            Some(_) => self.size_on_stream(wanted.size),
        };
        self.decay_in_allocation();
        let (request, extents) = (wanted.as_request(len), &self.blocks.extents);
        if wanted.stream.is_some() || self.watcher.is_some() || !suits_a_rack(&request) {
            return self.place(&request, wanted.stream);
        }
        match self.blocks.caches.take_racked(&request, extents) {
            Some(start) => Ok(Grant { range: Range { start, len }, dirty: len }),
            None => self.place(&Request { has_missed_rack: true, ..request }, None),
        }
    }

    /// Every extent comes from here, a slab's too: from a hole, from what the layers above the
    /// extents can give back, or from the provider. The stream `asking` keeps what it has freed.
    #[inline(never)]
    pub(super) fn place(&self, request: &Request, asking: Option<StreamId>) -> Result<Grant> {
        let (extents, mut may_close) = (&self.blocks.extents, true);
        loop {
            // The provider may have died in a call since the last check.
            extents.check_not_halted()?;
            match extents.take(request) {
                Ok(block) => return Ok(block),
                Err(Miss::NoRoom) => {
                    if !(take(&mut may_close)
                        && self.blocks.caches.close_racks_for(request, extents))
                    {
                        break;
                    }
                }
                Err(Miss::Growth) => self.health().defer(self.offset_growth()),
                Err(Miss::Watermark) => {
                    self.blocks.caches.close_racks_for(request, extents);
                    self.blocks.caches.collect(Scope::Growth, extents);
                    extents.set_watermark(request.len);
                }
            }
        }
        if let Some(start) = self.streams.close_racks_for(&self.blocks, request, asking) {
            return Ok(Grant { range: Range { start, len: request.len }, dirty: request.len });
        }
        self.health().defer(self.streams.reclaim(&self.blocks, asking));
        let block = extents.allocate(request)?;
        // Before the program touches it.
        if request.len >= policy::LEAST_GROWTH_PER_OFFSET {
            self.health().defer(self.offset_growth());
        }
        Ok(block)
    }
}
