//! The model, on every kind of memory: no overlap, contents kept, statistics exact.

use super::TestPool;
use super::device::Device;
use super::model::Model;
use crate::Options;
use pool_base::{Address, GIB, KIB, MIB, Range};
use pool_provider::os::OS;
use pool_provider::{Fixed, Traits};

/// `POOL_TEST_SEEDS` asks for a longer search.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("POOL_TEST_SEEDS").map_or(4, |count| count.parse().unwrap())
}

/// Returns how many allocations were refused.
fn check(max_shift: usize, make: impl Fn() -> (TestPool, Option<&'static Device>)) -> usize {
    let run = |seed| {
        let (pool, device) = make();
        let mut model = Model::new(&pool, device, seed);
        let outcome =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| model.run(max_shift)));
        assert!(outcome.is_ok(), "with seed {seed}");
        model.refusals
    };
    seeds().map(run).sum()
}

fn check_device(capacity: usize, adjust: impl Fn(&mut Traits)) -> usize {
    check(21, || {
        let device = Device::new(capacity, &adjust);
        (TestPool::on(device, Options::default()), Some(device))
    })
}

#[test]
fn default_memory() {
    assert_eq!(check(22, || (TestPool::new(&Options::default()), None)), 0);
}

#[test]
fn os_memory_under_a_limit() {
    assert!(
        check(21, || (
            TestPool::on(OS, Options { limit: Some(3 * MIB), ..Options::default() }),
            None
        )) > 0
    );
}

#[test]
fn os_memory_in_small_chunks() {
    assert_eq!(
        check(19, || (
            TestPool::on(OS, Options { chunk_size: Some(200 * KIB), ..Options::default() }),
            None
        )),
        0
    );
}

#[test]
fn fixed_buffers_at_odd_addresses() {
    let mut memory = vec![0xdb_u8; 5 * MIB];
    let start = Address::of(memory.as_mut_ptr()) + 7;
    for len in [100 * KIB + 1, MIB, 4 * MIB] {
        let fixed = || {
            Fixed::new(
                Range { start, len },
                Traits { host_accessible: true, ..Traits::plain() },
                None,
            )
            .unwrap()
        };
        assert!(check(20, || (TestPool::on(fixed(), Options::default()), None)) > 0);
    }
}

#[test]
fn an_ample_device() {
    assert_eq!(check_device(4 * GIB, |traits| traits.min_alignment = 256), 0);
}

#[test]
fn a_small_device() {
    assert!(check_device(3 * MIB, |traits| traits.max_chunk_size = MIB) > 0);
}

#[test]
fn a_small_device_that_commits_and_purges() {
    assert!(check_device(4 * MIB, |traits| (traits.commits, traits.purges) = (true, true)) > 0);
}

#[test]
fn a_device_with_a_chunk_for_each_block() {
    assert!(check_device(16 * MIB, |traits| traits.chunk_per_block = true) > 0);
}
