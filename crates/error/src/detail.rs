//! All that is known of an error, by value. It is large, so it lives in a slot or a thread's record.

use super::{Cause, Code, Fault, Finding, Identity, Incident, NativeKind};
use pool_base::Text;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Detail {
    #[error("{0}")]
    Cause(Cause),
    #[error("{0}")]
    Fault(Fault),
    #[error("the address belongs to pool {0}; pass that pool, or NULL")]
    WrongPool(Identity),
    #[error("{0}")]
    Incident(Incident),
    #[error("{0}")]
    Finding(Finding),
    #[error("libpool has a bug, please report it: {0}")]
    Panic(Text<256>),
}

impl Detail {
    pub fn code(&self) -> Code {
        match self {
            Self::Cause(cause) => cause.code(),
            Self::Fault(fault) => fault.native.result,
            Self::WrongPool(_) => Code::InvalidPointer,
            Self::Incident(incident) => incident.code,
            Self::Finding(finding) => finding.code(),
            Self::Panic(_) => Code::Panic,
        }
    }

    pub fn native_code(&self) -> i32 {
        match self {
            Self::Cause(cause) => cause.native_code(),
            Self::Fault(fault) => fault.native.code,
            Self::Incident(incident) => incident.native_code,
            _ => 0,
        }
    }

    pub fn native_kind(&self) -> NativeKind {
        match self {
            _ if self.native_code() == 0 => NativeKind::Other,
            Self::Fault(fault) => fault.native.kind,
            Self::Incident(incident) => incident.native_kind,
            _ => NativeKind::Errno,
        }
    }

    pub fn fault(&self) -> Option<&Fault> {
        if let Self::Fault(fault) = self { Some(fault) } else { None }
    }
}
