//! What the picked blocks add up to, for each call site.

use super::arena::Arena;
use pool_base::{Address, HeapFull, Order, Ref, Tree, TreeLinks};
use pool_error::Site;
use std::cell::Cell;

/// Estimates, from samples.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub blocks: f64,
    pub bytes: f64,
}

#[derive(Clone, Copy)]
pub struct Tally {
    pub site: Site,
    pub allocated: Amount,
    pub freed: Amount,
}

struct Account {
    tally: Cell<Tally>,
    links: TreeLinks<Self>,
}

impl Order for Account {
    type Member = Self;
    type Key = usize;
    fn links(account: &Self) -> &TreeLinks<Self> {
        &account.links
    }
    fn key(account: &Self) -> usize {
        account.tally.get().site.id()
    }
}

/// A live block that was picked.
struct Sample {
    block: Address,
    amount: Amount,
    account: Ref<Account>,
    links: TreeLinks<Self>,
}

impl Order for Sample {
    type Member = Self;
    type Key = Address;
    fn links(sample: &Self) -> &TreeLinks<Self> {
        &sample.links
    }
    fn key(sample: &Self) -> Address {
        sample.block
    }
}

pub struct Tallies {
    live: Tree<Sample>,
    accounts: Tree<Account>,
}

impl Tallies {
    pub fn new() -> Self {
        Self { live: Tree::new(), accounts: Tree::new() }
    }

    pub fn after(&self, site: usize) -> Option<Tally> {
        self.accounts.at_least(site + 1).map(|account| account.tally.get())
    }
}

impl Amount {
    fn plus(self, other: Self) -> Self {
        Self { blocks: self.blocks + other.blocks, bytes: self.bytes + other.bytes }
    }
}

impl Arena {
    /// Counts a block as freed, if it was picked.
    #[inline(always)]
    pub(super) fn end_sample(&mut self, block: Address) {
        if !self.tallies.live.is_empty() {
            self.end_any_sample(block);
        }
    }

    fn end_any_sample(&mut self, block: Address) {
        let Some(sample) = self.tallies.live.get(block) else { return };
        let tally = &sample.account.tally;
        tally.set(Tally { freed: tally.get().freed.plus(sample.amount), ..tally.get() });
        self.tallies.live.remove(sample);
        // SAFETY: only that tree led to it.
        unsafe { self.heap.delete(sample) };
    }

    pub(super) fn end_all_samples(&mut self) {
        while let Some(sample) = self.tallies.live.first() {
            self.end_sample(sample.block);
        }
    }

    pub(super) fn add_sample(
        &mut self,
        block: Address,
        amount: Amount,
        site: Site,
    ) -> Result<(), HeapFull> {
        let account = match self.tallies.accounts.get(site.id()) {
            Some(account) => account,
            None => {
                let tally = Tally { site, allocated: Amount::default(), freed: Amount::default() };
                let account = Account { tally: Cell::new(tally), links: TreeLinks::new() };
                self.heap.put(account).inspect(|&account| self.tallies.accounts.insert(account))?
            }
        };
        self.end_sample(block);
        let sample = self.heap.put(Sample { block, amount, account, links: TreeLinks::new() })?;
        self.tallies.live.insert(sample);
        let tally = account.tally.get();
        account.tally.set(Tally { allocated: tally.allocated.plus(amount), ..tally });
        Ok(())
    }
}
