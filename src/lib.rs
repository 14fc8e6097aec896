//! Memory pools over any kind of memory, behind a C ABI. The work is done in `crates/`, and
//! `docs/design.md` is the tour.

#![cfg_attr(
    not(test),
    warn(clippy::disallowed_macros, clippy::disallowed_methods, clippy::disallowed_types)
)]

mod ffi;
