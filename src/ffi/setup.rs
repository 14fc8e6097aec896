//! What happens once in a process.

use crate::error::panic;
use crate::pipeline;
use crate::pool::{fork, halt_doomed_pools};
use crate::provider::on_fatal_fault;
use crate::share::import;
use crate::thread::report;
use once_cell::sync::OnceCell;

/// At load, so that no fork can catch it half done.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = ensure;

/// Also called by whatever creates an object, for a host whose constructors run before ours.
pub extern "C" fn ensure() {
    static DONE: OnceCell<()> = OnceCell::new();
    DONE.get_or_init(|| {
        // Unit tests need the usual hook, to show why they failed.
        if !cfg!(test) {
            panic::install_hook();
        }
        fork::install_handlers();
        import::install_fork_handlers();
        pipeline::install_fork_handlers();
        on_fatal_fault(halt_doomed_pools);
        report::read_environment();
    });
}
