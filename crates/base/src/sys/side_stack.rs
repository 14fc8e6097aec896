//! A stack for what takes more than a small thread or coroutine has: reading symbols, loading a
//! driver, and passing through pools that are nested without bound.
//!
//! `swapcontext` would do, but AddressSanitizer prints a warning at its first use.

use super::checkers::{Request, ask_valgrind};
use super::{memory, process, tls};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

pub const SIZE: usize = 2 << 20;
/// Whole pages on any machine.
const GUARD: usize = 64 << 10;

/// Runs `work` on a stack of its own, or returns `None` if there is no memory for one.
pub fn run<T>(work: &mut dyn FnMut() -> T) -> Option<T> {
    // A collector's handler would take this stack for the thread's.
    process::with_signals_blocked(|| match tls::ON_SIDE_STACK.is_raised() {
        true => Some(work()),
        false => run_on_new(work),
    })
}

fn run_on_new<T>(work: &mut dyn FnMut() -> T) -> Option<T> {
    let guard = memory::map(GUARD + SIZE).ok()?;
    // SAFETY: the mapping is this call's alone, and is unmapped only once the work has returned.
    let outcome = unsafe {
        let outcome = memory::forbid(guard, GUARD).map(|()| run_on(guard + GUARD, work));
        let _ = memory::unmap(guard, GUARD + SIZE);
        outcome
    };
    Some(outcome.ok()?.unwrap_or_else(|panic| resume_unwind(panic)))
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
