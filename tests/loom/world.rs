//! A pool, the bytes of its blocks, and what must hold at the end of every model.

use crate::base::{Address, KIB, Ref};
use crate::pool::Pool;
use crate::pool::bin::Bin;
use crate::pool::class::{Class, HALVES, UNIT};
use crate::pool::collect::Reach;
use crate::pool::ring::Ring;
use crate::pool::slab::Slab;
use crate::{shadow, thread};
use loom::cell::UnsafeCell;
use loom::thread::JoinHandle;
use real_std::cell::RefCell;
use real_std::rc::Rc;
use real_std::sync::Arc;
use real_std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub const HERE: Address = Address(UNIT);
/// These have the same front entry as `HERE`. Only the second has one in the overflow table.
pub const ALIAS: Address = Address(UNIT + (16 << 30));
pub const SPILLED: Address = Address(UNIT + (32 << 30));
const PAGE: usize = 4 * KIB;

#[derive(Clone, Copy, PartialEq)]
pub struct Block {
    pub start: Address,
    size: usize,
}

pub struct World {
    pub pool: Pool,
    /// Whether each page is in a live block. Loom reports two owners that the pool has not ordered.
    pages: Vec<(Address, UnsafeCell<bool>)>,
    /// Out of loom's sight, so that it orders nothing.
    live: RefCell<Vec<Block>>,
}

impl World {
    pub fn allocate(&self, class: Class) -> Option<Block> {
        let block = Block { start: self.pool.allocate(class)?, size: class.size() };
        self.claim(block);
        Some(block)
    }

    /// Allocates the whole of a new slab.
    pub fn fill<const BLOCKS: usize>(&self, class: Class) -> [Block; BLOCKS] {
        assert_eq!(BLOCKS, class.blocks_per_slab());
        std::array::from_fn(|_| self.allocate(class).unwrap())
    }

    /// The last resort of an allocation: a block of any thread's `HALVES`.
    pub fn steal(&self) -> Option<Block> {
        let mut caches = self.pool.caches.iter();
        let start = caches.find_map(|cache| cache.rings.lock()[HALVES.index()]?.steal())?;
        let block = Block { start, size: HALVES.size() };
        self.claim(block);
        Some(block)
    }

    pub fn free(&self, block: Block) {
        assert!(self.pool.free(self.forget(block)), "a live block's free was refused");
    }

    /// For a block that the caller is about to free.
    pub fn forget(&self, block: Block) -> Address {
        self.live.borrow_mut().retain(|&live| live != block);
        self.paint(block, false);
        block.start
    }

    pub fn trim(&self) {
        self.pool.sweep_up(Reach::Trim);
    }

    pub fn first_slab(&self) -> Ref<Slab> {
        self.pool.arena.lock().slabs().next().unwrap()
    }

    /// Runs `work` on this thread's ring and bin of `HALVES`.
    pub fn with_ring<T>(&self, work: impl FnOnce(&Ring, &Bin) -> T) -> T {
        let cache = self.pool.caches.own().unwrap();
        let rings = cache.rings.lock();
        work(&rings[HALVES.index()].unwrap(), cache.bin(HALVES))
    }

    /// The thread gives up its slot when `work` is done.
    pub fn spawn<T: 'static>(
        self: &Rc<Self>,
        work: impl FnOnce(&Self) -> T + 'static,
    ) -> JoinHandle<T> {
        let world = self.clone();
        loom::thread::spawn(move || {
            let result = work(&world);
            thread::exit();
            result
        })
    }

    fn claim(&self, block: Block) {
        self.paint(block, true);
        self.live.borrow_mut().push(block);
    }

    fn paint(&self, block: Block, is_live: bool) {
        let inside = |page: Address| (block.start..block.start + block.size).contains(&page);
        let pages = self.pages.iter().filter(|(page, _)| inside(*page));
        // SAFETY: loom checks it.
        let flipped =
            pages.filter(|(_, page)| page.with_mut(|it| unsafe { it.replace(is_live) }) != is_live);
        assert_eq!(flipped.count(), block.size / PAGE, "a block was handed out twice");
    }

    fn audit(&self) {
        let live = self.live.borrow().clone();
        let counted: usize = self.pool.arena.lock().slabs().map(|slab| slab.live_blocks()).sum();
        assert_eq!(counted, live.len(), "a free was lost, or took the wrong block");
        self.trim();
        for slab in self.pool.arena.lock().slabs() {
            assert!(slab.live_blocks() > 0, "a trim left an unused slab");
            assert!(!slab.parked.get() || slab.first_free().is_none(), "a block is stranded");
        }
        live.into_iter().for_each(|block| self.free(block));
        self.trim();
        assert_eq!(self.pool.arena.lock().slabs().count(), 0);
    }
}

/// Checks `race`, which joins its threads, on a pool with room for a slab at each of `places`.
///
/// `LOOM_MAX_PREEMPTIONS` overrides `preemptions`.
pub fn model(
    places: &'static [Address],
    preemptions: usize,
    race: impl Fn(&Rc<World>) + Send + Sync + 'static,
) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 10_000;
    let executions = Arc::new(AtomicUsize::new(0));
    let counter = executions.clone();
    builder.check(move || {
        counter.fetch_add(1, Relaxed);
        shadow::begin_execution();
        // Making it later would order the thread that did so before the others.
        drop(thread::registry());
        let pages =
            places.iter().flat_map(|&place| (0..UNIT).step_by(PAGE).map(move |at| place + at));
        let world = Rc::new(World {
            pool: Pool::new(places),
            pages: pages.map(|page| (page, UnsafeCell::new(false))).collect(),
            live: RefCell::default(),
        });
        race(&world);
        world.audit();
    });
    println!("{executions:?} executions");
    assert!(executions.load(Relaxed) > 1, "nothing raced");
}
