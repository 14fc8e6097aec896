//! C++'s twenty replaceable `operator new` and `operator delete` functions.
//!
//! When memory runs out, an operator hands over to the runtime's own, which asks malloc again,
//! calls the new-handler and throws. Only frames with nothing to drop are unwound, and it must
//! stay so: a landing pad would give the program's unwinder's state to this library's copy.
//!
//! A program that replaces some operators expects the rest to call those, as the runtime's do. Then
//! [`POOL`] stays null, so that every call misses the fast path and is passed on.

use crate::boundary::guard;
use crate::cpp_runtime;
use crate::heaps::{PROGRAM, Published};
use crate::malloc::{allocate_slowly, free_slowly};
use pool_base::Address;
use pool_base::sys::process::print;
use pool_engine::Route;
use pool_error::{Argument, is_alignment};
use std::ffi::{CStr, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

static POOL: Published = Published::none();
/// One of these two is set while the library is loaded.
static ARE_ALL_OURS: AtomicBool = AtomicBool::new(false);
static ARE_SOME_REPLACED: AtomicBool = AtomicBool::new(false);

/// `const std::nothrow_t &`.
type Nothrow = *const c_void;

struct Operator {
    symbol: &'static CStr,
    own: fn() -> Address,
    /// The runtime's definition, or 0 until it is found. The loader has published its code.
    runtimes: AtomicUsize,
}

impl Operator {
    fn known_runtimes(&self) -> Option<Address> {
        Some(self.runtimes.load(Relaxed)).filter(|&address| address != 0).map(Address)
    }

    fn runtimes(&self) -> Option<Address> {
        self.known_runtimes().or_else(|| {
            note_runtimes(cpp_runtime::search()?);
            self.known_runtimes()
        })
    }

    /// What to pass every call on to, if the program has replaced some operators.
    fn next(&self) -> Option<Address> {
        ARE_SOME_REPLACED.load(Relaxed).then(|| self.runtimes())?.or_else(|| {
            // With no runtime to be had, do not search at every call.
            ARE_SOME_REPLACED.store(false, Relaxed);
            None
        })
    }

    /// A block, or else the operator that should be asked for one.
    #[cold]
    #[inline(never)]
    fn allocate(&self, size: usize, alignment: usize) -> Result<Address, Option<Address>> {
        if let Some(next) = self.next() {
            return Err(Some(next));
        }
        if POOL.get().is_none() && ARE_ALL_OURS.load(Relaxed) {
            guard("operator new", [Argument::None; 2], || {
                if self.known_runtimes().is_none() {
                    cpp_runtime::prepare();
                }
                Ok(PROGRAM.get().inspect(|&pool| POOL.set(pool)))
            });
        }
        allocate_slowly("operator new", size, alignment).ok_or_else(|| self.runtimes())
    }

    /// The caller of a throwing form would use a null pointer unchecked.
    #[cold]
    #[inline(never)]
    fn fail_alone(&self) -> *mut c_void {
        if !self.symbol.to_bytes().ends_with(b"nothrow_t") {
            print(b"operator new has no memory, and no C++ runtime to throw std::bad_alloc");
            std::process::abort();
        }
        std::ptr::null_mut()
    }
}

macro_rules! operator {
    ($name:ident) => {
        static OPERATOR: Operator = Operator {
            symbol: match CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                Ok(symbol) => symbol,
                Err(_) => unreachable!(),
            },
            own: || Address::of($name as *const ()),
            runtimes: AtomicUsize::new(0),
        };
    };
}

/// Calls the function at an address, which has the same symbol and so the same type as the caller.
macro_rules! pass_on {
    ($function:expr, $($argument:ident: $type:ty),+ => $result:ty) => {{
        type Same = unsafe extern "C-unwind" fn($($type),+) -> $result;
        let function = $function.pointer::<()>();
        // SAFETY: see above.
        unsafe { std::mem::transmute::<*mut (), Same>(function)($($argument),+) }
    }};
}

macro_rules! new {
    ($name:ident($($argument:ident: $type:ty),*), $alignment:expr) => {
        operator!($name);

        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $name(size: usize, $($argument: $type),*) -> *mut c_void {
            take(size, $alignment).map_or_else(|| refill(size, $($argument),*), Address::pointer)
        }

        #[inline(never)]
        extern "C-unwind" fn refill(size: usize, $($argument: $type),*) -> *mut c_void {
            if let Some(block) = sweep(size, $alignment) {
                return block.pointer();
            }
            match OPERATOR.allocate(size, $alignment) {
                Ok(block) => block.pointer(),
                Err(Some(other)) => pass_on!(other, size: usize $(, $argument: $type)* => *mut c_void),
                Err(None) => OPERATOR.fail_alone(),
            }
        }
    };
}

macro_rules! delete {
    ($name:ident($($argument:ident: $type:ty),*),) => {
        operator!($name);

        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(block: *mut c_void, $($argument: $type),*) {
            if !POOL.free_fast(Address::of(block)) {
                slowly(block, $($argument),*);
            }
        }

        #[cold]
        #[inline(never)]
        extern "C" fn slowly(block: *mut c_void, $($argument: $type),*) {
            match OPERATOR.next() {
                Some(next) => pass_on!(next, block: *mut c_void $(, $argument: $type)* => ()),
                None => crate::heaps::free_unlocked(Address::of(block))
                    .unwrap_or_else(|route| delete_slowly(block, route)),
            }
        }
    };
}

/// Gives each operator a module, and lists them.
macro_rules! operators {
    ($($kind:ident $name:ident $arguments:tt $(aligned to $alignment:expr)?;)+) => {
        $(#[allow(non_snake_case)]
        mod $name {
            use super::*;
            $kind!($name $arguments, $($alignment)?);
            pub static LISTED: &Operator = &OPERATOR;
        })+
        static OPERATORS: [&Operator; 20] = [$($name::LISTED),+];
    };
}

// The Itanium ABI's names: `nw` and `dl` are for objects, `na` and `da` for arrays.
operators! {
    new _Znwm() aligned to 1;
    new _Znam() aligned to 1;
    new _ZnwmRKSt9nothrow_t(tag: Nothrow) aligned to 1;
    new _ZnamRKSt9nothrow_t(tag: Nothrow) aligned to 1;
    new _ZnwmSt11align_val_t(alignment: usize) aligned to alignment;
    new _ZnamSt11align_val_t(alignment: usize) aligned to alignment;
    new _ZnwmSt11align_val_tRKSt9nothrow_t(alignment: usize, tag: Nothrow) aligned to alignment;
    new _ZnamSt11align_val_tRKSt9nothrow_t(alignment: usize, tag: Nothrow) aligned to alignment;
    delete _ZdlPv();
    delete _ZdaPv();
    delete _ZdlPvm(size: usize);
    delete _ZdaPvm(size: usize);
    delete _ZdlPvRKSt9nothrow_t(tag: Nothrow);
    delete _ZdaPvRKSt9nothrow_t(tag: Nothrow);
    delete _ZdlPvSt11align_val_t(alignment: usize);
    delete _ZdaPvSt11align_val_t(alignment: usize);
    delete _ZdlPvmSt11align_val_t(size: usize, alignment: usize);
    delete _ZdaPvmSt11align_val_t(size: usize, alignment: usize);
    delete _ZdlPvSt11align_val_tRKSt9nothrow_t(alignment: usize, tag: Nothrow);
    delete _ZdaPvSt11align_val_tRKSt9nothrow_t(alignment: usize, tag: Nothrow);
}

#[inline(always)]
fn take(size: usize, alignment: usize) -> Option<Address> {
    let pool = POOL.get()?;
    match alignment {
        1 => pool.fast_bin(size)?.take(),
        _ => pool.allocate_aligned_fast(size, is_alignment(alignment).then_some(alignment)?),
    }
}

#[inline(always)]
fn sweep(size: usize, alignment: usize) -> Option<Address> {
    let pool = POOL.get().filter(|_| alignment == 1)?;
    pool.allocate_fast(size).or_else(|| pool.allocate_on_late_thread(size))
}

fn note_runtimes(find: impl Fn(&CStr) -> Option<Address>) {
    for operator in OPERATORS {
        find(operator.symbol).inspect(|address| operator.runtimes.store(address.0, Relaxed));
    }
}

/// Only the program and earlier preloads can come before this library, so the answer stands.
pub fn look_for_replacements() {
    let is_ours = |operator: &&Operator| {
        cpp_runtime::first_definition(operator.symbol) == Some((operator.own)())
    };
    let answer = if OPERATORS.iter().all(is_ours) { &ARE_ALL_OURS } else { &ARE_SOME_REPLACED };
    answer.store(true, Relaxed);
}

/// Now, since a failing `operator new` may have no memory to search with, or hold a lock that a
/// `dlopen` is waiting for.
pub fn look_for_runtime() {
    if cpp_runtime::is_loaded() {
        note_runtimes(cpp_runtime::next_definition);
    }
}

#[inline(never)]
extern "C" fn delete_slowly(block: *mut c_void, route: Route) {
    free_slowly("operator delete", Address::of(block), route);
}
