//! Memory that a device works on later than it is asked to, and how to tell when it has.

use super::{Outcome, Provider};
use pool_base::sys::clock;
use pool_base::{Address, Range};
use pool_error::{Cause, Error, NativeError, Operation, Result};

/// The caller's handle of a queue of work. It is good only during the call that was given it.
#[derive(Clone, Copy)]
pub struct Stream(pub Address);

/// Tells streams apart, where handles are reused or mean something else on each thread.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId(pub u64);

/// Comes after some work. It is destroyed once it is done, or asking about it has failed.
#[derive(Clone, Copy)]
pub struct Event(pub Address);

/// Called from any thread, with no lock held. None of it waits for the device.
pub trait Events: Sync {
    fn identify(&self, stream: Stream) -> Outcome<StreamId> {
        Ok(StreamId(stream.0.0 as u64))
    }

    /// An event after the work that `stream` has now or, for `None`, that every stream has.
    fn record(&self, stream: Option<Stream>) -> Outcome<Event>;

    /// Whether the stream's work is among what an event on all streams comes after.
    fn covers(&self, _stream: Stream) -> bool {
        false
    }

    /// Whether `record` takes `None`. Without that, work can be tracked only from the start.
    fn records_all_streams(&self) -> bool {
        false
    }

    fn is_done(&self, event: Event) -> Outcome<bool>;

    fn destroy(&self, event: Event);

    /// Readies host memory for uploads that overlap with other work. Returns whether it did.
    fn pin(&self, _host: Range) -> bool {
        false
    }

    fn unpin(&self, _host: Range) {}
}

/// The provider whose events apply to some memory.
#[derive(Clone, Copy)]
pub struct Device<'a> {
    provider: &'a Provider,
    pub events: &'a dyn Events,
}

impl Provider {
    #[inline]
    pub fn device(&self) -> Option<Device<'_>> {
        match self.source().events() {
            Some(events) => Some(Device { provider: self, events }),
            None => self.source().device_below(),
        }
    }
}

impl Device<'_> {
    pub const MISSING: Cause = Cause::NotSupported(
        "this memory has no streams; that takes a GPU provider, or the three event callbacks",
    );

    /// A dead device does no more work.
    #[inline]
    pub fn is_dead(&self) -> bool {
        self.provider.has_died()
    }

    #[inline]
    pub fn identify(&self, stream: Stream) -> Result<StreamId> {
        self.events.identify(stream).map_err(|native| self.fault(native))
    }

    pub fn record(&self, stream: Option<Stream>) -> Result<Event> {
        self.events.record(stream).map_err(|native| self.fault(native))
    }

    pub fn is_done(&self, event: Event) -> Result<bool> {
        if self.is_dead() {
            return Ok(true);
        }
        self.events.is_done(event).map_err(|native| self.fault(native))
    }

    pub fn wait(&self, event: Event) -> Result<()> {
        while !self.is_done(event)? {
            clock::nap();
        }
        Ok(())
    }

    fn fault(&self, native: NativeError) -> Error {
        self.provider.fault(Operation::None, 0, native)
    }
}
