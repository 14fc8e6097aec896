//! The library's parsers, compiled alone, and the promises that several of them share.

#[path = "../../crates/base/src/text.rs"]
pub mod base;
#[path = "../../crates/model/src/format/mod.rs"]
pub mod format;
#[path = "../../crates/model/src/paths.rs"]
pub mod paths;

pub mod promises;
