//! How many of the process's calls have failed, by code. Many have no pool to be counted in.

use pool_error::Code;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// In the order of the codes, which start at 1.
const NAMES: [&str; Code::Leak as usize] = [
    "invalid_argument",
    "invalid_alignment",
    "out_of_memory",
    "provider_specific",
    "limit_exceeded",
    "not_supported",
    "invalid_pointer",
    "double_free",
    "invalid_state",
    "io",
    "invalid_format",
    "callback",
    "panic",
    "timeout",
    "corruption",
    "leak",
];

static COUNTS: [AtomicU64; NAMES.len()] = [const { AtomicU64::new(0) }; _];

pub fn note(code: Code) {
    COUNTS.get(code as usize - 1).inspect(|count| _ = count.fetch_add(1, Relaxed));
}

/// Each code's name and count, in that order.
pub fn all() -> impl Iterator<Item = (&'static str, u64)> {
    NAMES.into_iter().zip(COUNTS.iter().map(|count| count.load(Relaxed)))
}
