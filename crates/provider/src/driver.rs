//! What the GPU providers share: loading a driver's functions, and keeping off it during exit.

use super::{Outcome, Traits};
use pool_base::sys::library::Library;
use pool_base::sys::process;
use pool_base::{Escaped, KIB, Text};
use pool_error::{Code, NativeError};
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[derive(Clone, Copy, PartialEq)]
pub enum GpuMemory {
    Device,
    Host,
    Managed,
}

impl GpuMemory {
    pub(super) fn traits(self) -> Traits {
        Traits {
            granularity: 64 * KIB,
            // What cuMemAlloc promises. Level Zero promises only what it is asked for.
            min_alignment: 256,
            host_accessible: self == Self::Host,
            migrates: self == Self::Managed,
            shared: true,
            copies: true,
            fills: true,
            ..Traits::plain()
        }
    }
}

/// Declares a table of a driver's functions, each under its exact symbol and returning an `i32`.
macro_rules! functions {
    ($table:ident { $($symbol:ident($($parameter:ty),*);)* }) => {
        #[allow(non_snake_case)]
        #[derive(Clone, Copy)]
        pub struct $table {
            $(pub $symbol: unsafe extern "C" fn($($parameter),*) -> i32,)*
        }

        impl $table {
            /// Fails with the first symbol that the library lacks.
            pub fn find_in(library: pool_base::sys::library::Library) -> Result<Self, &'static str> {
                Ok(Self {$($symbol: {
                    let name = concat!(stringify!($symbol), "\0").as_bytes();
                    let name = std::ffi::CStr::from_bytes_with_nul(name).unwrap_or_default();
                    // SAFETY: each type is that of the vendor's header.
                    unsafe { library.function(name) }.ok_or(stringify!($symbol))?
                },)*})
            }
        }
    };
}
pub(super) use functions;

/// Loads a driver and its table. `needed` says what to install.
#[inline(never)]
pub fn load<T>(
    name: &CStr,
    find_in: fn(Library) -> Result<T, &'static str>,
    needed: &str,
) -> Outcome<(Library, T)> {
    let shown = Text::<100>::new(name.to_bytes());
    let library = Library::open(name, |cause| {
        let cause = Escaped(&cause[cause.len().saturating_sub(130)..]);
        NativeError::new(Code::NotSupported, format_args!("dlopen({shown:#}) failed: {cause}"))
    });
    let with_table = |library| match find_in(library) {
        Ok(table) => Ok((library, table)),
        Err(symbol) => {
            Err(NativeError::new(Code::NotSupported, format_args!("{shown:#} has no {symbol}")))
        }
    };
    library.and_then(with_table).map_err(|error| error.hint(format_args!("it takes {needed}")))
}

/// Rises just before a driver's own exit handlers run, after which a call to it may crash.
pub struct ExitFlag {
    is_watching: AtomicBool,
    is_raised: AtomicBool,
}

impl ExitFlag {
    pub const fn new() -> Self {
        Self { is_watching: AtomicBool::new(false), is_raised: AtomicBool::new(false) }
    }

    /// Handlers run last to first, so call this once the driver has registered its own.
    pub fn watch(&self, raise: extern "C" fn()) {
        if !self.is_watching.swap(true, Relaxed) {
            process::at_exit(raise);
        }
    }

    pub fn raise(&self) {
        self.is_raised.store(true, Relaxed);
    }

    #[inline]
    pub fn is_raised(&self) -> bool {
        self.is_raised.load(Relaxed)
    }

    pub fn check(&self) -> Outcome {
        match self.is_raised() {
            true => Err(NativeError::new(
                Code::InvalidState,
                "the process is exiting, and the driver may be gone",
            )),
            false => Ok(()),
        }
    }

    /// What is being given back goes with the process anyway, so that succeeds with `instead`.
    pub fn forgive<T>(&self, outcome: Outcome<T>, instead: T) -> Outcome<T> {
        outcome.or_else(|error| if self.is_raised() { Ok(instead) } else { Err(error) })
    }
}
