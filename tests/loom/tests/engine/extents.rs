//! Blocks that are extents, and chunks on their way to or from the provider.

use crate::places::HERE;
use crate::world::{World, model};
use pool_base::KIB;
use pool_error::Code;

const LARGE: usize = 300 * KIB;

#[test]
fn of_two_simultaneous_frees_of_a_large_block_one_loses() {
    model(&[HERE], 2, |world| {
        let block = world.forget(world.allocate(LARGE).unwrap());
        let free = move |world: &World| world.try_free(block).err().map(|error| error.code());
        let (first, second) = world.race(|| {
            let other = world.spawn(free);
            (free(world), other.join())
        });
        assert!(matches!(first.xor(second), Some(Code::DoubleFree | Code::InvalidPointer)));
    });
}

#[test]
fn an_allocation_waits_for_the_chunk_that_a_trim_is_giving_back() {
    model(&[HERE], 2, |world| {
        world.free(world.allocate(4 * KIB).unwrap());
        world.trim();
        world.race(|| {
            let trimmer = world.spawn(World::give_all_back);
            assert!(world.allocate(LARGE).is_some());
            trimmer.join();
        });
    });
}
