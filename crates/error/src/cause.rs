//! The errors that a few numbers and a fixed text describe.

use super::{Code, NativeError};
use nix::errno::Errno;
use pool_base::sys::SystemError;
use pool_base::{Address, Bytes, Range};

/// Costs nothing until it becomes an [`Error`](super::Error), so it may be made ahead of need.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Cause {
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
    #[error(
        "the address is {offset} bytes into the block of {block}; pass the block's own address"
    )]
    InteriorPointer { offset: usize, block: Range },
    #[error(
        "the address is in the pool's free memory; no block starts there, or it was freed long ago"
    )]
    VacantPointer,
    /// Stays within the engine, which takes the block from that rack and tries again.
    #[error("the address is in a thread's cache of large blocks")]
    Racked(Address),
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
    /// What is left of an error that found no slot.
    #[error("there was no memory to record why")]
    Unrecorded(Code),
}

impl Cause {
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
            Self::NotSupported(_) => Code::NotSupported,
            Self::ForeignPointer
            | Self::InteriorPointer { .. }
            | Self::VacantPointer
            | Self::Racked(_)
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
            Self::Unrecorded(code) => *code,
        }
    }

    pub fn native_code(&self) -> i32 {
        match self {
            Self::NoBookkeeping(error) | Self::NoThread(error) | Self::System(error) => {
                error.errno as i32
            }
            _ => 0,
        }
    }
}
