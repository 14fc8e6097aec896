//! Turns a panic into an error with its message and stack, and prints nothing.

use super::{Error, Trace};
use pool_base::Address;
use pool_base::sys::tls;
use std::any::Any;
use std::panic::{self, PanicHookInfo};

pub struct Panic {
    pub error: Error,
    pub trace: Trace,
}

/// The library has its own copy of the Rust runtime, so a Rust host's hook is left alone.
pub fn install_hook() {
    panic::set_hook(Box::new(note_panic));
}

/// Runs before unwinding, perhaps under any of the library's locks, so it takes none.
fn note_panic(info: &PanicHookInfo<'_>) {
    let message = info.payload_as_str().unwrap_or("no message");
    let error = match info.location() {
        Some(place) => Error::panic(format_args!("{message} (at {place})")),
        None => Error::panic(message),
    };
    let mut noted = Box::new(Panic { error, trace: Trace::EMPTY });
    noted.trace.capture_callers(Address::of(&raw const message));
    drop(take_noted());
    tls::PANIC.set(Address::of(Box::into_raw(noted)).0);
}

fn take_noted() -> Option<Box<Panic>> {
    let noted = Address(tls::PANIC.get()).pointer::<Panic>();
    tls::PANIC.set(0);
    // SAFETY: the word is 0 or a box from `note_panic`, and has just given it up.
    (!noted.is_null()).then(|| unsafe { Box::from_raw(noted) })
}

/// What is known of the panic that this thread has just caught.
#[cold]
pub fn caught(_payload: Box<dyn Any + Send>) -> Box<Panic> {
    let unnoted = || Panic { error: Error::panic("a panic"), trace: Trace::EMPTY };
    take_noted().unwrap_or_else(|| Box::new(unnoted()))
}
