//! The pieces that a rack has cut its extents into, in order of address.

use crate::extent::State;
use crate::policy::RACK_PIECES;
use pool_base::{Address, Range};
use std::hint::select_unpredictable;
use std::ops::{Deref, DerefMut};

const _: () = assert!(RACK_PIECES <= 1 << u8::BITS);

#[derive(Clone, Copy)]
pub struct Piece {
    start: Address,
    len: u32,
    /// Live, claimed, or free, which in a rack is called idle.
    pub state: State,
    /// Pieces merge only within an extent.
    starts_extent: bool,
}

impl Piece {
    pub fn range(self) -> Range {
        Range { start: self.start, len: self.len as usize }
    }

    pub fn is_idle(self) -> bool {
        self.state == State::Free
    }
}

/// Zeros are an empty one. Whatever adds a piece needs room for it.
pub struct Pieces {
    /// No two idle ones of an extent are neighbours.
    all: [Piece; RACK_PIECES],
    count: usize,
}

impl Deref for Pieces {
    type Target = [Piece];

    fn deref(&self) -> &[Piece] {
        &self.all[..self.count]
    }
}

impl DerefMut for Pieces {
    fn deref_mut(&mut self) -> &mut [Piece] {
        &mut self.all[..self.count]
    }
}

impl Pieces {
    pub fn find(&self, start: Address, state: State) -> Option<usize> {
        let at = self.count_before(start);
        self.get(at).filter(|piece| piece.start == start && piece.state == state).map(|_| at)
    }

    /// The shortest idle piece that will do. With no branch on a piece, since none could be predicted.
    pub fn best_fit(&self, len: usize, alignment: usize) -> Option<usize> {
        let rank = |(at, piece): (usize, &Piece)| {
            let is_aligned = piece.start.0 & (alignment - 1) == 0;
            let fits = piece.is_idle() & is_aligned & (piece.range().len >= len);
            select_unpredictable(fits, piece.range().len << u8::BITS | at, usize::MAX)
        };
        let best = self.iter().enumerate().map(rank).min()?;
        (best != usize::MAX).then_some(best as u8 as usize)
    }

    /// The extents that are one idle piece.
    pub fn unused_extents(&self) -> impl Iterator<Item = (usize, Range)> {
        let is_whole = |at: usize| self[at].starts_extent && self.continuing(at + 1).is_none();
        let unused = (0..self.count).filter(move |&at| self[at].is_idle() && is_whole(at));
        unused.map(|at| (at, self[at].range()))
    }

    /// Adds an extent as one live piece.
    pub fn add(&mut self, Range { start, len }: Range) -> usize {
        let at = self.count_before(start);
        self.insert(at, Piece { start, len: len as u32, state: State::Live, starts_extent: true });
        at
    }

    /// Makes a piece idle, and merges it with its neighbours.
    #[inline(always)]
    pub fn free(&mut self, at: usize) {
        self[at].state = State::Free;
        if self.idle_bytes_after(at) > 0 {
            self[at].len += self.remove(at + 1).len;
        }
        if self.continuing(at).is_some() && self[at - 1].is_idle() {
            self[at - 1].len += self.remove(at).len;
        }
    }

    pub fn idle_bytes_after(&self, at: usize) -> usize {
        self.continuing(at + 1).filter(|next| next.is_idle()).map_or(0, |next| next.range().len)
    }

    /// Makes a piece live and `len` bytes long, out of itself and the idle bytes after it.
    #[inline(always)]
    pub fn set_live(&mut self, at: usize, len: usize) {
        let (piece, after) = (self[at], self.idle_bytes_after(at));
        let rest = Piece {
            start: piece.start + len,
            len: (piece.range().len + after - len) as u32,
            state: State::Free,
            starts_extent: false,
        };
        self[at] = Piece { len: len as u32, state: State::Live, ..piece };
        match (after, rest.len) {
            (0, 0) => {}
            (0, _) => self.insert(at + 1, rest),
            (_, 0) => _ = self.remove(at + 1),
            _ => self[at + 1] = rest,
        }
    }

    pub fn remove(&mut self, at: usize) -> Piece {
        let piece = self[at];
        self.all.copy_within(at + 1..self.count, at);
        self.count -= 1;
        piece
    }

    /// Keeps those that `keeps` says to. It sees each once, in order.
    pub fn retain(&mut self, mut keeps: impl FnMut(Piece) -> bool) {
        for at in 0..std::mem::take(&mut self.count) {
            self.all[self.count] = self.all[at];
            self.count += usize::from(keeps(self.all[at]));
        }
    }

    /// That piece, if it is of the same extent as the one before.
    fn continuing(&self, at: usize) -> Option<Piece> {
        self.get(at).copied().filter(|piece| !piece.starts_extent)
    }

    fn count_before(&self, address: Address) -> usize {
        self.partition_point(|piece| piece.start < address)
    }

    fn insert(&mut self, at: usize, piece: Piece) {
        self.all.copy_within(at..self.count, at + 1);
        (self.all[at], self.count) = (piece, self.count + 1);
    }
}
