//! The C library's thread destructors, for loom's threads.

use std::cell::RefCell;
use std::ffi::c_void;

type Destructor = extern "C" fn(*mut c_void);

loom::thread_local!(static ARMED: RefCell<Vec<(Destructor, usize)>> = RefCell::default());

#[derive(Clone, Copy)]
pub struct ExitHook(Destructor);

impl ExitHook {
    pub fn new(on_exit: Destructor) -> nix::Result<Self> {
        Ok(Self(on_exit))
    }

    pub fn arm(self, note: usize) {
        ARMED.with(|armed| armed.borrow_mut().push((self.0, note)));
    }
}

/// Runs this thread's destructors. To the library it is a new thread afterwards.
pub fn exit_thread() {
    while let Some((on_exit, note)) = ARMED.with(|armed| armed.borrow_mut().pop()) {
        on_exit(std::ptr::without_provenance_mut(note));
    }
}
