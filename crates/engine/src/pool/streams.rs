//! The calls that take a device's stream.

use super::Pool;
use super::allocate::Wanted;
use crate::extent::Found;
use crate::observe::Watcher;
use crate::stream::On;
use pool_base::Address;
use pool_base::sys::tls;
use pool_error::Result;
use pool_provider::{Device, MAX_SIZE, Stream};

impl Pool {
    /// Always an extent, of exactly the size, since those merge and a slab's blocks do not.
    pub fn allocate_on(&self, size: usize, stream: Stream) -> Result<Address> {
        self.check_running()?;
        let on = self.on(stream)?;
        let wanted = Wanted { stream: Some(on.id), ..self.want(size, 1) };
        let reuse =
            || self.streams.reuse(&self.blocks, &wanted.as_request(self.size_on_stream(size)), on);
        if let Some(start) = (size <= MAX_SIZE).then(reuse).transpose()?.flatten() {
            self.watcher
                .as_deref()
                .map_or(Ok(()), |watcher| self.watch(watcher, start, &wanted))?;
            self.profiler.count(&self.blocks, start, size);
            return Ok(start);
        }
        let _keeping = tls::KEEPS_MEMORY.raise();
        Ok(self.allocate_extent(&wanted)?.range.start)
    }

    pub fn free_on(&self, address: Address, stream: Stream) -> Result<()> {
        self.check_usable()?;
        let (device, on) = (self.device()?, self.on(stream));
        if device.is_dead() {
            return self.free(address).and(on.map(drop));
        }
        let (site, mut finding) = (self.watcher.as_deref().and_then(Watcher::site), None);
        let end_records =
            |found: Found| finding = self.end_records(found.range.start, site, false).1;
        let freed = self.streams.free(&self.blocks, address, on?, end_records);
        let freed = freed.map_err(|error| self.explain(address, error));
        finding.map_or(freed, |finding| Err(finding.into()))
    }

    /// Makes the block's free, whenever it comes, wait for the work that `stream` has by then.
    pub fn record_use(&self, address: Address, stream: Stream) -> Result<()> {
        self.check_usable()?;
        let recorded = self.streams.record_use(&self.blocks, address, self.on(stream)?);
        recorded.map_err(|error| self.explain(address, error))
    }

    /// Waits until every block that has been freed on a stream is free for everybody.
    pub fn synchronize(&self) -> Result<()> {
        self.check_usable().and_then(|()| self.streams.synchronize(&self.blocks))
    }

    pub(super) fn size_on_stream(&self, size: usize) -> usize {
        match self.provider().traits.chunk_per_block {
            true => self.blocks.extents.good_size(size),
            false => self.blocks.extents.exact_size(size),
        }
    }

    pub(super) fn device(&self) -> Result<Device<'_>> {
        Ok(self.provider().device().ok_or(Device::MISSING)?)
    }

    fn on(&self, stream: Stream) -> Result<On<'_>> {
        let device = self.device()?;
        Ok(On { device, stream, id: device.identify(stream)? })
    }
}
