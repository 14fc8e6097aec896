//! Hands extents to a thread's rack, and takes them back in the pieces that it has cut.

use super::{Extents, Locked, Spares, State, Usage};
use pool_base::records::HeapFull;
use pool_base::{Address, Range};
use std::ops::RangeInclusive;

/// The arena, while a rack gives pieces back.
pub struct Unracking<'a>(Locked<'a>);

impl Extents {
    /// Hands the rack at `door` the untracked, live block that starts at `address`.
    pub fn rack(
        &self,
        address: Address,
        lengths: RangeInclusive<usize>,
        door: Address,
    ) -> Option<Range> {
        let mut arena = self.arena.lock();
        let (mut extent, found) = arena.edit_block(address).ok()?;
        let (len, is_plain) = (found.range.len, found.state == State::Live);
        // Its free would give such a chunk back, and another pool may be waiting for that.
        let (chunk, accounts) = extent.chunk_and_accounts();
        let is_outsized = chunk.range().len < 2 * len && self.is_outsized(chunk.range(), accounts);
        (is_plain && !is_outsized && lengths.contains(&len)).then(|| {
            extent.set_usage(Usage::Racked(door));
            found.range
        })
    }

    /// The bookkeeping that giving back one piece may take.
    pub fn spares(&self) -> Result<Spares, HeapFull> {
        self.arena.lock().spares(self.books.heap)
    }

    pub fn unrack(&self) -> Unracking<'_> {
        Unracking(self.arena.lock())
    }
}

impl Unracking<'_> {
    /// For the start of a racked extent. A free piece becomes a hole.
    pub fn give_back(&mut self, piece: Range, state: State, spares: Spares) {
        let mut extent = self.0.edit(piece.start);
        let block = Usage::block(if state == State::Free { State::Live } else { state });
        match piece.len < extent.range().len {
            true => extent.divide(spares, piece.len, block),
            false => extent.set_usage(block),
        }
        if state == State::Free {
            self.0.edit(piece.start).free();
        }
    }

    pub fn remember_free(&mut self, block: Address) {
        self.0.accounts.remember_free(block);
    }
}
