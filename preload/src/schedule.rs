//! When a file of a running process is written again, unasked.

use crate::files::File;
use pool_base::sys::file::status_at;
use pool_engine::Counters;
use pool_inspect::is_replaceable;

/// Well within a collector's usual interval.
const METRICS_PERIOD_MS: u64 = 5_000;
/// Any other file is out of date once live bytes have moved by this fraction.
const LIVE_PER_CHANGE: usize = 16;
/// Or, if they have moved at all, after this long.
const LONGEST_LAG_MS: u64 = 30_000;
/// A large heap's files take long to write, so they are written less often.
const REST_PER_WORK: u64 = 20;

/// A file's last write.
#[derive(Clone, Copy)]
pub struct Written {
    pub has_failed: bool,
    live_bytes: usize,
    at_ms: u64,
    rest_ms: u64,
}

impl Written {
    pub fn after(
        last: Option<Self>,
        heap: &Counters,
        times_ms: [u64; 2],
        has_failed: bool,
    ) -> Self {
        let [start_ms, at_ms] = times_ms;
        // The first profile reads the debug information, which the others reuse.
        let rest_ms = last.map_or(0, |_| REST_PER_WORK * (at_ms - start_ms));
        Self { has_failed, live_bytes: heap.live_bytes, at_ms, rest_ms }
    }
}

pub fn is_due(file: File, last: Option<Written>, heap: &Counters, now_ms: u64) -> bool {
    let is_stale = |last: Written| {
        let (age, change) = (now_ms - last.at_ms, heap.live_bytes.abs_diff(last.live_bytes));
        let has_moved = change > last.live_bytes / LIVE_PER_CHANGE;
        match file.is_metrics() {
            _ if age < last.rest_ms => false,
            true => age >= METRICS_PERIOD_MS,
            false => has_moved || age >= LONGEST_LAG_MS && (change > 0 || last.has_failed),
        }
    };
    file.with_path(|path| {
        let was_removed = |last: Written| !last.has_failed && status_at(path).is_err();
        last.is_none_or(|last| is_stale(last) || was_removed(last)) && is_replaceable(path)
    })
}
