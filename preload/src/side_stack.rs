//! A stack for reading debug information, which takes more than a small thread or coroutine has.

use crate::base::{Address, MIB};
use crate::error::panic;
use crate::sys::memory;
use libc::ucontext_t;
use std::panic::{AssertUnwindSafe, catch_unwind};

const SIZE: usize = 2 * MIB;

/// At the top of the mapping, since contexts are large too.
#[repr(C)]
struct Switch<'a> {
    caller: ucontext_t,
    side: ucontext_t,
    work: &'a dyn Fn(),
}

/// Runs `work` on a stack of its own, or returns `None` if there is no memory for one.
pub fn run(work: &dyn Fn()) -> Option<()> {
    let stack = Address(memory::map(SIZE).ok()?);
    let room = SIZE - size_of::<Switch<'_>>();
    let switch = (stack + room).pointer::<Switch<'_>>();
    // SAFETY: the mapping is this call's alone, and `start` has returned before it is unmapped.
    // `makecontext` calls a function with as many ints as it is told.
    unsafe {
        let (caller, side) = (&raw mut (*switch).caller, &raw mut (*switch).side);
        (&raw mut (*switch).work).write(work);
        libc::getcontext(side);
        (*side).uc_link = caller;
        (*side).uc_stack = libc::stack_t { ss_sp: stack.pointer(), ss_flags: 0, ss_size: room };
        // A collector's handler would take this stack for the thread's.
        libc::sigfillset(&raw mut (*side).uc_sigmask);
        let start = std::mem::transmute::<unsafe extern "C" fn(u32, u32), extern "C" fn()>(start);
        let address = Address::of(switch).0 as u64;
        libc::makecontext(side, start, 2, (address >> 32) as u32, address as u32);
        let has_run = libc::swapcontext(caller, side) == 0;
        let _ = memory::unmap(stack.0, SIZE);
        has_run.then_some(())
    }
}

unsafe extern "C" fn start(high: u32, low: u32) {
    let switch = Address((u64::from(high) << 32 | u64::from(low)) as usize).pointer::<Switch<'_>>();
    // SAFETY: `run` wrote it, and is waiting.
    let work = unsafe { (*switch).work };
    drop(catch_unwind(AssertUnwindSafe(work)).map_err(panic::caught));
}
