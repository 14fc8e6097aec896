//! The thread that gives memory back while nobody calls.
//!
//! It starts when the process's pools have had much freed in one period, visits those pools once a
//! period, and ends when that has stopped. It visits only pools that have the kernel's memory.

use super::{Pool, contain_panic};
use crate::cache::Scope;
use crate::map::chunks;
use crate::policy::{
    DECAY_PERIOD_MS, IDLE_ALLOWED, LOOSE_FOR_A_THREAD, QUIET_PERIODS, RECOUNTED_BELOW,
};
use pool_base::Address;
use pool_base::sys::lock::{Lock, Rank, RawLock};
use pool_base::sys::{background, clock, side_stack};
use pool_error::Trace;
use std::panic::catch_unwind;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::time::Duration;

static IS_ALLOWED: AtomicBool = AtomicBool::new(false);
/// Either a thread that adds to the sum sees that this one has ended, or this one sees the sum.
static IS_RUNNING: AtomicBool = AtomicBool::new(false);
/// The sum of every pool's `loose`.
static LOOSE: AtomicUsize = AtomicUsize::new(0);
/// Held during a visit, so that no fork leaves memory in the provider's hands for good.
static VISITING: Lock<()> = Lock::new(Rank::Background, ());

const OPEN: u8 = 0;
const VISITED: u8 = 1;
const BARRED: u8 = 2;

/// A pool's dealings with the thread.
pub struct Attendance {
    is_attended: bool,
    wants_visits: AtomicBool,
    /// Becomes `VISITED` only under the chunk map's lock. Opening it releases the pool.
    door: AtomicU8,
    /// What it has had freed in this period.
    loose: AtomicUsize,
}

/// Keeps the thread out of a pool, or is the thread's stay in one.
pub struct Shut<'a>(&'a AtomicU8);

impl Drop for Shut<'_> {
    fn drop(&mut self) {
        self.0.store(OPEN, Release);
    }
}

impl Attendance {
    pub fn new(is_attended: bool) -> Self {
        let (wants_visits, door) = (AtomicBool::new(false), AtomicU8::new(OPEN));
        Self { is_attended, wants_visits, door, loose: AtomicUsize::new(0) }
    }

    pub fn is_attended(&self) -> bool {
        self.is_attended
    }

    /// If not, that lasts while the chunk map is locked.
    pub fn is_visited(&self) -> bool {
        self.door.load(Acquire) == VISITED
    }

    /// Waits for a visit to end, and keeps the next from starting.
    pub fn bar(&self) -> Shut<'_> {
        while self.door.compare_exchange(OPEN, BARRED, Acquire, Relaxed) == Err(VISITED) {
            clock::nap();
        }
        Shut(&self.door)
    }

    /// In the child of a fork that could not wait for a visit to end.
    pub fn forget_visit(&self) {
        let _ = self.door.compare_exchange(VISITED, OPEN, Relaxed, Relaxed);
    }

    pub fn forget_loose(&self) {
        if self.loose.load(Relaxed) > 0 {
            LOOSE.fetch_sub(self.loose.swap(0, Acquire), SeqCst);
        }
    }
}

/// One that is running ends within a period.
pub fn allow_background_thread(is_allowed: bool) {
    IS_ALLOWED.store(is_allowed, Relaxed);
}

pub fn is_background_thread_allowed() -> bool {
    IS_ALLOWED.load(Relaxed)
}

pub(super) fn raw_lock() -> &'static RawLock {
    VISITING.raw()
}

/// The child of a fork has no such thread, until it has frees of its own to tell of.
pub(super) fn note_fork() {
    IS_RUNNING.store(false, SeqCst);
}

fn is_wanted() -> bool {
    IS_ALLOWED.load(Relaxed) && LOOSE.load(SeqCst) >= LOOSE_FOR_A_THREAD
}

impl Pool {
    /// Hears that `bytes` more could go back. With no lock held.
    #[cold]
    #[inline(never)]
    pub(super) fn tell_of_loose(&self, bytes: usize) {
        let attendance = &self.upkeep.attendance;
        if !attendance.is_attended {
            return;
        }
        attendance.wants_visits.store(true, Relaxed);
        // In this order, the sum is never less than its parts.
        LOOSE.fetch_add(bytes, SeqCst);
        attendance.loose.fetch_add(bytes, Release);
        if is_wanted() && !IS_RUNNING.load(Relaxed) {
            self.recount_loose();
        }
        if is_wanted() && !IS_RUNNING.swap(true, SeqCst) && !side_stack::run_with_room(start) {
            IS_RUNNING.store(false, SeqCst);
        }
        if IS_RUNNING.load(Relaxed) {
            self.leave_decay_to_the_thread();
        }
    }

    /// Samples err high, most of all in a small pool that frees the same blocks again and again.
    #[inline(never)]
    fn recount_loose(&self) {
        let (caches, extents) = (&self.blocks.caches, &self.blocks.extents);
        let used = extents.totals().used;
        if used < RECOUNTED_BELOW {
            let in_racks: usize = caches.doors().map(|door| door.contents().idle).sum();
            let mut free = extents.footprint().saturating_sub(used) + in_racks;
            caches.each_slab(|slab| free += slab.free_bytes());
            let told = self.upkeep.attendance.loose.fetch_min(free, Acquire);
            LOOSE.fetch_sub(told.saturating_sub(free), SeqCst);
        }
    }

    /// Or periods would be cut short, and memory that is in use would look idle.
    fn leave_decay_to_the_thread(&self) {
        self.upkeep.next_decay_ms.store(clock::now_ms() + 2 * DECAY_PERIOD_MS, Relaxed);
    }

    fn receive_visit(&self, is_last: bool) {
        self.upkeep.attendance.wants_visits.store(!is_last, Relaxed);
        self.upkeep.attendance.forget_loose();
        if self.check_usable().is_ok() {
            self.leave_decay_to_the_thread();
            let decayed = self.decay(Scope::Background, if is_last { 0 } else { IDLE_ALLOWED });
            decayed.unwrap_or_else(|error| self.health().keep_unreported(&error));
        }
    }
}

/// Returns whether it did. If not, the next to tell of frees tries again.
#[inline(never)]
fn start() -> bool {
    let (mut callers, loader) = (Trace::EMPTY, background::loader());
    callers.unwind(Address::of(&raw const loader));
    !callers.frames().iter().any(|&frame| loader.contains(Address(frame)))
        && background::spawn(run).is_ok()
}

fn run() {
    loop {
        let mut quiet = 0;
        while quiet < QUIET_PERIODS && IS_ALLOWED.load(Relaxed) {
            clock::sleep(Duration::from_millis(DECAY_PERIOD_MS));
            quiet = if is_wanted() { 0 } else { quiet + 1 };
            let mut from = Some(Address(0));
            while let Some(handle) = from.filter(|_| IS_ALLOWED.load(Relaxed)) {
                let visit = || visit_first_from(handle, quiet == QUIET_PERIODS);
                from = catch_unwind(visit).map_err(contain_panic).ok().flatten().map(|it| it + 1);
            }
        }
        IS_RUNNING.store(false, SeqCst);
        if !is_wanted() || IS_RUNNING.swap(true, SeqCst) {
            return;
        }
    }
}

/// Returns the handle of the pool that it has visited.
fn visit_first_from(handle: Address, is_last: bool) -> Option<Address> {
    let (_no_fork, map) = (VISITING.lock(), chunks::lock());
    let enters = |pool: &&Pool| {
        let Attendance { wants_visits, loose, door, .. } = &pool.upkeep.attendance;
        (wants_visits.load(Relaxed) || loose.load(Relaxed) > 0)
            && door.compare_exchange(OPEN, VISITED, Acquire, Relaxed).is_ok()
    };
    let handle = Pool::all_from(&map, handle).find(enters)?.identity().handle;
    drop(map);
    // SAFETY: a pool is not destroyed during a visit.
    let pool = unsafe { &*handle.pointer::<Pool>() };
    let _stay = Shut(&pool.upkeep.attendance.door);
    pool.receive_visit(is_last);
    Some(handle)
}
