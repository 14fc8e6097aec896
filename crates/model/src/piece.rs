//! A stage is loaded in pieces, so that threads can share the work and a load can be stopped.

use super::buffer::Buffer;
use super::file::{Change, ModelFile};
use super::heap::{Allocated, List, ToList};
use super::stage::Part;
use pool_base::{Address, KIB, MIB};
use pool_error::Result;
use pool_provider::CpuAccess;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use twox_hash::XxHash3_64;

/// Pieces end at multiples of this in their file. One fits in an L2 cache on its way through staging.
pub const PIECE: usize = MIB;
/// Reading over a shorter gap costs less than a second call.
const WIDEST_GAP: usize = 32 * KIB;
const NO_DIGEST: u64 = 0;

/// Bytes that are together both in a file and in a buffer.
struct Run {
    offset: usize,
    len: usize,
    buffer: usize,
    to: Address,
}

impl Run {
    fn end(&self) -> usize {
        self.offset + self.len
    }
}

pub struct Piece {
    file: usize,
    /// At least one, in the file's order.
    runs: List<Run>,
    /// Of its bytes when the file was known to be unchanged. The board orders one load after another.
    digest: AtomicU64,
}

/// The files and buffers that pieces refer to.
#[derive(Clone, Copy)]
pub struct Ends<'a> {
    pub files: &'a [ModelFile],
    pub buffers: &'a [(Option<usize>, Buffer)],
}

pub fn cut(parts: &[Part], ends: Ends<'_>) -> Allocated<List<Piece>> {
    let mut parts = parts.to_list()?;
    parts.sort_unstable_by_key(|part| (part.tensor.file, part.tensor.offset));
    let mut pieces = List::<Piece>::new();
    for Part { tensor, buffer, offset: place, .. } in parts {
        let (start, mut done) = (ends.buffers[*buffer].1.range.start + *place, 0);
        while done < tensor.len {
            let offset = tensor.offset + done;
            let len = (tensor.len - done).min(PIECE - offset % PIECE);
            let run = Run { offset, len, buffer: *buffer, to: start + done };
            match pieces.last_mut().filter(|piece| piece.is_just_before(tensor.file, offset)) {
                Some(piece) => piece.add(run)?,
                None => pieces.push(Piece {
                    file: tensor.file,
                    runs: [run].to_list()?,
                    digest: NO_DIGEST.into(),
                })?,
            }
            done += len;
        }
    }
    Ok(pieces)
}

impl Piece {
    fn span(&self) -> std::ops::Range<usize> {
        self.runs[0].offset..self.runs[self.runs.len() - 1].end()
    }

    fn is_just_before(&self, file: usize, offset: usize) -> bool {
        let span = self.span();
        self.file == file && span.start / PIECE == offset / PIECE && offset - span.end <= WIDEST_GAP
    }

    fn add(&mut self, run: Run) -> Allocated<()> {
        let continues = |last: &&mut Run| {
            (last.end(), last.buffer, last.to + last.len) == (run.offset, run.buffer, run.to)
        };
        match self.runs.last_mut().filter(continues) {
            Some(last) => last.len += run.len,
            None => self.runs.push(run)?,
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.runs.iter().map(|run| run.len).sum()
    }

    pub fn needs_staging(&self, ends: Ends<'_>) -> bool {
        let block = ends.files[self.file].block;
        let goes_straight = |run: &Run| {
            let buffer = &ends.buffers[run.buffer].1;
            match block {
                1 => buffer.cpu_access != CpuAccess::None,
                // The kernel cannot pin a device's mapping, such as a dma-buf's, for a direct read.
                _ => {
                    buffer.provider.traits.anonymous
                        && (run.offset | run.len | run.to.0).is_multiple_of(block)
                }
            }
        };
        !self.runs.iter().all(goes_straight)
    }

    /// Reads the piece into its place, and checks that the file has not changed under it.
    ///
    /// # Safety
    /// Nothing else is using that place. If the piece needs it, `staging` is [`PIECE`] bytes of
    /// page-aligned host memory that are this thread's.
    pub unsafe fn load(&self, ends: Ends<'_>, staging: Address, will_reload: bool) -> Result<()> {
        let file = &ends.files[self.file];
        // SAFETY: here and below, bytes that this thread has just read.
        let bytes = |start: Address, run: &Run| unsafe {
            std::slice::from_raw_parts(start.pointer::<u8>(), run.len)
        };
        if !self.needs_staging(ends) {
            for run in &self.runs {
                // SAFETY: the caller's promise.
                unsafe { file.read(run.offset, run.len, run.to) }?;
            }
            // A dma-buf may be uncached, and is open only for writing.
            let is_readable = self
                .runs
                .iter()
                .all(|run| ends.buffers[run.buffer].1.cpu_access == CpuAccess::Direct);
            let read = is_readable.then(|| self.runs.iter().map(|run| bytes(run.to, run)));
            return self.verify(file, read, will_reload);
        }
        let span = self.span();
        let first = span.start - span.start % file.block;
        // SAFETY: whole blocks of one piece, which `staging` has room for.
        unsafe { file.read(first, span.end - first, staging) }?;
        let staged = self.runs.iter().map(|run| bytes(staging + (run.offset - first), run));
        self.verify(file, Some(staged.clone()), will_reload)?;
        // SAFETY: the caller's promise.
        self.runs
            .iter()
            .zip(staged)
            .try_for_each(|(run, bytes)| unsafe { ends.buffers[run.buffer].1.write(bytes, run.to) })
    }

    fn verify<'a>(
        &self,
        file: &ModelFile,
        read: Option<impl Iterator<Item = &'a [u8]>>,
        will_reload: bool,
    ) -> Result<()> {
        let digest =
            || read.map_or(NO_DIGEST, |runs| runs.fold(0, XxHash3_64::oneshot_with_seed).max(1));
        let is_as_it_was = match (file.change()?, self.digest.load(Relaxed)) {
            (Change::None | Change::Outward, NO_DIGEST) => {
                if will_reload {
                    self.digest.store(digest(), Relaxed);
                }
                true
            }
            (Change::None, _) => true,
            (Change::Contents, NO_DIGEST) => false,
            (Change::Outward | Change::Contents, known) => digest() == known,
        };
        if is_as_it_was { Ok(()) } else { Err(file.stale()) }
    }
}
