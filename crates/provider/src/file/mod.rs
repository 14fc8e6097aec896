//! Memory that is a file: on disk, in shared memory, or a DAX device.
//!
//! Allocating only maps a range of the file. Its blocks are claimed when it is committed, so a full
//! disk is an error then and never a SIGBUS. The file never shrinks, since others may have it mapped.

mod open;

pub use open::Options;

use super::os::{discard, explain_mmap, unmap};
use super::space::Space;
use super::{Backing, Bid, Grant, Outcome, Purpose, Source, Traits};
use nix::errno::Errno;
use nix::sys::mman::MapFlags;
use open::Opened;
use pool_base::records::{Row, Table};
use pool_base::sys::SystemError;
use pool_base::sys::lock::{Lock, RawLock};
use pool_base::sys::memory::{self, Mapping};
use pool_base::{Address, Range};
use pool_error::NativeError;

pub struct File {
    opened: Opened,
    flags: MapFlags,
    traits: Traits,
    /// Whether the provider may add and free the file's blocks.
    owns_blocks: bool,
    /// Whether what a destroyed pool wrote should stay in the file.
    keeps_contents: bool,
    books: Lock<Books>,
}

struct Books {
    /// Of offsets, not addresses.
    space: Space,
    /// The file reads as zero from here on.
    fresh_from: usize,
    pieces: Table<Piece>,
}

#[derive(Clone, Copy)]
struct Piece {
    offset: usize,
    is_exported: bool,
}

impl File {
    fn is_private(&self) -> bool {
        self.flags == MapFlags::MAP_PRIVATE
    }

    fn mapping(&self, offset: usize) -> Mapping {
        Mapping { flags: self.flags, ..Mapping::shared(*self.opened.descriptor, offset) }
    }

    fn offset_of(&self, address: Address) -> usize {
        let mut books = self.books.lock();
        let (range, piece) =
            books.pieces.find(address).expect("a source is given only its own allocations");
        piece.offset + (address - range.start)
    }

    fn punch(&self, offset: usize, len: usize) -> Outcome {
        self.opened
            .descriptor
            .punch(offset, len)
            .map_err(|error| NativeError::from(error).declined_if(Errno::EOPNOTSUPP))
    }

    fn release(&self, range: Range, should_erase: impl FnOnce(Piece) -> bool) -> Outcome {
        let piece = self
            .books
            .lock()
            .pieces
            .remove(range.start)
            .expect("a source is given only its own allocations");
        let unmapped = unmap(range).map_err(NativeError::from);
        let punched = if self.owns_blocks && should_erase(piece) {
            self.punch(piece.offset, range.len)
        } else {
            Ok(())
        };
        self.books.lock().space.give_back(Range { start: Address(piece.offset), ..range });
        unmapped.and(punched.or_else(|error| if error.is_declined() { Ok(()) } else { Err(error) }))
    }
}

impl Source for File {
    fn traits(&self) -> Traits {
        self.traits
    }

    fn allocate(&self, Bid { wish: len, alignment, .. }: Bid) -> Outcome<Grant> {
        let row = Row::reserve()?;
        let mut books = self.books.lock();
        let offsets = books.space.take(len, self.traits.granularity, "file")?;
        let piece = Piece { offset: offsets.start.0, is_exported: false };
        let mapped = self.mapping(piece.offset).map_aligned(len, alignment).map_err(explain_mmap);
        let start = Address(mapped.inspect_err(|_| books.space.give_back(offsets))?);
        let range = Range { start, len };
        books.pieces.insert(row, range, piece);
        let dirty = books.fresh_from.saturating_sub(piece.offset).min(len);
        books.fresh_from = books.fresh_from.max(offsets.end().0);
        Ok(Grant { range, dirty })
    }

    fn free(&self, range: Range) -> Outcome {
        self.release(range, |_| true)
    }

    /// Other processes go on using what they opened, even after an exporter's orderly exit.
    fn retire(&self, range: Range, _touched: usize) -> Outcome {
        self.release(range, |piece| !self.keeps_contents && !piece.is_exported)
    }

    /// The pool has purged that end, if it can be.
    fn shorten(&self, allocation: Range, len: usize) -> bool {
        let (start, mut books) = (Address(self.offset_of(allocation.start)), self.books.lock());
        let end = Range { start: start + len, len: allocation.len - len };
        let is_gone = books.space.divide_at(end.start).is_ok()
            && unmap(Range { start: allocation.start + len, ..end }).is_ok();
        if is_gone {
            books.pieces.set_len(Range { len, ..allocation });
            books.space.give_back(end);
        }
        is_gone
    }

    fn commit(&self, range: Range) -> Outcome {
        if !self.owns_blocks {
            // Even a private write to a hole takes a page of tmpfs, which may have none.
            let explain = |error| {
                NativeError::from(error)
                    .hint_if(Errno::EFAULT, "the file system is full, or the file has shrunk")
            };
            return memory::populate(range.start.0, range.len).map_err(explain);
        }
        let offset = self.offset_of(range.start);
        // Some file systems keep the blocks that they had found before they ran out.
        self.opened
            .descriptor
            .allocate(offset, range.len)
            .inspect_err(|_| _ = self.punch(offset, range.len))
            .map_err(explain_fallocate)
    }

    fn purge(&self, range: Range) -> Outcome {
        if self.is_private() {
            // SAFETY: a source is given only unused parts of its own allocations.
            unsafe { discard(range) }?;
        }
        if self.owns_blocks { self.punch(self.offset_of(range.start), range.len) } else { Ok(()) }
    }

    fn backing(&self, address: Address, purpose: Purpose) -> Option<Backing> {
        let mut books = self.books.lock();
        let (mapped, piece) = books.pieces.find(address).filter(|_| !self.is_private())?;
        piece.is_exported |= purpose == Purpose::Export;
        Some(Backing {
            fd: *self.opened.descriptor,
            is_dma_buf: false,
            mapped,
            offset: piece.offset,
        })
    }

    fn raw_lock(&self) -> Option<&RawLock> {
        Some(self.books.raw())
    }
}

fn explain_fallocate(error: SystemError) -> NativeError {
    let native = NativeError::from(error);
    match error.errno {
        Errno::ENOSPC => native.hint("free some space on the file's file system"),
        Errno::EDQUOT => native.hint("raise the disk quota"),
        Errno::EFBIG => native.hint("check ulimit -f"),
        Errno::EOPNOTSUPP => {
            native.hint("use a file system that can reserve space, such as ext4, XFS or tmpfs")
        }
        _ => native,
    }
}
