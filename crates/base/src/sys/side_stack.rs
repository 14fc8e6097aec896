//! A stack for what takes more than a small thread or coroutine has: reading symbols, and
//! loading a driver. A small thread also gets one for the host's code, whose needs are unknown.
//!
//! `swapcontext` would do, but AddressSanitizer prints a warning at its first use.

use super::checkers::{Request, ask_valgrind};
use super::{memory, process, tls};
use nix::errno::Errno;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub const SIZE: usize = 2 << 20;
/// Whole pages on any machine.
const GUARD: usize = 64 << 10;
/// A thread that has less than this left, when it first matters, is small.
const ENOUGH: usize = 48 << 10;
const ROOMY: usize = 1;
const SMALL: usize = 2;

/// A stack that nobody is on, or 0. A small thread needs one at every call to a driver.
static SPARE: AtomicUsize = AtomicUsize::new(0);

/// Runs `work` on a stack of its own, or returns `None` if there is no memory for one.
pub fn run<T>(work: &mut dyn FnMut() -> T) -> Option<T> {
    // A collector's handler would take this stack for the thread's.
    process::with_signals_blocked(|| match tls::ON_SIDE_STACK.is_raised() {
        true => Some(work()),
        false => Some(Stack::map()?.run(work)),
    })
}

/// Runs `work`, on a stack of its own if this thread's is small and there is memory for one.
/// Signals stay as they are, since it may wait or start threads.
#[inline(always)]
pub fn run_with_room<T>(work: impl FnOnce() -> T) -> T {
    if tls::STACK_ROOM.get() == ROOMY {
        return work();
    }
    let (mut work, mut done) = (Some(work), None);
    run_if_maybe_small(&mut || done = work.take().map(|work| work()));
    done.expect("the work has run")
}

#[cold]
fn run_if_maybe_small(work: &mut dyn FnMut()) {
    if tls::ON_SIDE_STACK.is_raised() {
        return work();
    }
    if tls::STACK_ROOM.get() == 0 {
        tls::STACK_ROOM.set(if is_guard_near() { SMALL } else { ROOMY });
    }
    match (tls::STACK_ROOM.get() == SMALL).then(Stack::spare_or_new).flatten() {
        Some(mut stack) => {
            stack.run(work);
            stack.keep_as_spare();
        }
        None => work(),
    }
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
    let has_guard = !cfg!(any(loom, miri)) && top <= unsafe { libc::pthread_self() } as usize;
    // Before Linux 5.14, any range is refused.
    let is_near = has_guard && is_refused(top - len, len) && !is_refused(top, page);
    Errno::set_raw(errno);
    is_near
}

/// A mapping of a guard, and a stack above it.
struct Stack(usize);

impl Stack {
    fn map() -> Option<Self> {
        let stack = Self(memory::map(GUARD + SIZE).ok()?);
        // SAFETY: the start of a new mapping.
        unsafe { memory::forbid(stack.0, GUARD) }.ok().map(|()| stack)
    }

    fn spare_or_new() -> Option<Self> {
        Some(SPARE.swap(0, Acquire)).filter(|&spare| spare != 0).map(Self).or_else(Self::map)
    }

    fn keep_as_spare(self) {
        if SPARE.compare_exchange(0, self.0, Release, Relaxed).is_ok() {
            std::mem::forget(self);
        }
    }

    fn run<T>(&mut self, work: &mut dyn FnMut() -> T) -> T {
        // SAFETY: the stack is borrowed mutably.
        unsafe { run_on(self.0 + GUARD, work) }.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: it is this one's own, and nobody is on it.
        let _ = unsafe { memory::unmap(self.0, GUARD + SIZE) };
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The start and permissions of the mapping that holds `address`.
    fn mapping_of(address: usize) -> Option<(usize, String)> {
        std::fs::read_to_string("/proc/self/maps").unwrap().lines().find_map(|line| {
            let mut fields = line.split(['-', ' ']);
            let mut bound = || usize::from_str_radix(fields.next().unwrap(), 16).unwrap();
            let range = bound()..bound();
            let permissions = line.split(' ').nth(1)?.to_owned();
            range.contains(&address).then_some((range.start, permissions))
        })
    }

    #[test]
    #[cfg_attr(miri, ignore = "Miri cannot change stacks")]
    fn it_ends_in_a_guard() {
        let mut check = || {
            let local = 0u8;
            let here = (&raw const local).addr();
            let (bottom, _) = mapping_of(here).unwrap();
            assert!((SIZE - GUARD..SIZE).contains(&(here - bottom)));
            for below in [1, GUARD] {
                assert_eq!(mapping_of(bottom - below).unwrap().1, "---p");
            }
        };
        run(&mut check).unwrap();
    }
}
