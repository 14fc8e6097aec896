//! The heap profile, which is written at exit.

use crate::boundary::guard;
use crate::heaps::{self, PROGRAM};
use pool_base::sys::tls;
use pool_base::{Address, Cursor, Range};
use pool_error::{Argument, Site};
use pool_inspect::{Sink, pprof};
use std::ffi::CStr;
use std::fmt::Write;

unsafe extern "C" {
    /// The linker's names for the two ends of this library's code.
    static __ehdr_start: u8;
    static etext: u8;
}

/// Makes each stack start in the program.
pub fn hide_own_frames() {
    Site::hide(Range::between(Address::of(&raw const __ehdr_start), Address::of(&raw const etext)));
}

pub fn write_at_exit() {
    let Some(pattern) = heaps::settings().and_then(|settings| settings.profile.as_ref()) else {
        return;
    };
    guard("POOL_MALLOC_PROFILE", [Argument::None; 2], || {
        let _ours = tls::MALLOC_IS_OURS.raise();
        let mut path = [0; libc::PATH_MAX as usize];
        expand(pattern.bytes(), Cursor::new(&mut path));
        let sink = &mut Sink::create(CStr::from_bytes_until_nul(&path).unwrap_or_default())?;
        pprof::write(&mut PROGRAM.get().into_iter().flat_map(|pool| pool.survey()), sink)?;
        sink.finish()
    });
}

/// Puts the process's id for each `%p`.
fn expand(mut pattern: &[u8], mut path: Cursor<'_>) {
    while let Some(at) = pattern.windows(2).position(|pair| pair == b"%p") {
        let _ = path.push(&pattern[..at]).and_then(|()| write!(path, "{}", std::process::id()));
        pattern = &pattern[at + 2..];
    }
    let _ = path.push(pattern);
}
