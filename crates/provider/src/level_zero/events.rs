//! Level Zero's events, which come in pools and are kept to be used again.

use super::LevelZero;
use super::api::{self, Api, EXIT, Handle, NONE, call};
use crate::{Event, Events, Outcome, Stream, StreamId};
use pool_base::sys::lock::{Lock, Rank, RawLock};
use pool_base::{Address, List, ListLinks, Listed, Ref, library_heap};
use pool_error::{Code, NativeError};

const EVENTS_PER_POOL: u32 = 64;

/// An [`Event`] is the address of one. Its links belong to the stock's lock.
struct Record {
    event: Handle,
    /// Set in a pool's first event, which is the last of them to be destroyed.
    pool: Option<Handle>,
    links: ListLinks<Self>,
}

impl Listed for Record {
    fn links(&self) -> &ListLinks<Self> {
        &self.links
    }
}

/// The events that are not in use.
pub struct Stock(Lock<List<Record>>);

impl Stock {
    pub fn new() -> Self {
        Self(Lock::new(Rank::Provider, List::new()))
    }

    pub fn raw_lock(&self) -> &RawLock {
        self.0.raw()
    }

    fn take(&self, api: &Api, context: Handle) -> Outcome<Ref<Record>> {
        loop {
            if let Some(record) = self.0.lock().pop_front() {
                return Ok(record);
            }
            self.add_pool(api, context)?;
        }
    }

    /// A pool that could make only some of its events is used with those.
    fn add_pool(&self, api: &Api, context: Handle) -> Outcome {
        let (mut pool, descriptor) = (NONE, api::event_pool(EVENTS_PER_POOL));
        call!(api, zeEventPoolCreate(context, &descriptor, 0, NONE, &mut pool))?;
        self.add_event(api, pool, 0).inspect_err(|_| _ = call!(api, zeEventPoolDestroy(pool)))?;
        (1..EVENTS_PER_POOL).try_for_each(|index| self.add_event(api, pool, index))
    }

    fn add_event(&self, api: &Api, pool: Handle, index: u32) -> Outcome {
        let (mut event, descriptor) = (NONE, api::event(index));
        call!(api, zeEventCreate(pool, &descriptor, &mut event))?;
        let record = Record { event, pool: (index == 0).then_some(pool), links: ListLinks::new() };
        let record =
            library_heap::put(record).inspect_err(|_| _ = call!(api, zeEventDestroy(event)))?;
        self.0.lock().push_back(record);
        Ok(())
    }

    /// Every event has been given back.
    pub fn clear(&mut self, api: &Api) {
        let records = std::mem::replace(&mut *self.0.lock(), List::new());
        records.iter().for_each(|record| _ = call!(api, zeEventDestroy(record.event)));
        while let Some(record) = records.pop_front() {
            record.pool.inspect(|&pool| _ = call!(api, zeEventPoolDestroy(pool)));
            // SAFETY: only the list led to it.
            unsafe { library_heap::delete(record) };
        }
    }
}

/// `None` for the event that stands in for one during exit.
fn record_of(Event(event): Event) -> Option<Ref<Record>> {
    // SAFETY: what `record` returned, and records last as long as their provider.
    unsafe { Ref::from_ptr(event.pointer()) }
}

impl Events for LevelZero {
    /// A list must be idle when it is destroyed, so its handle tells it from any other.
    fn identify(&self, Stream(list): Stream) -> Outcome<StreamId> {
        match list {
            NONE => Err(NativeError::new(
                Code::InvalidArgument,
                "the stream is NULL, but must be an immediate command list",
            )),
            _ => Ok(StreamId(list.0 as u64)),
        }
    }

    /// The barrier also keeps later commands, which may get the block next, from overtaking.
    fn record(&self, stream: Option<Stream>) -> Outcome<Event> {
        let stream = stream.expect("it does not offer events on all streams");
        self.identify(stream)?;
        let api = &self.api;
        let recorded = self.stock.take(api, self.options.context).and_then(|record| {
            call!(api, zeEventHostReset(record.event))
                .and_then(|()| {
                    call!(api, zeCommandListAppendBarrier(stream.0, record.event, 0, NONE))
                })
                .inspect_err(|_| self.stock.0.lock().push_back(record))
                .map(|()| record.address())
        });
        EXIT.forgive(recorded, Address(0)).map(Event)
    }

    fn is_done(&self, event: Event) -> Outcome<bool> {
        let Some(record) = record_of(event) else { return Ok(true) };
        match call!(self.api, zeEventQueryStatus(record.event)) {
            Err(error) if error.code == api::NOT_READY => Ok(false),
            outcome => EXIT.forgive(outcome, ()).map(|()| true),
        }
    }

    fn destroy(&self, event: Event) {
        record_of(event).inspect(|&record| self.stock.0.lock().push_back(record));
    }
}
