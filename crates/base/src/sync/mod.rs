//! What threads share. With `--cfg loom` each name is a model, which `tests/loom` drives.

pub use std::sync::atomic::Ordering;

cfg_if::cfg_if! {
    if #[cfg(loom)] {
        mod modelled;
        pub use modelled::*;
    } else {
        mod native;
        pub use native::*;
    }
}
