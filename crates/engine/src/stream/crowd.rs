//! Tells when threads get in each other's way at the lanes.
//!
//! A thread that is alone, or threads that take long turns on one stream, are better off there: a
//! lane merges all that its stream has freed.

use crate::policy::{CROWDED_FREES, CROWDING_PER_SWITCH, DECAY_PERIOD_MS};
use pool_base::sys::clock;
use pool_provider::StreamId;

/// A thread's slot in the registry, if it has one.
pub type Caller = Option<usize>;

#[derive(Default)]
pub struct Crowd {
    /// The thread and the stream of the last free.
    last: Option<(Caller, StreamId)>,
    /// Rises when the thread changes, and falls with each free.
    crowding: u32,
    /// How many are bound.
    pub racks: usize,
    sweep_due_ms: u64,
}

impl Crowd {
    pub fn count_free(&mut self, thread: Caller, id: StreamId) {
        let gain = match self.last.replace((thread, id)) {
            Some((other, its_id)) if other != thread && its_id != id => 2 * CROWDED_FREES,
            Some((other, _)) if other != thread => CROWDING_PER_SWITCH,
            _ => 0,
        };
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
