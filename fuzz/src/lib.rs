//! The library's parsers, compiled alone, and the promises that several of them share.

#[path = "../../src/base/text.rs"]
pub mod base;
#[path = "../../src/pipeline/format/mod.rs"]
pub mod format;
#[path = "../../src/pipeline/paths.rs"]
pub mod paths;

pub mod promises;
