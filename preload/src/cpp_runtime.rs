//! Finds the C++ runtime's own operators, to call the new-handler and throw `std::bad_alloc`.
//!
//! Linking a runtime would load the system's into every program, in place of one that it ships.

use crate::heaps;
use libc::{RTLD_LAZY, RTLD_NOLOAD, dl_phdr_info};
use pool_base::Address;
use pool_base::sys::tls;
use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// By name, which also finds one that only a plugin has loaded. The last is for a program whose
/// runtime is linked statically, and which catches another copy's exceptions all the same.
const RUNTIMES: [(&CStr, i32); 3] =
    [(c"libstdc++.so.6", RTLD_NOLOAD), (c"libc++abi.so.1", RTLD_NOLOAD), (c"libstdc++.so.6", 0)];

/// A [`search`] allocates, and happens when memory has run out. So set some aside.
pub fn prepare() {
    let _ = heaps::private().and_then(|pool| pool.free(pool.allocate(1, 1)?));
}

/// Finds a runtime, and returns what looks its symbols up. Waits for any `dlopen` in progress.
pub fn search() -> Option<impl Fn(&CStr) -> Option<Address>> {
    let _ours = tls::MALLOC_IS_OURS.raise();
    let library = RUNTIMES.into_iter().find_map(|(name, flags)| {
        // SAFETY: a C string. The library is never closed, so its functions stay callable.
        found(unsafe { libc::dlopen(name.as_ptr(), RTLD_LAZY | flags) })
    })?;
    Some(move |symbol: &CStr| lookup(library.pointer(), symbol))
}

/// The definition that the program's calls reach.
pub fn first_definition(symbol: &CStr) -> Option<Address> {
    lookup(libc::RTLD_DEFAULT, symbol)
}

pub fn is_loaded() -> bool {
    any_runtime(&|_| true)
}

/// The definition after this library's, unless that is another allocator's. Unlike `dlopen`, this
/// runs no constructor before its time.
pub fn next_definition(symbol: &CStr) -> Option<Address> {
    lookup(libc::RTLD_NEXT, symbol).filter(|&next| any_runtime(&|module| holds(module, next)))
}

/// The definition after this library's, which is looked up once and kept in `memory`.
pub fn remembered_next(memory: &AtomicUsize, symbol: &CStr) -> Option<Address> {
    if memory.load(Relaxed) == 0 {
        memory.store(lookup(libc::RTLD_NEXT, symbol)?.0, Relaxed);
    }
    Some(Address(memory.load(Relaxed)))
}

fn holds(module: &dl_phdr_info, address: Address) -> bool {
    // SAFETY: the loader's own list, of that length.
    let parts = unsafe { std::slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into()) };
    let offset = (address.0 as u64).wrapping_sub(module.dlpi_addr);
    parts.iter().any(|part| offset.wrapping_sub(part.p_vaddr) < part.p_memsz)
}

type Test<'a> = &'a dyn Fn(&dl_phdr_info) -> bool;

fn any_runtime(mut test: Test<'_>) -> bool {
    unsafe extern "C" fn visit(module: *mut dl_phdr_info, _: usize, test: *mut c_void) -> c_int {
        // SAFETY: the loader passes a module, whose name is a C string, and the pointer below.
        let (module, path, test) =
            unsafe { (&*module, CStr::from_ptr((*module).dlpi_name), *test.cast::<Test<'_>>()) };
        let name = path.to_bytes().rsplit(|&byte| byte == b'/').next();
        let is_named = |start: &[u8]| name.is_some_and(|name| name.starts_with(start));
        c_int::from((is_named(b"libstdc++") || is_named(b"libc++")) && test(module))
    }
    // SAFETY: `test` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut test).cast()) != 0 }
}

fn lookup(scope: *mut c_void, symbol: &CStr) -> Option<Address> {
    let _ours = tls::MALLOC_IS_OURS.raise();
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
