//! Where a report goes. It keeps its first failure for the end, so that writers need not check.

use nix::fcntl::OFlag;
use pool_base::sys::file::{Descriptor, Namespace};
use pool_base::sys::{self, SystemError, process};
use pool_error::{Code, Error, Incident, Result};
use std::ffi::CStr;
use std::{fmt, io};

/// Small, for a thread with a small stack.
const BUFFER: usize = 512;

enum Target {
    File(Descriptor),
    Stream(*mut libc::FILE),
}

pub struct Sink {
    target: Target,
    buffer: [u8; BUFFER],
    len: usize,
    outcome: sys::Result,
}

pub(super) fn failure_at(path: &CStr, error: SystemError) -> Error {
    Incident::about(path.to_bytes(), Code::Io, error.errno as i32, error)
}

impl Sink {
    /// A new file is for its owner only, since it shows where the process's memory is.
    pub fn create(path: &CStr) -> Result<Self> {
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_TRUNC;
        let file = Namespace::Files.open(path, flags);
        let blocking = file.and_then(|file| file.make_blocking(false).map(|()| file));
        blocking.map(Self::on_file).map_err(|error| failure_at(path, error))
    }

    pub(super) fn on_file(file: Descriptor) -> Self {
        Self::to(Target::File(file))
    }

    /// # Safety
    /// The stream stays open for writing while the sink is used.
    pub unsafe fn on_stream(stream: *mut libc::FILE) -> Self {
        Self::to(Target::Stream(stream))
    }

    fn to(target: Target) -> Self {
        Self { target, buffer: [0; BUFFER], len: 0, outcome: Ok(()) }
    }

    pub fn put(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if self.len == BUFFER {
                self.drain();
            }
            let (now, later) = bytes.split_at(bytes.len().min(BUFFER - self.len));
            self.buffer[self.len..][..now.len()].copy_from_slice(now);
            (self.len, bytes) = (self.len + now.len(), later);
        }
    }

    /// What `write!` calls.
    pub fn write_fmt(&mut self, text: fmt::Arguments<'_>) {
        let _ = fmt::write(self, text);
    }

    fn drain(&mut self) {
        let bytes = &self.buffer[..std::mem::take(&mut self.len)];
        self.outcome = self.outcome.and_then(|()| match &self.target {
            Target::File(file) => file.write_all(bytes),
            // SAFETY: the promise made to `on_stream`.
            Target::Stream(stream) => unsafe { process::write_to_stream(*stream, bytes) },
        });
    }

    pub fn finish(&mut self) -> Result<()> {
        self.drain();
        if let Target::Stream(stream) = self.target {
            // SAFETY: the promise made to `on_stream`.
            self.outcome = self.outcome.and_then(|()| unsafe { process::flush_stream(stream) });
        }
        self.outcome.map_err(|error| Incident::with_code(Code::Io, error.errno as i32, error))
    }
}

impl fmt::Write for Sink {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.put(text.as_bytes());
        Ok(())
    }
}

impl io::Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.put(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
