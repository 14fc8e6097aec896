//! Transparent huge pages, and how much of a range the program has written to.

use super::file::{Descriptor, Namespace};
use super::memory;
use super::seam::{self, Result};
use crate::{Address, KIB, MIB, Range};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

pub const HUGE_PAGE: usize = 2 * MIB;

/// Whether the kernel has them, and its administrator allows them.
pub fn are_enabled() -> bool {
    const UNKNOWN: u8 = u8::MAX;
    static ANSWER: AtomicU8 = AtomicU8::new(UNKNOWN);
    if ANSWER.load(Relaxed) == UNKNOWN {
        match read_setting() {
            Ok(are_enabled) => ANSWER.store(are_enabled.into(), Relaxed),
            Err(error) if error.errno == Errno::ENOENT => ANSWER.store(false.into(), Relaxed),
            Err(_) => {}
        }
    }
    ANSWER.load(Relaxed) == u8::from(true)
}

fn read_setting() -> Result<bool> {
    let path = c"/sys/kernel/mm/transparent_hugepage/enabled";
    let (file, mut text) = (Namespace::Files.open(path, OFlag::O_RDONLY)?, [0; 32]);
    // SAFETY: the buffer is that long.
    let len = unsafe { file.read_at(text.as_mut_ptr(), text.len(), 0) }?;
    Ok(!text[..len].trim_ascii_end().ends_with(b"[never]"))
}

/// Copies the small pages of a range that may have huge ones into those, now. From Linux 6.1.
pub fn collapse(range: Range) -> Result {
    let arguments = [range.start.0, range.len, libc::MADV_COLLAPSE as usize];
    seam::command(c"madvise(MADV_COLLAPSE)", &arguments, || {
        // SAFETY: the advice does not change what the range holds.
        let result =
            unsafe { libc::madvise(range.start.pointer(), range.len, libc::MADV_COLLAPSE) };
        Errno::result(result).map(drop)
    })
}

/// How many of `samples` small pages, spread over `range`, are all zeros.
///
/// The kernel does the reading, since the program may have protected the pages or be writing to them.
pub fn count_zero_pages(range: Range, samples: usize) -> usize {
    const PAGE: usize = 4 * KIB;
    let (process, mut piece) = (nix::unistd::getpid().as_raw(), [0u64; 64]);
    let len = size_of_val(&piece);
    let mut is_data = |start: usize| {
        let local = libc::iovec { iov_base: piece.as_mut_ptr().cast(), iov_len: len };
        let remote = libc::iovec { iov_base: Address(start).pointer(), iov_len: len };
        // SAFETY: it writes only to the piece.
        let real =
            || Errno::result(unsafe { libc::process_vm_readv(process, &local, 1, &remote, 1, 0) });
        seam::command(c"process_vm_readv", &[start, len], || real().map(drop)).is_ok()
            && std::mem::replace(&mut piece, [0; _]) != [0; 64]
    };
    let stride = range.len / PAGE / samples;
    // Uneven steps, so that no stride of the program's meets them all.
    let pages =
        (0..samples).map(|index| range.start.0 + (index * stride + index * 7 % stride) * PAGE);
    pages.filter(|&page| !(page..page + PAGE).step_by(len).any(&mut is_data)).count()
}

/// The process's page table, as `proc_pid_pagemap(5)` shows it.
///
/// `mincore` would count pages that were only read, or are shared with a fork. And systemd's usual
/// filter kills a process that calls it.
pub struct PageTable(Descriptor);

impl PageTable {
    const IS_PRESENT_AND_EXCLUSIVE: u64 = 1 << 63 | 1 << 56;

    pub fn open() -> Result<Self> {
        Namespace::Files.open(c"/proc/self/pagemap", OFlag::O_RDONLY).map(Self)
    }

    /// Whether no more than `slack` bytes of `range` are in pages that were never written to.
    pub fn is_written(&self, range: Range, slack: usize) -> bool {
        const ENTRY: usize = size_of::<u64>();
        let (page, mut entries, mut missing) = (memory::page_size(), [0u64; 64], 0);
        let pages = range.start.0 / page..range.end().0 / page;
        pages.clone().step_by(entries.len()).all(|first| {
            let entries = &mut entries[..(pages.end - first).min(64)];
            let len = size_of_val(entries);
            // SAFETY: the entries are that long, and are numbers.
            let read = unsafe { self.0.read_at(entries.as_mut_ptr().cast(), len, first * ENTRY) };
            let is_missing = |entry: &&u64| !**entry & Self::IS_PRESENT_AND_EXCLUSIVE != 0;
            missing += entries.iter().filter(is_missing).count() * page;
            read.is_ok_and(|read| read == len) && missing <= slack
        })
    }
}
