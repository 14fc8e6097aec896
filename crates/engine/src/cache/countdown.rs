//! Stops a bin at blocks picked at random, with no help from the fast path.
//!
//! Allocations are cut into equal runs, and one of each run is picked. So every block has the same
//! chance whatever the program's rhythm, and few picks come close. A bin's mask is cut short just
//! before the pick, which then takes the slow path.

use super::Bin;
use crate::policy::LONGEST_SLAB;
use crate::slab::{Class, GROUP};
use pool_base::Address;
use pool_base::sys::clock;

#[derive(Clone, Copy, Default)]
pub struct Picker {
    pub run: usize,
    /// What the current run has after its pick.
    rest: usize,
    random: u64,
}

impl Picker {
    /// Returns how many come before the first pick.
    pub fn restart(&mut self, run: usize, seed: usize) -> usize {
        *self = Self { run, rest: 0, random: self.random ^ seed as u64 ^ clock::now_ms() << 32 };
        self.next_gap()
    }

    /// How many come before the next pick.
    pub fn next_gap(&mut self) -> usize {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = u128::from(self.random) * u128::from(self.random ^ 0xd1b5_4a32_d192_ed03);
        let pick = ((mixed >> 64) as u64 ^ mixed as u64) as usize % self.run;
        std::mem::replace(&mut self.rest, self.run - 1 - pick) + pick
    }
}

/// How often to pick.
#[derive(Clone, Copy)]
pub struct Rate {
    /// Bytes for each pick.
    pub interval: usize,
    /// Rises when that changes, which makes every run start again.
    pub generation: usize,
}

#[derive(Clone, Copy)]
pub struct Countdown {
    picker: Picker,
    generation: usize,
    /// Blocks before the pick, beyond those in the mask and on the bin's own clock.
    beyond: isize,
}

impl Countdown {
    /// If not, a change of slab is as safe as any sweep. Large classes change slab every few blocks.
    pub fn may_be_near_pick(self, bin: &Bin, rate: Rate) -> bool {
        // A bin that has left its slab has a cut mask's blocks on its clock.
        !bin.has_time() || !bin.has_slab() || self.generation != rate.generation
    }

    /// Takes the next block of a bin that has one, and leaves the bin to stop before the next pick.
    /// If this block is picked, it stands for the number that comes with it.
    pub fn take(
        &mut self,
        bin: &Bin,
        class: Class,
        rate: Rate,
    ) -> Option<(Address, Option<usize>)> {
        let mut before = (self.beyond + bin.blocks_on_clock()).max(0) as usize;
        if std::mem::replace(&mut self.generation, rate.generation) != rate.generation {
            before = self.picker.restart((rate.interval / class.size()).max(1), Address::of(bin).0);
        }
        let (block, is_picked) = (bin.take()?, before == 0);
        before = if is_picked { self.picker.next_gap() } else { before - 1 };
        bin.stop_within(before, (LONGEST_SLAB / class.size()).min(GROUP));
        self.beyond = before as isize - bin.blocks_on_clock();
        Some((block, is_picked.then_some(self.picker.run)))
    }
}
