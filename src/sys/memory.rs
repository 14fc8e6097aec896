//! Anonymous memory mappings.

use nix::errno::Errno;
use nix::sys::mman::{self, MapFlags, MmapAdvise, ProtFlags};
use nix::unistd::{SysconfVar, sysconf};
use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ptr::{self, NonNull};

pub fn page_size() -> usize {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, |size| size as usize)
}

fn pointer(address: usize) -> nix::Result<NonNull<c_void>> {
    NonNull::new(ptr::with_exposed_provenance_mut(address)).ok_or(Errno::EINVAL)
}

/// Maps `len` bytes of private, zeroed memory and returns their address.
pub fn map(len: usize) -> nix::Result<usize> {
    let len = NonZeroUsize::new(len).ok_or(Errno::EINVAL)?;
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: the kernel picks the address, so no existing mapping is replaced.
    let start = unsafe { mman::mmap_anonymous(None, len, access, MapFlags::MAP_PRIVATE) }?;
    Ok(start.as_ptr().expose_provenance())
}

/// # Safety
/// The range came from [`map`] and nothing uses it any more.
pub unsafe fn unmap(address: usize, len: usize) -> nix::Result<()> {
    // SAFETY: the caller's promise.
    unsafe { mman::munmap(pointer(address)?, len) }
}

/// Drops the pages behind a range, which stays mapped.
///
/// # Safety
/// The range came from [`map`] and nothing needs its contents.
pub unsafe fn discard(address: usize, len: usize) -> nix::Result<()> {
    // SAFETY: the caller's promise.
    unsafe { mman::madvise(pointer(address)?, len, MmapAdvise::MADV_DONTNEED) }
}

/// Asks for or against transparent huge pages. Only a wish: a kernel without them refuses.
pub fn wish_huge_pages(address: usize, len: usize, wanted: bool) {
    let advice = if wanted { MmapAdvise::MADV_HUGEPAGE } else { MmapAdvise::MADV_NOHUGEPAGE };
    // SAFETY: neither advice changes what the range holds.
    let _ = pointer(address).and_then(|start| unsafe { mman::madvise(start, len, advice) });
}

/// Whether the process could have `len` more bytes right now.
pub fn has_room_for(len: usize) -> bool {
    // SAFETY: the mapping was made on this line.
    map(len).and_then(|address| unsafe { unmap(address, len) }).is_ok()
}
