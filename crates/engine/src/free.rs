//! Freeing, which is the same on every thread.

use super::arena::{Arena, Extent};
use super::locate::Located;
use super::room::Locked;
use super::slab_free::free_parked;
use super::states::FREE;
use super::{Pool, front};
use pool_base::{Address, Ref};
use pool_error::{Finding, Result, Site};

impl Pool {
    /// Frees any block, or says what is wrong with the address.
    #[inline]
    pub fn free(&self, address: Address) -> Result<()> {
        self.pass_gate()?;
        if free_parked(self, address).is_some() {
            return Ok(());
        }
        match self.end_large(address) {
            Some((arena, extent)) => self.free_extent(arena, extent),
            None => self.free_with_records(address),
        }
    }

    #[inline(never)]
    fn free_with_records(&self, address: Address) -> Result<()> {
        let site = self.debug_site();
        let (mut arena, found) = self.locate(self.arena.lock(), address)?;
        let is_marked = arena.lanes.marks_of(address).next().is_some();
        let (is_quarantined, finding) = self.end_records(&mut arena, &found, site, !is_marked);
        let freed = if is_marked {
            self.free_marked(arena, &found)
        } else if is_quarantined {
            drop(arena);
            self.tick()
        } else if found.set_state(FREE).is_none() {
            self.free_extent(arena, found.extent)
        } else {
            drop(arena);
            // A block that the profiler picked comes this way even from a parked slab.
            front::with_slab(self, address, |rings, slab| {
                rings[slab.class.index()].map(|ring| ring.wake(slab))
            });
            Ok(())
        };
        finding.map_or(freed, |finding| Err(finding.into()))
    }

    /// Tells the profile and the watch of a free. Returns whether the block is in quarantine, and
    /// what the free should report.
    #[inline]
    pub(super) fn end_records(
        &self,
        arena: &mut Arena,
        found: &Located,
        site: Option<Site>,
        may_quarantine: bool,
    ) -> (bool, Option<Finding>) {
        arena.end_sample(found.block.start);
        if self.watch.is_none() {
            return (false, None);
        }
        let earlier = arena.notes.unreported.take();
        let is_quarantined = self.watch_free(arena, found, site, may_quarantine);
        (is_quarantined, arena.notes.take_before(earlier))
    }

    #[inline(always)]
    pub(super) fn free_extent(&self, mut arena: Locked<'_>, extent: Ref<Extent>) -> Result<()> {
        arena.remember_free(extent.range().start);
        let chunk = arena.release(extent).region;
        let size = chunk.range().len;
        // A chunk made for one outsized block goes back at once, unless such blocks keep coming.
        if chunk.is_empty.get() && size > self.usual_chunk_size(&arena).max(arena.keep_chunks_up_to)
        {
            if !self.provider.traits.chunk_per_block {
                arena.largest_given_back = arena.largest_given_back.max(size);
            }
            return self.give_back(arena, chunk);
        }
        drop(arena);
        self.tick()
    }
}
