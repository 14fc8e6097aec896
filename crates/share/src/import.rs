//! Blocks opened from other processes. A chunk is mapped once, while any block of it is open.

use super::handle::{Chunk, Handle};
use nix::sys::mman::ProtFlags;
use nix::sys::stat::FileStat;
use pool_base::sys::file::{Descriptor, Fd};
use pool_base::sys::lock::{Lock, Rank};
use pool_base::sys::memory::{self, Mapping};
use pool_base::sys::process;
use pool_base::{Address, Order, Range, Ref, Table, Tree, TreeLinks, library_heap};
use pool_error::{Cause, Result};
use std::cell::Cell;

/// A mapping of a chunk. Its cells belong to the lock.
struct View {
    chunk: Chunk,
    is_writable: bool,
    is_dma_buf: bool,
    start: Address,
    descriptor: Descriptor,
    /// The most that the file is known to hold. An exporter's file only grows.
    file_len: Cell<usize>,
    open_blocks: Cell<usize>,
    links: TreeLinks<Self>,
}

impl Order for View {
    type Member = Self;
    type Key = (Chunk, bool);
    fn links(view: &Self) -> &TreeLinks<Self> {
        &view.links
    }
    fn key(view: &Self) -> Self::Key {
        (view.chunk, view.is_writable)
    }
}

struct OpenBlock {
    view: Ref<View>,
    times: usize,
}

struct Imports {
    views: Tree<View>,
    /// Each range runs to the end of its view, since a block may be opened again after it has grown.
    blocks: Table<OpenBlock>,
}

static IMPORTS: Lock<Imports> =
    Lock::new(Rank::Imports, Imports { views: Tree::new(), blocks: Table::new() });

/// Call this after the pools' handlers are installed, so that its lock is taken before theirs.
pub fn install_fork_handlers() {
    extern "C" fn before() {
        IMPORTS.raw().acquire();
    }
    extern "C" fn after() {
        // SAFETY: `before` took it.
        unsafe { IMPORTS.raw().release() };
    }
    process::on_fork(before, after, after);
}

/// Without `fd`, the block's chunk must be mapped already.
pub fn open(fd: Option<Fd>, handle: &[u8], is_writable: bool) -> Result<Range> {
    let handle = Handle::decode(handle)?;
    let status = fd.map(Fd::status).transpose()?;
    if status.is_some_and(|status| {
        (status.st_dev, status.st_ino) != (handle.chunk.device, handle.chunk.inode)
    }) {
        return Err(Cause::BadHandle("it belongs with another descriptor").into());
    }
    let mut imports = IMPORTS.lock();
    let view = match (imports.views.get((handle.chunk, is_writable)), fd.zip(status)) {
        (Some(view), _) => view,
        (None, Some((fd, status))) => imports.map(fd, &status, &handle, is_writable)?,
        (None, None) => {
            return Err(Cause::InvalidState(
                "no block of that chunk is open in that mode, so its descriptor is needed",
            )
            .into());
        }
    };
    imports
        .note_open(view, &handle, status.as_ref())
        .inspect_err(|_| _ = imports.unmap_if_unused(view))
}

pub fn close(block: Address) -> Result<()> {
    let mut imports = IMPORTS.lock();
    let (_, open) = imports
        .blocks
        .find(block)
        .filter(|(range, _)| range.start == block)
        .ok_or(Cause::NotOpened)?;
    open.times -= 1;
    if open.times > 0 {
        return Ok(());
    }
    let view = open.view;
    imports.blocks.remove(block);
    view.open_blocks.set(view.open_blocks.get() - 1);
    imports.unmap_if_unused(view)
}

/// If `address` is in an opened block: the dma-buf that it is in, if any.
pub(super) fn dma_buf_at(address: Address) -> Option<Option<Fd>> {
    let mut imports = IMPORTS.lock();
    imports
        .blocks
        .find(address)
        .map(|(_, open)| open.view.is_dma_buf.then(|| *open.view.descriptor))
}

/// A device has no length to check against.
fn len_of(status: &FileStat) -> usize {
    if status.st_mode & libc::S_IFMT == libc::S_IFCHR {
        usize::MAX
    } else {
        status.st_size as usize
    }
}

/// Touching a block that passes the end of its file would raise SIGBUS.
fn check_len(handle: &Handle, file_len: usize) -> Result<()> {
    if handle.block_end() <= file_len {
        Ok(())
    } else {
        Err(Cause::BadHandle("its block lies past the end of the file").into())
    }
}

impl Imports {
    fn map(
        &self,
        fd: Fd,
        status: &FileStat,
        handle: &Handle,
        is_writable: bool,
    ) -> Result<Ref<View>> {
        check_len(handle, len_of(status))?;
        let (chunk, descriptor) = (handle.chunk, fd.duplicate()?);
        let mut mapping = Mapping::shared(fd, chunk.offset);
        mapping.access.set(ProtFlags::PROT_WRITE, is_writable);
        let start = Address(mapping.map(chunk.len)?);
        let view = library_heap::put(View {
            chunk,
            is_writable,
            is_dma_buf: handle.is_dma_buf,
            start,
            descriptor,
            file_len: Cell::new(0),
            open_blocks: Cell::new(0),
            links: TreeLinks::new(),
        });
        let view = view
            .map_err(Cause::NoBookkeeping)
            // SAFETY: mapped above, and never used.
            .inspect_err(|_| _ = unsafe { memory::unmap(start.0, chunk.len) })?;
        self.views.insert(view);
        Ok(view)
    }

    fn note_open(
        &mut self,
        view: Ref<View>,
        handle: &Handle,
        status: Option<&FileStat>,
    ) -> Result<Range> {
        match status {
            Some(status) => view.file_len.set(len_of(status)),
            None if handle.block_end() > view.file_len.get() => {
                view.file_len.set(len_of(&view.descriptor.status()?))
            }
            None => {}
        }
        check_len(handle, view.file_len.get())?;
        let start = view.start + handle.block_offset;
        match self.blocks.find(start) {
            Some((range, open)) if range.start == start => open.times += 1,
            _ => {
                let to_end = Range::between(start, view.start + view.chunk.len);
                self.blocks
                    .insert(to_end, OpenBlock { view, times: 1 })
                    .map_err(|(error, _)| Cause::NoBookkeeping(error))?;
                view.open_blocks.set(view.open_blocks.get() + 1);
            }
        }
        Ok(Range { start, len: handle.block_len })
    }

    fn unmap_if_unused(&self, view: Ref<View>) -> Result<()> {
        if view.open_blocks.get() > 0 {
            return Ok(());
        }
        self.views.remove(view);
        // SAFETY: no block is open in it, and nothing leads to it now.
        unsafe {
            let View { start, chunk, descriptor: _closed_last, .. } = view.as_ptr().read();
            library_heap::delete(view);
            Ok(memory::unmap(start.0, chunk.len)?)
        }
    }
}
