//! Finds the C++ runtime's own operators, to call the new-handler and throw `std::bad_alloc`.
//!
//! Linking a runtime would load the system's into every program, in place of one that it ships.

use crate::base::Address;
use crate::heaps;
use crate::sys::tls;
use libc::{RTLD_LAZY, RTLD_NOLOAD};
use std::ffi::{CStr, c_void};

/// By name, which also finds one that only a plugin has loaded. The last is for a program whose
/// runtime is linked statically, and which catches another copy's exceptions all the same.
const RUNTIMES: [(&CStr, i32); 3] =
    [(c"libstdc++.so.6", RTLD_NOLOAD), (c"libc++abi.so.1", RTLD_NOLOAD), (c"libstdc++.so.6", 0)];

/// The search allocates, and happens when memory has run out. So set some aside.
pub fn prepare() {
    let _ = heaps::private().and_then(|pool| pool.free(pool.allocate(1, 1)?.start));
}

pub fn operator(symbol: &CStr) -> Option<Address> {
    let _ours = tls::MALLOC_IS_OURS.raise();
    RUNTIMES.into_iter().find_map(|(name, flags)| {
        // SAFETY: a C string. The library is never closed, so its functions stay callable.
        let library = unsafe { libc::dlopen(name.as_ptr(), RTLD_LAZY | flags) };
        found(library).and_then(|_| lookup(library, symbol))
    })
}

/// The definition that the program's calls reach.
pub fn first_definition(symbol: &CStr) -> Option<Address> {
    lookup(libc::RTLD_DEFAULT, symbol)
}

/// The one that they would reach if this library had none.
pub fn next_definition(symbol: &CStr) -> Option<Address> {
    lookup(libc::RTLD_NEXT, symbol)
}

fn lookup(scope: *mut c_void, symbol: &CStr) -> Option<Address> {
    // SAFETY: a handle and a C string.
    found(unsafe { libc::dlsym(scope, symbol.as_ptr()) })
}

/// Leaves no error of ours for the program's `dlerror` to find.
fn found(result: *mut c_void) -> Option<Address> {
    if result.is_null() {
        // SAFETY: it takes nothing, and its result is not used.
        unsafe { libc::dlerror() };
    }
    (!result.is_null()).then(|| Address::of(result))
}
