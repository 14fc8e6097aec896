//! Gives each thread a slot, and an exited thread's slot to the next new one.
//!
//! A slot's caches in every pool pass with it, so a thread's exit touches no pool.

use crate::Record;
use once_cell::unsync::OnceCell;
use pool_base::sys::heartbeat::Heartbeat;
use pool_base::sys::lock::{Guard, Lock, Rank, RawLock};
use pool_base::sys::process::ExitHook;
use pool_base::sys::tls;
use pool_base::{Address, List, ListLinks, Listed, Order, Ref, Tree, TreeLinks, library_heap};
use std::cell::{Cell, RefCell};
use std::ffi::c_void;

/// Slots below this are served by the inlined fast path. Slot 0 is nobody's.
pub const FAST_SLOTS: usize = 128;
/// How many threads a new one checks for having died unnoticed. Above 1, the dead cannot pile up.
const HEARTBEATS_TO_CHECK: usize = 4;

const FIRST_ROUND: usize = 1;
const SECOND_ROUND: usize = 2;

/// Never freed. The registry's lock guards all but `errors`, which is the occupant's.
pub struct Thread {
    pub slot: usize,
    occupied: Cell<bool>,
    heartbeat: Heartbeat,
    among_occupied: ListLinks<Self>,
    among_vacant: TreeLinks<Self>,
    pub errors: RefCell<Record>,
}

impl Listed for Thread {
    fn links(&self) -> &ListLinks<Self> {
        &self.among_occupied
    }
}

impl Order for Thread {
    type Member = Self;
    type Key = usize;
    fn links(thread: &Self) -> &TreeLinks<Self> {
        &thread.among_vacant
    }
    fn key(thread: &Self) -> usize {
        thread.slot
    }
}

pub struct Registry {
    occupied: List<Thread>,
    vacant: Tree<Thread>,
    last_slot: usize,
    exit_hook: OnceCell<ExitHook>,
}

static REGISTRY: Lock<Registry> = Lock::new(
    Rank::Threads,
    Registry {
        occupied: List::new(),
        vacant: Tree::new(),
        last_slot: 0,
        exit_hook: OnceCell::new(),
    },
);

/// While this is held, no slot changes hands.
pub fn registry() -> Guard<'static, Registry> {
    REGISTRY.lock()
}

pub fn raw_lock() -> &'static RawLock {
    REGISTRY.raw()
}

/// This thread's record, if it has needed one before.
#[inline]
pub fn existing() -> Option<Ref<Thread>> {
    // SAFETY: the word is 0 or a record, and records are never freed.
    unsafe { Ref::from_ptr(Address(tls::THREAD.get()).pointer()) }
}

/// This thread's record, or `None` if there is no memory for one.
#[inline]
pub fn current() -> Option<Ref<Thread>> {
    existing().or_else(enrol)
}

#[cold]
fn enrol() -> Option<Ref<Thread>> {
    let thread = registry().admit()?;
    call_at_exit(FIRST_ROUND);
    Some(thread)
}

/// If the process has no pthread key left, heartbeats alone reclaim slots.
fn call_at_exit(round: usize) {
    let hook = registry().exit_hook.get_or_try_init(|| ExitHook::new(on_exit)).copied();
    if let Ok(hook) = hook {
        hook.arm(round);
    }
}

impl Registry {
    /// Whether no thread has this slot, so that its caches are the lock holder's to change.
    pub fn is_vacant(&self, thread: Ref<Thread>) -> bool {
        // SAFETY: an occupied slot's heartbeat is running, and only changes under this lock.
        if thread.occupied.get() && unsafe { thread.heartbeat.has_died() } {
            self.vacate(thread);
        }
        !thread.occupied.get()
    }

    fn admit(&mut self) -> Option<Ref<Thread>> {
        // A thread that first called in its last round of destructors never reached `on_exit`.
        for _ in 0..HEARTBEATS_TO_CHECK {
            self.occupied.rotate().map(|thread| self.is_vacant(thread));
        }
        let thread = match self.vacant.first() {
            Some(thread) => {
                self.vacant.remove(thread);
                thread.errors.borrow_mut().clear();
                thread
            }
            None => self.open_slot()?,
        };
        thread.occupied.set(true);
        self.occupied.push_back(thread);
        // SAFETY: a vacant slot's heartbeat is stopped, and this is under the lock.
        unsafe { thread.heartbeat.start() };
        tls::THREAD.set(thread.address().0);
        tls::FAST_SLOT.set(if thread.slot < FAST_SLOTS { thread.slot } else { 0 });
        Some(thread)
    }

    fn open_slot(&mut self) -> Option<Ref<Thread>> {
        let thread = library_heap::put(Thread {
            slot: self.last_slot + 1,
            occupied: Cell::new(false),
            heartbeat: Heartbeat::new(),
            among_occupied: ListLinks::new(),
            among_vacant: TreeLinks::new(),
            errors: RefCell::new(Record::new()),
        });
        thread.inspect(|thread| self.last_slot = thread.slot).ok()
    }

    fn vacate(&self, thread: Ref<Thread>) {
        thread.occupied.set(false);
        self.occupied.remove(thread);
        self.vacant.insert(thread);
    }
}

extern "C" fn on_exit(round: *mut c_void) {
    let Some(thread) = existing() else { return };
    if round.addr() == FIRST_ROUND {
        // The host's destructors may still want this thread's last error.
        return call_at_exit(SECOND_ROUND);
    }
    let registry = registry();
    tls::THREAD.set(0);
    tls::FAST_SLOT.set(0);
    // SAFETY: this thread started it in `admit`.
    unsafe { thread.heartbeat.stop() };
    registry.vacate(thread);
}
