//! Shared libraries that are loaded at run time, and never unloaded.

use super::process::Uncancellable;
use super::side_stack;
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

#[derive(Clone, Copy)]
pub struct Library(NonNull<c_void>);

impl Library {
    /// `explain` gets the dynamic loader's own account of a failure.
    pub fn open<E>(name: &CStr, explain: impl FnOnce(&[u8]) -> E) -> Result<Self, E> {
        let _uncancellable = Uncancellable::new();
        // SAFETY: a C string. The library is one that the host asked for, by kind or by name.
        let mut open =
            || unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_NODELETE) };
        // The dynamic loader takes over 5 KiB of stack, and the library's constructors what they like.
        let handle = side_stack::run(&mut open).unwrap_or_else(open);
        NonNull::new(handle).map(Self).ok_or_else(|| {
            // SAFETY: null, or a C string that lasts until this thread's next such call.
            let cause = unsafe { libc::dlerror().as_ref().map(|text| CStr::from_ptr(text)) };
            explain(cause.unwrap_or_default().to_bytes())
        })
    }

    /// # Safety
    /// `F` is the type of a pointer to the function of that name.
    pub unsafe fn function<F: Copy>(self, name: &CStr) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        // SAFETY: an open library, and the caller's promise.
        unsafe {
            let function = libc::dlsym(self.0.as_ptr(), name.as_ptr());
            (!function.is_null()).then(|| std::mem::transmute_copy(&function))
        }
    }
}
