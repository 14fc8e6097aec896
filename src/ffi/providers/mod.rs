//! Creating each kind of provider. In the order of the header.

mod os;

mod fixed;

mod file;

mod dma;

mod gpu;

pub mod ops;

mod callbacks;

mod adapter;

mod composed;

use super::{boundary, cast, pool, provider, result};
