//! The kinds of failure.

use nix::errno::Errno;

/// The numbers are those of the C API.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Code {
    InvalidArgument = 1,
    InvalidAlignment = 2,
    OutOfMemory = 3,
    ProviderSpecific = 4,
    LimitExceeded = 5,
    NotSupported = 6,
    InvalidPointer = 7,
    DoubleFree = 8,
    InvalidState = 9,
    Io = 10,
    InvalidFormat = 11,
    Callback = 12,
    Panic = 13,
    Timeout = 14,
    Corruption = 15,
    Leak = 16,
}

impl Code {
    /// Whether `errno` means that something has run out.
    pub fn is_exhaustion(errno: Errno) -> bool {
        use Errno::{EDQUOT, EFBIG, EMFILE, ENFILE, ENOMEM, ENOSPC};
        matches!(errno, ENOMEM | ENOSPC | EDQUOT | EFBIG | EMFILE | ENFILE)
    }

    /// What a failed allocation leaves in `errno`.
    pub fn errno(self) -> Errno {
        match self {
            Self::OutOfMemory | Self::ProviderSpecific | Self::LimitExceeded | Self::Panic => {
                Errno::ENOMEM
            }
            Self::NotSupported => Errno::ENOTSUP,
            _ => Errno::EINVAL,
        }
    }
}
