//! CUDA's streams and events.
//!
//! An event on the whole context spoils every capture, and one on the legacy stream spoils those on
//! blocking streams. But each blocking stream waits for the legacy one, so an event on any of them
//! serves for it. That also settles NULL, which is the legacy stream in some programs and the
//! thread's own in others: an event on the thread's own comes after both. No thread can reach
//! another's own stream, so each free there records its event at once.

use super::Cuda;
use super::api::{self, Api, EXIT, Handle, STREAM_LEGACY, STREAM_PER_THREAD, call};
use super::capture::{self, is_capturing};
use super::waits::wait_as_a_free_does;
use crate::{Capture, Event, Events, GraphWatch, Outcome, Stream, StreamId, Tracking};
use pool_base::sys::process;
use pool_base::{Address, Range};
use pool_error::{Code, NativeError};

/// The driver counts its own ids up from a small number.
const LEGACY_ID: StreamId = StreamId(u64::MAX);

#[inline]
fn handle_of(Stream(stream): Stream) -> Handle {
    if stream == Address(0) { STREAM_PER_THREAD } else { stream }
}

impl Events for Cuda {
    /// A handle is not enough: a new stream may get a destroyed one's while that is still at work.
    #[inline]
    fn identify(&self, stream: Stream) -> Outcome<Option<StreamId>> {
        match handle_of(stream) {
            STREAM_LEGACY => Ok(Some(LEGACY_ID)),
            _ if EXIT.is_raised() => Ok(Some(LEGACY_ID)),
            stream => self.ask_about(stream, |api| id_of(api, stream)),
        }
    }

    fn capture_of(&self, stream: Stream) -> Outcome<Option<Capture>> {
        let handle = handle_of(stream);
        let found = self.context.enter(|api| capture::capture_of(api, handle))?;
        // A failed capture has no id to tell its own blocks by, so any that is freed in it may be in
        // the stream's earlier work.
        if found.is_none()
            && !self.is_on_device(stream)
            && self.context.enter(|api| is_capturing(api, handle))?
        {
            let cause = "the stream's capture has failed, and its context is neither the provider's \
                         nor a primary one; end the capture, and call again";
            return Err(NativeError::new(Code::InvalidState, cause));
        }
        Ok(found.map(|(capture, _)| capture))
    }

    fn watch_graph(&self, stream: Stream) -> Outcome<Option<GraphWatch>> {
        // A destroy will have to wait for its launches.
        self.is_on_device(stream);
        self.context.enter(|api| {
            let found = capture::capture_of(api, handle_of(stream))?;
            found.map(|(_, graph)| capture::watch(api, graph)).transpose()
        })
    }

    fn record(&self, stream: Stream) -> Outcome<Event> {
        let recorded = self.enter_context_of(stream, |api, stream| {
            // In a graph, the event would never be done.
            check_not_capturing(api, stream).and_then(|()| record_new(api, stream))
        });
        EXIT.forgive(recorded, Event(Address(0)))
    }

    fn record_later(&self, stream: Stream, id: StreamId) -> Outcome<Option<Event>> {
        let recorded = self.enter_context_of(stream, |api, stream| {
            if stream == STREAM_PER_THREAD && id_of(api, stream)? != Some(id) {
                return Ok(None);
            }
            record_unless_captured(api, stream)
        });
        EXIT.forgive(recorded, Some(Event(Address(0))))
    }

    fn record_again(&self, stream: Stream, Event(event): Event) -> bool {
        let stream = handle_of(stream);
        let record = || self.ask_about(stream, |api| call!(api, cuEventRecord(event, stream)));
        !EXIT.is_raised() && process::call_host(record).is_ok()
    }

    fn lasts(&self, Stream(stream): Stream) -> bool {
        self.has_lasting_streams || stream <= STREAM_PER_THREAD
    }

    fn tracking(&self, stream: Stream) -> Tracking {
        let may_wait = handle_of(stream) != STREAM_PER_THREAD && self.lasts(stream);
        if may_wait { Tracking::Nothing } else { Tracking::SameEvent }
    }

    fn is_done(&self, Event(event): Event) -> Outcome<bool> {
        EXIT.forgive(self.context.enter(|api| query(api, event)), true)
    }

    fn destroy(&self, Event(event): Event) {
        let _ = self.context.release(|api| call!(api, cuEventDestroy_v2(event)));
    }

    fn wait_for_device(&self) -> Outcome<bool> {
        self.context.release(wait_as_a_free_does)?;
        self.other_contexts.wait(&self.context).map(|()| true)
    }

    /// From now on a wait covers the stream's context, if it can.
    fn is_on_device(&self, Stream(stream): Stream) -> bool {
        let covers = |it| it == self.context.handle || self.other_contexts.add(&self.context, it);
        stream <= STREAM_PER_THREAD || self.context_of(stream).is_some_and(covers)
    }

    fn pin(&self, Range { start, len }: Range) -> bool {
        let flags = api::HOST_PORTABLE;
        self.context.enter(|api| call!(api, cuMemHostRegister_v2(start, len, flags))).is_ok()
    }

    fn unpin(&self, host: Range) {
        let _ = self.context.release(|api| call!(api, cuMemHostUnregister(host.start)));
    }
}

impl Cuda {
    #[inline]
    fn ask_about<T>(&self, stream: Handle, ask: impl Fn(&Api) -> Outcome<T>) -> Outcome<T> {
        if stream == STREAM_PER_THREAD {
            return self.context.enter_briefly(ask);
        }
        // A stream knows its context, so making that current is seldom needed.
        match ask(&self.context.api) {
            Err(error) if error.code == api::INVALID_CONTEXT => self.context.enter(ask),
            outcome => outcome,
        }
    }

    /// An event can be recorded only in its stream's context, which may be another device's. `work`
    /// is given the stream to record on.
    fn enter_context_of<T>(
        &self,
        stream: Stream,
        work: impl FnOnce(&Api, Handle) -> Outcome<T>,
    ) -> Outcome<T> {
        let (mut context, mut stream) = (self.context.handle, handle_of(stream));
        if stream == STREAM_LEGACY {
            stream = self.behind_legacy;
        } else if stream != STREAM_PER_THREAD {
            // A green context's stream takes its parent's events.
            context = self.context_of(stream).unwrap_or(context);
        }
        self.context.enter_other(context, |api| work(api, stream))
    }

    /// A green context's stream has no answer.
    fn context_of(&self, stream: Handle) -> Option<Handle> {
        let mut context = Address(0);
        self.context.enter(|api| call!(api, cuStreamGetCtx(stream, &mut context))).ok()?;
        Some(context)
    }
}

fn record_new(api: &Api, stream: Handle) -> Outcome<Event> {
    let mut event = Address(0);
    call!(api, cuEventCreate(&mut event, api::EVENT_DISABLE_TIMING))?;
    call!(api, cuEventRecord(event, stream))
        .inspect_err(|_| _ = call!(api, cuEventDestroy_v2(event)))
        .map(|()| Event(event))
}

/// For a stream that another thread may begin to capture at any moment. An event that lands in the
/// capture adds nothing to the graph, and does no harm unless it is asked about before the end.
fn record_unless_captured(api: &Api, stream: Handle) -> Outcome<Option<Event>> {
    if is_capturing(api, stream)? {
        return Ok(None);
    }
    let Event(event) = record_new(api, stream)?;
    let has_landed_in_capture = !matches!(is_capturing(api, stream), Ok(false))
        || query(api, event).is_err_and(|error| error.code == api::CAPTURED_EVENT);
    if has_landed_in_capture {
        return call!(api, cuEventDestroy_v2(event)).map(|()| None);
    }
    Ok(Some(Event(event)))
}

fn query(api: &Api, event: Handle) -> Outcome<bool> {
    // SAFETY: the driver's own handle.
    match unsafe { (api.cuEventQuery)(event) } {
        api::NOT_READY => Ok(false),
        code => api.check("cuEventQuery", code).map(|()| true),
    }
}

#[inline]
fn id_of(api: &Api, stream: Handle) -> Outcome<Option<StreamId>> {
    if is_capturing(api, stream)? {
        return Ok(None);
    }
    let mut id = 0;
    call!(api, cuStreamGetId(stream, &mut id)).map(|()| Some(StreamId(id)))
}

fn check_not_capturing(api: &Api, stream: Handle) -> Outcome {
    if !is_capturing(api, stream)? {
        return Ok(());
    }
    let cause = "the stream is being captured, and the graph's work would run after its memory had \
                 been reused; release it after the last launch";
    Err(NativeError::new(Code::NotSupported, cause))
}
