//! Blocks exported to other processes, and opened from them.
//!
//! The caller carries the descriptor across, by whatever means, so no process needs rights over
//! another.

mod handle;
pub mod import;
mod recent;

pub use handle::HANDLE_SIZE;

use handle::{Chunk, Handle};
use pool_base::Address;
use pool_base::sys::dma::{self, Access, Edge};
use pool_base::sys::file::Fd;
use pool_engine::lookup;
use pool_error::{Cause, Result};
use pool_provider::{Backing, Purpose, registry};

const NO_DESCRIPTOR: Cause = Cause::NotSupported(
    "this memory has no descriptor; use a provider of shared memory, of a shared file or of dma-bufs",
);

/// What is behind the live block of a pool that holds `address`.
pub fn backing_of(address: Address) -> Result<Backing> {
    Ok(lookup::backing(address, Purpose::Look)?.backing.ok_or(NO_DESCRIPTOR)?)
}

/// A borrowed descriptor and a handle for the live block that starts at `address`.
pub fn export(address: Address) -> Result<(Fd, [u8; HANDLE_SIZE])> {
    let found = lookup::backing(address, Purpose::Export)?;
    if found.block.start != address {
        return Err(Cause::InteriorPointer {
            offset: address - found.block.start,
            block: found.block,
        }
        .into());
    }
    let Backing { fd, is_dma_buf, mapped, offset } = found.backing.ok_or(NO_DESCRIPTOR)?;
    let status = fd.status()?;
    let chunk = Chunk { device: status.st_dev, inode: status.st_ino, offset, len: mapped.len };
    let handle = Handle {
        chunk,
        is_dma_buf,
        block_offset: address - mapped.start,
        block_len: found.block.len,
    };
    Ok((fd, handle.encode()))
}

/// Begins or ends the CPU's access to a block: opened, of a pool, or straight from a provider.
pub fn sync(address: Address, access: Access, edge: Edge) -> Result<()> {
    let buffer = import::dma_buf_at(address).map_or_else(|| own_dma_buf_at(address), Ok)?;
    Ok(buffer.map_or(Ok(()), |buffer| dma::sync(buffer, access, edge))?)
}

/// `None` for memory that the CPU may touch at any time.
fn own_dma_buf_at(address: Address) -> Result<Option<Fd>> {
    let dma_buf = |backing: Backing| backing.is_dma_buf.then_some(backing.fd);
    match lookup::backing(address, Purpose::Look) {
        Ok(found) => match found.backing.and_then(dma_buf) {
            None if !found.is_host_accessible => {
                Err(Cause::NotSupported("the CPU cannot touch this memory").into())
            }
            buffer => Ok(buffer),
        },
        Err(error) => registry::direct_backing(address).map(dma_buf).ok_or(error),
    }
}
