//! CUDA's streams and events.

use super::api::{self, Api, EXIT, Handle, call};
use super::context::Context;
use crate::{Event, Events, Outcome, Stream, StreamId};
use pool_base::{Address, Range};
use pool_error::{Code, NativeError};

/// The driver counts its own ids up from a small number.
const LEGACY_ID: StreamId = StreamId(u64::MAX);

impl Events for Context {
    /// A handle is not enough: a new stream may get a destroyed one's while that is still at work.
    #[inline]
    fn identify(&self, Stream(stream): Stream) -> Outcome<StreamId> {
        match stream {
            Address(0) | api::STREAM_LEGACY => Ok(LEGACY_ID),
            _ if EXIT.is_raised() => Ok(LEGACY_ID),
            api::STREAM_PER_THREAD => self.enter(|api| id_of(api, stream)),
            // A stream knows its context, so making that current is seldom needed.
            _ => match id_of(&self.api, stream) {
                Err(error) if error.code == api::INVALID_CONTEXT => {
                    self.enter(|api| id_of(api, stream))
                }
                outcome => outcome,
            },
        }
    }

    fn record(&self, stream: Option<Stream>) -> Outcome<Event> {
        // An event can be recorded only in its stream's context, which may be another device's.
        let context = stream.and_then(|stream| self.context_of(stream)).unwrap_or(self.handle);
        let recorded = self.enter_other(context, |api| {
            // In a graph, the event would never be done.
            stream.map_or(Ok(()), |Stream(stream)| check_not_capturing(api, stream))?;
            let mut event = Address(0);
            call!(api, cuEventCreate(&mut event, api::EVENT_DISABLE_TIMING))?;
            let recorded = match (stream, self.since_12_5) {
                (Some(Stream(stream)), _) => call!(api, cuEventRecord(event, stream)),
                (None, newer) => {
                    let record = newer.expect("it offered events on all streams").cuCtxRecordEvent;
                    // SAFETY: the driver's own handles.
                    api.check("cuCtxRecordEvent", unsafe { record(self.handle, event) })
                }
            };
            recorded.map(|()| event).inspect_err(|_| _ = call!(api, cuEventDestroy_v2(event)))
        });
        EXIT.forgive(recorded, Address(0)).map(Event)
    }

    fn covers(&self, stream: Stream) -> bool {
        self.records_all_streams() && self.context_of(stream) == Some(self.handle)
    }

    fn records_all_streams(&self) -> bool {
        self.since_12_5.is_some()
    }

    fn is_done(&self, Event(event): Event) -> Outcome<bool> {
        // SAFETY: the driver's own handle.
        let query = |api: &Api| match unsafe { (api.cuEventQuery)(event) } {
            api::NOT_READY => Ok(false),
            code => api.check("cuEventQuery", code).map(|()| true),
        };
        EXIT.forgive(self.enter(query), true)
    }

    fn destroy(&self, Event(event): Event) {
        let _ = self.release(|api| call!(api, cuEventDestroy_v2(event)));
    }

    fn pin(&self, host: Range) -> bool {
        self.enter(|api| call!(api, cuMemHostRegister_v2(host.start, host.len, api::HOST_PORTABLE)))
            .is_ok()
    }

    fn unpin(&self, host: Range) {
        let _ = self.release(|api| call!(api, cuMemHostUnregister(host.start)));
    }
}

impl Context {
    fn context_of(&self, Stream(stream): Stream) -> Option<Handle> {
        let mut context = self.handle;
        if stream > api::STREAM_PER_THREAD {
            self.enter(|api| call!(api, cuStreamGetCtx(stream, &mut context))).ok()?;
        }
        Some(context)
    }
}

#[inline]
fn id_of(api: &Api, stream: Handle) -> Outcome<StreamId> {
    check_not_capturing(api, stream)?;
    let mut id = 0;
    call!(api, cuStreamGetId(stream, &mut id))?;
    Ok(StreamId(id))
}

#[inline]
fn check_not_capturing(api: &Api, stream: Handle) -> Outcome {
    let mut status = 0;
    call!(api, cuStreamIsCapturing(stream, &mut status))?;
    if status == 0 {
        return Ok(());
    }
    let cause = "the stream is being captured, and the graph's work would run after its memory had \
                 been reused; allocate before the capture, and free after the last launch";
    Err(NativeError::new(Code::NotSupported, cause))
}
