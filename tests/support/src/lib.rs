//! What the tests of several crates share.

mod programs;
mod seeded;

pub use programs::{compiler, library_folder, root, run, scratch};
pub use seeded::{scaled, seeded};
