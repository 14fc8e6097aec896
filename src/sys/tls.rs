//! The library's thread-local words, all zero in a new thread.
//!
//! `thread_local!` in a shared library calls `__tls_get_addr`, which nearly doubles the cost of a
//! malloc and free. These words use the initial-exec model instead. That puts the library's whole
//! TLS segment in glibc's small reserve for `dlopen`, so anything large lives behind a pointer.

/// This thread's index into a pool's inline table of caches; 0, an empty cache, if it has none.
pub const FAST_SLOT: Word<0> = Word;
/// The address of this thread's record, or 0.
pub const THREAD: Word<1> = Word;
/// The code of the last failure, kept here when there was no memory for a record.
pub const UNRECORDED_CODE: Word<2> = Word;
pub const IN_CALLBACK: Word<3> = Word;
pub const IN_ERROR_HANDLER: Word<4> = Word;
pub const IN_PRESSURE_CALLBACK: Word<5> = Word;
/// A bit for the rank of each lock held. Debug builds only.
pub const HELD_RANKS: Word<6> = Word;
/// The address of what the panic hook saw, until the panic is caught.
pub const PANIC: Word<7> = Word;
#[cfg(feature = "test-hooks")]
pub const PANIC_COUNTDOWN: Word<8> = Word;
const WORDS: usize = 9;

#[derive(Clone, Copy)]
pub struct Word<const INDEX: usize>;

impl<const INDEX: usize> Word<INDEX> {
    #[inline(always)]
    pub fn get(self) -> usize {
        const { assert!(INDEX < WORDS) };
        storage::get::<INDEX>()
    }

    #[inline(always)]
    pub fn set(self, value: usize) {
        const { assert!(INDEX < WORDS) };
        storage::set::<INDEX>(value);
    }

    /// Uses the word as a flag that is up until the result is dropped.
    pub fn raise(self) -> Raised<INDEX> {
        self.set(self.get() + 1);
        Raised(self)
    }

    pub fn is_raised(self) -> bool {
        self.get() != 0
    }
}

pub struct Raised<const INDEX: usize>(Word<INDEX>);

impl<const INDEX: usize> Drop for Raised<INDEX> {
    fn drop(&mut self) {
        self.0.set(self.0.get() - 1);
    }
}

#[cfg(all(target_arch = "x86_64", not(feature = "dynamic-tls")))]
mod storage {
    use std::arch::{asm, global_asm};

    global_asm!(
        ".pushsection .tbss,\"awT\",@nobits",
        ".globl libpool_tls",
        ".hidden libpool_tls",
        ".type libpool_tls,@tls_object",
        ".p2align 3",
        "libpool_tls: .zero {bytes}",
        ".size libpool_tls,{bytes}",
        ".popsection",
        bytes = const super::WORDS * 8,
    );

    #[inline(always)]
    pub fn get<const INDEX: usize>() -> usize {
        let value;
        // SAFETY: reads one of this thread's own words, defined above.
        unsafe {
            asm!(
                "mov {value}, qword ptr [rip + libpool_tls@GOTTPOFF]",
                "mov {value}, qword ptr fs:[{value} + {offset}]",
                value = out(reg) value,
                offset = const INDEX * 8,
                options(nostack, readonly, preserves_flags),
            );
        }
        value
    }

    #[inline(always)]
    pub fn set<const INDEX: usize>(value: usize) {
        // SAFETY: writes one of this thread's own words, defined above.
        unsafe {
            asm!(
                "mov {words}, qword ptr [rip + libpool_tls@GOTTPOFF]",
                "mov qword ptr fs:[{words} + {offset}], {value}",
                words = out(reg) _,
                value = in(reg) value,
                offset = const INDEX * 8,
                options(nostack, preserves_flags),
            );
        }
    }
}

#[cfg(not(all(target_arch = "x86_64", not(feature = "dynamic-tls"))))]
mod storage {
    use std::cell::Cell;

    // With no destructor, these stay usable while the thread exits.
    thread_local! {
        static WORDS: [Cell<usize>; super::WORDS] = const { [const { Cell::new(0) }; super::WORDS] };
    }

    #[inline(always)]
    pub fn get<const INDEX: usize>() -> usize {
        WORDS.with(|words| words[INDEX].get())
    }

    #[inline(always)]
    pub fn set<const INDEX: usize>(value: usize) {
        WORDS.with(|words| words[INDEX].set(value));
    }
}
