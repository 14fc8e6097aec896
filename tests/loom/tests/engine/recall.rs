//! A thread on its fast path, against another that takes its slab away.

use crate::places::HERE;
use crate::world::{EIGHTH, TENTH, World, model};

/// Leaves an unused slab with the bin in it. If `is_ready`, the next block needs no sweep.
fn leave_idle_bin(world: &World, is_ready: bool) {
    let count = if is_ready { 1 } else { 2 };
    let blocks: Vec<_> = (0..count).map(|_| world.allocate(EIGHTH).unwrap()).collect();
    blocks.into_iter().for_each(|block| world.free(block));
}

fn race_recycling(world: &std::rc::Rc<World>, owner: fn(&World)) {
    world.race(|| {
        let rival = world.spawn(|world| {
            world.collect();
            // The first three cover both blocks that the owner could take.
            if world.pool.slabs().is_empty() {
                (0..3).for_each(|_| assert!(world.allocate(TENTH).is_some()));
            }
        });
        owner(world);
        rival.join();
    });
}

#[test]
fn a_take_meets_the_recycling_of_its_slab() {
    for is_ready in [true, false] {
        model(&[HERE], 2, move |world| {
            leave_idle_bin(world, is_ready);
            race_recycling(world, |world| _ = world.sweep(EIGHTH));
        });
    }
}

#[test]
fn so_does_a_batch() {
    model(&[HERE], 2, |world| {
        leave_idle_bin(world, true);
        race_recycling(world, |world| _ = world.take_pair(EIGHTH));
    });
}

#[test]
fn a_take_meets_a_thief_in_its_slab() {
    for is_ready in [true, false] {
        model(&[HERE], 2, move |world| {
            // The slab stays, for its first block. Others are free, in the mask or for a sweep to find.
            world.allocate(EIGHTH).unwrap();
            if !is_ready {
                let blocks = [(); 3].map(|()| world.allocate(EIGHTH).unwrap());
                blocks.into_iter().for_each(|block| world.free(block));
            }
            world.race(|| {
                let thief = world.spawn(|world| {
                    world.collect();
                    world.steal(EIGHTH);
                });
                world.sweep(EIGHTH);
                thief.join();
            });
        });
    }
}
