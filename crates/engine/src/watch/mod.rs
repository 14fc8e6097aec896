//! Pools whose every block is watched: in debug mode, or under Valgrind or a sanitizer.
//!
//! Such a pool has no slabs. So the fast paths miss without having to check anything, and every
//! free takes the arena's lock, where two at once cannot both succeed.

mod notes;
mod quarantine;

pub use notes::Notes;

use super::Pool;
use super::allocate::Block;
use super::arena::Arena;
use super::locate::Located;
use super::room::Request;
use notes::{Note, Witness};
use pool_base::sys::checkers::{self, Checker, ask_valgrind};
use pool_base::{Address, MIB, Range};
use pool_error::{Cause, Error, History, Result, Site};
use pool_provider::{MAX_SIZE, Traits};

/// What is asked for after each block, and the most of its extent's spare end that is guarded.
const GUARD: usize = 32;
const MAX_GUARD: usize = 256;
/// More catches later writes to freed blocks, and costs that much memory in each pool.
const QUARANTINE_BYTES: usize = 16 * MIB;

#[derive(Clone, Copy)]
pub struct Watch {
    is_debug: bool,
    witness: Witness,
}

impl Watch {
    pub fn of(traits: &Traits, is_debug: bool) -> Option<Self> {
        let checker = Checker::present().filter(|_| traits.host_accessible || traits.migrates);
        let witness = match checker {
            // It needs only the lock, which it is told of.
            None | Some(Checker::Thread) if is_debug && traits.host_accessible => Witness::Pattern,
            None | Some(Checker::Thread) => Witness::None,
            Some(checker) => Witness::Checker(checker),
        };
        (is_debug || checker.is_some()).then_some(Self { is_debug, witness })
    }
}

impl Arena {
    /// How much of a live block its owner may use.
    #[inline]
    pub fn usable(&self, block: Range) -> Range {
        self.notes.live_at(block.start).map_or(block, |note| note.block.get())
    }

    pub(super) fn take_finding(&mut self) -> Result<()> {
        self.notes.unreported.take().map_or(Ok(()), |finding| Err(Error::from(finding)))
    }
}

impl Pool {
    pub(super) fn start_watching(&self) {
        if self.witness() == Witness::Checker(Checker::Memcheck) {
            ask_valgrind(checkers::Request::CreatePool, [self.identity.handle.0, 0, 0]);
        }
    }

    fn witness(&self) -> Witness {
        self.watch.map_or(Witness::None, |watch| watch.witness)
    }

    pub fn is_debug(&self) -> bool {
        self.watch.is_some_and(|watch| watch.is_debug)
    }

    /// With no lock held.
    #[inline]
    pub(super) fn debug_site(&self) -> Option<Site> {
        self.is_debug().then(Site::of_caller).flatten()
    }

    /// A block goes without its guard rather than fail for want of room for one.
    #[cold]
    pub(super) fn allocate_watched(&self, wanted: Request) -> Result<Block> {
        let is_padded = self.witness() != Witness::None
            && wanted.stream.is_none()
            && !self.provider.traits.chunk_per_block;
        let padded = || self.allocate_good_size(wanted.with_len(wanted.len + GUARD)).ok();
        let retry = || self.end_quarantine().then(padded).flatten();
        let start = match is_padded.then(|| padded().or_else(retry)).flatten() {
            Some(block) => block.start,
            None => self.allocate_by_any_means(wanted)?.start,
        };
        self.watch_new(start, &wanted).map(|()| Block::used_before(start))
    }

    /// Frees the block if there is no memory for its note.
    #[cold]
    pub(super) fn watch_new(&self, start: Address, wanted: &Request) -> Result<()> {
        let history = History { allocated: self.debug_site(), freed: None };
        let noted = self.with_live_block(start, |arena, found| {
            let is_nested = found.extent.region.is_in_a_block.get();
            let valgrind_pool = (!is_nested).then_some(self.identity.handle);
            let block = Range { start, len: wanted.len.max(1) };
            // A device may still be at work on what a stream gets.
            let witness = if wanted.stream.is_some() { Witness::None } else { self.witness() };
            let note = arena.heap.put(Note::new(block, witness, valgrind_pool))?;
            arena.forget_at(start);
            arena.notes.by_address.insert(note);
            note.history.set(history);
            note.open((found.block.len - block.len).min(MAX_GUARD), self.provider.traits.shared);
            Ok(())
        });
        match noted.map(drop) {
            // It could be freed only on its stream, which would take memory too. It goes unwatched.
            Err(_) if wanted.stream.is_some() => Ok(()),
            noted => noted.inspect_err(|_| self.discard(start)),
        }
    }

    /// Ends a block's note. Returns whether the block has gone into quarantine.
    #[cold]
    pub(super) fn watch_free(
        &self,
        arena: &mut Arena,
        found: &Located,
        freed: Option<Site>,
        may_quarantine: bool,
    ) -> bool {
        let Some(note) = arena.notes.live_at(found.block.start) else { return false };
        arena.note_free(note, freed);
        let room = self.quarantine_room();
        // A block of any size is worth keeping where a stray write would be seen.
        let is_worth_it =
            note.witness() != Witness::None || self.is_debug() && found.block.len <= room;
        let quarantines = may_quarantine && is_worth_it && !self.provider.traits.chunk_per_block;
        if quarantines {
            arena.quarantine(note, found.extent, room);
        } else {
            arena.remember(note);
        }
        quarantines
    }

    fn quarantine_room(&self) -> usize {
        QUARANTINE_BYTES.min(self.limit() / 4)
    }

    /// Returns whether that has freed anything.
    pub(super) fn end_quarantine(&self) -> bool {
        let mut arena = self.arena.lock();
        std::iter::from_fn(|| arena.release_oldest().then_some(())).count() > 0
    }

    /// Host memory moves whenever it can, so that a stale pointer is caught.
    #[cold]
    pub(super) fn reallocate_watched(&self, address: Address, size: usize) -> Result<Address> {
        let old = Range { start: address, len: self.usable_size(address)? };
        if size > MAX_SIZE {
            return Err(Cause::ImpossibleSize.into());
        }
        if !self.provider.traits.host_accessible && self.resize_in_place(address, size).is_some() {
            return Ok(address);
        }
        let moved = match size <= old.len {
            // Shrinking never fails, so it is no reason to call the pressure callback.
            true => self.allocate_quietly(size).ok_or_else(|| Cause::ImpossibleSize.into()),
            false => self.check_can_move().and_then(|()| Ok(self.allocate(size, 1)?.start)),
        };
        moved
            .and_then(|new| self.move_to(Range { len: old.len.min(size), ..old }, new))
            .or_else(|error| self.resize_in_place(address, size).map(|()| address).ok_or(error))
    }

    fn allocate_quietly(&self, size: usize) -> Option<Address> {
        let wanted = Request::new(size, self.alignment_mask + 1);
        let start = self.allocate_good_size(wanted.with_len(size + GUARD)).ok()?.start;
        self.watch_new(start, &wanted).ok()?;
        self.sample_extent(start, size);
        Some(start)
    }

    fn resize_in_place(&self, address: Address, size: usize) -> Option<()> {
        let (arena, Located { block, extent }) = self.locate(self.arena.lock(), address).ok()?;
        if size > block.len {
            self.extend(arena, extent, self.exact_size(size))?;
        } else {
            drop(arena);
        }
        let mut arena = self.arena.lock();
        let note = arena.notes.live_at(address)?;
        arena.notes.check(&note);
        note.close();
        note.block.set(Range { start: address, len: size.max(1) });
        note.open((extent.range().len - size.max(1)).min(MAX_GUARD), true);
        Some(())
    }

    /// Checks every guard, and every block in quarantine.
    pub fn verify(&self) -> Result<()> {
        self.pass_gate()?;
        if !self.is_debug() {
            return Err(Cause::NotSupported(
                "the pool is not in debug mode; create it with POOL_FLAG_DEBUG, or set POOL_DEBUG=1",
            ).into());
        }
        let mut arena = self.arena.lock();
        for note in arena.notes.by_address.iter() {
            arena.notes.check(&note);
        }
        arena.take_finding()
    }

    /// For a reset or, if `is_last`, a destroy, to which a live block is a leak.
    #[cold]
    pub(super) fn stop_watching_blocks(&self, is_last: bool) -> Result<()> {
        let freed = self.debug_site();
        let mut arena = self.arena.lock();
        let quarantines =
            !is_last && self.witness() != Witness::None && !self.provider.traits.chunk_per_block;
        let room = quarantines.then(|| self.quarantine_room());
        let leak = arena.close_notes(freed, room).filter(|_| is_last && self.is_debug());
        if is_last && self.witness() == Witness::Checker(Checker::Memcheck) {
            ask_valgrind(checkers::Request::DestroyPool, [self.identity.handle.0, 0, 0]);
        }
        arena.take_finding().and(leak.map_or(Ok(()), |leak| Err(Error::from(leak))))
    }

    /// What is remembered of the block that `address` starts or, failing that, is in.
    pub fn history_of(&self, address: Address) -> History {
        let arena = self.arena.lock();
        let note = arena.notes.by_address.at_most(address);
        note.filter(|note| note.block.get().contains(address))
            .map_or_else(History::default, |note| note.history.get())
    }
}
