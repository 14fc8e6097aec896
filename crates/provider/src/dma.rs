//! dma-bufs, one for each allocation.
//!
//! They cannot be purged: the kernel refuses `MADV_DONTNEED`, and a hole punched in a udmabuf's
//! memfd silently parts it from the buffer.

use super::os::{explain_mmap, unmap};
use super::{Backing, Bid, Grant, Outcome, Purpose, Source, Traits};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use pool_base::records::{Row, Table};
use pool_base::sys::dma::{self, Access, Edge, TrixMemory};
use pool_base::sys::file::{Descriptor, Fd, Namespace};
use pool_base::sys::lock::{Lock, Rank, RawLock};
use pool_base::sys::memory::{self, Mapping};
use pool_base::{Address, Escaped, Range, Text};
use pool_error::NativeError;
use std::ffi::CStr;

#[derive(Clone, Copy)]
pub enum Allocator {
    Heap,
    Udmabuf,
    Trix(TrixMemory),
}

pub struct Dma {
    allocator: Allocator,
    device: Descriptor,
    chunk_per_block: bool,
    buffers: Lock<Table<Descriptor>>,
}

impl Dma {
    /// `device` is a path or, for a heap, its name.
    pub fn open(
        allocator: Allocator,
        device: Option<&CStr>,
        chunk_per_block: bool,
    ) -> Outcome<Self> {
        let (default, access, if_missing) = match allocator {
            Allocator::Heap => (
                c"system",
                OFlag::O_RDONLY,
                "see /dev/dma_heap for the heaps there are; they need a kernel with CONFIG_DMABUF_HEAPS",
            ),
            Allocator::Udmabuf => {
                (c"/dev/udmabuf", OFlag::O_RDWR, "it needs a kernel with CONFIG_UDMABUF")
            }
            Allocator::Trix(_) => {
                (c"/dev/triv2-0", OFlag::O_RDWR, "it needs a TRIX NPU and the trinity driver")
            }
        };
        let device = device.unwrap_or(default);
        let in_heaps = Text::<288>::joined(&[b"/dev/dma_heap/", device.to_bytes()]);
        let is_heap_name =
            matches!(allocator, Allocator::Heap) && !device.to_bytes().contains(&b'/');
        let path = if is_heap_name { in_heaps.as_c_str() } else { device };
        let device = Namespace::Files.open(path, access).map_err(|error| {
            let native = NativeError::from(error)
                .about(format_args!("{:#}", Escaped(Text::<120>::new(path.to_bytes()).bytes())));
            native
                .hint_if(Errno::ENOENT, if_missing)
                .hint_if(Errno::EACCES, "join the group that owns the device")
        })?;
        Ok(Self {
            allocator,
            device,
            chunk_per_block,
            buffers: Lock::new(Rank::Provider, Table::new()),
        })
    }

    fn new_buffer(&self, len: usize) -> Outcome<Descriptor> {
        Ok(match self.allocator {
            Allocator::Heap => dma::allocate_from_heap(*self.device, len)?,
            Allocator::Trix(memory) => dma::allocate_from_trix(*self.device, memory, len)?,
            Allocator::Udmabuf => {
                let memfd = Descriptor::sealed_memfd(c"libpool-udmabuf")?;
                memfd.set_len(len)?;
                let too_large = "the kernel caps a buffer at 64 MiB unless /sys/module/udmabuf/parameters/size_limit_mb says otherwise";
                dma::wrap_memfd(*self.device, *memfd, len)
                    .map_err(|error| NativeError::from(error).hint_if(Errno::EINVAL, too_large))?
            }
        })
    }

    fn close_buffer(&self, buffer: Descriptor, len: usize) -> Outcome {
        match self.allocator {
            Allocator::Trix(memory) => Ok(dma::free_to_trix(*self.device, memory, *buffer, len)?),
            Allocator::Heap | Allocator::Udmabuf => Ok(()),
        }
    }

    fn buffer_at(&self, address: Address) -> Option<Fd> {
        self.backing(address, Purpose::Look).map(|backing| backing.fd)
    }
}

/// Runs `work` between the calls that let the CPU at a dma-buf, if there is one.
fn with_cpu_access(buffer: Option<Fd>, access: Access, work: impl FnOnce() -> Outcome) -> Outcome {
    let sync = |edge| {
        buffer.map_or(Ok(()), |buffer| dma::sync(buffer, access, edge)).map_err(NativeError::from)
    };
    sync(Edge::Begin)?;
    work().and(sync(Edge::End))
}

/// Copies between blocks that the CPU can reach, each of which may be in a dma-buf.
///
/// # Safety
/// Both ranges are mapped, apart, and the caller's to use.
pub(super) unsafe fn copy_with_cpu(
    from: Range,
    from_buffer: Option<Fd>,
    to: Address,
    to_buffer: Option<Fd>,
) -> Outcome {
    let copy = || {
        // SAFETY: the caller's promise.
        unsafe { to.pointer::<u8>().copy_from_nonoverlapping(from.start.pointer(), from.len) };
        Ok(())
    };
    with_cpu_access(from_buffer, Access::Read, || with_cpu_access(to_buffer, Access::Write, copy))
}

impl Source for Dma {
    fn traits(&self) -> Traits {
        // Not host-accessible, so that the pool clears and copies through here, with the caches synced.
        let max_chunk_size = memory::total() & !(memory::page_size() - 1);
        Traits {
            max_chunk_size,
            shared: true,
            is_kernels: true,
            chunk_per_block: self.chunk_per_block,
            copies: true,
            fills: true,
            ..Traits::plain()
        }
    }

    fn allocate(&self, Bid { wish: len, alignment, .. }: Bid) -> Outcome<Grant> {
        let (row, buffer) = (Row::reserve().map_err(explain_mmap)?, self.new_buffer(len)?);
        match Mapping::shared(*buffer, 0).map_aligned(len, alignment) {
            Ok(start) => {
                let range = Range { start: Address(start), len };
                self.buffers.lock().insert(row, range, buffer);
                let is_zeroed = matches!(self.allocator, Allocator::Udmabuf);
                Ok(Grant { range, dirty: if is_zeroed { 0 } else { len } })
            }
            Err(error) => {
                let _ = self.close_buffer(buffer, len);
                Err(explain_mmap(error))
            }
        }
    }

    fn free(&self, range: Range) -> Outcome {
        let buffer = self
            .buffers
            .lock()
            .remove(range.start)
            .expect("a source is given only its own allocations");
        unmap(range).map_err(NativeError::from).and(self.close_buffer(buffer, range.len))
    }

    fn copy(&self, from: Range, to: Address) -> Outcome {
        // SAFETY: a source is given only blocks of its own that the pool is moving.
        unsafe { copy_with_cpu(from, self.buffer_at(from.start), to, self.buffer_at(to)) }
    }

    fn fill(&self, range: Range, value: u8) -> Outcome {
        with_cpu_access(self.buffer_at(range.start), Access::Write, || {
            // SAFETY: a source is given only a block of its own that nobody has seen yet.
            unsafe { range.start.pointer::<u8>().write_bytes(value, range.len) };
            Ok(())
        })
    }

    fn backing(&self, address: Address, _purpose: Purpose) -> Option<Backing> {
        self.buffers.lock().find(address).map(|(mapped, buffer)| Backing {
            fd: **buffer,
            is_dma_buf: true,
            mapped,
            offset: 0,
        })
    }

    fn is_host_accessible_at(&self, _address: Address) -> bool {
        false
    }

    fn raw_lock(&self) -> Option<&RawLock> {
        Some(self.buffers.raw())
    }
}
