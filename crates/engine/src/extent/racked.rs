//! Hands extents to a thread's rack, and takes them back in the pieces that it has cut.

use super::arena::{Extent, Spares};
use super::{Extents, Locked, State, Usage};
use pool_base::records::{Heap, HeapFull, Stock};
use pool_base::{Address, Range};
use std::ops::RangeInclusive;

/// The arena, while a rack gives pieces back.
pub struct Unracking<'a>(Locked<'a>);

/// The bookkeeping that giving pieces back may take.
pub struct Reserve(Stock<Extent>);

impl Reserve {
    pub fn new() -> Self {
        Self(Stock::keeping_all())
    }

    #[inline(always)]
    pub fn cover(&mut self, pieces: usize, heap: &Heap) -> Result<(), HeapFull> {
        self.0.fill_to(2 * pieces, heap)
    }
}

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

    pub fn unrack(&self) -> Unracking<'_> {
        Unracking(self.arena.lock())
    }
}

impl Unracking<'_> {
    /// For the start of a racked extent. A free piece becomes a hole.
    pub fn give_back(&mut self, piece: Range, state: State, reserve: &mut Reserve) {
        let mut extent = self.0.edit(piece.start);
        let block = Usage::block(if state == State::Free { State::Live } else { state });
        match piece.len < extent.range().len {
            true => {
                let spares = Spares::from_stock(&mut reserve.0).expect("it covers every piece");
                extent.divide(spares, piece.len, block);
            }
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
