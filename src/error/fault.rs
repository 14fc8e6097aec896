//! A provider's failure, with the provider's own code and words.

use super::{Code, Identity};
use crate::base::{Bytes, Text};
use nix::errno::Errno;
use std::fmt;

#[derive(Clone, Copy, Debug)]
pub struct NativeError {
    pub result: Code,
    pub code: i32,
    pub message: Text<253>,
    /// Whether `message` already says what `code` is.
    pub names_code: bool,
}

impl NativeError {
    /// A failure with no code from below.
    pub fn new(result: Code, message: impl fmt::Display) -> Self {
        Self { result, code: 0, message: Text::format(message), names_code: true }
    }

    /// A failure with an errno. `way_out` is empty or starts with punctuation.
    pub fn system(call: impl fmt::Display, errno: Errno, way_out: &str) -> Self {
        let result =
            if errno == Errno::ENOMEM { Code::OutOfMemory } else { Code::ProviderSpecific };
        let code = errno as i32;
        Self {
            code,
            ..Self::new(result, format_args!("{call}: {} (errno {code}){way_out}", errno.desc()))
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Allocate,
    Free,
    Commit,
    Purge,
    Copy,
    Fill,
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

impl std::error::Error for Fault {}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = if self.for_metadata { "metadata provider" } else { "provider" };
        let verb = match self.operation {
            Operation::Allocate => "allocate",
            Operation::Free => "free",
            Operation::Commit => "commit",
            Operation::Purge => "purge",
            Operation::Copy => "copy",
            Operation::Fill => "fill",
        };
        write!(f, "{role} {} failed to {verb} {}", self.provider, Bytes(self.size))?;
        if !self.native.message.is_empty() {
            write!(f, ": {}", self.native.message)?;
        }
        if !self.native.names_code {
            write!(f, " (native code {})", self.native.code)?;
        }
        Ok(())
    }
}
