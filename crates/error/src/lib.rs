//! What can go wrong, and how it is put into words.
//!
//! An [`Error`] is a plain value that needs no memory. It becomes a [`Failure`] only if it reaches
//! the caller, and becomes text only if somebody reads it.

mod code;
mod failure;
mod fault;
mod finding;
mod incident;
pub mod panic;
mod record;
mod site;
pub mod symbols;
pub mod thread;
mod trace;

pub use code::Code;
pub use failure::{Argument, Call, Failure, Identity, StageLabel, Usage};
pub use fault::{Fault, NativeError, Operation};
pub use finding::{Finding, Misuse};
pub use incident::Incident;
pub use record::Record;
pub use site::{History, Site};
pub use trace::Trace;

use nix::errno::Errno;
use pool_base::sys::SystemError;
use pool_base::{Address, Bytes, Range, Text};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is NULL")]
    Null(&'static str),
    #[error("{0}")]
    Invalid(&'static str),
    #[error("{field} is {value}, but {rule}")]
    InvalidField { field: &'static str, value: usize, rule: &'static str },
    #[error("struct_size is {size}; set it to sizeof({name})")]
    StructSize { name: &'static str, size: usize },
    #[error("flags has the bits {0:#x}, which this call does not know")]
    UnknownFlags(u64),
    #[error("{name} has {unknown} bytes that this libpool does not know, and they are not zero")]
    StructTooNew { name: &'static str, unknown: usize },
    #[error("{field} is {value}, but must be a power of two, up to 2^40")]
    InvalidAlignment { field: &'static str, value: usize },
    #[error("no address space is that large; check for an overflow or a negative number")]
    ImpossibleSize,
    #[error("{} more would pass the pool's limit of {}; free blocks or raise it with pool_set_limit", Bytes(*.needed), Bytes(*.limit))]
    LimitExceeded { needed: usize, limit: usize },
    #[error(transparent)]
    Provider(#[from] Fault),
    #[error("no memory for the library's own bookkeeping: {0}")]
    NoBookkeeping(SystemError),
    #[error("{}", NativeError::from(*.0).hint_if(Errno::EACCES, "a read-only descriptor needs POOL_OPEN_READ_ONLY").message)]
    System(SystemError),
    #[error("{0}")]
    InvalidState(&'static str),
    #[error("some of its memory is from a provider that has failed for good")]
    Halted,
    #[error(
        "no event could be recorded after a free on a stream, so nothing shows when its work is done"
    )]
    Untracked,
    #[error("the handle cannot be used: {0}")]
    BadHandle(&'static str),
    #[error(
        "the address is not that of an open block; pass what pool_open_block gave, once for each open"
    )]
    NotOpened,
    #[error("{0}")]
    NotSupported(&'static str),
    #[error(
        "the address is in no pool; it came from another allocator, or its memory has gone back to the provider"
    )]
    ForeignPointer,
    #[error("the address belongs to pool {0}; pass that pool, or NULL")]
    WrongPool(Identity),
    #[error(
        "the address is {offset} bytes into the block of {block}; pass the block's own address"
    )]
    InteriorPointer { offset: usize, block: Range },
    #[error(
        "the address is in the pool's free memory; no block starts there, or it was freed long ago"
    )]
    VacantPointer,
    #[error("the block at {0} is already free")]
    DoubleFree(Address),
    #[error("the block at {0} has been freed")]
    FreedPointer(Address),
    #[error("the provider has no allocation of {0}; pass what provider_alloc took and gave")]
    UnknownAllocation(Range),
    #[error(
        "this process is a fork, and the memory is shared with its parent; create a provider and a pool of its own"
    )]
    Forked,
    #[error("there are only {count} {of}, numbered from 0")]
    IndexOutOfRange { of: &'static str, count: usize },
    #[error("no loader thread could be started: {0}")]
    NoThread(SystemError),
    #[error("{0}")]
    Incident(Incident),
    #[error("{0}")]
    Finding(Finding),
    #[error("libpool has a bug, please report it: {0}")]
    Panic(Text<256>),
}

impl From<SystemError> for Error {
    fn from(error: SystemError) -> Self {
        Self::System(error)
    }
}

impl Error {
    pub fn code(&self) -> Code {
        match self {
            Self::Null(_)
            | Self::Invalid(_)
            | Self::InvalidField { .. }
            | Self::StructSize { .. }
            | Self::UnknownFlags(_)
            | Self::IndexOutOfRange { .. }
            | Self::StructTooNew { .. } => Code::InvalidArgument,
            Self::InvalidAlignment { .. } => Code::InvalidAlignment,
            Self::ImpossibleSize | Self::NoBookkeeping(_) | Self::NoThread(_) => Code::OutOfMemory,
            Self::LimitExceeded { .. } => Code::LimitExceeded,
            Self::Provider(fault) => fault.native.result,
            Self::NotSupported(_) => Code::NotSupported,
            Self::ForeignPointer
            | Self::WrongPool(_)
            | Self::InteriorPointer { .. }
            | Self::VacantPointer
            | Self::FreedPointer(_)
            | Self::NotOpened
            | Self::UnknownAllocation(_) => Code::InvalidPointer,
            Self::DoubleFree(_) => Code::DoubleFree,
            Self::Forked | Self::InvalidState(_) => Code::InvalidState,
            Self::Halted | Self::Untracked => Code::ProviderSpecific,
            Self::BadHandle(_) => Code::InvalidFormat,
            Self::System(error) if Code::is_exhaustion(error.errno) => Code::OutOfMemory,
            Self::System(SystemError { errno: Errno::EBADF, .. }) => Code::InvalidArgument,
            Self::System(_) => Code::Io,
            Self::Incident(incident) => incident.code,
            Self::Finding(finding) => finding.code(),
            Self::Panic(_) => Code::Panic,
        }
    }

    pub fn fault(&self) -> Option<&Fault> {
        match self {
            Self::Provider(fault) => Some(fault),
            _ => None,
        }
    }

    pub fn native_code(&self) -> i32 {
        match self {
            Self::Provider(fault) => fault.native.code,
            Self::Incident(incident) => incident.native_code,
            Self::NoBookkeeping(error) | Self::NoThread(error) | Self::System(error) => {
                error.errno as i32
            }
            _ => 0,
        }
    }

    /// For a call that only asks about a block, a freed one is no double free.
    pub fn without_freeing(self) -> Self {
        if let Self::DoubleFree(block) = self { Self::FreedPointer(block) } else { self }
    }

    /// The error as the native one of a provider that draws on another.
    pub fn into_native(self) -> NativeError {
        match self {
            Self::Provider(fault) => fault.native,
            other => {
                NativeError { code: other.native_code(), ..NativeError::new(other.code(), other) }
            }
        }
    }

    /// How much memory was wanted and not to be had, if that is the trouble.
    pub fn bytes_wanted(&self) -> Option<usize> {
        match self {
            Self::Provider(Fault { native, .. })
                if native.is_fatal || native.result == Code::InvalidState =>
            {
                None
            }
            Self::Provider(Fault {
                operation: Operation::Allocate | Operation::Commit,
                size,
                ..
            })
            | Self::LimitExceeded { needed: size, .. } => Some(*size),
            _ => None,
        }
    }

    pub fn is_shortage(&self) -> bool {
        self.bytes_wanted().is_some()
    }
}

#[inline(always)]
pub fn is_alignment(value: usize) -> bool {
    value.is_power_of_two() && value <= 1 << 40
}

pub fn check_alignment(field: &'static str, value: usize) -> Result<usize> {
    if is_alignment(value) { Ok(value) } else { Err(Error::InvalidAlignment { field, value }) }
}
