//! Reports on what pools hold. `docs/debugging.md` is the manual.
//!
//! Each is written as its pool is surveyed, so it can be had when memory has run out.

mod census;
mod json;
mod picture;
pub mod pprof;
mod sink;
mod table;

pub use sink::Sink;

use pool_engine::{Pool, Survey};
use pool_error::thread::report;
use pool_error::{Failure, Result};

#[derive(Clone, Copy)]
pub enum Format {
    Table,
    Json,
    Picture,
    Profile,
}

/// Of one pool, or of all.
pub fn write(
    pool: Option<Survey>,
    format: Format,
    open: impl FnOnce() -> Result<Sink>,
) -> Result<()> {
    let pools = || pool.into_iter().chain(pool.is_none().then(Survey::all).into_iter().flatten());
    if matches!(format, Format::Profile) {
        pprof::check_profiled(pools())?;
    }
    let sink = &mut open()?;
    match format {
        Format::Table => table::write(&mut pools(), sink),
        Format::Json => json::write(&mut pools(), sink),
        Format::Picture => picture::write(&mut pools(), None, sink),
        Format::Profile => pprof::write(&mut pools(), sink),
    }?;
    sink.finish()
}

/// Draws a pool that has just run short, if it was asked to and has not before.
#[cold]
#[inline(never)]
pub fn draw_failure(pool: &Pool, failure: &Failure) {
    let Some(path) = pool.take_picture_path() else { return };
    let draw = || {
        let sink = &mut Sink::create(path)?;
        picture::write(&mut pool.survey().into_iter(), Some(failure), sink)?;
        sink.finish()
    };
    draw().unwrap_or_else(|error| report::announce_as("picture", Some(*pool.identity()), &error));
}
