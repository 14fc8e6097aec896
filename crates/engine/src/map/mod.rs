//! From an address to what holds it, for all the pools of the process.

pub mod chunks;
pub mod pages;
mod radix;
