//! Tells when threads get in each other's way at the lanes.
//!
//! A thread that is alone, or threads that take long turns on one stream, are better off there: a
//! lane merges all that its stream has freed.

use crate::policy::{CROWDED_FREES, CROWDING_PER_SWITCH, DECAY_PERIOD_MS};
use pool_base::sys::clock;
use pool_error::thread;
use pool_provider::StreamId;

/// Tells threads apart, as far as they have a place in the registry.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Caller(u32);

impl Caller {
    /// With no lock held.
    pub fn this_thread() -> Self {
        Self(thread::current().map_or(0, |thread| thread.slot as u32 + 1))
    }
}

#[derive(Default)]
pub struct Crowd {
    /// The thread and the stream of the last free.
    thread: Caller,
    stream: u64,
    /// Rises when the thread changes, and falls with each free.
    crowding: u32,
    /// How many are bound.
    pub racks: u32,
    sweep_due_ms: u64,
}

impl Crowd {
    pub fn count_free(&mut self, thread: Caller, id: StreamId) {
        let gain = match (self.thread, self.stream) {
            (last, _) if last == thread || last == Caller::default() => 0,
            (_, stream) if stream == id.0 => CROWDING_PER_SWITCH,
            _ => 2 * CROWDED_FREES,
        };
        (self.thread, self.stream) = (thread, id.0);
        self.crowding = (self.crowding.saturating_sub(1) + gain).min(2 * CROWDED_FREES);
    }

    pub fn wants_racks(&self) -> bool {
        self.crowding >= CROWDED_FREES || self.racks > 0
    }

    /// Whether a period has passed since all racks were last closed for growth. If so, another begins.
    pub fn is_sweep_due(&mut self) -> bool {
        let now = clock::now_ms();
        let is_due = now >= self.sweep_due_ms;
        if is_due {
            self.sweep_due_ms = now + DECAY_PERIOD_MS;
        }
        is_due
    }
}
