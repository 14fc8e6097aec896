//! What happens at load, at a fork and at exit.

use crate::boundary::guard;
use crate::error::{Argument, panic};
use crate::pool::fork;
use crate::sys::process;
use crate::thread::report;
use crate::{environ, heaps, operators, statistics};
use std::ffi::{c_char, c_int};

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: unsafe extern "C" fn(c_int, *mut *mut c_char, environ::List) = at_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;

unsafe extern "C" {
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn _IO_list_resetlock();
}

/// Runs before every other constructor, the C library's too.
unsafe extern "C" fn at_load(_: c_int, _: *mut *mut c_char, environment: environ::List) {
    // SAFETY: the loader passes the process's environment.
    unsafe { environ::adopt(environment) };
    panic::install_hook();
    guard("libpool_malloc.so", [Argument::None; 2], || {
        fork::install_handlers();
        process::on_fork(before_fork, in_parent, in_child);
        report::read_backtrace_switch();
        heaps::current()?;
        operators::look_for_replacements();
        if heaps::settings().is_some_and(|settings| settings.prints_stats) {
            statistics::keep_stderr();
        }
        Ok(())
    });
}

extern "C" fn at_exit() {
    statistics::print_at_exit();
}

/// fork takes the lock on the list of streams after the handlers have run, and its holder may be
/// waiting for a thread that is in malloc. So take it before the pools' locks. It is recursive.
extern "C" fn before_fork() {
    // SAFETY: one of the two below undoes it.
    unsafe { _IO_list_lock() };
}

extern "C" fn in_parent() {
    // SAFETY: `before_fork` took it.
    unsafe { _IO_list_unlock() };
}

extern "C" fn in_child() {
    // SAFETY: this is the only thread.
    unsafe { _IO_list_resetlock() };
    statistics::drop_stderr();
}
