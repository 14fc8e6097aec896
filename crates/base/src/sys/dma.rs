//! The ioctls that make dma-bufs, and that keep their caches right.
//!
//! Layouts are those of `linux/dma-heap.h`, `linux/udmabuf.h` and `linux/dma-buf.h`, and of
//! Samsung's trinity driver. Each allocator returns its descriptor in a different way.

use super::file::{Descriptor, Fd};
use super::seam::{self, Result, SystemError};
use nix::errno::Errno;
use nix::sys::ioctl::ioctl_num_type;
use nix::{request_code_readwrite, request_code_write};
use std::ffi::CStr;

/// # Safety
/// `T` has the layout that the driver expects for `request`.
unsafe fn ioctl<T>(
    name: &'static CStr,
    device: Fd,
    request: ioctl_num_type,
    argument: &mut T,
) -> Result<usize> {
    let argument = std::ptr::from_mut(argument);
    let real = || {
        // SAFETY: the caller's promise.
        Errno::result(unsafe { libc::ioctl(device.0, request, argument) })
            .map(|result| result as usize)
    };
    seam::call(name, &[device.number(), request as usize, argument.expose_provenance()], real)
}

pub fn allocate_from_heap(heap: Fd, len: usize) -> Result<Descriptor> {
    #[repr(C)]
    struct Allocation {
        len: u64,
        fd: u32,
        fd_flags: u32,
        heap_flags: u64,
    }
    // Without O_RDWR, the buffer cannot be mapped for writing.
    let fd_flags = (libc::O_RDWR | libc::O_CLOEXEC) as u32;
    let mut allocation = Allocation { len: len as u64, fd: 0, fd_flags, heap_flags: 0 };
    // SAFETY: the header's layout.
    unsafe {
        ioctl(
            c"DMA_HEAP_IOCTL_ALLOC",
            heap,
            request_code_readwrite!(b'H', 0, size_of::<Allocation>()),
            &mut allocation,
        )
    }?;
    Ok(Descriptor::adopt(allocation.fd as usize))
}

/// Makes a dma-buf of a memfd's first `len` bytes, which it pins.
pub fn wrap_memfd(udmabuf: Fd, memfd: Fd, len: usize) -> Result<Descriptor> {
    #[repr(C)]
    struct Create {
        memfd: u32,
        flags: u32,
        offset: u64,
        size: u64,
    }
    const CLOSE_ON_EXEC: u32 = 1;
    let mut create =
        Create { memfd: memfd.0 as u32, flags: CLOSE_ON_EXEC, offset: 0, size: len as u64 };
    // SAFETY: the header's layout.
    unsafe {
        ioctl(
            c"UDMABUF_CREATE",
            udmabuf,
            request_code_write!(b'u', 0x42, size_of::<Create>()),
            &mut create,
        )
    }
    .map(Descriptor::adopt)
}

#[derive(Clone, Copy)]
pub enum TrixMemory {
    Contiguous = 0,
    Iommu = 1,
}

#[repr(C, packed)]
struct TrixBuffer {
    memory: i32,
    size: u64,
    /// An input to DEALLOC. The driver never writes it.
    fd: i32,
}

const TRIX_ALLOC: ioctl_num_type = 0x4010_8815;
const TRIX_DEALLOC: ioctl_num_type = 0x4010_8816;

pub fn allocate_from_trix(npu: Fd, memory: TrixMemory, len: usize) -> Result<Descriptor> {
    let mut request = TrixBuffer { memory: memory as i32, size: len as u64, fd: -1 };
    // SAFETY: the driver's layout.
    let buffer = Descriptor::adopt(unsafe {
        ioctl(c"TRINITY_IOCTL_HWMEM_ALLOC", npu, TRIX_ALLOC, &mut request)
    }?);
    // The request has no flag for it, and on an open descriptor this cannot fail.
    let _ = buffer.close_on_exec();
    Ok(buffer)
}

/// Comes after unmapping the buffer and before closing it.
pub fn free_to_trix(npu: Fd, memory: TrixMemory, buffer: Fd, len: usize) -> Result {
    let mut request = TrixBuffer { memory: memory as i32, size: len as u64, fd: buffer.0 };
    // SAFETY: the driver's layout.
    unsafe { ioctl(c"TRINITY_IOCTL_HWMEM_DEALLOC", npu, TRIX_DEALLOC, &mut request) }.map(drop)
}

/// What the CPU does to a buffer. The numbers are the kernel's.
#[derive(Clone, Copy)]
pub enum Access {
    Read = 1,
    Write = 2,
    ReadWrite = 3,
}

#[derive(Clone, Copy)]
pub enum Edge {
    Begin = 0,
    End = 4,
}

pub fn sync(buffer: Fd, access: Access, edge: Edge) -> Result {
    let mut flags = access as u64 | edge as u64;
    loop {
        // SAFETY: the header's struct is one 64-bit field.
        match unsafe {
            ioctl(c"DMA_BUF_IOCTL_SYNC", buffer, request_code_write!(b'b', 0, 8), &mut flags)
        } {
            Err(SystemError { errno: Errno::EAGAIN, .. }) => {}
            result => return result.map(drop),
        }
    }
}
