//! A C string that is owned.

use super::{Allocated, List};
use std::ffi::CStr;
use std::ops::Deref;

/// Has nothing, or ends in its only NUL.
#[derive(Default)]
pub struct Name(List<u8>);

impl Name {
    /// It ends at the first NUL, if there is one.
    pub fn new(bytes: &[u8]) -> Allocated<Self> {
        let text = CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes);
        List::concat(&[text, b"\0"]).map(Self)
    }
}

impl Deref for Name {
    type Target = CStr;

    fn deref(&self) -> &CStr {
        if self.0.is_empty() {
            return c"";
        }
        // SAFETY: `new` has left one NUL, at the end.
        unsafe { CStr::from_bytes_with_nul_unchecked(&self.0) }
    }
}
