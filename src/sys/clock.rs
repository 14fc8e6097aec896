//! Coarse time.

use nix::time::{ClockId, clock_gettime};

/// Milliseconds since an arbitrary start, a scheduler tick behind at most. No system call.
pub fn now_ms() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC_COARSE)
        .map_or(0, |time| time.tv_sec() as u64 * 1000 + time.tv_nsec() as u64 / 1_000_000)
}

/// Lets other threads run for a moment.
pub fn nap() {
    let _uncancellable = super::process::Uncancellable::new();
    std::thread::sleep(std::time::Duration::from_micros(50));
}
