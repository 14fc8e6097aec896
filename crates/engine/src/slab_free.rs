//! Frees that need only the front table. `tests/loom/` compiles this file to check their races.

use super::Pool;
use super::front::{self, Table};
use super::states::{FREE, LIVE};
use pool_base::Address;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// Frees a live block that the front table knows, and returns whether it did. Cannot panic.
///
/// `pool` is only compared, so it may be null.
#[inline(always)]
pub fn free_fast(pool: *const Pool, address: Address) -> bool {
    free_if_live(Table::Front.find(pool, address))
}

/// The same for the overflow table.
#[inline(always)]
pub fn free_overflowed(pool: *const Pool, address: Address) -> bool {
    free_if_live(Table::Overflow.find(pool, address))
}

/// Frees the first of `blocks` that [`free_fast`] would. Returns how many. Cannot panic.
#[inline(always)]
pub fn free_run(pool: *const Pool, blocks: &[Address]) -> usize {
    let mut done = 0;
    while let Some(rest @ [first, ..]) = blocks.get(done..) {
        let Some(view) = front::View::near(pool, *first) else { break };
        match rest.iter().take_while(|&&block| free_if_live(view.find(block))).count() {
            0 => break,
            freed => done += freed,
        }
    }
    done
}

#[inline(always)]
fn free_if_live(hit: Option<front::Hit<'_>>) -> bool {
    match hit {
        // Not one atomic step: that would halve the speed, to catch only simultaneous double frees.
        Some(hit) if hit.state.load(Relaxed) == LIVE => {
            hit.state.store(FREE, Release);
            true
        }
        _ => false,
    }
}

/// Frees a live block of a published slab, parked or not, and makes sure that it is in its ring.
pub fn free_parked(pool: &Pool, address: Address) -> Option<()> {
    front::with_slab(pool, address, |rings, slab| {
        let (block, state) = slab.block_at(address)?;
        (block.start == address && state.load(Relaxed) == LIVE)
            .then(|| state.store(FREE, Release))?;
        rings[slab.class.index()].map(|ring| ring.wake(slab))
    })
}
