//! A pool as a provider, for a budget within a budget.

use super::room::Request;
use super::{Pool, atlas};
use pool_base::{Address, Range, Ref};
use pool_error::{Cause, Error, Fault, Identity, NativeError, Result};
use pool_provider::registry::Share;
use pool_provider::{Backing, Bid, Device, Grant, Outcome, Purpose, Source, Traits};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The parent may be destroyed whenever it has nothing on loan, so each new loan looks it up.
pub struct Lender {
    parent: Identity,
    parents_provider: Share,
}

impl Lender {
    pub fn new(parent: &Pool) -> Result<Self> {
        parent.pass_gate()?;
        Ok(Self { parent: parent.identity, parents_provider: parent.provider.clone() })
    }

    /// The parent, which stays until the loan is ended.
    fn start_loan(&self) -> Result<Ref<Pool>> {
        let atlas = atlas::lock();
        let parent = atlas
            .pools
            .get(self.parent.handle)
            .filter(|pool| pool.identity.serial == self.parent.serial);
        parent
            .inspect(|parent| _ = parent.loans.fetch_add(1, Relaxed))
            .ok_or_else(|| Cause::InvalidState("it has been destroyed").into())
    }

    fn end_loan(&self, range: Range, may_shed: bool) -> Outcome {
        // SAFETY: a pool that has a loan out cannot be destroyed.
        let parent = unsafe { &*self.parent.handle.pointer::<Pool>() };
        let taken_back = parent.take_back(range.start, may_shed);
        parent.loans.fetch_sub(1, Release);
        taken_back.map_err(|error| self.blame_parent(error))
    }

    #[inline(never)]
    fn blame_parent(&self, error: Error) -> NativeError {
        NativeError {
            code: error.native_code(),
            ..NativeError::new(error.code(), format_args!("pool {}: {error}", self.parent))
        }
    }
}

impl Pool {
    /// Destroying or resetting a pool would pull the memory from under those that borrow from it.
    pub(super) fn check_no_loans(&self) -> Result<()> {
        // Acquires the borrower's last use of the pool.
        match self.loans.load(Acquire) {
            0 => Ok(()),
            _ => Err(Cause::InvalidState(
                "other pools have memory from this one through provider_create_from_pool; destroy them first",
            ).into()),
        }
    }

    /// An extent rather than a block of a slab, so that the borrower's own slabs get front entries.
    fn lend(&self, bid: Bid) -> Result<Grant> {
        self.pass_allocation_gate()?;
        self.touch();
        let request = |len| Request { is_loan: true, ..Request::new(len, bid.alignment) };
        let wished =
            (bid.wish > bid.least).then(|| self.allocate_extent(&request(bid.wish)).ok()).flatten();
        let (block, len) = match wished {
            Some(block) => (block, bid.wish),
            None if bid.is_final => (self.allocate_from_arena(request(bid.least))?, bid.least),
            None => (self.allocate_extent(&request(bid.least))?, bid.least),
        };
        Ok(Grant { range: Range { start: block.start, len }, dirty: block.dirty.min(len) })
    }

    fn take_back(&self, loan: Address, may_shed: bool) -> Result<()> {
        let mut arena = self.arena.lock();
        let extent =
            arena.extents().find(loan).expect("a source is given only its own allocations");
        if may_shed {
            return self.free_extent(arena, extent);
        }
        arena.release(extent);
        Ok(())
    }
}

impl Source for Lender {
    fn traits(&self) -> Traits {
        let theirs = self.parents_provider.traits;
        let granularity = if theirs.chunk_per_block {
            theirs.granularity.max(theirs.min_alignment)
        } else {
            theirs.min_alignment
        };
        Traits {
            granularity,
            overshoot: 0,
            capacity: None,
            reservation: None,
            anonymous: false,
            joins: false,
            commits: false,
            purges: false,
            backs_off: true,
            is_near: true,
            ..theirs
        }
    }

    fn allocate(&self, bid: Bid) -> Outcome<Grant> {
        let lent = self.start_loan().and_then(|parent| {
            parent.lend(bid).inspect_err(|_| _ = parent.loans.fetch_sub(1, Release))
        });
        lent.map_err(|error| self.blame_parent(error))
    }

    fn free(&self, range: Range) -> Outcome {
        self.end_loan(range, true)
    }

    /// Blocks that were exported keep their bytes, as when the parent is destroyed.
    fn retire(&self, range: Range, _touched: usize) -> Outcome {
        let traits = &self.parents_provider.traits;
        self.end_loan(range, traits.chunk_per_block || !traits.shared)
    }

    fn copy(&self, from: Range, to: Address) -> Outcome {
        // SAFETY: a source is given only blocks of its own that the pool is moving.
        unsafe { self.parents_provider.copy(from, to) }.map_err(|error| self.blame_parent(error))
    }

    fn upload(&self, from: &[u8], to: Address) -> Outcome {
        // SAFETY: a source is given only memory of its own that is being filled.
        unsafe { self.parents_provider.upload(from, to) }.map_err(|error| self.blame_parent(error))
    }

    fn fill(&self, range: Range, value: u8) -> Outcome {
        // SAFETY: a source is given only a block of its own that nobody has seen yet.
        unsafe { self.parents_provider.fill(range, value) }
            .map_err(|error| self.blame_parent(error))
    }

    fn backing(&self, address: Address, purpose: Purpose) -> Option<Backing> {
        self.parents_provider.source().backing(address, purpose)
    }

    fn is_host_accessible_at(&self, address: Address) -> bool {
        self.parents_provider.source().is_host_accessible_at(address)
    }

    fn fatal_fault_below(&self) -> Option<&Fault> {
        self.parents_provider.fatal_fault()
    }

    fn device_below(&self) -> Option<Device<'_>> {
        self.parents_provider.device()
    }
}
