//! The slabs that one thread has of one class, and the order in which it sweeps them.
//!
//! Every position that a ring keeps is of one of its slabs, and `unlink` sees to that. Those of the
//! sweep are of active slabs. Its safe methods take only positions of its own slabs.

use super::recall::Recalled;
use super::regret::Regret;
use super::{Bin, Scope};
use crate::extent::State;
use crate::policy;
use crate::slab::{Shelf, Slab};
use pool_base::Address;
use pool_base::records::{Item, List, Owned, Position};
use pool_base::sync::Ordering::SeqCst;
use pool_base::sync::fence;

pub type At = Position<Slab>;

#[derive(Default)]
pub struct Ring {
    /// The slab that the bin points into.
    pub(super) current: Option<At>,
    /// The one slab that has fresh blocks.
    pub(super) youngest: Option<At>,
    /// Where the sweep goes back to once that slab has drained, so that a hot loop keeps to a few.
    bookmark: Option<At>,
    changes_since_bookmark: u8,
    /// Rises with each change of slab, and falls with growth.
    heat: u8,
    len: u32,
    /// The active slabs are in the order of sweeping, next first.
    pub(super) shelves: [List<Slab>; Shelf::COUNT],
    /// Where an incremental search for unused slabs goes on.
    pub(super) resume_at: Option<At>,
    pub(super) recalled: Option<Recalled>,
    /// Where the bin was at the last decay.
    pub(super) last_mark: Option<u32>,
    pub(super) regret: Regret,
}

impl Ring {
    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn has_current(&self) -> bool {
        self.current.is_some()
    }

    pub fn has_hollow(&self) -> bool {
        !self.shelf(Shelf::Hollow).is_empty()
    }

    pub fn shelf(&self, shelf: Shelf) -> &List<Slab> {
        &self.shelves[shelf as usize]
    }

    pub fn slabs(&self) -> impl Iterator<Item = &Slab> {
        self.shelves.iter().flat_map(List::iter)
    }

    /// Adds a slab of fresh blocks, behind the sweep, and gives the bin its first ones, if there is one.
    #[inline(always)]
    pub fn adopt(&mut self, slab: Owned<Item<Slab>>, bin: Option<&Bin>) -> (&Slab, Address) {
        // Another thread, or a provider's callback, may have added a slab first.
        self.offer_all_fresh();
        let at = self.active().push_back(slab);
        (self.youngest, self.len) = (Some(at), self.len + 1);
        if let Some(bin) = bin {
            self.end_recall(bin);
            self.feed_fresh(at, bin);
        }
        (self.slab(at), Address::of(at.as_ptr()))
    }

    /// Points the bin at more blocks, found or fresh. Returns `false` if that takes a new slab.
    pub fn advance(&mut self, bin: &Bin) -> bool {
        self.end_recall(bin);
        if let Some(swept) = self.current.take().filter(|_| !bin.found_any()) {
            self.set_aside_if_full(swept);
        }
        self.heat = self.heat.saturating_add(1);
        let is_sweeping = !bin.is_in_debt() && !self.active().is_empty();
        if is_sweeping {
            self.rewind_if_drained();
        }
        if is_sweeping || self.wake_any() {
            self.current = self.active().rotate();
            self.current.inspect(|&next| self.aim(bin, next));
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
        self.current = self.active().rotate();
        self.aim(bin, at);
        bin.forgive_debt();
        true
    }

    /// Takes the bin off its slab.
    pub fn let_go(&mut self, bin: &Bin) {
        self.end_recall(bin);
        self.current = None;
        bin.leave_slab();
    }

    /// Takes one free block from outside the current slab, on behalf of any thread.
    pub fn steal(&mut self) -> Option<Address> {
        let (at, block) = self.find_free()?;
        self.slab(at).set_state(block, State::Live);
        Some(block)
    }

    /// The same, or else a fresh one. For a ring that has no bin.
    pub fn take_any(&mut self) -> Option<Address> {
        self.steal().or_else(|| {
            let youngest = self.youngest?;
            self.offer_fresh(youngest, 1);
            let block = self.slab(youngest).first_free()?;
            self.slab(youngest).set_state(block, State::Live);
            Some(block)
        })
    }

    /// Puts a slab that has just had a free back in the sweep. Returns how many of its bytes may
    /// go back if more frees follow unseen.
    ///
    /// # Safety
    /// It is this ring's.
    #[inline(always)]
    pub unsafe fn note_free(&mut self, at: At) -> usize {
        let slab = self.slab(at);
        let loose = match slab.shelf() {
            Shelf::Sparse => slab.free_bytes(),
            Shelf::Resting | Shelf::Hollow => slab.backed_bytes(),
            _ => 0,
        };
        self.wake(at);
        loose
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
        self.recheck_shelves(Scope::Trim);
    }

    pub fn withdraw(&mut self) {
        let shelves = if self.len() == self.active().len() { 1 } else { Shelf::COUNT };
        self.shelves[..shelves].iter_mut().flat_map(List::iter_mut).for_each(Slab::withdraw);
    }

    #[inline(always)]
    pub(super) fn wake(&mut self, at: At) {
        if !matches!(self.slab(at).shelf(), Shelf::Active | Shelf::Away) {
            self.move_to(at, Shelf::Active);
        }
    }

    /// Brings a shelved slab that has free blocks to the front of the sweep, if there is one.
    #[inline(always)]
    fn wake_any(&mut self) -> bool {
        let at = self.shelf(Shelf::Sparse).front().or(self.shelf(Shelf::Resting).front());
        let Some(at) = at else { return false };
        self.move_to(at, Shelf::Active);
        // SAFETY: it has just moved to that list.
        unsafe { self.active().turn_to(at) };
        true
    }

    /// A free block outside the current slab. Its slab is at the front afterwards.
    fn find_free(&mut self) -> Option<(At, Address)> {
        let mut left = self.active().len();
        while left > 0 || self.wake_any() {
            left = left.saturating_sub(1);
            let at = self.active().front()?;
            let is_current = Some(at) == self.current;
            if let Some(block) = self.slab(at).first_free().filter(|_| !is_current) {
                return Some((at, block));
            }
            self.active().rotate();
            if !is_current {
                self.set_aside_if_full(at);
            }
        }
        None
    }

    #[inline(always)]
    fn aim(&self, bin: &Bin, at: At) {
        let is_cold = self.len() > policy::LONGEST_HOT_RING;
        let is_hot = self.heat >= policy::HOT && !is_cold;
        let rate = match self.slab(at).class().size() {
            _ if self.shelf(Shelf::Active).len() > policy::LONG_RING => policy::LONG_RING_PRICE,
            ..=policy::TINY_CLASS if is_hot => policy::HOT_TINY_CLASS_PRICE,
            ..=policy::TINY_CLASS => policy::TINY_CLASS_PRICE,
            ..=policy::LARGEST_HOT_CLASS if is_hot => policy::HOT_PRICE,
            _ => policy::SHORT_RING_PRICE,
        };
        bin.aim(self.slab(at), rate, is_cold);
    }

    fn feed_fresh(&mut self, youngest: At, bin: &Bin) {
        self.heat = self.heat.saturating_sub(policy::HEAT_PER_GROWTH);
        let wanted = bin.fresh_wanted(self.slab(youngest).class().size());
        let (group, mask) = self.offer_fresh(youngest, wanted);
        self.current = Some(youngest);
        self.aim(bin, youngest);
        bin.receive(group, mask);
    }

    #[inline(always)]
    fn offer_fresh(&mut self, youngest: At, wanted: usize) -> (usize, u64) {
        let offered = self.slab_mut(youngest).offer_fresh(wanted);
        self.youngest = Some(youngest).filter(|&at| self.slab(at).has_fresh());
        offered
    }

    #[inline(always)]
    pub(super) fn offer_all_fresh(&mut self) {
        while let Some(youngest) = self.youngest {
            self.offer_fresh(youngest, usize::MAX);
        }
    }

    fn rewind_if_drained(&mut self) {
        match self.bookmark {
            Some(at) if self.changes_since_bookmark < policy::CHANGES_PER_BOOKMARK => {
                if self.slab(at).has_drained() {
                    // SAFETY: the bookmark is in that list.
                    unsafe { self.active().turn_to(at) };
                    self.changes_since_bookmark = 0;
                }
                self.changes_since_bookmark += 1;
            }
            _ => (self.bookmark, self.changes_since_bookmark) = (self.active().front(), 0),
        }
    }

    /// For an active slab that is not the current one, and has just given nothing.
    fn set_aside_if_full(&mut self, at: At) {
        if Some(at) == self.youngest {
            return;
        }
        // A free that read the old count may still land after this look; see `recheck_shelves`.
        self.slab(at).lock_frees();
        fence(SeqCst);
        match self.slab(at).first_free() {
            Some(_) => self.slab_mut(at).set_shelf(Shelf::Active),
            None => self.move_to(at, self.slab(at).shelf_when_full()),
        }
    }

    /// For a slab that is not the current one, nor the youngest.
    pub(super) fn move_to(&mut self, at: At, shelf: Shelf) {
        let mut slab = self.take_off_shelf(at);
        slab.get_mut().set_shelf(shelf);
        self.shelves[shelf as usize].push_back(slab);
    }

    /// For a slab that is not the current one. The caller sees to `recalled`.
    pub(super) fn unlink(&mut self, at: At) -> Owned<Item<Slab>> {
        self.youngest.take_if(|youngest| *youngest == at);
        self.len -= 1;
        self.take_off_shelf(at)
    }

    fn take_off_shelf(&mut self, at: At) -> Owned<Item<Slab>> {
        if self.resume_at == Some(at) {
            self.resume_at = self.after(at);
        }
        self.bookmark.take_if(|bookmark| *bookmark == at);
        // SAFETY: a slab of this ring's is on the shelf that it names.
        unsafe { self.shelves[self.slab(at).shelf() as usize].remove(at) }
    }

    /// The next slab of its list, unless it is the only one.
    pub(super) fn after(&self, at: At) -> Option<At> {
        // SAFETY: the slab is this ring's, which is borrowed.
        Some(unsafe { at.next() }).filter(|&next| next != at)
    }

    fn active(&mut self) -> &mut List<Slab> {
        &mut self.shelves[Shelf::Active as usize]
    }

    pub(super) fn slab(&self, at: At) -> &Slab {
        // SAFETY: the slab is this ring's, which is borrowed.
        unsafe { at.get() }
    }

    pub(super) fn slab_mut(&mut self, at: At) -> &mut Slab {
        // SAFETY: the same, mutably.
        unsafe { at.get_mut() }
    }
}
