//! Many threads that free each other's blocks, while others trim, misbehave, exit and start.

use super::TestPool;
use super::device::Device;
use super::model::Marked;
use super::script::size;
use crate::Options;
use pool_base::{MIB, Range};
use pool_error::Code;
use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use std::sync::Mutex;
use std::thread;
use test_support::{scaled, seeded};

const THREADS: usize = scaled(12, 3);
const GENERATIONS: usize = scaled(4, 2);
/// For each thread.
const STEPS: usize = scaled(12_000, 12);
const MAILBOXES: usize = scaled(8192, 4);

#[derive(Clone, Copy, Debug)]
struct Step {
    mailbox: usize,
    mark: u8,
    frees_inside: bool,
    grows_the_old: bool,
    trims: bool,
}

/// Steps of one size, which fill slabs so that they leave the sweep and come back.
fn run() -> impl Strategy<Value = (usize, Vec<Step>)> {
    size().prop_flat_map(|size| {
        let size = size.below(scaled(19, 15));
        let one_in = |full, under_miri| weighted(1.0 / scaled(full, under_miri) as f64);
        let step = (0..MAILBOXES, any::<u8>(), one_in(64, 8), one_in(16, 4), one_in(2000, 12))
            .prop_map(|(mailbox, mark, frees_inside, grows_the_old, trims)| Step {
                mailbox,
                mark,
                frees_inside,
                grows_the_old,
                trims,
            });
        (Just(size), vec(step, 1..=(MIB / (size + 1)).min(scaled(300, 12))))
    })
}

/// A failure depends on timing, so there is no shrinking of these.
fn steps(runner: &mut TestRunner) -> Vec<(usize, Step)> {
    let runs = std::iter::repeat_with(|| run().new_tree(runner).unwrap().current());
    let steps = runs.flat_map(|(size, steps)| steps.into_iter().map(move |step| (size, step)));
    steps.take(STEPS).collect()
}

/// Puts new blocks in mailboxes, and frees what was there, whoever made it.
fn exchange(
    pool: &TestPool,
    mailboxes: &[Mutex<Option<Marked>>],
    steps: Vec<(usize, Step)>,
    may_run_out: bool,
) {
    for (size, step) in steps {
        let new = pool
            .malloc(size)
            .inspect_err(|error| assert!(may_run_out && error.is_shortage(), "{error}"))
            .ok();
        let new = new.map(|start| Marked::write(Range { start, len: size }, step.mark));
        if let Some(block) = new.filter(|block| block.range.len > 1 && step.frees_inside) {
            assert_eq!(
                pool.release(block.range.start + 1).unwrap_err().code(),
                Code::InvalidPointer
            );
        }
        let old = std::mem::replace(&mut *mailboxes[step.mailbox].lock().unwrap(), new);
        if let Some(mut old) = old {
            if step.grows_the_old
                && let Ok(start) = pool.realloc(old.range.start, 2 * old.range.len)
            {
                old.range.start = start;
            }
            old.check(usize::MAX);
            pool.release(old.range.start).unwrap();
        }
        if step.trims {
            pool.trim(0).unwrap();
        }
    }
}

fn stress(pool: &TestPool, may_run_out: bool) {
    let mailboxes: Vec<_> = (0..MAILBOXES).map(|_| Mutex::new(None)).collect();
    let mut runner = TestRunner::new(seeded(1));
    for _ in 0..GENERATIONS * runner.config().cases as usize {
        let scripts = [(); THREADS].map(|()| steps(&mut runner));
        thread::scope(|scope| {
            let mailboxes = &mailboxes;
            let start = |steps| scope.spawn(move || exchange(pool, mailboxes, steps, may_run_out));
            // Unlike the end of the scope, joining waits for the threads' destructors.
            scripts.map(start).into_iter().for_each(|thread| thread.join().unwrap());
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
    let pool = TestPool::on(device.clone(), Options::default());
    stress(&pool, true);
    assert_eq!(pool.held(), device.backed_bytes());
}
