//! Memory on its way to or from the provider.
//!
//! No lock is held across a provider's call, so for a while the memory is neither usable nor gone.
//! It counts against the limit, and a thread that is about to fail waits for it.

use super::arena::Arena;
use crate::policy::LONGEST_WAIT_MS;
use pool_base::Address;
use pool_base::sync::AtomicUsize;
use pool_base::sync::Ordering::{Acquire, Relaxed, Release};
use pool_base::sys::{clock, tls};
use pool_error::{Cause, Error};

#[derive(Default)]
pub struct Transfers {
    /// Bytes asked for and not yet held. Rises only under the arena's lock.
    promised: AtomicUsize,
    started: AtomicUsize,
    /// Its increments release `succeeded` to the waiter.
    ended: AtomicUsize,
    succeeded: AtomicUsize,
}

#[derive(Clone, Copy)]
pub struct Progress {
    ended: usize,
    succeeded: usize,
}

pub struct Transfer<'a> {
    transfers: &'a Transfers,
    promised: usize,
    outer: usize,
}

impl Transfers {
    pub fn promised(&self) -> usize {
        self.promised.load(Relaxed)
    }

    pub(super) fn start(&self, _locked: &Arena, promised: usize) -> Transfer<'_> {
        self.promised.fetch_add(promised, Relaxed);
        self.started.fetch_add(1, Relaxed);
        let outer = tls::IN_TRANSIT.get();
        tls::IN_TRANSIT.set(Address::of(self).0);
        Transfer { transfers: self, promised, outer }
    }

    pub fn progress(&self) -> Progress {
        Progress { ended: self.ended.load(Acquire), succeeded: self.succeeded.load(Relaxed) }
    }

    /// Whether a transfer has since made the room that `error` found missing.
    pub fn may_have_relieved(&self, before: Progress, error: &Error) -> bool {
        let now = self.progress();
        // Even one that failed has stopped counting against the limit.
        now.succeeded != before.succeeded
            || matches!(error.cause(), Some(Cause::LimitExceeded { .. }))
                && now.ended != before.ended
    }

    /// Waits for those under way, unless one of them is this thread's own.
    pub fn wait(&self) {
        let started = self.started.load(Relaxed);
        let is_pending = || self.ended.load(Acquire) < started;
        if is_pending() && tls::IN_TRANSIT.get() != Address::of(self).0 {
            let deadline = clock::now_ms() + LONGEST_WAIT_MS;
            while is_pending() && clock::now_ms() < deadline {
                clock::nap();
            }
        }
    }

    /// In the child of a fork, the threads that would have ended them are gone.
    pub fn abandon(&self) {
        if tls::IN_TRANSIT.get() == 0 {
            self.promised.store(0, Relaxed);
            self.ended.store(self.started.load(Relaxed), Relaxed);
        }
    }
}

impl Transfer<'_> {
    /// Notes that some of the promised bytes are held now.
    pub fn deliver(&mut self, bytes: usize) {
        self.promised -= bytes;
        self.transfers.promised.fetch_sub(bytes, Relaxed);
    }

    /// Once the accounts are up to date.
    pub fn succeed(self, _locked: &Arena) {
        self.transfers.succeeded.fetch_add(1, Relaxed);
    }
}

impl Drop for Transfer<'_> {
    fn drop(&mut self) {
        self.transfers.promised.fetch_sub(self.promised, Relaxed);
        self.transfers.ended.fetch_add(1, Release);
        tls::IN_TRANSIT.set(self.outer);
    }
}
