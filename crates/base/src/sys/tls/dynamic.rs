//! The words as ordinary TLS, which works on any target and needs no reserve.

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
