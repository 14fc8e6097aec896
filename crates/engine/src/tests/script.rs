//! Sequences of calls on a pool. Each is valid on any pool, so any part of one can be left out.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use test_support::scaled;

/// A size that takes its scale from its phase.
#[derive(Clone, Copy, Debug)]
pub struct Size(Index, Index);

impl Size {
    /// Each doubling up to `2^max_shift` is as likely as any other.
    pub fn below(self, max_shift: usize) -> usize {
        self.1.index(2 << self.0.index(max_shift))
    }
}

pub fn size() -> impl Strategy<Value = Size> {
    any::<(Index, Index)>().prop_map(|(doubling, part)| Size(doubling, part))
}

#[derive(Clone, Copy, Debug)]
pub enum Allocation {
    Plain,
    Zeroed,
    Aligned { shift: Index },
}

/// What to do with a live block.
#[derive(Clone, Copy, Debug)]
pub enum Use {
    Free,
    Reallocate,
    FreeInside { offset: Index },
}

/// One call: `when_crowded` if the pool has more blocks than `crowd` picks, or else `otherwise`.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub crowd: Index,
    pub when_crowded: (Use, Index),
    pub otherwise: Allocation,
    pub size: Size,
}

fn call() -> impl Strategy<Value = Call> {
    let allocation = (0..10, any::<Index>()).prop_map(|(kind, shift)| match kind {
        0..8 => Allocation::Plain,
        8 => Allocation::Zeroed,
        _ => Allocation::Aligned { shift },
    });
    let usage = (0..8, any::<Index>()).prop_map(|(kind, offset)| match kind {
        0..5 => Use::Free,
        5..7 => Use::Reallocate,
        _ => Use::FreeInside { offset },
    });
    (any::<Index>(), (usage, any::<Index>()), allocation, size()).prop_map(
        |(crowd, when_crowded, otherwise, size)| Call { crowd, when_crowded, otherwise, size },
    )
}

#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Nothing,
    Trim { keep: Size },
    Reset,
}

/// Calls that favour some sizes, and some number of live blocks.
#[derive(Clone, Debug)]
pub struct Phase {
    pub max_shift: usize,
    pub population: usize,
    pub calls: Vec<Call>,
    pub ending: Ending,
}

/// Its sizes are below `2^max_shift`.
pub fn script(max_shift: usize) -> impl Strategy<Value = Vec<Phase>> {
    let ending = prop_oneof![
        4 => Just(Ending::Nothing),
        3 => size().prop_map(|keep| Ending::Trim { keep }),
        1 => Just(Ending::Reset),
    ];
    let phase = (4..=max_shift, any::<Index>(), vec(call(), 0..scaled(4000, 20)), ending).prop_map(
        |(max_shift, population, calls, ending)| {
            let population =
                1 + population.index(scaled(if max_shift > 14 { 150 } else { 3000 }, 8));
            Phase { max_shift, population, calls, ending }
        },
    );
    vec(phase, 1..scaled(24, 3))
}
