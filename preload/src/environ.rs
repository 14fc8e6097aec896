//! The process's list of environment variables, which the C library may not have been told of yet.

use std::ffi::{CStr, c_char};

pub type List = *mut *mut c_char;

unsafe extern "C" {
    static mut environ: List;
}

pub fn is_known() -> bool {
    // SAFETY: only read, as getenv would.
    !unsafe { environ }.is_null()
}

/// Does what the C library's constructor is about to.
///
/// # Safety
/// `list` is the process's own, and no other thread is using the environment.
pub unsafe fn adopt(list: List) {
    if !is_known() {
        // SAFETY: the caller's promise.
        unsafe { environ = list };
    }
}

pub fn each_name(visit: impl Fn(&[u8])) {
    // SAFETY: null, or C strings up to a null pointer, which are only read, as getenv would.
    unsafe {
        let mut entry = environ;
        while let Some(text) = entry.as_ref().filter(|text| !text.is_null()) {
            CStr::from_ptr(*text).to_bytes().split(|&byte| byte == b'=').take(1).for_each(&visit);
            entry = entry.add(1);
        }
    }
}
