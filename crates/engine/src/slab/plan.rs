//! Whether a class should have slabs, and how long its next one should be.

use super::Class;
use crate::extent::{Extents, Fill, Request, Usage};
use crate::policy::{self, MAP_PAGE};

/// Whether slabs of `class` suit the pool's budget and its provider's chunks.
#[inline(always)]
pub fn uses_slabs(extents: &Extents, class: Class) -> bool {
    let traits = &extents.provider.traits;
    let chunk = extents.chunk_size.unwrap_or(usize::MAX).min(traits.max_chunk_size);
    class.slab_len() <= (chunk / 2).max(chunk.min(MAP_PAGE))
        && class.slab_len() <= extents.budget() / policy::SLABS_IN_BUDGET
        && !traits.chunk_per_block
}

/// How many requests each class of a new cache serves as extents, before it asks for a slab.
pub fn first_bypasses(extents: &Extents) -> u8 {
    match (extents.budget() < policy::TIGHT_BUDGET, extents.provider.traits.is_near) {
        (true, _) => policy::BYPASSES,
        (false, true) => policy::NESTED_BYPASSES,
        (false, false) if extents.provider.traits.capacity.is_some() => policy::BUFFER_BYPASSES,
        (false, false) => 0,
    }
}

pub struct Plan {
    pub request: Request,
    /// The most blocks that the slab may turn out to have.
    pub states: usize,
    /// Whether it may have a sentinel. A small pool's first few are not worth a slow free.
    pub is_watched: bool,
}

impl Plan {
    /// For a ring that has `slabs` already.
    #[inline(always)]
    pub fn new(extents: &Extents, class: Class, slabs: usize) -> Self {
        let (is_nested, usual) = (extents.provider.traits.is_near, class.blocks_per_slab());
        let blocks = usual.min(match slabs {
            _ if is_nested => (policy::NESTED_FIRST_SLAB / class.size()).max(4) << slabs.min(8),
            0 => policy::FIRST_SLAB_BLOCKS,
            _ => usual,
        });
        // Where addresses are free, a hole after the last block would only cost bookkeeping.
        let is_roomy = extents.provider.traits.anonymous
            && extents.chunk_size.is_none()
            && extents.budget() == usize::MAX;
        let len =
            if blocks < usual && !is_roomy { blocks * class.size() } else { class.slab_len() };
        // Short slabs leave holes that no other slab can start in, and the search should skip those.
        let room = if is_nested { len } else { class.slab_len() };
        // A pool never grows for a long slab, or it would pass over holes that suit a usual one.
        let stretch = if is_roomy && slabs > 0 { stretch(extents, class, slabs) } else { 1 };
        let states = if stretch > 1 { stretch * len / class.size() } else { blocks };
        let is_dense = class.size() <= policy::DENSE_CLASS && slabs >= policy::DENSE_RING;
        let fill = if is_dense { Fill::Dense } else { Fill::Gradual };
        let request = Request { room, stretch, fill, ..Request::new(len, MAP_PAGE, Usage::Slab) };
        Self { request, states, is_watched: slabs >= policy::WATCHED_RING || extents.has_grown() }
    }
}

/// A class with few blocks to a slab would spend its time changing slab. So where addresses are
/// free, its slabs lengthen as its ring grows.
fn stretch(extents: &Extents, class: Class, slabs: usize) -> usize {
    let blocks = match extents.totals().used < policy::SMALL_POOL {
        true => policy::LONG_SLAB_BLOCKS_IN_SMALL_POOL,
        false => policy::LONG_SLAB_BLOCKS,
    };
    (2 * slabs).min(blocks / class.blocks_per_slab()).min(policy::LONGEST_SLAB / class.slab_len())
}
