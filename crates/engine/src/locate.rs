//! From any address to the block that holds it, or to why there is none.

use super::Pool;
use super::arena::{Arena, Extent, Usage};
use super::atlas;
use super::front::Table;
use super::room::Locked;
use super::slab::Slab;
use super::states::{FREE, LIVE, PENDING, is_live};
use pool_base::{Address, HeapFull, Range, Ref};
use pool_error::{Cause, Error, Result};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// A live block. Its extent may be used only while the arena stays locked, or by the block's owner.
pub struct Located {
    pub block: Range,
    pub extent: Ref<Extent>,
}

impl Located {
    /// `None` if it is no block of a slab. Storing FREE releases the block to its ring's sweep.
    #[inline]
    pub fn set_state(&self, state: u8) -> Option<()> {
        let Usage::Slab(slab) = self.extent.usage()? else { return None };
        slab.block_at(self.block.start).map(|(_, own)| own.store(state, Release))
    }

    pub fn is_lent(&self) -> bool {
        matches!(self.extent.usage(), Some(Usage::Lent))
    }
}

impl Slab {
    /// The live block that holds `address`, and its state.
    pub fn live_block_at(&self, address: Address) -> Result<(Range, &AtomicU8)> {
        let (block, state) = self.block_at(address).ok_or(Cause::VacantPointer)?;
        match state.load(Relaxed) {
            now if is_live(now) => Ok((block, state)),
            FREE | PENDING if block.start == address => Err(Cause::DoubleFree(address).into()),
            _ => Err(Cause::VacantPointer.into()),
        }
    }
}

impl Arena {
    /// The live block that holds `address`.
    #[inline]
    pub fn locate_within(&self, address: Address) -> Result<Located> {
        let extent = self.extents().find(address);
        match extent.and_then(|extent| Some((extent, extent.usage()?))) {
            Some((extent, Usage::Block { .. } | Usage::Lent)) => {
                Ok(Located { block: extent.range(), extent })
            }
            Some((extent, Usage::Slab(slab))) => {
                Ok(Located { block: slab.live_block_at(address)?.0, extent })
            }
            Some((extent, Usage::Pending(_) | Usage::Quarantined))
                if extent.range().start == address =>
            {
                Err(Cause::DoubleFree(address).into())
            }
            _ if self.was_freed_lately(address) || self.notes.has_seen(address) => {
                Err(Cause::DoubleFree(address).into())
            }
            _ if extent.is_some() => Err(Cause::VacantPointer.into()),
            _ => Err(Cause::ForeignPointer.into()),
        }
    }

    /// The live block that starts at `address`.
    #[inline(always)]
    pub fn locate(&self, address: Address) -> Result<Located> {
        let located = self.locate_within(address)?;
        if located.is_lent() {
            return Err(Cause::ForeignPointer.into());
        }
        check_start(located.block, address).map(|()| located)
    }
}

#[inline]
fn check_start(block: Range, address: Address) -> Result<()> {
    match address - block.start {
        0 => Ok(()),
        offset => Err(Cause::InteriorPointer { offset, block }.into()),
    }
}

impl Pool {
    /// The size of a live block of a slab, if a table knows it. Cannot panic.
    #[inline(always)]
    pub fn usable_size_fast(&self, address: Address) -> Option<usize> {
        let hit = Table::Front.find(self, address).or_else(|| Table::Overflow.find(self, address));
        hit.filter(|hit| hit.state.load(Relaxed) == LIVE).map(|hit| hit.size)
    }

    pub fn usable_size(&self, address: Address) -> Result<usize> {
        self.pass_gate()?;
        let (arena, found) = self.locate(self.arena.lock(), address)?;
        Ok(arena.usable(found.block).len)
    }

    /// The live block that starts at `address`. If there is none, the lock is dropped.
    #[inline(always)]
    pub(super) fn locate<'a>(
        &self,
        arena: Locked<'a>,
        address: Address,
    ) -> Result<(Locked<'a>, Located)> {
        match arena.locate(address) {
            Ok(located) => Ok((arena, located)),
            Err(error) => {
                drop(arena);
                Err(self.blame_other_pool(address, error))
            }
        }
    }

    /// Runs `work` on the block that starts at `address`, again whenever it finds the heap full.
    #[inline(always)]
    pub(super) fn with_live_block<T>(
        &self,
        address: Address,
        mut work: impl FnMut(&mut Arena, &Located) -> Result<T, HeapFull>,
    ) -> Result<(Locked<'_>, T)> {
        let mut arena = self.arena.lock();
        loop {
            let found;
            (arena, found) = self.locate(arena, address)?;
            match work(&mut arena, &found) {
                Ok(done) => return Ok((arena, done)),
                Err(HeapFull) => arena = self.grow_heap(arena)?,
            }
        }
    }

    /// Names the pool that a bad address belongs to, if it is another. Takes the atlas's lock.
    #[cold]
    fn blame_other_pool(&self, address: Address, error: Error) -> Error {
        let error = if self.is_untouched() { Cause::ForeignPointer.into() } else { error };
        if matches!(
            error.cause(),
            Some(Cause::ForeignPointer | Cause::InteriorPointer { .. } | Cause::DoubleFree(_))
        ) {
            let atlas = atlas::lock();
            if let Some(chunk) =
                atlas.innermost(address).filter(|chunk| chunk.pool != self.reference())
            {
                return Error::wrong_pool(&chunk.pool.identity);
            }
        }
        error
    }
}
