//! A free on another thread, against each thing that can happen to its slab meanwhile.
//!
//! Besides what a model asserts, `World` checks each block that is handed out and audits the pool.

use crate::base::Address;
use crate::pool::Pool;
use crate::pool::class::{HALVES, THIRDS};
use crate::pool::collect::Reach;
use crate::pool::ring::Ring;
use crate::pool::slab_free::{free_fast, free_overflowed, free_parked, free_run};
use crate::thread;
use crate::world::{ALIAS, Block, HERE, SPILLED, World, model};

/// Fills a slab, and leaves it one barren sweep from being parked.
fn nearly_parked(world: &World) -> [Block; 2] {
    let blocks = world.fill(HALVES);
    assert!(!world.with_ring(Ring::scrape) && !world.with_ring(Ring::scrape));
    assert!(!world.first_slab().parked.get());
    blocks
}

fn parked(world: &World) -> [Block; 2] {
    let blocks = nearly_parked(world);
    assert!(!world.with_ring(Ring::scrape) && world.first_slab().parked.get());
    blocks
}

/// Leaves a slab with one live block, which is returned, and no bin on it.
fn nearly_unused(world: &World) -> Block {
    let [first, last] = world.fill(HALVES);
    world.free(first);
    world.with_ring(Ring::let_go);
    last
}

#[test]
fn a_free_meets_the_sweep() {
    model(&[HERE], 3, |world| {
        let [block, _] = world.fill(HALVES);
        let freer = world.spawn(move |world| world.free(block));
        let early = world.allocate(HALVES);
        freer.join().unwrap();
        assert!(early.or_else(|| world.allocate(HALVES)) == Some(block));
    });
}

#[test]
fn a_free_meets_parking() {
    model(&[HERE], 3, |world| {
        let [block, _] = nearly_parked(world);
        let freer = world.spawn(move |world| world.free(block));
        let early = world.with_ring(Ring::scrape).then(|| world.allocate(HALVES).unwrap());
        freer.join().unwrap();
        world.pool.sweep_up(Reach::Idle);
        assert!(early.or_else(|| world.allocate(HALVES)) == Some(block));
    });
}

#[test]
fn two_frees_wake_a_parked_slab() {
    model(&[HERE], 3, |world| {
        let [first, second] = parked(world);
        let freer = world.spawn(move |world| world.free(first));
        world.free(second);
        freer.join().unwrap();
        assert!(!world.first_slab().parked.get());
        assert!(world.allocate(HALVES).is_some() && world.allocate(HALVES).is_some());
    });
}

#[test]
fn the_last_free_meets_recycling_for_another_class() {
    model(&[HERE], 3, |world| {
        let block = nearly_unused(world);
        let freer = world.spawn(move |world| world.free(block));
        // With no hole, this recycles the slab if it can.
        let reborn = world.allocate(THIRDS);
        freer.join().unwrap();
        assert!(reborn.is_none_or(|block| block.start == HERE));
    });
}

/// The ways through the front table. Apart, their searches add up rather than multiply.
const SHORTCUTS: [fn(&Pool, Address) -> bool; 3] = [
    |pool, address| free_run(pool, &[address]) == 1,
    |pool, address| free_fast(pool, address),
    |pool, address| free_parked(pool, address).is_some(),
];

/// The states are new, because a bad free that has checked the ticket may still reach the old ones.
#[test]
fn a_stale_free_meets_its_entry_changing_hands() {
    for shortcut in SHORTCUTS {
        model(&[HERE], 2, move |world| {
            world.pool.arena.lock().heap.never_reuses_states = true;
            let stale = nearly_unused(world);
            world.free(stale);
            let recycler = world.spawn(|world| {
                world.trim();
                // Neither starts at the stale address, but the second has its index.
                assert!(world.allocate(THIRDS).is_some() && world.allocate(THIRDS).is_some());
            });
            assert!(!shortcut(&world.pool, stale.start), "a stale free took another slab's block");
            recycler.join().unwrap();
        });
    }
}

#[test]
fn a_free_meets_other_slabs_trading_the_entry_that_its_own_lacks() {
    for shortcut in SHORTCUTS {
        model(&[HERE, ALIAS], 1, move |world| {
            let unused = world.allocate(HALVES).unwrap();
            let block = world.allocate(THIRDS).unwrap();
            assert_eq!(block.start, ALIAS);
            world.free(unused);
            let freer = world.spawn(move |world| shortcut(&world.pool, block.start));
            world.trim();
            assert_eq!(world.allocate(HALVES).unwrap().start, HERE);
            assert!(!freer.join().unwrap(), "a free took another slab's block");
        });
    }
}

#[test]
fn a_stale_free_meets_its_overflow_entry_changing_hands() {
    model(&[HERE, SPILLED], 1, |world| {
        world.pool.arena.lock().heap.never_reuses_states = true;
        let _in_the_way = world.fill::<3>(THIRDS);
        let [first, stale] = world.fill(HALVES);
        world.free(first);
        assert!(free_overflowed(&world.pool, world.forget(stale)));
        world.with_ring(Ring::let_go);
        let recycler = world.spawn(|world| {
            world.trim();
            assert!(world.allocate(THIRDS).is_some() && world.allocate(THIRDS).is_some());
        });
        assert!(!free_overflowed(&world.pool, stale.start), "it took another slab's block");
        recycler.join().unwrap();
    });
}

#[test]
fn the_last_free_wakes_a_slab_that_another_thread_trims() {
    model(&[HERE], 2, |world| {
        let [first, second] = parked(world);
        let trimmer = world.spawn(World::trim);
        world.free(first);
        world.free(second);
        trimmer.join().unwrap();
        world.trim();
        assert!(world.allocate(THIRDS).is_some());
    });
}

#[test]
fn a_free_meets_a_trim_and_the_owner() {
    model(&[HERE], 2, |world| {
        let block = nearly_unused(world);
        let freer = world.spawn(move |world| world.free(block));
        let trimmer = world.spawn(World::trim);
        world.with_ring(Ring::scrape);
        assert!(world.allocate(HALVES).is_some());
        freer.join().unwrap();
        trimmer.join().unwrap();
    });
}

#[test]
fn a_free_meets_its_slab_losing_its_unborn_end() {
    model(&[HERE], 3, |world| {
        let block = world.allocate(THIRDS).unwrap();
        let presser = world.spawn(|world| world.pool.sweep_up(Reach::Pressure));
        world.free(block);
        assert!(world.allocate(THIRDS).is_some());
        presser.join().unwrap();
    });
}

#[test]
fn a_freed_block_goes_to_its_owner_or_a_thief() {
    model(&[HERE], 2, |world| {
        let [block, _] = world.fill(HALVES);
        world.with_ring(Ring::let_go);
        let thief = world.spawn(move |world| {
            world.free(block);
            world.steal()
        });
        let kept = world.allocate(HALVES);
        assert_ne!(kept.is_some(), thief.join().unwrap().is_some());
    });
}

#[test]
fn a_free_meets_the_owners_exit_and_a_trim() {
    model(&[HERE], 2, |world| {
        let [first, second] = world.fill(HALVES);
        world.free(first);
        let freer = world.spawn(move |world| world.free(second));
        let trimmer = world.spawn(World::trim);
        // The trim may take the slab just after the owner has looked for a hole.
        world.allocate(HALVES).into_iter().for_each(|block| world.free(block));
        thread::exit();
        freer.join().unwrap();
        trimmer.join().unwrap();
        world.trim();
        assert_eq!(world.pool.arena.lock().slabs().count(), 0);
    });
}

#[test]
fn a_free_meets_the_owners_exit_and_its_heir() {
    model(&[HERE], 1, |world| {
        let [first, second] = world.fill(HALVES);
        world.free(first);
        let freer = world.spawn(move |world| world.free(second));
        let heir = world.spawn(|world| world.allocate(HALVES));
        let kept = world.allocate(HALVES);
        thread::exit();
        freer.join().unwrap();
        assert!(heir.join().unwrap().or(kept).is_some());
    });
}

#[test]
fn an_heir_meets_a_trim_of_the_cache_that_it_inherits() {
    model(&[HERE], 3, |world| {
        let block = world.allocate(HALVES).unwrap();
        thread::exit();
        let heir = world.spawn(|world| world.allocate(HALVES));
        world.free(block);
        world.trim();
        assert!(heir.join().unwrap().is_some());
        assert_eq!(world.pool.caches.iter().count(), 1);
    });
}
