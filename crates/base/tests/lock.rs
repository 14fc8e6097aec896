//! A lock on real threads. `tests/loom` has its interleavings.

#![cfg(not(loom))]

use pool_base::sys::lock::{Lock, Rank};
use std::panic::{AssertUnwindSafe, catch_unwind};
use test_support::scaled;

fn panics<T>(work: impl FnOnce() -> T) -> bool {
    catch_unwind(AssertUnwindSafe(work)).is_err()
}

fn after_a_panic(rank: Rank) -> Lock<u8> {
    let lock = Lock::new(rank, 0);
    assert!(panics(|| {
        let mut guard = lock.lock();
        *guard = 1;
        panic!("half done");
    }));
    lock
}

#[test]
fn nobody_sees_what_a_panic_left_under_a_pools_lock() {
    let lock = after_a_panic(Rank::PoolHeap);
    assert!(lock.raw().is_poisoned());
    // The second try would hang if the first had kept the lock.
    assert!(panics(|| lock.lock()) && panics(|| lock.lock()));
    lock.with_unless_poisoned(|_| panic!("the data was handed out"));
}

#[test]
fn a_lock_that_every_pool_needs_outlives_a_panic() {
    let lock = after_a_panic(Rank::LibraryHeap);
    assert!(!lock.raw().is_poisoned());
    lock.with_unless_poisoned(|data| *data += 1);
    assert_eq!(*lock.lock(), 2);
}

#[test]
#[cfg(debug_assertions)]
fn locks_are_taken_only_in_order_of_rank() {
    let [early, late, peer] =
        [Rank::Handler, Rank::LibraryHeap, Rank::LibraryHeap].map(|rank| Lock::new(rank, ()));
    assert!(!panics(|| (early.lock(), late.lock())));
    assert!(panics(|| (late.lock(), early.lock())));
    assert!(panics(|| (late.lock(), peer.lock())));
}

#[test]
fn no_update_is_lost() {
    const ROUNDS: usize = scaled(200, 20);
    let lock = Lock::new(Rank::LibraryHeap, 0);
    let add_one = |_| {
        let mut count = lock.lock();
        let before = *count;
        std::thread::yield_now();
        *count = before + 1;
    };
    std::thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| (0..ROUNDS).for_each(add_one)))
    });
    assert_eq!(*lock.lock(), 4 * ROUNDS);
}
