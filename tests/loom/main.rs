//! The library's own concurrent code, under the interleavings that loom finds.
//!
//! The engine's files are compiled as they are. This crate takes the name `std`, so that the atomics
//! and cells that they import are those of `shadow`, and stands in for the modules around them.

extern crate self as pool_base;
extern crate self as pool_error;
extern crate self as std;
extern crate std as real_std;

use real_std::*;
use shadow::{cell, sync};
use stubs::base::*;
use stubs::error::Result;
use stubs::{base, sys, thread};

mod shadow;
mod stubs;

#[allow(dead_code, reason = "only what races is modelled")]
mod pool;

mod board;
mod slabs;
mod world;
