//! A provider's failure, with the provider's own code and words.

use super::{Code, Identity};
use nix::errno::Errno;
use pool_base::sys::SystemError;
use pool_base::{Bytes, Text};
use std::fmt;

/// Whose numbering a native code is in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NativeKind {
    /// The host's own, or there is no code.
    Other,
    Errno,
    Cuda,
    LevelZero,
}

impl NativeKind {
    /// What a message calls such a number.
    pub fn label(self) -> &'static str {
        if self == Self::Errno { "errno" } else { "native code" }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct NativeError {
    pub result: Code,
    pub code: i32,
    pub kind: NativeKind,
    pub message: Text<{ Self::MAX_MESSAGE + 1 }>,
    /// Whether `message` already says what `code` is.
    pub names_code: bool,
    /// Whether all the provider's memory is dead from now on.
    pub is_fatal: bool,
}

impl NativeError {
    pub const MAX_MESSAGE: usize = 319;

    /// A failure with no code from below.
    #[cold]
    #[inline(never)]
    pub fn new(result: Code, message: impl fmt::Display) -> Self {
        Self {
            result,
            code: 0,
            kind: NativeKind::Other,
            message: Text::format(message),
            names_code: true,
            is_fatal: false,
        }
    }

    /// A failure in the host's words.
    #[cold]
    #[inline(never)]
    pub fn foreign(result: Code, kind: NativeKind, code: i32, message: &[u8]) -> Self {
        Self { result, code, kind, message: Text::new(message), names_code: false, is_fatal: false }
    }

    #[cold]
    #[inline(never)]
    pub fn with_errno(cause: impl fmt::Display, errno: Errno) -> Self {
        let result =
            if Code::is_exhaustion(errno) { Code::OutOfMemory } else { Code::ProviderSpecific };
        let code = errno as i32;
        let message = format_args!("{cause}: {} (errno {code})", errno.desc());
        Self { code, kind: NativeKind::Errno, ..Self::new(result, message) }
    }

    pub fn with_result(self, result: Code) -> Self {
        Self { result, ..self }
    }

    /// Adds the way out.
    pub fn hint(mut self, way_out: impl fmt::Display) -> Self {
        self.message.append(format_args!("; {way_out}"));
        self
    }

    pub fn hint_if(self, errno: Errno, way_out: &str) -> Self {
        if self.code == errno as i32 { self.hint(way_out) } else { self }
    }

    /// Names the file or device that it is about.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self { message: Text::format(format_args!("{subject}: {}", self.message)), ..self }
    }

    /// Makes `errno` mean that this memory cannot do what was asked, and is none the worse.
    pub fn declined_if(self, errno: Errno) -> Self {
        if self.code == errno as i32 { self.with_result(Code::NotSupported) } else { self }
    }

    pub fn is_declined(&self) -> bool {
        self.result == Code::NotSupported
    }
}

impl From<SystemError> for NativeError {
    #[cold]
    #[inline(never)]
    fn from(SystemError { call, errno }: SystemError) -> Self {
        Self::with_errno(call.to_bytes().escape_ascii(), errno)
            .hint_if(Errno::EMFILE, "raise ulimit -n")
    }
}

/// The first six are numbered as the bits of `PROVIDER_CALL_`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Allocate,
    Free,
    Commit,
    Purge,
    Copy,
    Fill,
    Create,
    /// A call about an event, or none at all if the host said so.
    None,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub provider: Identity,
    /// Whether the provider was asked for a pool's bookkeeping.
    pub for_metadata: bool,
    pub operation: Operation,
    pub size: usize,
    pub native: NativeError,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = if self.for_metadata { "metadata provider" } else { "provider" };
        write!(
            f,
            "{role} {} failed{}",
            self.provider,
            if self.native.is_fatal { " for good" } else { "" }
        )?;
        let verb = match self.operation {
            Operation::Allocate => Some("allocate"),
            Operation::Free => Some("free"),
            Operation::Commit => Some("commit"),
            Operation::Purge => Some("purge"),
            Operation::Copy => Some("copy"),
            Operation::Fill => Some("fill"),
            Operation::Create | Operation::None => None,
        };
        if let Some(verb) = verb.filter(|_| !self.native.is_fatal) {
            write!(f, " to {verb} {}", Bytes(self.size))?;
        }
        if !self.native.message.is_empty() {
            write!(f, ": {}", self.native.message)?;
        }
        if !self.native.names_code {
            write!(f, " ({} {})", self.native.kind.label(), self.native.code)?;
        }
        Ok(())
    }
}
