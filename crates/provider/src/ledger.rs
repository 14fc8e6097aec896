//! Allocations made straight from a provider, by the caller or by a pipeline.
//!
//! Each is written down, so that a bad free never reaches the source, and so that a misaligned
//! address can be padded.

use super::registry::REGISTRY;
use super::{MAX_SIZE, Provider, announce_loss};
use pool_base::{Address, Order, Range, Ref, Tree, TreeLinks, library_heap};
use pool_error::{Cause, Result};

pub(super) type Ledger = Tree<Entry>;

/// Only an allocation's holder can free it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    Caller,
    Library,
}

pub(super) struct Entry {
    /// The provider's serial number, and the holder.
    account: (u64, Holder),
    /// What the caller was given.
    given: Range,
    /// What the source gave.
    pub whole: Range,
    links: TreeLinks<Self>,
}

impl Order for Entry {
    type Member = Self;
    type Key = ((u64, Holder), Address);
    fn links(entry: &Self) -> &TreeLinks<Self> {
        &entry.links
    }
    fn key(entry: &Self) -> Self::Key {
        (entry.account, entry.given.start)
    }
}

impl Provider {
    pub fn allocate_direct(
        &self,
        size: usize,
        alignment: usize,
        holder: Holder,
    ) -> Result<Address> {
        if size > MAX_SIZE {
            return Err(Cause::ImpossibleSize.into());
        }
        let alignment = alignment.max(self.traits.min_alignment);
        let whole = self.allocate_committed(size, alignment, &announce_loss)?.range;
        let start = whole.start + whole.start.padding_to(alignment);
        let given = Range { start, len: size };
        let entry = Entry {
            account: (self.identity.serial, holder),
            given,
            whole,
            links: TreeLinks::new(),
        };
        let entry = library_heap::put(entry)
            .map_err(Cause::NoBookkeeping)
            .inspect_err(|_| self.free(whole).unwrap_or_else(|error| announce_loss(&error)))?;
        REGISTRY.lock().ledger.insert(entry);
        Ok(start)
    }

    pub fn free_direct(&self, given: Range, holder: Holder) -> Result<()> {
        self.check_not_inherited()?;
        let matches = |entry: &Ref<Entry>| entry.given == given;
        self.free(
            self.strike_off(holder, given.start, matches).ok_or(Cause::UnknownAllocation(given))?,
        )
    }

    pub(super) fn has_given(&self, ledger: &Ledger, address: Address) -> bool {
        [Holder::Caller, Holder::Library].into_iter().any(|holder| {
            let account = (self.identity.serial, holder);
            let entry = ledger.at_most((account, address));
            entry.is_some_and(|entry| entry.account == account && entry.given.contains(address))
        })
    }

    /// Frees the caller's. Returns the first failure.
    pub(super) fn free_all_direct(&self) -> Result<()> {
        let leftovers =
            std::iter::from_fn(|| self.strike_off(Holder::Caller, Address(0), |_| true));
        leftovers.map(|whole| self.retire(whole, whole.len)).reduce(Result::and).unwrap_or(Ok(()))
    }

    /// Removes the holder's first entry at or after `from`, if it is accepted.
    fn strike_off(
        &self,
        holder: Holder,
        from: Address,
        accept: impl Fn(&Ref<Entry>) -> bool,
    ) -> Option<Range> {
        let (registry, account) = (REGISTRY.lock(), (self.identity.serial, holder));
        let entry = registry
            .ledger
            .at_least((account, from))
            .filter(|entry| entry.account == account)
            .filter(accept)?;
        registry.ledger.remove(entry);
        let whole = entry.whole;
        // SAFETY: only the ledger pointed to it.
        unsafe { library_heap::delete(entry) };
        Some(whole)
    }
}
