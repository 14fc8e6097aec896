//! Many threads that free each other's blocks, while others trim, misbehave, exit and start.

use super::TestPool;
use super::device::Device;
use super::model::{Marked, random_size};
use crate::Options;
use pool_base::testing::Random;
use pool_base::{MIB, Range};
use pool_error::Code;
use std::sync::Mutex;
use std::thread;

const THREADS: u64 = 12;
const GENERATIONS: u64 = 4;
const STEPS: usize = 12_000;
const MAILBOXES: usize = 8192;

/// Puts new blocks in random mailboxes, and frees what was there, whoever made it.
fn exchange(pool: &TestPool, mailboxes: &[Mutex<Option<Marked>>], seed: u64, may_run_out: bool) {
    let mut random = Random(seed);
    // Runs of one size fill slabs, so that they are parked and woken.
    let (mut size, mut run) = (0, 0);
    for _ in 0..STEPS {
        if run == 0 {
            size = random_size(&mut random, 19);
            run = 1 + random.below((MIB / (size + 1)).min(300));
        }
        run -= 1;
        let new = pool
            .malloc(size)
            .inspect_err(|error| assert!(may_run_out && error.is_shortage(), "{error}"))
            .ok();
        let new =
            new.map(|start| Marked::write(Range { start, len: size }, random.below(256) as u8));
        if let Some(block) = new.filter(|block| block.range.len > 1 && random.below(64) == 0) {
            assert_eq!(
                pool.release(block.range.start + 1).unwrap_err().code(),
                Code::InvalidPointer
            );
        }
        let old = std::mem::replace(&mut *mailboxes[random.below(MAILBOXES)].lock().unwrap(), new);
        if let Some(mut old) = old {
            if random.below(16) == 0
                && let Ok(start) = pool.realloc(old.range.start, 2 * old.range.len)
            {
                old.range.start = start;
            }
            old.check(usize::MAX);
            pool.release(old.range.start).unwrap();
        }
        if random.below(2000) == 0 {
            pool.trim(0).unwrap();
        }
    }
}

fn stress(pool: &TestPool, may_run_out: bool) {
    let mailboxes: Vec<_> = (0..MAILBOXES).map(|_| Mutex::new(None)).collect();
    for generation in 0..GENERATIONS {
        thread::scope(|scope| {
            let mailboxes = &mailboxes;
            let start = |thread| {
                scope.spawn(move || {
                    exchange(pool, mailboxes, generation * THREADS + thread, may_run_out)
                })
            };
            // Unlike the end of the scope, joining waits for the threads' destructors.
            (0..THREADS)
                .map(start)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|thread| thread.join().unwrap());
        });
        let live = mailboxes.iter().filter(|mailbox| mailbox.lock().unwrap().is_some()).count();
        assert_eq!(pool.stats().unwrap().live_blocks, live);
    }
    for block in mailboxes.into_iter().filter_map(|mailbox| mailbox.into_inner().unwrap()) {
        block.check(usize::MAX);
        pool.release(block.range.start).unwrap();
    }
    pool.trim(0).unwrap();
    let stats = pool.stats().unwrap();
    assert!(stats.live_blocks == 0 && stats.peak_held <= pool.limit());
}

#[test]
fn threads_share_os_memory() {
    stress(&TestPool::new(&Options::default()), false);
}

#[test]
fn threads_share_a_limit() {
    stress(&TestPool::new(&Options { limit: Some(24 * MIB), ..Options::default() }), true);
}

#[test]
fn threads_share_a_device_that_commits_and_purges() {
    let device = Device::new(48 * MIB, |traits| (traits.commits, traits.purges) = (true, true));
    let pool = TestPool::on(device, Options::default());
    stress(&pool, true);
    assert_eq!(pool.held(), device.backed_bytes());
}
