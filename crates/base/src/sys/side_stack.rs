//! A stack for work that takes more than a small thread or coroutine has.
//!
//! `swapcontext` would do, but AddressSanitizer prints a warning at its first use.

use super::checkers::{Request, ask_valgrind};
use super::{clock, memory, process, tls};
use nix::errno::Errno;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

pub const SIZE: usize = 2 << 20;
/// Growing a pool takes 13 KiB, and 12 more for each pool that it is within.
const ENOUGH: usize = 48 << 10;
const ROOMY: usize = 1;
const CRAMPED: usize = 2;

/// Naps, about a second in all, to wait for a stack when none can be mapped. Its user may be blocked.
const PATIENCE: usize = 10_000;

/// For small threads, which need one at every slow call, and when there are no addresses left.
static mut KEPT: [u128; SIZE / size_of::<u128>()] = [0; _];
static IS_KEPT_IN_USE: AtomicBool = AtomicBool::new(false);

/// Runs `work` on a stack of its own, or returns `None` if there is no memory for one.
pub fn run<T>(work: &mut dyn FnMut() -> T) -> Option<T> {
    // A collector's handler would take this stack for the thread's.
    process::with_signals_blocked(|| match tls::ON_SIDE_STACK.is_raised() {
        true => Some(work()),
        false => run_on_new(work),
    })
}

/// Whether this thread may have too little stack for a call. Once it is known not to, one load.
#[inline(always)]
pub fn may_be_cramped() -> bool {
    tls::STACK_ROOM.get() != ROOMY
}

/// Runs `work` on a side stack if this thread's is small and there is memory for one. Signals
/// stay as they are, since it may wait or call the host.
#[cold]
#[inline(never)]
pub fn run_with_room<T>(work: &mut dyn FnMut() -> T) -> T {
    if tls::STACK_ROOM.get() == 0 {
        tls::STACK_ROOM.set(if is_guard_near() { CRAMPED } else { ROOMY });
    }
    if !may_be_cramped() || tls::ON_SIDE_STACK.is_raised() {
        return work();
    }
    for _ in 0..PATIENCE {
        if !IS_KEPT_IN_USE.swap(true, Acquire) {
            // SAFETY: the flag makes it this call's alone.
            let outcome = unsafe { run_on((&raw mut KEPT).expose_provenance(), work) };
            IS_KEPT_IN_USE.store(false, Release);
            return outcome.unwrap_or_else(|panic| resume_unwind(panic));
        }
        if let Some(done) = run_on_new(work) {
            return done;
        }
        clock::nap();
    }
    work()
}

fn run_on_new<T>(work: &mut dyn FnMut() -> T) -> Option<T> {
    let bottom = memory::map(SIZE).ok()?;
    // SAFETY: the mapping is this call's alone.
    let outcome = unsafe { run_on(bottom, work) };
    // SAFETY: mapped above, and the work has returned.
    let _ = unsafe { memory::unmap(bottom, SIZE) };
    Some(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
}

/// `pthread_getattr_np` would know, but it calls malloc under a lock, and malloc may be a pool.
fn is_guard_near() -> bool {
    let (page, errno) = (memory::page_size(), Errno::last_raw());
    let top = (&raw const page).addr() & !(page - 1);
    let is_refused = |start: usize, len: usize| {
        // SAFETY: it changes no byte.
        unsafe { libc::madvise(start as *mut _, len, libc::MADV_POPULATE_READ) != 0 }
    };
    let len = ENOUGH.next_multiple_of(page);
    // The main stack grows. Any other is below its thread's descriptor, even after a fork.
    // SAFETY: it has no conditions.
    let is_main = top > unsafe { libc::pthread_self() } as usize;
    // Before Linux 5.14, any range is refused.
    let is_near = !is_main && is_refused(top - len, len) && !is_refused(top, page);
    Errno::set_raw(errno);
    is_near
}

/// # Safety
/// `SIZE` bytes from `bottom` are mapped, and nothing else uses them.
unsafe fn run_on<T>(bottom: usize, work: &mut dyn FnMut() -> T) -> std::thread::Result<T> {
    extern "C" fn start(job: &mut &mut dyn FnMut()) {
        job();
    }
    let (mut outcome, _inside) = (None, tls::ON_SIDE_STACK.raise());
    let mut job = || outcome = Some(catch_unwind(AssertUnwindSafe(&mut *work)));
    let known_as = ask_valgrind(Request::RegisterStack, [bottom, bottom + SIZE - 1, 0]);
    // SAFETY: the caller's promise, and the job does not unwind.
    unsafe { call_on(&mut (&mut job as &mut dyn FnMut()), start, bottom + SIZE - 64) };
    ask_valgrind(Request::ForgetStack, [known_as, 0, 0]);
    outcome.expect("the job has run")
}

/// Keeps the old stack in the frame pointer, so that a backtrace passes through.
#[unsafe(naked)]
unsafe extern "C" fn call_on(
    job: &mut &mut dyn FnMut(),
    start: extern "C" fn(&mut &mut dyn FnMut()),
    top: usize,
) {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rdx",
        "call rsi",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-16]!",
        "mov x29, sp",
        ".cfi_def_cfa x29, 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov sp, x2",
        "blr x1",
        "mov sp, x29",
        "ldp x29, x30, [sp], #16",
        ".cfi_def_cfa sp, 0",
        "ret",
        ".cfi_endproc",
    );
}
