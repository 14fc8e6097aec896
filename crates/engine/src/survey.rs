//! Looks at a pool a piece at a time, with no lock held in between and no memory of its own.
//!
//! If other threads are using the pool, each piece is as it was at some moment.

use super::arena::{Arena, Extent, Usage};
use super::class::Class;
use super::states::{GROUP, is_live};
use super::tally::Tally;
use super::{Pool, Stats, atlas};
use pool_base::{Address, Range, Ref};
use pool_error::{Identity, Result};
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Hole,
    /// Addresses with no memory behind them.
    Unbacked,
    /// One live block, of which so many bytes may be used.
    Block(usize),
    Slab {
        class: Class,
        blocks: usize,
        live: usize,
    },
    /// Freed, but waiting for a stream or in quarantine.
    Waiting,
    /// In a provider's hands.
    Withheld,
}

#[derive(Clone, Copy)]
pub struct Piece {
    pub chunk: Range,
    pub range: Range,
    pub content: Content,
}

impl Piece {
    pub fn live_bytes(&self) -> usize {
        match self.content {
            Content::Block(size) => size,
            Content::Slab { class, live, .. } => live * class.size(),
            _ => 0,
        }
    }
}

pub struct Summary {
    pub provider: Identity,
    pub metadata_provider: Identity,
    pub limit: Option<usize>,
    pub stats: Stats,
}

/// A pool that may be destroyed at any time, and then has nothing more to show.
#[derive(Clone, Copy)]
pub struct Survey(pub Identity);

impl Arena {
    /// The part of an extent from `from` on, as far as it is of one kind.
    pub(super) fn piece_of(&self, extent: Ref<Extent>, from: Address) -> Piece {
        let mut range = Range::between(from.max(extent.range().start), extent.range().end());
        let content = match extent.usage() {
            Some(Usage::Block { .. } | Usage::Lent) => {
                Content::Block(self.usable(extent.range()).len)
            }
            Some(Usage::Slab(slab)) => {
                Content::Slab { class: slab.class, blocks: slab.count(), live: slab.live_blocks() }
            }
            Some(Usage::Pending(_) | Usage::Quarantined) => Content::Waiting,
            Some(Usage::Withheld) => Content::Withheld,
            None => match extent.region.absent_runs(range).next() {
                Some(absent) if absent.start <= range.start => {
                    range = Range::between(range.start, absent.end().min(range.end()));
                    Content::Unbacked
                }
                absent => {
                    range =
                        Range::between(range.start, absent.map_or(range.end(), |run| run.start));
                    Content::Hole
                }
            },
        };
        Piece { chunk: extent.region.range(), range, content }
    }

    /// The live blocks among up to 64 from `from` on: the first's range, and a bit for each.
    fn blocks_from(&self, from: Address) -> Option<(Range, u64, Address)> {
        let extent = self.extents().first_from(from)?;
        let (range, end) = (extent.range(), extent.range().end());
        Some(match extent.usage() {
            Some(Usage::Block { .. }) if range.start >= from => (self.usable(range), 1, end),
            Some(Usage::Slab(slab)) => {
                let len = slab.class.size();
                let start = slab.base + (from.max(slab.base) - slab.base).next_multiple_of(len);
                let is_live_at = |index: &usize| {
                    slab.block_at(start + index * len)
                        .is_some_and(|(_, state)| is_live(state.load(Relaxed)))
                };
                let live = (0..GROUP).filter(is_live_at).map(|index| 1 << index).sum();
                (Range { start, len }, live, end.min(start + GROUP * len))
            }
            _ => (range, 0, end),
        })
    }
}

impl Pool {
    pub fn survey(&self) -> Result<Survey> {
        self.pass_gate().map(|()| Survey(self.identity))
    }

    /// Gives `visit` each live block in order of address, with no lock held, until it says to stop.
    pub fn walk(&self, mut visit: impl FnMut(Range) -> bool) -> Result<()> {
        self.pass_gate()?;
        let mut from = Address(0);
        while let Some((first, live, next)) = { self.arena.lock().blocks_from(from) } {
            let block = |index| Range { start: first.start + index * first.len, ..first };
            // The visitor may have freed a later block of the group.
            let is_still_live =
                |block: &Range| *block == first || self.arena.lock().locate(block.start).is_ok();
            let indices = (0..GROUP).filter(|index| live >> index & 1 != 0);
            if !indices.map(block).filter(is_still_live).all(&mut visit) {
                break;
            }
            from = next;
        }
        Ok(())
    }
}

impl Survey {
    /// Every pool that this process may use, in order of handle.
    pub fn all() -> impl Iterator<Item = Self> {
        let first_from = |from: Address| {
            let atlas = atlas::lock();
            let mut pools = std::iter::successors(atlas.pools.at_least(from), |pool| {
                atlas.pools.at_least(pool.identity.handle + 1)
            });
            pools.find_map(|pool| pool.survey().ok())
        };
        std::iter::successors(first_from(Address(0)), move |last| first_from(last.0.handle + 1))
    }

    fn look<T>(&self, look: impl FnOnce(&Pool) -> Option<T>) -> Option<T> {
        let atlas = atlas::lock();
        look(
            &*atlas
                .pools
                .get(self.0.handle)
                .filter(|pool| pool.identity.serial == self.0.serial)?,
        )
    }

    pub fn summary(&self) -> Option<Summary> {
        self.look(|pool| {
            Some(Summary {
                provider: pool.provider.identity,
                metadata_provider: pool.metadata_provider.identity,
                limit: Some(pool.limit()).filter(|&limit| limit != usize::MAX),
                stats: pool.stats().ok()?,
            })
        })
    }

    /// In order of address.
    pub fn pieces(&self) -> impl Iterator<Item = Piece> {
        let piece_from = |from| {
            self.look(|pool| {
                let arena = pool.arena.lock();
                let extent = arena.extents().first_from(from).filter(|_| !pool.is_untouched())?;
                Some(arena.piece_of(extent, from))
            })
        };
        std::iter::successors(piece_from(Address(0)), move |last| piece_from(last.range.end()))
    }

    /// The provider that an address is from, which may be a link of the pool's own.
    pub fn origin_of(&self, address: Address) -> Option<Identity> {
        self.look(|pool| pool.provider.source().origin(address).or(Some(pool.provider.identity)))
    }

    /// `None` if the pool has never been profiled.
    pub fn sampling_interval(&self) -> Option<usize> {
        self.look(|pool| Some(pool.arena.lock().pace.interval).filter(|&interval| interval > 0))
    }

    pub fn tallies(&self) -> impl Iterator<Item = Tally> {
        let after = |site| self.look(|pool| pool.arena.lock().tallies.after(site));
        std::iter::successors(after(0), move |last| after(last.site.id()))
    }
}
