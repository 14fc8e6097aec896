//! The kernel's side of a futex. Loom reports a thread that sleeps for ever.

use super::{AtomicU32, race};
use crate::Address;
use loom::thread::{self, Thread};
use std::time::Duration;

struct Sleeper {
    word: Address,
    thread: Thread,
    is_timed: bool,
}

#[derive(Default)]
pub(super) struct Sleepers {
    /// Oldest first. One whose time is up stays until it runs, and so can use up a wake.
    queue: Vec<Sleeper>,
    has_timed_out_early: bool,
}

/// One timeout in a race may come at any moment. The others wait for the word to change, since a
/// thread that only ever looks again would make the search endless.
pub fn futex_wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) {
    if word.latest() != expected {
        return;
    }
    let (me, is_timed) = (thread::current(), timeout.is_some());
    let is_early = race::with(|race| {
        let sleepers = &mut race.sleepers;
        sleepers.queue.push(Sleeper { word: word.address(), thread: me.clone(), is_timed });
        is_timed && !std::mem::replace(&mut sleepers.has_timed_out_early, true)
    });
    if is_early.expect("a lock that no other thread can release is held") {
        thread::yield_now();
    } else {
        thread::park();
    }
    // Gives loom a point at which to put the rest of the waking off.
    word.latest();
    race::with(|race| race.sleepers.queue.retain(|sleeper| sleeper.thread.id() != me.id()));
}

pub(crate) fn futex_wake_one(word: &AtomicU32) {
    word.latest();
    race::with(|race| {
        let queue = &mut race.sleepers.queue;
        if let Some(oldest) = queue.iter().position(|sleeper| sleeper.word == word.address()) {
            queue.remove(oldest).thread.unpark();
        }
    });
}

pub fn futex_wake_all(word: &AtomicU32) {
    for _ in 0..race::with(|race| race.sleepers.queue.len()).unwrap_or(0) {
        futex_wake_one(word);
    }
}

pub(super) fn let_timeouts_pass(word: Address) {
    race::with(|race| {
        for sleeper in race.sleepers.queue.iter_mut().filter(|sleeper| sleeper.word == word) {
            if std::mem::take(&mut sleeper.is_timed) {
                sleeper.thread.unpark();
            }
        }
    });
}
