//! Property tests that try the same cases on every run.

use proptest::test_runner::{Config, RngSeed};
use std::env;

/// Tries `cases` cases, or that many times `POOL_TEST_SEEDS`. `PROPTEST_RNG_SEED` picks others.
pub fn seeded(cases: u32) -> Config {
    let seeds: u32 = env::var("POOL_TEST_SEEDS").map_or(1, |seeds| seeds.parse().unwrap());
    let from_environment = Config::default();
    Config {
        cases: seeds * if cfg!(miri) { cases.min(2) } else { cases },
        rng_seed: match from_environment.rng_seed {
            RngSeed::Random => RngSeed::Fixed(1),
            chosen => chosen,
        },
        failure_persistence: None,
        max_shrink_iters: 100_000,
        max_shrink_time: 30_000,
        ..from_environment
    }
}

/// A test's size: `full`, or `under_miri`, which is about a thousand times slower.
pub const fn scaled(full: usize, under_miri: usize) -> usize {
    if cfg!(miri) { under_miri } else { full }
}
