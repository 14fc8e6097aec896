//! The error that every fallible function returns.

use super::slot::Slot;
use super::{
    Cause, Code, Detail, Fault, Finding, Identity, Incident, NativeError, NativeKind, Operation,
};
use pool_base::sys::SystemError;
use pool_base::{Address, Text};
use std::fmt;

/// Making or dropping one takes no lock and never calls malloc, but it is not free. So write
/// `ok_or(Cause::Halted)?`, which makes one only on failure.
pub struct Error {
    code: Code,
    /// Without one, only the code is known.
    slot: Option<Slot>,
}

const _: () = {
    let two_words = 2 * size_of::<usize>();
    assert!(size_of::<Error>() == two_words);
    assert!(size_of::<Result<(), Error>>() == two_words);
    assert!(size_of::<Result<Address, Error>>() == two_words);
};

impl Error {
    /// A closure, so that the detail is built in its slot and not on the stack.
    #[inline(always)]
    fn new(code: Code, detail: impl FnOnce() -> Detail) -> Self {
        Self { code, slot: Slot::new(detail) }
    }

    /// For an address that is in `owner`, and was given to another pool.
    #[cold]
    #[inline(never)]
    pub fn wrong_pool(owner: &Identity) -> Self {
        Self::new(Code::InvalidPointer, || Detail::WrongPool(*owner))
    }

    #[cold]
    #[inline(never)]
    pub fn panic(message: impl fmt::Display) -> Self {
        let text = Text::format(message);
        Self::new(Code::Panic, || Detail::Panic(text))
    }

    #[inline]
    pub fn code(&self) -> Code {
        self.code
    }

    pub fn native_code(&self) -> i32 {
        self.slot.as_deref().map_or(0, Detail::native_code)
    }

    pub fn native_kind(&self) -> NativeKind {
        self.slot.as_deref().map_or(NativeKind::Other, Detail::native_kind)
    }

    /// Says what kind of number an incident's native code is, where it need not be an errno.
    pub fn with_native_kind(mut self, kind: NativeKind) -> Self {
        if let Some(Detail::Incident(incident)) = self.slot.as_deref_mut() {
            incident.native_kind = kind;
        }
        self
    }

    /// A copy that needs no slot.
    #[inline]
    pub fn to_detail(&self) -> Detail {
        match &self.slot {
            Some(slot) => **slot,
            None => Detail::Cause(Cause::Unrecorded(self.code)),
        }
    }

    pub fn cause(&self) -> Option<Cause> {
        match self.slot.as_deref() {
            Some(Detail::Cause(cause)) => Some(*cause),
            Some(_) => None,
            None => Some(Cause::Unrecorded(self.code)),
        }
    }

    pub fn fault(&self) -> Option<&Fault> {
        self.slot.as_deref()?.fault()
    }

    pub fn finding(&self) -> Option<&Finding> {
        if let Detail::Finding(finding) = self.slot.as_deref()? { Some(finding) } else { None }
    }

    /// Or may be, if it has only its code.
    pub fn is_wrong_pool(&self) -> bool {
        let may_be = self.code == Code::InvalidPointer;
        self.slot.as_deref().map_or(may_be, |detail| matches!(detail, Detail::WrongPool(_)))
    }

    pub fn is_incident(&self) -> bool {
        matches!(self.slot.as_deref(), Some(Detail::Incident(_)))
    }

    /// How much memory was wanted and not to be had, if that is the trouble.
    pub fn bytes_wanted(&self) -> Option<usize> {
        match self.slot.as_deref()? {
            Detail::Fault(Fault { native, .. })
                if native.is_fatal || native.result == Code::InvalidState =>
            {
                None
            }
            Detail::Fault(Fault {
                operation: Operation::Allocate | Operation::Commit,
                size,
                ..
            })
            | Detail::Cause(Cause::LimitExceeded { needed: size, .. }) => Some(*size),
            _ => None,
        }
    }

    pub fn is_shortage(&self) -> bool {
        let may_be = matches!(self.code, Code::OutOfMemory | Code::LimitExceeded);
        self.slot.as_ref().map_or(may_be, |_| self.bytes_wanted().is_some())
    }

    /// For a call that only asks about a block, a freed one is no double free.
    pub fn without_freeing(mut self) -> Self {
        if let Some(Detail::Cause(cause)) = self.slot.as_deref_mut()
            && let Cause::DoubleFree(block) = *cause
        {
            *cause = Cause::FreedPointer(block);
            self.code = cause.code();
        }
        self
    }

    /// Makes a provider's fault say that the provider was asked for a pool's bookkeeping.
    pub fn blaming_metadata(mut self) -> Self {
        if let Some(Detail::Fault(fault)) = self.slot.as_deref_mut() {
            fault.for_metadata = true;
        }
        self
    }

    /// The error as the native one of a provider that draws on another.
    #[cold]
    #[inline(never)]
    pub fn into_native(self) -> NativeError {
        match self.fault() {
            Some(fault) => fault.native,
            None => NativeError {
                code: self.native_code(),
                kind: self.native_kind(),
                ..NativeError::new(self.code, &self)
            },
        }
    }
}

impl Clone for Error {
    #[cold]
    #[inline(never)]
    fn clone(&self) -> Self {
        Self { code: self.code, slot: self.slot.as_ref().and_then(|slot| Slot::new(|| **slot)) }
    }
}

impl From<Cause> for Error {
    #[cold]
    #[inline(never)]
    fn from(cause: Cause) -> Self {
        Self::new(cause.code(), || Detail::Cause(cause))
    }
}

impl From<SystemError> for Error {
    #[cold]
    fn from(error: SystemError) -> Self {
        Cause::System(error).into()
    }
}

impl From<Finding> for Error {
    #[cold]
    #[inline(never)]
    fn from(finding: Finding) -> Self {
        Self::new(finding.code(), || Detail::Finding(finding))
    }
}

impl From<&Fault> for Error {
    #[cold]
    #[inline(never)]
    fn from(fault: &Fault) -> Self {
        Self::new(fault.native.result, || Detail::Fault(*fault))
    }
}

impl From<&Incident> for Error {
    #[cold]
    #[inline(never)]
    fn from(incident: &Incident) -> Self {
        Self::new(incident.code, || Detail::Incident(*incident))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.slot.as_deref() {
            Some(detail) => detail.fmt(f),
            None => Cause::Unrecorded(self.code).fmt(f),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.code)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slot::COUNT;

    fn numbered(count: usize) -> Error {
        Cause::IndexOutOfRange { of: "stages", count }.into()
    }

    fn has_number(error: &Error, number: usize) -> bool {
        matches!(error.cause(), Some(Cause::IndexOutOfRange { count, .. }) if count == number)
    }

    #[test]
    fn an_error_keeps_its_text_while_others_come_and_go() {
        let first = numbered(7);
        (0..4 * COUNT).for_each(|number| assert!(has_number(&numbered(number), number)));
        assert_eq!(first.to_string(), "there are only 7 stages, numbered from 0");
    }

    #[test]
    fn more_errors_than_slots_can_outlive_their_threads() {
        let make = |from: usize| (from..from + COUNT).map(numbered).collect::<Vec<_>>();
        let threads = [0, COUNT, 2 * COUNT].map(|from| std::thread::spawn(move || make(from)));
        let errors: Vec<_> = threads.into_iter().flat_map(|made| made.join().unwrap()).collect();
        assert!(errors.iter().enumerate().all(|(number, error)| has_number(error, number)));
    }

    #[test]
    fn changing_a_copy_leaves_the_original() {
        let original = Error::from(Cause::DoubleFree(Address(16)));
        assert_eq!(original.clone().without_freeing().code(), Code::InvalidPointer);
        assert!(matches!(original.cause(), Some(Cause::DoubleFree(Address(16)))));
    }

    #[test]
    fn an_error_with_no_slot_keeps_its_code() {
        let error = Error { code: Code::LimitExceeded, slot: None };
        assert_eq!(error.to_detail().code(), Code::LimitExceeded);
        assert_eq!(error.to_string(), "there was no memory to record why");
    }

    #[test]
    fn an_error_with_no_slot_is_still_recovered_from() {
        let bare = |code| Error { code, slot: None };
        assert!(bare(Code::LimitExceeded).is_shortage() && bare(Code::OutOfMemory).is_shortage());
        assert!(!bare(Code::DoubleFree).is_shortage() && !bare(Code::DoubleFree).is_wrong_pool());
        assert!(
            bare(Error::wrong_pool(&crate::Identity::new(Address(16), b"")).code).is_wrong_pool()
        );
    }
}
