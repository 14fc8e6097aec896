//! Memory pools over any kind of memory, behind a C ABI. The work is done in `crates/`, and
//! `docs/design.md` is the tour.

mod ffi;
