//! Another Rust static library, with its own runtime and panic hook.

use std::panic;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

static PANICS: AtomicU32 = AtomicU32::new(0);

#[unsafe(no_mangle)]
pub extern "C" fn neighbour_catch_a_panic() -> u32 {
    panic::set_hook(Box::new(|_| _ = PANICS.fetch_add(1, Relaxed)));
    assert!(panic::catch_unwind(|| panic!("expected")).is_err());
    PANICS.load(Relaxed)
}
