//! Adds a pool's pieces up by size class, by chunk and by provider.

use pool_base::Range;
use pool_base::records::{Map, library_heap};
use pool_engine::{Class, Content, Survey};
use pool_error::{Cause, Identity, Result};

#[derive(Clone, Copy, Default)]
pub struct ClassRow {
    /// `None` for blocks that have an extent each.
    pub block_size: Option<usize>,
    pub slabs: usize,
    pub live_blocks: usize,
    pub free_blocks: usize,
    pub live_bytes: usize,
    pub reserved_bytes: usize,
}

/// Smallest first, and only those in use. Each takes a pass, so that no table is on the stack.
pub fn classes(pool: &Survey) -> impl Iterator<Item = ClassRow> {
    let bit_of = |content| match content {
        Content::Slab { class, .. } => 1 << class.index(),
        Content::Block(_) => 1 << 63,
        _ => 0u64,
    };
    let in_use = pool.pieces().fold(0, |all, piece| all | bit_of(piece.content));
    let rows = Class::all().map(|class| (1 << class.index(), Some(class.size())));
    rows.chain([(1 << 63, None)]).filter(move |(bit, _)| in_use & bit != 0).map(
        move |(bit, size)| {
            let mut row = ClassRow { block_size: size, ..ClassRow::default() };
            for piece in pool.pieces().filter(|piece| bit_of(piece.content) == bit) {
                let (slabs, blocks, live) = match piece.content {
                    Content::Slab { blocks, live, .. } => (1, blocks, live),
                    _ => (0, 1, 1),
                };
                row.slabs += slabs;
                row.live_blocks += live;
                row.free_blocks += blocks.saturating_sub(live);
                row.live_bytes += piece.live_bytes();
                row.reserved_bytes += piece.range.len;
            }
            row
        },
    )
}

#[derive(Clone, Copy)]
pub struct ChunkRow {
    pub range: Range,
    pub provider: Identity,
    pub reserved_bytes: usize,
    pub live_bytes: usize,
    pub holes: usize,
    pub largest_hole: usize,
}

pub fn chunks(pool: &Survey) -> impl Iterator<Item = ChunkRow> {
    let mut pieces = pool.pieces().peekable();
    std::iter::from_fn(move || {
        let range = pieces.peek()?.chunk;
        let provider = pool.origin_of(range.start)?;
        let mut row = ChunkRow {
            range,
            provider,
            reserved_bytes: 0,
            live_bytes: 0,
            holes: 0,
            largest_hole: 0,
        };
        while let Some(piece) = pieces.next_if(|piece| piece.chunk.start == range.start) {
            row.live_bytes += piece.live_bytes();
            if piece.content != Content::Unbacked {
                row.reserved_bytes += piece.range.len;
            }
            if piece.content == Content::Hole {
                (row.holes, row.largest_hole) =
                    (row.holes + 1, row.largest_hole.max(piece.range.len));
            }
        }
        Some(row)
    })
}

#[derive(Clone, Copy)]
pub struct ProviderRow {
    pub provider: Identity,
    pub chunks: usize,
    pub reserved_bytes: usize,
    pub live_bytes: usize,
    pub bookkeeping_bytes: usize,
}

/// Sums over every pool of a report. Iterating empties it, oldest provider first.
pub struct Providers(Map<u64, ProviderRow>);

impl Providers {
    pub fn new() -> Self {
        Self(Map::new())
    }

    pub fn add_chunk(&mut self, chunk: &ChunkRow) -> Result<()> {
        let row = self.row(chunk.provider)?;
        row.chunks += 1;
        row.reserved_bytes += chunk.reserved_bytes;
        row.live_bytes += chunk.live_bytes;
        Ok(())
    }

    pub fn add_bookkeeping(&mut self, provider: Identity, bytes: usize) -> Result<()> {
        self.row(provider).map(|row| row.bookkeeping_bytes += bytes)
    }

    fn row(&mut self, provider: Identity) -> Result<&mut ProviderRow> {
        if self.0.get(provider.serial).is_none() {
            let room = library_heap::reserve().map_err(Cause::NoBookkeeping)?;
            let row = ProviderRow {
                provider,
                chunks: 0,
                reserved_bytes: 0,
                live_bytes: 0,
                bookkeeping_bytes: 0,
            };
            self.0.insert(room, provider.serial, row);
        }
        Ok(self.0.get_mut(provider.serial).expect("it has just been inserted"))
    }
}

impl Iterator for Providers {
    type Item = ProviderRow;

    fn next(&mut self) -> Option<ProviderRow> {
        self.0.pop_first().map(|(_, row)| row)
    }
}
