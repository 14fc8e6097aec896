//! Tells Valgrind and the sanitizers, if one is there, what they cannot see for themselves.
//!
//! The sanitizers' functions are weak references, so each is null unless the program has it.

use std::arch::global_asm;

#[repr(C)]
struct Sanitizers {
    poison: Option<extern "C" fn(usize, usize)>,
    unpoison: Option<extern "C" fn(usize, usize)>,
    add_roots: Option<extern "C" fn(usize, usize)>,
    remove_roots: Option<extern "C" fn(usize, usize)>,
    acquire: Option<extern "C" fn(usize)>,
    release: Option<extern "C" fn(usize)>,
}

macro_rules! weak_table {
    ($($name:literal),*) => {
        global_asm!(
            $(concat!(".weak ", $name),)*
            ".pushsection .data.rel.ro.libpool_sanitizers,\"aw\"",
            ".globl libpool_sanitizers",
            ".hidden libpool_sanitizers",
            ".p2align 3",
            "libpool_sanitizers:",
            $(concat!(".quad ", $name),)*
            ".popsection",
        );
    };
}
weak_table!(
    "__asan_poison_memory_region",
    "__asan_unpoison_memory_region",
    "__lsan_register_root_region",
    "__lsan_unregister_root_region",
    "__tsan_acquire",
    "__tsan_release"
);

#[cfg(miri)]
// SAFETY: none of the functions is there.
static SANITIZERS: Sanitizers = unsafe { std::mem::zeroed() };

#[cfg(not(miri))]
// SAFETY: the table above, which only the dynamic loader writes.
unsafe extern "C" {
    #[link_name = "libpool_sanitizers"]
    safe static SANITIZERS: Sanitizers;
}

/// Valgrind's requests, numbered as in `valgrind.h` and `memcheck.h`.
#[derive(Clone, Copy)]
pub enum Request {
    CreatePool = 0x1303,
    DestroyPool = 0x1304,
    AllocateBlock = 0x1305,
    FreeBlock = 0x1306,
    RegisterStack = 0x1501,
    ForgetStack = 0x1502,
    Forbid = 0x4d43_0000,
    MakeUndefined = 0x4d43_0001,
    MakeDefined = 0x4d43_0002,
    GetValidity = 0x4d43_0008,
}

/// Returns 0 unless a tool that knows the request is running the program.
pub fn ask_valgrind(request: Request, [first, second, third]: [usize; 3]) -> usize {
    if cfg!(miri) {
        return 0;
    }
    let (words, mut answer) = ([request as usize, first, second, third, 0, 0], 0);
    // SAFETY: the rotations add up to none, so to a real CPU each sequence does nothing.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") &words, inout("rdx") answer, options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61",
            "orr x10, x10, x10",
            in("x4") &words, inout("x3") answer, options(nostack),
        );
    }
    answer
}

#[derive(Clone, Copy, PartialEq)]
pub enum Checker {
    Address,
    Memcheck,
    Thread,
}

impl Checker {
    /// Valgrind's other tools are not checkers, so that they measure the real fast paths.
    pub fn present() -> Option<Self> {
        let (byte, mut validity) = (0u8, 0u8);
        let [byte, validity] =
            [&raw const byte, &raw mut validity].map(|at| at.expose_provenance());
        match (SANITIZERS.poison, SANITIZERS.acquire) {
            (Some(_), _) => Some(Self::Address),
            (_, Some(_)) => Some(Self::Thread),
            _ => (ask_valgrind(Request::GetValidity, [byte, validity, 1]) == 1)
                .then_some(Self::Memcheck),
        }
    }
}

/// Makes any use of the bytes an error.
pub fn forbid(start: usize, len: usize) {
    SANITIZERS.poison.inspect(|poison| poison(start, len));
    ask_valgrind(Request::Forbid, [start, len, 0]);
}

/// Undoes that, and says that the bytes have values.
pub fn allow(start: usize, len: usize) {
    SANITIZERS.unpoison.inspect(|unpoison| unpoison(start, len));
    ask_valgrind(Request::MakeDefined, [start, len, 0]);
}

/// Whether LeakSanitizer looks for pointers in a range. Ending that takes the very same range.
#[inline]
pub fn set_searched(start: usize, len: usize, is_searched: bool) {
    let change = if is_searched { SANITIZERS.add_roots } else { SANITIZERS.remove_roots };
    change.inspect(|change| change(start, len));
}

/// This thread has seen all that came before each [`about_to_release`] of `object`.
#[inline(always)]
pub fn has_acquired<T>(object: &T) {
    SANITIZERS.acquire.inspect(|acquire| acquire(std::ptr::from_ref(object).addr()));
}

#[inline(always)]
pub fn about_to_release<T>(object: &T) {
    SANITIZERS.release.inspect(|release| release(std::ptr::from_ref(object).addr()));
}
