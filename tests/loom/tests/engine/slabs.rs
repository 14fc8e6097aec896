//! A free on another thread, against each thing that can happen to its slab meanwhile.

use crate::places::{ALIAS, ELSEWHERE, HERE};
use crate::world::{EIGHTH, TENTH, World, model};
use pool_base::sync::exit_thread;
use pool_base::{Address, Range};
use pool_engine::{Pool, Scope, free_fast, free_run};

/// Fills a slab, and has it leave the sweep.
fn set_aside(world: &World) -> Vec<Range> {
    let blocks = world.fill(EIGHTH);
    assert!(world.search_ring(EIGHTH).is_none() && world.is_set_aside());
    blocks
}

/// Frees all but `KEPT` of `blocks`, and returns those.
fn keep<const KEPT: usize>(world: &World, mut blocks: Vec<Range>) -> [Range; KEPT] {
    blocks.drain(KEPT..).for_each(|block| world.free(block));
    blocks.try_into().unwrap()
}

/// Leaves a slab with one live block, its second, and no bin on it.
fn nearly_unused(world: &World) -> Range {
    let [first, second] = keep(world, world.fill(EIGHTH));
    world.free(first);
    world.trim();
    second
}

/// Leaves a slab with no live block and no bin on it. Returns where its second block was.
///
/// A bad free that has checked the version may still reach the old states. So this frees a line
/// before them too, which is the one that the next slab gets.
fn unused(world: &World) -> Address {
    let earlier = world.allocate(TENTH).unwrap();
    let stale = nearly_unused(world);
    world.free(earlier);
    world.give_all_back();
    world.free(stale);
    stale.start
}

/// No block starts at the stale address. But the second has its old index, and the fifth has the
/// one that the old inverse gives with the new size.
fn recycle(world: &World) -> Address {
    world.trim();
    let [first, ..] = [(); 5].map(|()| world.allocate(TENTH).unwrap());
    first.start
}

/// The ways through the direct table. Apart, their searches add up rather than multiply.
const SHORTCUTS: [fn(&Pool, Address) -> bool; 2] = [
    // SAFETY: the pool is borrowed.
    |pool, address| unsafe { free_run(Address::of(pool), &[address]) == 1 },
    // SAFETY: the same.
    |pool, address| unsafe { free_fast(pool, address) },
];

/// The way through either table, and then the locks.
fn slow_free(pool: &Pool, address: Address) -> bool {
    pool.free(address).is_ok()
}

#[test]
fn a_free_meets_the_sweep() {
    model(&[HERE], 3, |world| {
        let block = world.fill(EIGHTH)[0];
        let early = world.race(|| {
            let freer = world.spawn(move |world| world.free(block));
            let early = world.sweep(EIGHTH);
            freer.join();
            early
        });
        assert_eq!(early.or_else(|| world.search_ring(EIGHTH)), Some(block));
    });
}

#[test]
fn a_free_meets_its_slab_being_set_aside() {
    model(&[HERE], 3, |world| {
        let block = world.fill(EIGHTH)[0];
        let early = world.race(|| {
            let freer = world.spawn(move |world| world.free(block));
            let early = world.search_ring(EIGHTH);
            freer.join();
            early
        });
        world.pool.collect(Scope::Decay);
        assert_eq!(early.or_else(|| world.search_ring(EIGHTH)), Some(block));
    });
}

#[test]
fn two_frees_bring_a_full_slab_back() {
    model(&[HERE], 3, |world| {
        let [first, second, ..] = set_aside(world)[..] else { unreachable!() };
        world.race(|| {
            let freer = world.spawn(move |world| world.free(first));
            world.free(second);
            freer.join();
        });
        assert!(!world.is_set_aside());
        assert!(world.search_ring(EIGHTH).is_some() && world.search_ring(EIGHTH).is_some());
    });
}

#[test]
fn the_last_free_meets_recycling_for_another_class() {
    model(&[HERE], 3, |world| {
        let block = nearly_unused(world);
        world.race(|| {
            let freer = world.spawn(move |world| world.free(block));
            // With no hole, this recycles the slab if it can, and otherwise steals a block of it.
            assert!(world.allocate(TENTH).is_some());
            freer.join();
        });
    });
}

#[test]
fn a_stale_free_meets_its_entry_changing_hands() {
    let shortcuts = SHORTCUTS.map(|shortcut| (shortcut, 2));
    for (free, preemptions) in shortcuts.into_iter().chain([(slow_free as _, 1)]) {
        model(&[ELSEWHERE, HERE], preemptions, move |world| {
            let stale = unused(world);
            world.race(|| {
                let recycler = world.spawn(recycle);
                assert!(!free(world.pool, stale), "a stale free took another slab's block");
                assert_eq!(recycler.join(), HERE);
            });
        });
    }
}

#[test]
fn a_stale_free_meets_its_radix_entry_changing_hands() {
    model(&[HERE, ELSEWHERE, ALIAS], 2, |world| {
        let _in_the_way = world.allocate(4096).unwrap();
        let stale = unused(world);
        world.race(|| {
            let recycler = world.spawn(recycle);
            assert!(world.pool.free_unlocked(stale).is_err(), "it took another slab's block");
            assert_eq!(recycler.join(), ALIAS);
        });
    });
}

#[test]
fn a_free_meets_other_slabs_trading_the_entry_that_its_own_lacks() {
    let misses = SHORTCUTS.map(|shortcut| (shortcut, false));
    for (free, is_found) in misses.into_iter().chain([(slow_free as _, true)]) {
        model(&[HERE, ALIAS], 2, move |world| {
            let unused = world.allocate(EIGHTH).unwrap();
            let block = world.allocate(TENTH).unwrap();
            assert_eq!(block.start, ALIAS);
            world.free(unused);
            if is_found {
                world.forget(block);
            }
            world.race(|| {
                let freer = world.spawn(move |world| free(world.pool, block.start));
                world.trim();
                assert_eq!(world.allocate(EIGHTH).unwrap().start, HERE);
                assert_eq!(freer.join(), is_found);
            });
        });
    }
}

#[test]
fn the_last_frees_bring_back_a_slab_that_another_thread_trims() {
    model(&[HERE], 2, |world| {
        let blocks = set_aside(world);
        world.race(|| {
            let trimmer = world.spawn(World::collect);
            blocks.into_iter().for_each(|block| world.free(block));
            trimmer.join();
        });
        world.trim();
        assert!(world.pool.slabs().is_empty() && world.allocate(TENTH).is_some());
    });
}

#[test]
fn a_free_meets_a_trim_and_the_owner() {
    model(&[HERE], 2, |world| {
        let block = nearly_unused(world);
        world.race(|| {
            let freer = world.spawn(move |world| world.free(block));
            let trimmer = world.spawn(World::collect);
            assert!(world.allocate(EIGHTH).is_some());
            freer.join();
            trimmer.join();
        });
    });
}

#[test]
fn a_free_meets_its_slab_losing_its_fresh_end() {
    model(&[HERE], 2, |world| {
        let block = world.allocate(TENTH).unwrap();
        world.race(|| {
            let presser = world.spawn(|world| world.pool.collect(Scope::Pressure));
            world.free(block);
            assert!(world.allocate(TENTH).is_some() && world.allocate(TENTH).is_some());
            presser.join();
        });
    });
}

#[test]
fn a_freed_block_goes_to_its_owner_or_a_thief() {
    model(&[HERE], 2, |world| {
        let block = world.fill(EIGHTH)[0];
        world.trim();
        let (kept, stolen) = world.race(|| {
            let thief = world.spawn(move |world| {
                world.free(block);
                // As the last resort does, in case the free has just missed the slab's filling.
                world.pool.collect(Scope::Pressure);
                world.steal(EIGHTH)
            });
            (world.search_ring(EIGHTH), thief.join())
        });
        assert_eq!(kept.xor(stolen), Some(block));
    });
}

#[test]
fn a_free_meets_the_owners_exit_and_a_trim() {
    model(&[HERE], 2, |world| {
        let [last] = keep(world, world.fill(EIGHTH));
        world.race(|| {
            let freer = world.spawn(move |world| world.free(last));
            let trimmer = world.spawn(World::collect);
            world.free(world.allocate(EIGHTH).unwrap());
            exit_thread();
            freer.join();
            trimmer.join();
        });
        world.trim();
        assert!(world.pool.slabs().is_empty());
    });
}

#[test]
fn a_free_meets_the_owners_exit_and_its_heir() {
    model(&[HERE], 1, |world| {
        let [first, second, ..] = world.fill(EIGHTH)[..] else { unreachable!() };
        world.free(first);
        world.race(|| {
            let freer = world.spawn(move |world| world.free(second));
            let heir = world.spawn(|world| world.allocate(EIGHTH));
            let kept = world.allocate(EIGHTH);
            exit_thread();
            freer.join();
            assert!(heir.join().or(kept).is_some());
        });
    });
}

#[test]
fn an_heir_meets_a_trim_of_the_cache_that_it_inherits() {
    model(&[HERE], 2, |world| {
        let block = world.allocate(EIGHTH).unwrap();
        exit_thread();
        world.race(|| {
            let heir = world.spawn(|world| world.allocate(EIGHTH));
            world.free(block);
            world.trim();
            assert!(heir.join().is_some());
        });
        assert_eq!(world.pool.cache_count(), 1);
    });
}

#[test]
fn a_refill_meets_the_start_of_a_profile() {
    model(&[HERE], 2, |world| {
        world.race(|| {
            let starter = world.spawn(|world| world.pool.start_profile(Some(1 << 30)).unwrap());
            assert!(world.allocate(EIGHTH).is_some());
            starter.join();
        });
    });
}
