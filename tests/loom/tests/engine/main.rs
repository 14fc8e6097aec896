//! The real engine, with its own locks, page map, arena and thread registry.
//!
//! Besides what a model asserts, `World` checks each block that is handed out, and audits the pool.

#![cfg(loom)]

mod extents;
mod places;
mod recall;
mod slabs;
mod world;
