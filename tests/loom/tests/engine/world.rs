//! A pool, the bytes of its blocks, and what must hold at the end of every model.

use crate::places::Places;
use loom::cell::UnsafeCell;
use loom::thread::{self, JoinHandle};
use pool_base::sync::{exit_thread, race};
use pool_base::{Address, KIB, Range};
use pool_engine::{Options, Pool, Scope, free_fast};
use pool_error::Result;
use pool_provider::registry;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// One slab, and one chunk.
pub const SLAB: usize = 64 * KIB;
/// The two classes that the models use, by how many blocks a slab has.
pub const EIGHTH: usize = 8 * KIB;
pub const TENTH: usize = 6 * KIB;
/// Divides both.
const PAGE: usize = 2 * KIB;
const TWINS: usize = 256;
const STACK_WORDS: usize = 32 * KIB;

pub struct World {
    pub pool: &'static Pool,
    /// Whether each page is in a live block. Loom reports two owners that the pool has not ordered.
    pages: Vec<(Address, UnsafeCell<bool>)>,
    /// Out of loom's sight, so that it orders nothing.
    live: RefCell<Vec<Range>>,
}

impl World {
    /// As `pool_malloc` does. `None` if even the last resort fails.
    pub fn allocate(&self, size: usize) -> Option<Range> {
        let slow = || self.pool.allocate(size, 1).inspect_err(|error| assert!(error.is_shortage()));
        self.claim(self.pool.allocate_fast(size).or_else(|| slow().ok()), size)
    }

    /// Only sweeps the current slab.
    pub fn sweep(&self, size: usize) -> Option<Range> {
        self.claim(self.pool.allocate_fast(size), size)
    }

    /// Only takes a batch of two from the current slab. Returns how many it got.
    pub fn take_pair(&self, size: usize) -> usize {
        let mut blocks = [Address(0); 2];
        let count = self.pool.allocate_run(size, &mut blocks);
        blocks[..count].iter().filter_map(|&block| self.claim(Some(block), size)).count()
    }

    /// Only searches this thread's slabs, and sets aside those that are full.
    pub fn search_ring(&self, size: usize) -> Option<Range> {
        self.claim(self.pool.allocate_from_ring(size), size)
    }

    /// Only takes a free block of any thread's.
    pub fn steal(&self, size: usize) -> Option<Range> {
        self.claim(self.pool.steal_block(size), size)
    }

    /// Allocates the whole of a new slab.
    pub fn fill(&self, size: usize) -> Vec<Range> {
        (0..SLAB / size).map(|_| self.allocate(size).unwrap()).collect()
    }

    pub fn free(&self, block: Range) {
        self.try_free(self.forget(block)).unwrap();
    }

    /// As `pool_free` does.
    pub fn try_free(&self, address: Address) -> Result<()> {
        // SAFETY: the pool outlives the model's threads.
        if unsafe { free_fast(self.pool, address) } { Ok(()) } else { self.pool.free(address) }
    }

    /// For a block that the caller is about to free.
    pub fn forget(&self, block: Range) -> Address {
        self.live.borrow_mut().retain(|&live| live != block);
        self.paint(block, false);
        block.start
    }

    /// The part of a trim that deals with slabs.
    pub fn collect(&self) {
        self.pool.collect(Scope::Trim);
    }

    /// Takes the bins off their slabs and recycles unused slabs, but keeps the chunks.
    pub fn trim(&self) {
        self.pool.trim(usize::MAX).unwrap();
    }

    pub fn give_all_back(&self) {
        self.pool.trim(0).unwrap();
    }

    pub fn is_set_aside(&self) -> bool {
        self.pool.slabs().iter().any(|slab| slab.is_full)
    }

    /// Has loom watch `work`, which joins the threads that it spawns.
    pub fn race<T>(&self, work: impl FnOnce() -> T) -> T {
        race::watch(TWINS, work)
    }

    pub fn spawn<T: 'static>(
        self: &Rc<Self>,
        work: impl FnOnce(&Self) -> T + 'static,
    ) -> Thread<T> {
        let world = self.clone();
        spawn(move || work(&world))
    }

    fn new(places: &[Address]) -> Self {
        let provider = registry::create(b"places", Ok(Places::new(places))).unwrap();
        let options =
            Options { provider: Some(provider), chunk_size: Some(SLAB), ..Options::default() };
        let pool = Pool::create(&options).unwrap();
        registry::destroy(provider).unwrap();
        let pages =
            places.iter().flat_map(|&place| (0..SLAB).step_by(PAGE).map(move |at| place + at));
        let pages = pages.map(|page| (page, UnsafeCell::new(false))).collect();
        Self { pool, pages, live: RefCell::default() }
    }

    fn claim(&self, start: Option<Address>, len: usize) -> Option<Range> {
        let block = Range { start: start?, len };
        self.paint(block, true);
        self.live.borrow_mut().push(block);
        Some(block)
    }

    fn paint(&self, block: Range, is_live: bool) {
        let pages = self.pages.iter().filter(|(page, _)| block.contains(*page));
        // SAFETY: loom checks it.
        let flipped =
            pages.filter(|(_, page)| page.with_mut(|it| unsafe { it.replace(is_live) }) != is_live);
        assert_eq!(flipped.count(), block.len.min(SLAB) / PAGE, "a block was handed out twice");
    }

    fn audit_and_destroy(&self) {
        let live = self.live.borrow().clone();
        let counted = self.pool.stats().unwrap().live_blocks;
        assert_eq!(counted, live.len(), "a free was lost, or took the wrong block");
        self.trim();
        for slab in self.pool.slabs() {
            assert!(!slab.is_unused, "a trim left an unused slab");
            assert!(!(slab.is_full && slab.has_free), "a block is stranded");
        }
        live.into_iter().for_each(|block| self.free(block));
        self.give_all_back();
        assert_eq!(self.pool.held(), 0);
        // SAFETY: the other threads have ended, and this was its last use.
        unsafe { Pool::destroy(self.pool.identity().handle, &mut None) }.unwrap();
    }
}

/// Only to get past the bounds of loom's builder.
struct Local<T>(T);

// SAFETY: loom runs all of a model's threads on its caller's.
unsafe impl<T> Send for Local<T> {}

pub struct Thread<T>(JoinHandle<Local<T>>);

impl<T> Thread<T> {
    pub fn join(self) -> T {
        self.0.join().unwrap().0
    }
}

/// The thread has a stack that the engine fits in, and gives up its slot when `work` is done.
fn spawn<T: 'static>(work: impl FnOnce() -> T + 'static) -> Thread<T> {
    let run = |Local(work): Local<Box<dyn FnOnce() -> T>>| (Local(work()), exit_thread()).0;
    let work = Local(Box::new(work) as _);
    Thread(thread::Builder::new().stack_size(STACK_WORDS).spawn(move || run(work)).unwrap())
}

/// Opens as many slots as a model can need, so that the first execution is like the others.
fn open_slots(count: usize) {
    if count > 0 {
        pool_error::thread::current().unwrap();
        spawn(move || open_slots(count - 1)).join();
    }
}

/// Checks `scenario` on a pool that has room for one slab at each of `places`.
///
/// `LOOM_MAX_PREEMPTIONS` overrides `preemptions`.
pub fn model(
    places: &'static [Address],
    preemptions: usize,
    scenario: impl Fn(&Rc<World>) + Copy + Send + Sync + 'static,
) {
    /// Pools share the page map and the thread registry, which a failed model leaves in disorder.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().expect("an earlier model has failed");
    loom::model(|| spawn(|| open_slots(3)).join());

    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 100_000;
    let executions = Arc::new(AtomicUsize::new(0));
    let counter = executions.clone();
    builder.check(move || {
        counter.fetch_add(1, Relaxed);
        let owner = spawn(move || {
            let world = Rc::new(World::new(places));
            scenario(&world);
            world.audit_and_destroy();
        });
        owner.join();
    });
    println!("{executions:?} executions");
    assert!(executions.load(Relaxed) > 1, "nothing raced");
}
