//! Device memory through the virtual memory API: reserved addresses, backed a granule at a time.
//!
//! The driver unmaps only what it mapped as a whole, so each granule is an allocation of its own.

use super::api::{self, Access, Allocation, Api, Properties, call};
use super::context::Context;
use crate::Outcome;
use pool_base::records::{Row, Table};
use pool_base::sys::lock::{Lock, Rank, RawLock};
use pool_base::{Address, MIB, Range};

const MAX_DEVICES: usize = 64;
/// From this size, it is worth asking whether there is room before taking it granule by granule.
const CHECKED_FROM: usize = 64 * MIB;

pub struct Mapper {
    pub granule: usize,
    /// Half as much again as the device has, since holes that were given back keep their addresses.
    pub reservation: usize,
    properties: Properties,
    access: [Access; MAX_DEVICES],
    access_count: usize,
    mapped: Lock<Table<Allocation>>,
}

impl Mapper {
    #[inline(never)]
    pub fn new(context: &Context, has_peer_access: bool) -> Outcome<Self> {
        let device = context.device;
        let properties =
            Properties::pinned_on(device, context.has(api::HAS_RDMA_WITH_VIRTUAL_MEMORY)?);
        let (mut granule, mut total, mut devices) = (0, 0, 0);
        let (mut access, mut access_count) = ([Access::read_write(device); MAX_DEVICES], 1);
        context.enter(|api| {
            let minimum = api::GRANULARITY_MINIMUM;
            call!(api, cuMemGetAllocationGranularity(&mut granule, &properties, minimum))?;
            call!(api, cuMemGetInfo_v2(&mut 0, &mut total))?;
            call!(api, cuDeviceGetCount(&mut devices))?;
            let others = (0..devices).filter(|&other| has_peer_access && other != device);
            for other in others.take(MAX_DEVICES - 1) {
                let mut is_peer = 0;
                call!(api, cuDeviceCanAccessPeer(&mut is_peer, other, device))?;
                access[access_count] = Access::read_write(other);
                access_count += usize::from(is_peer != 0);
            }
            Ok(())
        })?;
        let granule = granule.next_power_of_two();
        let reservation = (total + total / 2).next_multiple_of(granule);
        let mapped = Lock::new(Rank::Provider, Table::new());
        Ok(Self { granule, reservation, properties, access, access_count, mapped })
    }

    pub fn reserve(&self, api: &Api, len: usize, alignment: usize) -> Outcome<Address> {
        if len > self.reservation {
            self.check_room(api, len)?;
        }
        let mut start = Address(0);
        call!(api, cuMemAddressReserve(&mut start, len, alignment, Address(0), 0))?;
        Ok(start)
    }

    /// Backs all of `range`, or none.
    pub fn commit(&self, api: &Api, range: Range) -> Outcome {
        if range.len >= CHECKED_FROM {
            self.check_room(api, range.len)?;
        }
        let (access, count) = (self.access.as_ptr(), self.access_count);
        (0..range.len)
            .step_by(self.granule)
            .try_for_each(|offset| self.map(api, range.start + offset))
            .and_then(|()| call!(api, cuMemSetAccess(range.start, range.len, access, count)))
            .inspect_err(|_| _ = self.unmap(Some(api), range))
    }

    /// Asks for all of it at once where that looks hopeless, so that the refusal is the driver's.
    fn check_room(&self, api: &Api, len: usize) -> Outcome {
        let (mut free, mut allocation) = (0, 0);
        call!(api, cuMemGetInfo_v2(&mut free, &mut 0))?;
        if len <= free {
            return Ok(());
        }
        call!(api, cuMemCreate(&mut allocation, len, &self.properties, 0))?;
        call!(api, cuMemRelease(allocation))
    }

    fn map(&self, api: &Api, start: Address) -> Outcome {
        let (len, mut allocation) = (self.granule, 0);
        let row = Row::reserve()?;
        call!(api, cuMemCreate(&mut allocation, len, &self.properties, 0))?;
        call!(api, cuMemMap(start, len, 0, allocation, 0))
            .inspect_err(|_| _ = call!(api, cuMemRelease(allocation)))?;
        self.mapped.lock().insert(row, Range { start, len }, allocation);
        Ok(())
    }

    pub fn is_backed_at(&self, address: Address) -> bool {
        self.mapped.lock().find(address).is_some()
    }

    /// Unmaps whatever is backed in `range`, or with no `api` only forgets it. Returns the first
    /// failure.
    pub fn unmap(&self, api: Option<&Api>, range: Range) -> Outcome {
        let mut outcome = Ok(());
        while let Some((start, allocation)) = { self.mapped.lock().take_first_in(range) } {
            if let Some(api) = api {
                let unmapped = call!(api, cuMemUnmap(start, self.granule));
                outcome = outcome.and(unmapped).and(call!(api, cuMemRelease(allocation)));
            }
        }
        outcome
    }

    pub fn raw_lock(&self) -> &RawLock {
        self.mapped.raw()
    }
}
