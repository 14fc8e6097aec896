//! What an extent is used for, and the states that a block goes through.

use pool_base::{Address, Range};
use pool_error::Cause;

/// A slab keeps one as a byte for each block. Only `Free` has the top bit, which a sweep gathers.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum State {
    /// A block of a slab that has never been offered. A purged page of bookkeeping reads so too.
    Fresh = 0,
    Live = 1,
    /// Live, and a stream, the profiler or debug mode has a record of it that its free must end.
    Tracked = 2,
    /// Freed, but not free yet: a stream's work may still touch it, or it is in quarantine.
    Pending = 3,
    /// Of a slab's block. An extent becomes a hole instead.
    Free = 0x80,
    /// Free, but some of its pages are gone, so it must not be handed out until they are back.
    Purged = 4,
    /// Free, but the next that a bin would have taken when its slab was recalled.
    Guarded = 5,
    /// Live, and being resized. Only that call may free it.
    Claimed = 6,
    /// Free, but never to be handed out: nobody knows what a failed purge has left of its pages.
    Lost = 7,
}

impl State {
    pub fn is_live(self) -> bool {
        matches!(self, Self::Live | Self::Tracked | Self::Claimed)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    /// `headroom` is what was left free after it, out of the arena's budget, for it to grow into.
    Block {
        state: State,
        headroom: usize,
        /// Whether it was asked for as zeros, and had old contents.
        is_cleared: bool,
    },
    /// A chunk of another pool, and only that pool's to free.
    Loan,
    Slab,
    /// In the rack whose door is at this address, which alone knows what is live in it.
    Racked(Address),
    /// In a provider's hands: being committed or purged.
    Withheld,
    /// Nobody knows what a failed purge has left of it. It goes back only with its chunk.
    Lost,
}

impl Usage {
    pub const LIVE: Self = Self::block(State::Live);
    pub const PENDING: Self = Self::block(State::Pending);

    pub fn is_plain_block(self) -> bool {
        matches!(self, Self::Block { state: State::Live, headroom: 0, .. })
    }

    pub const fn block(state: State) -> Self {
        Self::Block { state, headroom: 0, is_cleared: false }
    }
}

/// A live block, or a loan.
#[derive(Clone, Copy)]
pub struct Found {
    pub range: Range,
    pub state: State,
    pub home: Home,
}

/// Who keeps a block's state.
#[derive(Clone, Copy, PartialEq)]
pub enum Home {
    Arena,
    /// The arena too, for a pool within this one.
    Loan,
    Slab,
    Rack,
}

impl Found {
    pub fn is_loan(self) -> bool {
        self.home == Home::Loan
    }

    pub fn is_in_slab(self) -> bool {
        self.home == Home::Slab
    }

    /// Checks that the program may pass `address` for this block.
    #[inline(always)]
    pub fn starting_at(self, address: Address) -> Result<Self, Cause> {
        match address - self.range.start {
            _ if self.is_loan() => Err(Cause::ForeignPointer),
            0 => Ok(self),
            offset => Err(Cause::InteriorPointer { offset, block: self.range }),
        }
    }

    /// The same, and that no other call has claimed it.
    #[inline(always)]
    pub fn to_change_at(self, address: Address) -> Result<Self, Cause> {
        let found = self.starting_at(address)?;
        if found.state == State::Claimed { Err(Cause::DoubleFree(address)) } else { Ok(found) }
    }
}
