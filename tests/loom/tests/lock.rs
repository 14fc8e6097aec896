//! The real lock, with only the futex call modelled.
//!
//! Loom reports two holders that the lock has not ordered, and a thread that sleeps for ever.

#![cfg(loom)]

use loom::thread;
use pool_base::sync::race;
use pool_base::sys::lock::{Lock, Rank};
use std::rc::Rc;

/// Runs each of `threads` on a lock around a count, which must end as `total`.
fn model(preemptions: usize, threads: &'static [fn(&Lock<usize>)], total: usize) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(move || {
        let lock = Rc::new(Lock::new(Rank::PoolHeap, 0));
        race::watch(2, || {
            let spawn = |&work: &fn(&Lock<usize>)| {
                let lock = lock.clone();
                thread::spawn(move || work(&lock))
            };
            let others: Vec<_> = threads[1..].iter().map(spawn).collect();
            threads[0](&lock);
            others.into_iter().for_each(|other| other.join().unwrap());
        });
        assert_eq!(*lock.lock(), total);
    });
}

fn once(lock: &Lock<usize>) {
    *lock.lock() += 1;
}

fn twice(lock: &Lock<usize>) {
    once(lock);
    once(lock);
}

#[test]
fn two_threads_take_turns() {
    model(4, &[twice, twice], 4);
}

/// The second to sleep has no timeout, so it depends on whoever made the mark.
#[test]
fn no_sleeper_is_forgotten_when_a_release_erases_a_mark() {
    model(3, &[once, once, once], 3);
}

#[test]
fn a_holder_that_comes_back_strands_nobody() {
    model(2, &[twice, once, once], 4);
}

#[test]
fn a_destructor_excludes_a_guard() {
    model(4, &[once, |lock| lock.with_unless_poisoned(|count| *count += 1)], 2);
}
