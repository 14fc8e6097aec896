//! Chunks from the provider, cut into extents. An extent is a hole, one block, a loan or a slab.
//!
//! This layer knows of an extent only the [`Usage`] that it was given, and keeps no pointer upward.

mod accounts;
mod arena;
mod charge;
mod chunk;
mod evidence;
mod gaps;
mod grow;
mod huge;
mod inspect;
mod place;
mod purge;
mod racked;
mod remap;
mod resize;
mod steps;
mod thin;
mod transfer;
mod turn;
mod usage;

pub use evidence::Fill;
pub use huge::DenseSearch;
pub use inspect::Part;
pub use place::{Miss, Request};
pub use racked::Reserve;
pub use remap::Need;
pub use resize::Fit;
pub use thin::Clearing;
pub use usage::{Found, Home, State, Usage};

use crate::books::{Books, Untold};
use crate::policy;
use arena::Arena;
use pool_base::sync::AtomicUsize;
use pool_base::sync::Ordering::Relaxed;
use pool_base::sys::lock::{Guard, Lock, Rank, RawLock};
use pool_base::{Address, Range};
use pool_error::{Cause, Error, Result};
use pool_provider::MAX_SIZE;
use pool_provider::registry::Share;
use std::sync::atomic::AtomicBool;
use transfer::Transfers;
use turn::Turns;

type Locked<'a> = Guard<'a, Arena>;

/// No lock is held across a call to the provider, but for those that its trait allows.
pub struct Extents {
    pub provider: Share,
    pub chunk_size: Option<usize>,
    /// `usize::MAX` for none.
    limit: AtomicUsize,
    pub books: Books,
    pub transfers: Transfers,
    turns: Turns,
    has_grown: AtomicBool,
    /// Bytes that the program has freed and that could go back, of which the pool has not heard.
    pub loose: Untold,
    arena: Lock<Arena>,
}

impl Extents {
    #[inline(always)]
    pub fn new(provider: Share, books: Books, chunk_size: Option<usize>) -> Self {
        Self {
            provider,
            chunk_size,
            limit: AtomicUsize::new(usize::MAX),
            books,
            transfers: Transfers::default(),
            turns: Turns::default(),
            has_grown: AtomicBool::new(false),
            loose: Untold::default(),
            arena: Lock::new(Rank::Arena, Arena::default()),
        }
    }

    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    pub fn set_limit(&self, limit: Option<usize>) {
        self.limit.store(limit.unwrap_or(usize::MAX), Relaxed);
    }

    /// Whether usage has ever passed the first watermark.
    pub fn has_grown(&self) -> bool {
        self.has_grown.load(Relaxed)
    }

    /// All that the pool can have.
    pub fn budget(&self) -> usize {
        self.limit().min(self.provider.traits.capacity.unwrap_or(usize::MAX))
    }

    /// The shortest extent that holds `size` bytes.
    pub fn exact_size(&self, size: usize) -> usize {
        let mask = self.provider.traits.min_alignment - 1;
        (size.max(1) + mask) & !mask
    }

    /// The extent that a block of `size` bytes gets, unless memory is short.
    pub fn good_size(&self, size: usize) -> usize {
        if size > MAX_SIZE {
            size
        } else if self.provider.traits.chunk_per_block {
            self.provider.round_up(self.exact_size(size))
        } else if size > policy::LARGEST_CLASS {
            self.exact_size(size.next_multiple_of(policy::LARGE_STEP))
        } else {
            self.exact_size(size)
        }
    }

    /// Whether `size` could be had if every block were freed.
    pub fn is_conceivable(&self, size: usize) -> bool {
        size <= self.provider.largest_allocation()
            && (size <= self.limit() || size <= self.totals().held)
    }

    pub fn check_conceivable(&self, size: usize) -> Result<()> {
        if self.is_conceivable(size) {
            return Ok(());
        }
        self.provider.check_size(size)?;
        Err(Cause::LimitExceeded { needed: size, limit: self.limit() }.into())
    }

    pub fn check_not_halted(&self) -> Result<()> {
        if !self.books.health.is_halted() {
            return Ok(());
        }
        self.books.health.check_not_poisoned()?;
        Err(self.fatal_error().unwrap_or_else(|| Cause::Halted.into()))
    }

    /// What has killed either provider.
    #[cold]
    pub fn fatal_error(&self) -> Option<Error> {
        let of_metadata = || self.books.provider.fatal_fault().map(Error::from);
        let own = self.provider.fatal_fault().map(Error::from);
        own.or_else(|| of_metadata().map(Error::blaming_metadata))
    }

    /// The live block or loan that holds `address`.
    pub fn find(&self, address: Address) -> Result<Found, Cause> {
        self.arena.lock().find(address)
    }

    /// Frees the live block that starts at `address`. One that is tracked only becomes pending, and
    /// is returned. A failure to give memory back comes after the block has gone.
    pub fn free(&self, address: Address) -> Result<Option<Found>> {
        let mut arena = self.arena.lock();
        let (mut extent, found) = arena.edit_block(address)?;
        if found.state == State::Tracked {
            extent.set_state(State::Pending);
            return Ok(Some(found));
        }
        let emptied = extent.free();
        self.end_free(arena, found.range.len, emptied).map(|()| None)
    }

    /// Changes the state of the live block that starts at `address`, and says what it was.
    pub fn set_state(&self, address: Address, state: State) -> Result<Found, Cause> {
        let mut arena = self.arena.lock();
        let (mut extent, found) = arena.edit_block(address)?;
        extent.set_state(state);
        Ok(found)
    }

    /// For a block that is pending, or that the caller has claimed.
    pub fn force_state(&self, start: Address, state: State) {
        self.arena.lock().edit(start).set_state(state);
    }

    /// Frees a block that the caller has claimed.
    pub fn free_claimed(&self, block: Range) -> Result<()> {
        let mut arena = self.arena.lock();
        let emptied = arena.edit(block.start).free();
        self.end_free(arena, block.len, emptied)
    }

    /// Makes an extent a hole, and keeps its memory.
    pub fn release(&self, start: Address) {
        self.arena.lock().edit(start).release();
    }

    /// The same for a loan. It may stay idle, which decay should hear of.
    pub fn release_loan(&self, start: Address) {
        let mut arena = self.arena.lock();
        let (len, _) = self.release_thinned(&mut arena, start);
        self.loose.add(arena.accounts.loosen(len));
    }

    /// The same, but an outsized chunk that is empty now goes back to the provider.
    pub fn release_and_shed(&self, start: Address) -> Result<()> {
        let mut arena = self.arena.lock();
        let (len, emptied) = self.release_thinned(&mut arena, start);
        self.end_free(arena, len, emptied)
    }

    /// Frees every block, and any loan or free that a fork has cut short.
    pub fn free_all(&self, keeps_pending: bool) {
        let mut arena = self.arena.lock();
        let used = arena.accounts.totals().used;
        arena.free_all(keeps_pending);
        self.loose.add(arena.accounts.loosen_to(used));
    }

    /// For the child of a fork, in which other threads' calls to the provider will never end.
    pub fn abandon_transfers(&self) {
        self.transfers.abandon();
        self.turns.abandon();
    }

    pub fn raw_lock(&self) -> &RawLock {
        self.arena.raw()
    }

    fn handle(&self) -> Address {
        self.books.health.identity.handle
    }
}
