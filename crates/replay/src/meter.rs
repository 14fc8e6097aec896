//! The process's CPU time and resident memory, and what keeps the machine's state out of them.

use nix::time::ClockId;
use pool_base::MIB;
use pool_base::sys::memory;
use std::fs;
use std::time::Duration;

pub fn process_time() -> Duration {
    ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}

pub fn thread_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}

/// How far resident memory has risen since this was made.
pub struct Rise {
    from: usize,
}

impl Rise {
    /// `None` if the kernel's own peak cannot be reset.
    pub fn start() -> Option<Self> {
        fs::write("/proc/self/clear_refs", "5").ok()?;
        Some(Self { from: status_bytes("VmRSS:")? })
    }

    pub fn peak(&self) -> Option<usize> {
        Some(status_bytes("VmHWM:")?.saturating_sub(self.from))
    }
}

/// Uses and frees enough memory for a heap with `live` bytes. A virtual machine may give free huge
/// pages back to its host, and their next use then takes tens of times as long.
pub fn warm_memory(live: usize) {
    let len = live.saturating_mul(2).saturating_add(64 * MIB).min(memory::total() / 4);
    let Ok(start) = memory::map(len) else { return };
    let _ = memory::set_huge_pages(start, len, true);
    let _ = memory::populate(start, len);
    // SAFETY: it was mapped above, and nobody has seen it.
    let _ = unsafe { memory::unmap(start, len) };
}

fn status_bytes(label: &str) -> Option<usize> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.split_once(label)?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<usize>().ok()? << 10)
}
