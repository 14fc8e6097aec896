//! What can be asked about an address without knowing its pool.

use super::Pool;
use super::atlas::{self, Atlas, outward};
use super::chunk::Chunk;
use pool_base::{Address, Range, Ref};
use pool_error::{Cause, Code, Error, History, Identity, Result};
use pool_provider::registry::Share;
use pool_provider::{Backing, Purpose};

/// The innermost pool that holds `address`, if a live block of it starts there.
///
/// The block is checked here because only a live block shows that its pool is not being destroyed.
/// `holder` is told which pool it is, if the address is bad.
pub fn owner_of(address: Address, holder: &mut Option<Identity>) -> Result<Ref<Pool>> {
    let atlas = atlas::lock();
    let pool = atlas.innermost(address).ok_or(Cause::ForeignPointer)?.pool;
    if pool.usable_size_fast(address).is_none() {
        let located = pool.pass_gate().and_then(|()| pool.arena.lock().locate(address).map(drop));
        located.inspect_err(|_| *holder = Some(pool.identity))?;
    }
    Ok(pool)
}

impl Atlas {
    /// The innermost live block that holds `address`, and its chunk.
    fn live_block(&self, address: Address) -> Result<(Range, Ref<Chunk>)> {
        let mut innermost_error = None;
        for chunk in self.outward_from(address) {
            chunk.pool.pass_gate()?;
            let arena = chunk.pool.arena.lock();
            match arena.locate_within(address) {
                Ok(found) if found.is_lent() => break,
                Ok(found) => return Ok((arena.usable(found.block), chunk)),
                Err(error) => _ = innermost_error.get_or_insert(error),
            }
        }
        Err(innermost_error.map_or_else(|| Cause::ForeignPointer.into(), Error::without_freeing))
    }
}

pub struct BlockInfo {
    pub pool: Address,
    pub pool_user: Address,
    pub provider: Address,
    pub block: Range,
    pub chunk: Range,
}

pub fn block_info(address: Address) -> Result<BlockInfo> {
    let atlas = atlas::lock();
    let (block, chunk) = atlas.live_block(address)?;
    let (pool, provider) = (chunk.pool, chunk.pool.provider.identity.handle);
    Ok(BlockInfo {
        pool: pool.identity.handle,
        pool_user: pool.user,
        provider,
        block,
        chunk: chunk.range(),
    })
}

/// What a pool in debug mode remembers of the block that a call on `pool` and `address` failed over.
pub fn history_behind(error: &Error, pool: Option<Ref<Pool>>, address: Option<Address>) -> History {
    let of_pointer = |address| match (error.is_wrong_pool(), pool) {
        (true, _) | (_, None) => {
            let atlas = atlas::lock();
            atlas.innermost(address).map(|chunk| chunk.pool.history_of(address))
        }
        (_, Some(pool)) => pool.is_debug().then(|| pool.history_of(address)),
    };
    match (error.finding(), error.code()) {
        (Some(finding), _) => Some(finding.history),
        (_, Code::InvalidPointer | Code::DoubleFree) => address.and_then(of_pointer),
        _ => None,
    }
    .unwrap_or_default()
}

pub fn provider_at(address: Address) -> Option<Share> {
    atlas::lock().innermost(address).map(|chunk| chunk.pool.provider.clone())
}

pub struct BackedBlock {
    pub block: Range,
    pub backing: Option<Backing>,
    pub is_host_accessible: bool,
}

/// The innermost live block that holds `address`, and the descriptor behind it. That may be an
/// outer pool's, if the block is in a fixed buffer.
pub fn backing(address: Address, purpose: Purpose) -> Result<BackedBlock> {
    let atlas = atlas::lock();
    let (block, chunk) = atlas.live_block(address)?;
    let backing =
        outward(chunk).find_map(|chunk| chunk.pool.provider.source().backing(address, purpose));
    let provider = &chunk.pool.provider;
    let is_host_accessible =
        provider.traits.migrates || provider.source().is_host_accessible_at(address);
    Ok(BackedBlock { block, backing, is_host_accessible })
}
