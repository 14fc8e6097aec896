//! Coarse time.

use nix::time::{ClockId, clock_gettime};
use std::time::Duration;

/// Milliseconds since an arbitrary start, a scheduler tick behind at most. No system call.
#[inline]
pub fn now_ms() -> u64 {
    // Every execution of a model must take the same steps.
    if cfg!(loom) {
        return 0;
    }
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut time) };
    time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000
}

/// Waits until a change to a file would give it a later timestamp than this one. Timestamps are a
/// tick apart or, on file systems that keep no nanoseconds, up to two seconds.
pub fn outlast_timestamp(seconds: i64, nanoseconds: i64) {
    const SECOND: i128 = 1_000_000_000;
    let grain = if nanoseconds == 0 { 2 * SECOND } else { 1 };
    let outlasted = i128::from(seconds) * SECOND + i128::from(nanoseconds) + grain;
    while let Ok(now) = clock_gettime(ClockId::CLOCK_REALTIME_COARSE) {
        let left = outlasted - i128::from(now.tv_sec()) * SECOND - i128::from(now.tv_nsec());
        // One that is well ahead is from another machine's clock, which this one cannot wait for.
        if !(1..grain + SECOND / 50).contains(&left) {
            return;
        }
        sleep(Duration::from_nanos(left as u64).max(Duration::from_micros(500)));
    }
}

/// Lets other threads run for a moment.
pub fn nap() {
    #[cfg(loom)]
    loom::thread::yield_now();
    #[cfg(not(loom))]
    sleep(Duration::from_micros(50));
}

pub fn sleep(time: Duration) {
    let _uncancellable = super::process::Uncancellable::new();
    std::thread::sleep(time);
}
