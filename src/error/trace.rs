//! Backtraces: return addresses at the failure, names only on request.

use crate::base::{Address, Escaped, MIB};
use crate::sys::lock::{Lock, Rank, RawLock};
use crate::sys::{memory, process};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const MAX_FRAMES: usize = 64;
/// Reading debug information takes tens of MB from Rust's allocator, which aborts if it runs out.
const ROOM_TO_RESOLVE: usize = 128 * MIB;

static CAPTURING: AtomicBool = AtomicBool::new(true);
/// Guards the `backtrace` crate's cache. Its own lock would be out of the fork handlers' reach.
static SYMBOLS: Lock<()> = Lock::new(Rank::Symbols, ());

#[derive(Clone)]
pub struct Trace {
    len: u32,
    /// How many of the frames are of another thread, which failed while this one waited.
    foreign: u32,
    return_addresses: [usize; MAX_FRAMES],
}

impl Trace {
    pub const EMPTY: Self = Self { len: 0, foreign: 0, return_addresses: [0; MAX_FRAMES] };

    pub fn set_capturing(enabled: bool) {
        CAPTURING.store(enabled, Relaxed);
    }

    pub fn raw_lock() -> &'static RawLock {
        SYMBOLS.raw()
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Captures the callers of the function that has `local` among its variables. The frames inside
    /// that one are the same every time, and would bury the rest.
    ///
    /// Inlined, because each frame of our own adds to the cost of unwinding.
    #[inline(always)]
    pub fn capture_callers(&mut self, local: Address) {
        self.len = 0;
        self.add_callers(local);
    }

    /// The same, after the frames that it has, which are another thread's.
    #[inline(always)]
    pub fn add_callers(&mut self, local: Address) {
        self.foreign = self.len.min(MAX_FRAMES as u32 / 2);
        self.len = self.foreign;
        if !CAPTURING.load(Relaxed) {
            return;
        }
        // SAFETY: on Linux this is `_Unwind_Backtrace`, which is thread-safe.
        unsafe {
            backtrace::trace_unsynchronized(|frame| {
                self.return_addresses[self.len as usize] = frame.ip().addr();
                self.len += u32::from(
                    !frame.ip().is_null()
                        && (self.len > self.foreign || frame.sp().addr() > local.0),
                );
                self.len < MAX_FRAMES as u32
            });
        }
    }
}

/// A line for each frame, innermost first, each starting with a line end.
impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let _uncancellable = process::Uncancellable::new();
        let can_resolve = !self.is_empty() && has_room_to_resolve();
        for (number, &address) in self.return_addresses[..self.len as usize].iter().enumerate() {
            if number > 0 && number == self.foreign as usize {
                f.write_str("\n  That was the loader thread. The call that waited for it:")?;
            }
            if can_resolve && write_source_lines(f, number, address)? {
                continue;
            }
            write!(f, "\n  #{number} {address:#x}")?;
            write_module(f, address)?;
        }
        Ok(())
    }
}

/// Asks malloc as well as the kernel, since a malloc can have a limit of its own.
fn has_room_to_resolve() -> bool {
    let mut probe = Vec::<u8>::new();
    let has_room =
        memory::has_room_for(ROOM_TO_RESOLVE) && probe.try_reserve_exact(ROOM_TO_RESOLVE).is_ok();
    // An allocation that nothing uses would be optimized away.
    std::hint::black_box(probe);
    has_room
}

/// Writes the function at `address` and those inlined there. Returns whether any is known.
fn write_source_lines(
    f: &mut fmt::Formatter<'_>,
    number: usize,
    address: usize,
) -> Result<bool, fmt::Error> {
    let (mut written, mut named, mut placed) = (Ok(()), false, false);
    let write_symbol = |symbol: &backtrace::Symbol| {
        let Some(name) = symbol.name() else { return };
        named = true;
        written = written.and_then(|()| write!(f, "\n  #{number} {name:#}"));
        if let (Some(file), Some(line)) = (symbol.filename(), symbol.lineno()) {
            placed = true;
            let file = Escaped(file.as_os_str().as_bytes());
            written = written.and_then(|()| write!(f, " at {file}:{line}"));
        }
    };
    {
        let _symbols = SYMBOLS.lock();
        // SAFETY: every use of the crate's symbol cache is under this lock.
        unsafe {
            backtrace::resolve_unsynchronized(
                std::ptr::without_provenance_mut(address),
                write_symbol,
            )
        };
    }
    written?;
    if named && !placed {
        write_module(f, address)?;
    }
    Ok(named)
}

fn write_module(f: &mut fmt::Formatter<'_>, address: usize) -> fmt::Result {
    process::with_module_of(address, |file, offset| write!(f, " in {}+{offset:#x}", Escaped(file)))
        .unwrap_or(Ok(()))
}
