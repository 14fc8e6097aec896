//! The slabs that one thread has of one class, and the order in which it sweeps them.
//!
//! Every position that a ring keeps is of a slab in its `active` list, and `unlink` sees to that.
//! Its private methods take only positions of its own slabs.

use super::Bin;
use crate::extent::{Extents, State};
use crate::policy;
use crate::slab::Slab;
use pool_base::Address;
use pool_base::records::{Item, List, Owned, Position};
use pool_base::sync::Ordering::SeqCst;
use pool_base::sync::fence;

type At = Position<Slab>;

#[derive(Default)]
pub struct Ring {
    /// In the order of sweeping, next first.
    active: List<Slab>,
    /// Left out of the sweep until a free brings them back.
    full: List<Slab>,
    /// The slab that the bin points into.
    current: Option<At>,
    /// The one slab that has fresh blocks.
    youngest: Option<At>,
    /// Where the sweep goes back to once that slab has drained, so that a hot loop keeps to a few.
    bookmark: Option<At>,
    changes_since_bookmark: u8,
    /// Where an incremental search for unused slabs goes on.
    resume_at: Option<At>,
}

impl Ring {
    pub fn len(&self) -> usize {
        self.active.len() + self.full.len()
    }

    pub fn slabs(&self) -> impl Iterator<Item = &Slab> {
        self.active.iter().chain(self.full.iter())
    }

    /// Adds a slab of fresh blocks, behind the sweep, and gives the bin its first ones.
    pub fn adopt(&mut self, slab: Owned<Item<Slab>>, bin: &Bin) -> (&Slab, Address) {
        // A provider's callback may have allocated, and added a slab first.
        while let Some(older) = self.youngest {
            self.offer_fresh(older, usize::MAX);
        }
        let at = self.active.push_back(slab);
        self.youngest = Some(at);
        self.feed_fresh(at, bin);
        (self.slab(at), Address::of(at.as_ptr()))
    }

    /// Points the bin at more blocks, found or fresh. Returns `false` if that takes a new slab.
    pub fn advance(&mut self, bin: &Bin) -> bool {
        if let Some(swept) = self.current.take().filter(|_| !bin.found_any()) {
            self.set_aside_if_full(swept);
        }
        if !bin.is_in_debt() && !self.active.is_empty() {
            self.rewind_if_drained();
            self.current = self.active.rotate();
            self.current.inspect(|&next| bin.aim(self.slab(next), self.active.len()));
        } else if let Some(youngest) = self.youngest {
            self.feed_fresh(youngest, bin);
        } else {
            bin.leave_slab();
        }
        self.current.is_some()
    }

    /// Points the bin at any slab with a free block, whatever the cost. Returns whether one has.
    pub fn advance_to_any(&mut self, bin: &Bin) -> bool {
        self.let_go(bin);
        let Some((at, _)) = self.find_free() else { return false };
        self.current = self.active.rotate();
        bin.aim(self.slab(at), self.active.len());
        bin.forgive_debt();
        true
    }

    /// Takes the bin off its slab.
    pub fn let_go(&mut self, bin: &Bin) {
        self.current = None;
        bin.leave_slab();
    }

    /// Takes one free block from outside the current slab, on behalf of any thread.
    pub fn steal(&mut self) -> Option<Address> {
        let (at, block) = self.find_free()?;
        self.slab(at).set_state(block, State::Live);
        Some(block)
    }

    /// Puts a slab that has a free block back in the sweep.
    ///
    /// # Safety
    /// It is this ring's.
    pub unsafe fn reactivate(&mut self, at: At) {
        if self.slab(at).is_full() {
            self.slab_mut(at).set_full(false);
            // SAFETY: a slab of this ring's that is full is in that list.
            self.active.push_back(unsafe { self.full.remove(at) });
        }
    }

    /// Looks through up to `most` full slabs, in turn, for frees that raced with their filling.
    pub fn recheck_full(&mut self, most: usize) {
        for _ in 0..most.min(self.full.len()) {
            if let Some(at) = self.full.rotate().filter(|&at| self.slab(at).first_free().is_some())
            {
                // SAFETY: it is from this ring's list.
                unsafe { self.reactivate(at) };
            }
        }
    }

    /// Releases each slab that has no live block, bar the current one. If `is_incremental`, it stops
    /// at a long run of slabs in use, and goes on from there the next time.
    pub fn release_unused(&mut self, extents: &Extents, is_incremental: bool) {
        let patience =
            (self.active.len() / policy::PERIODS_PER_RING).max(policy::SHORTEST_INCREMENT);
        let (mut upcoming, mut run) = (self.resume_at.take().or(self.active.front()), 0);
        for _ in 0..self.active.len() {
            let Some(at) = upcoming else { break };
            upcoming = self.after(at);
            if Some(at) != self.current && self.slab(at).is_unused() {
                let start = self.unlink(at).get_mut().start();
                extents.release(start);
                run = 0;
            } else if is_incremental && run == patience {
                self.resume_at = Some(at);
                break;
            } else {
                run += 1;
            }
        }
    }

    /// Gives back the addresses of the blocks that are still fresh.
    pub fn drop_fresh(&mut self, extents: &Extents) {
        self.youngest.inspect(|&youngest| self.slab_mut(youngest).drop_fresh(extents));
        self.youngest = self.youngest.filter(|&youngest| self.slab(youngest).has_fresh());
    }

    /// Frees every block.
    ///
    /// # Safety
    /// No other thread is in the pool.
    pub unsafe fn reset(&mut self, bin: &Bin) {
        self.let_go(bin);
        bin.forgive_debt();
        // SAFETY: the caller's promise.
        self.slabs().for_each(|slab| unsafe { slab.free_all() });
        self.recheck_full(usize::MAX);
    }

    pub fn withdraw(&mut self) {
        self.active.iter_mut().chain(self.full.iter_mut()).for_each(Slab::withdraw);
    }

    /// A free block outside the current slab. Its slab is at the front afterwards.
    fn find_free(&mut self) -> Option<(At, Address)> {
        for _ in 0..self.active.len() {
            let at = self.active.front()?;
            let is_current = Some(at) == self.current;
            if let Some(block) = self.slab(at).first_free().filter(|_| !is_current) {
                return Some((at, block));
            }
            self.active.rotate();
            if !is_current {
                self.set_aside_if_full(at);
            }
        }
        None
    }

    fn feed_fresh(&mut self, youngest: At, bin: &Bin) {
        let wanted = bin.fresh_wanted(self.slab(youngest).class().size());
        let (group, mask) = self.offer_fresh(youngest, wanted);
        self.current = Some(youngest);
        bin.aim(self.slab(youngest), self.active.len());
        bin.receive(group, mask);
    }

    fn offer_fresh(&mut self, youngest: At, wanted: usize) -> (usize, u64) {
        let offered = self.slab_mut(youngest).offer_fresh(wanted);
        self.youngest = Some(youngest).filter(|&at| self.slab(at).has_fresh());
        offered
    }

    fn rewind_if_drained(&mut self) {
        match self.bookmark {
            Some(at) if self.changes_since_bookmark < policy::CHANGES_PER_BOOKMARK => {
                if self.slab(at).has_drained() {
                    // SAFETY: a position that the ring keeps is in that list.
                    unsafe { self.active.turn_to(at) };
                    self.changes_since_bookmark = 0;
                }
                self.changes_since_bookmark += 1;
            }
            _ => (self.bookmark, self.changes_since_bookmark) = (self.active.front(), 0),
        }
    }

    /// For an active slab that is not the current one, and has just given nothing.
    fn set_aside_if_full(&mut self, at: At) {
        if Some(at) == self.youngest {
            return;
        }
        // A free that read the old count may still land after this look; see `recheck_full`.
        self.slab_mut(at).set_full(true);
        fence(SeqCst);
        if self.slab(at).first_free().is_some() {
            return self.slab_mut(at).set_full(false);
        }
        let slab = self.unlink(at);
        self.full.push_back(slab);
    }

    /// For an active slab that is not the current one.
    fn unlink(&mut self, at: At) -> Owned<Item<Slab>> {
        if self.resume_at == Some(at) {
            self.resume_at = self.after(at);
        }
        self.youngest.take_if(|youngest| *youngest == at);
        self.bookmark.take_if(|bookmark| *bookmark == at);
        // SAFETY: it is in that list, and the ring keeps no position of it now.
        unsafe { self.active.remove(at) }
    }

    /// The next slab of its list, unless it is the only one.
    fn after(&self, at: At) -> Option<At> {
        // SAFETY: the slab is this ring's, which is borrowed.
        Some(unsafe { at.next() }).filter(|&next| next != at)
    }

    fn slab(&self, at: At) -> &Slab {
        // SAFETY: the slab is this ring's, which is borrowed.
        unsafe { at.get() }
    }

    fn slab_mut(&mut self, at: At) -> &mut Slab {
        // SAFETY: the same, mutably.
        unsafe { at.get_mut() }
    }
}
