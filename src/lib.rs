//! Memory pools over any kind of memory, behind a C ABI.
