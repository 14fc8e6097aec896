//! What can be asked about an address without knowing its pool.

use super::Pool;
use crate::map::chunks::{self, ChunkMap};
use pool_base::{Address, Range};
use pool_error::{Cause, Code, Error, History, Identity, Result};
use pool_provider::registry::Share;
use pool_provider::{Backing, Purpose};

/// The innermost pool that holds `address`, if a live block of it starts there. `holder` is told
/// which pool it is, if the address is bad.
///
/// # Safety
/// A pool that has a live block there is not destroyed during `'a`.
pub unsafe fn owner_of<'a>(address: Address, holder: &mut Option<Identity>) -> Result<&'a Pool> {
    let map = chunks::lock();
    let (_, pool) = Pool::outward(&map, address).next().ok_or(Cause::ForeignPointer)?;
    if pool.usable_size_fast(address).is_none() {
        let find = || pool.blocks.find(address).and_then(|found| found.starting_at(address));
        let found =
            pool.check_usable().and_then(|()| Ok(find().map_err(|it| pool.recall(address, it))?));
        found.inspect_err(|_| *holder = Some(*pool.identity()))?;
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { &*std::ptr::from_ref(pool) })
}

/// The innermost live block that holds `address`, its chunk, and how many chunks lie within that.
fn live_block(map: &ChunkMap, address: Address) -> Result<(&Pool, Range, Range, usize)> {
    let mut innermost_cause = None;
    for (within, (chunk, pool)) in Pool::outward(map, address).enumerate() {
        pool.check_usable()?;
        match pool.blocks.find(address) {
            Ok(found) if found.is_loan() => break,
            Ok(found) => return Ok((pool, pool.usable(found.range), chunk, within)),
            Err(cause) => _ = innermost_cause.get_or_insert(pool.recall(address, cause)),
        }
    }
    Err(Error::from(innermost_cause.unwrap_or(Cause::ForeignPointer)).without_freeing())
}

pub struct BlockInfo {
    pub pool: Address,
    pub pool_user: Address,
    pub provider: Address,
    pub block: Range,
    pub chunk: Range,
}

pub fn block_info(address: Address) -> Result<BlockInfo> {
    let map = chunks::lock();
    let (pool, block, chunk, _) = live_block(&map, address)?;
    let (handle, provider) = (pool.identity().handle, pool.provider().identity.handle);
    Ok(BlockInfo { pool: handle, pool_user: pool.user, provider, block, chunk })
}

/// What a pool in debug mode remembers of the block that a call on `pool` and `address` failed over.
pub fn history_behind(error: &Error, pool: Option<&Pool>, address: Option<Address>) -> History {
    let of_pointer = |address| match pool.filter(|_| !error.is_wrong_pool()) {
        Some(pool) => pool.history_of(address),
        None => Pool::outward(&chunks::lock(), address).next()?.1.history_of(address),
    };
    match (error.finding(), error.code()) {
        (Some(finding), _) => Some(finding.history),
        (_, Code::InvalidPointer | Code::DoubleFree) => address.and_then(of_pointer),
        _ => None,
    }
    .unwrap_or_default()
}

pub fn provider_at(address: Address) -> Option<Share> {
    Pool::outward(&chunks::lock(), address).next().map(|(_, pool)| pool.provider().clone())
}

pub struct BackedBlock {
    pub block: Range,
    pub backing: Option<Backing>,
    pub is_host_accessible: bool,
}

/// The innermost live block that holds `address`, and the descriptor behind it. That may be an
/// outer pool's, if the block is in a fixed buffer.
pub fn backing(address: Address, purpose: Purpose) -> Result<BackedBlock> {
    let map = chunks::lock();
    let (pool, block, _, within) = live_block(&map, address)?;
    let mut pools = Pool::outward(&map, address).skip(within);
    let backing = pools.find_map(|(_, pool)| pool.provider().source().backing(address, purpose));
    let provider = pool.provider();
    let is_host_accessible =
        provider.traits.migrates || provider.source().is_host_accessible_at(address);
    Ok(BackedBlock { block, backing, is_host_accessible })
}

/// The provider whose driver can export the live block that holds `address`, as for [`backing`].
pub fn exporting_provider(address: Address) -> Result<Option<Share>> {
    let map = chunks::lock();
    let (.., within) = live_block(&map, address)?;
    let mut providers = Pool::outward(&map, address).skip(within).map(|(_, pool)| pool.provider());
    Ok(providers.find(|provider| provider.source().exporter(address).is_some()).cloned())
}
