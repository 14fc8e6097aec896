//! Corners of the sweep and the front table that random calls seldom reach.

use super::TestPool;
use crate::base::{Address, GIB, KIB, MIB, Range};
use crate::error::Code;
use crate::pool::arena::Usage;
use crate::pool::states::FREE;
use crate::pool::{Options, front};
use crate::provider::os::OS;
use crate::provider::{Grant, Outcome, Source, Traits};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Addresses with nothing behind them, each allocation on the same front entries as the last.
struct Colliding(AtomicUsize);

impl Source for Colliding {
    fn traits(&self) -> Traits {
        Traits::plain()
    }

    fn allocate(&self, len: usize, _alignment: usize) -> Outcome<Grant> {
        Ok(Grant {
            range: Range { start: Address(self.0.fetch_add(16 * GIB, Relaxed)), len },
            dirty: len,
        })
    }

    fn free(&self, _range: Range) -> Outcome {
        Ok(())
    }
}

fn fill(pool: &TestPool, size: usize, bytes: usize) -> Vec<Address> {
    (0..bytes / size).map(|_| pool.malloc(size).unwrap()).collect()
}

#[test]
fn slabs_that_collide_in_the_front_table_work_without_it() {
    let pool = TestPool::on(
        Colliding(AtomicUsize::new(1 << 54)),
        Options { chunk_size: Some(MIB), ..Options::default() },
    );
    let blocks = [48, 640, 20 * KIB].map(|size| fill(&pool, size, 2 * MIB)).concat();
    assert!(blocks.iter().any(|&block| block.0 > (1 << 54) + 64 * GIB));
    assert_eq!(blocks.iter().collect::<BTreeSet<_>>().len(), blocks.len());
    for (freed, &block) in blocks.iter().enumerate() {
        assert_eq!(pool.release(block + 16).unwrap_err().code(), Code::InvalidPointer);
        pool.release(block).unwrap();
        assert!(pool.release(block).is_err());
        if freed % 1000 == 0 {
            assert_eq!(pool.stats().unwrap().live_blocks, blocks.len() - freed - 1);
        }
    }
    pool.trim(0).unwrap();
    assert_eq!(pool.held(), 0);
}

#[test]
fn trim_finds_frees_that_raced_with_parking() {
    let pool = TestPool::on(OS, Options::default());
    let blocks = fill(&pool, 256, 4 * MIB);
    let parked =
        blocks.iter().filter(|&&block| front::find(pool.0.as_ptr(), block).is_none()).count();
    assert!(parked > blocks.len() / 2);
    // What such a free does: it stores FREE, and wakes nothing.
    for block in blocks {
        let arena = pool.arena.lock();
        let Some(Usage::Slab(slab)) = arena.locate(block).unwrap().extent.usage() else {
            panic!("not in a slab")
        };
        slab.live_block_at(block).unwrap().1.store(FREE, Relaxed);
    }
    pool.trim(0).unwrap();
    assert_eq!(pool.held(), 0);
}

#[test]
fn a_hot_loop_beside_much_live_data_keeps_to_a_few_blocks() {
    for size in [64, KIB, 8 * KIB] {
        let pool = TestPool::on(OS, Options::default());
        let _live = fill(&pool, size, 32 * MIB);
        let mut used = BTreeSet::new();
        for _ in 0..2000 {
            for block in
                fill(&pool, size, 128 * KIB).into_iter().inspect(|&block| _ = used.insert(block))
            {
                pool.release(block).unwrap();
            }
        }
        assert!(used.len() * size < MIB, "{} blocks of {size}", used.len());
    }
}

#[test]
fn memory_freed_in_one_size_serves_another() {
    let pool = TestPool::on(OS, Options::default());
    for size in [32, 200, 1000, 5000, 70_000, 300_000] {
        fill(&pool, size, 20 * MIB).into_iter().for_each(|block| pool.release(block).unwrap());
    }
    assert!(pool.stats().unwrap().peak_held <= 34 * MIB);
}
