//! Blocks opened from other processes. A chunk is mapped once, while any block of it is open.

use super::handle::{Chunk, Handle};
use nix::sys::mman::ProtFlags;
use nix::sys::stat::FileStat;
use pool_base::records::{Map, Row, Table, library_heap};
use pool_base::sys::file::{Descriptor, Fd};
use pool_base::sys::lock::{Lock, Rank};
use pool_base::sys::memory::{self, Mapping};
use pool_base::sys::process;
use pool_base::{Address, Range};
use pool_error::{Cause, Result};

/// A chunk, and whether it is mapped for writing.
type ViewKey = (Chunk, bool);

/// A mapping of a chunk.
struct View {
    is_dma_buf: bool,
    mapped: Range,
    descriptor: Descriptor,
    /// The most that the file is known to hold. An exporter's file only grows.
    file_len: usize,
    open_blocks: usize,
}

struct OpenBlock {
    view: ViewKey,
    times: usize,
}

struct Imports {
    views: Map<ViewKey, View>,
    /// Each range runs to the end of its view, since a block may be opened again after it has grown.
    blocks: Table<OpenBlock>,
}

const IS_MAPPED: &str = "a view stays while a block is open in it";

static IMPORTS: Lock<Imports> =
    Lock::new(Rank::Imports, Imports { views: Map::new(), blocks: Table::new() });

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
    let view = (handle.chunk, is_writable);
    if imports.views.get(view).is_none() {
        let (fd, status) = fd.zip(status).ok_or(Cause::InvalidState(
            "no block of that chunk is open in that mode, so its descriptor is needed",
        ))?;
        imports.map(fd, &status, &handle, is_writable)?;
    }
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
    imports.views.get_mut(view).expect(IS_MAPPED).open_blocks -= 1;
    imports.unmap_if_unused(view)
}

/// If `address` is in an opened block: the dma-buf that it is in, if any.
pub(super) fn dma_buf_at(address: Address) -> Option<Option<Fd>> {
    let mut imports = IMPORTS.lock();
    let view = imports.blocks.find(address)?.1.view;
    imports.views.get(view).map(|view| view.is_dma_buf.then(|| *view.descriptor))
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
    fn map(&mut self, fd: Fd, status: &FileStat, handle: &Handle, is_writable: bool) -> Result<()> {
        check_len(handle, len_of(status))?;
        let room = library_heap::reserve().map_err(Cause::NoBookkeeping)?;
        let (chunk, descriptor) = (handle.chunk, fd.duplicate()?);
        let mut mapping = Mapping::shared(fd, chunk.offset);
        mapping.access.set(ProtFlags::PROT_WRITE, is_writable);
        let mapped = Range { start: Address(mapping.map(chunk.len)?), len: chunk.len };
        let view =
            View { is_dma_buf: handle.is_dma_buf, mapped, descriptor, file_len: 0, open_blocks: 0 };
        self.views.insert(room, (chunk, is_writable), view);
        Ok(())
    }

    fn note_open(
        &mut self,
        key: ViewKey,
        handle: &Handle,
        status: Option<&FileStat>,
    ) -> Result<Range> {
        let view = self.views.get_mut(key).expect(IS_MAPPED);
        match status {
            Some(status) => view.file_len = len_of(status),
            None if handle.block_end() > view.file_len => {
                view.file_len = len_of(&view.descriptor.status()?)
            }
            None => {}
        }
        check_len(handle, view.file_len)?;
        let start = view.mapped.start + handle.block_offset;
        match self.blocks.find(start) {
            Some((range, open)) if range.start == start => open.times += 1,
            _ => {
                let row = Row::reserve().map_err(Cause::NoBookkeeping)?;
                let to_end = Range::between(start, view.mapped.end());
                self.blocks.insert(row, to_end, OpenBlock { view: key, times: 1 });
                view.open_blocks += 1;
            }
        }
        Ok(Range { start, len: handle.block_len })
    }

    fn unmap_if_unused(&mut self, key: ViewKey) -> Result<()> {
        if self.views.get(key).expect(IS_MAPPED).open_blocks > 0 {
            return Ok(());
        }
        let View { mapped, descriptor: _closed_last, .. } =
            self.views.remove(key).expect(IS_MAPPED);
        // SAFETY: no block is open in it, and nothing leads to it now.
        Ok(unsafe { memory::unmap(mapped.start.0, mapped.len) }?)
    }
}
