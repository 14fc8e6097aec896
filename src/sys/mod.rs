//! The operating system: system calls, thread-local words and locks.

pub mod clock;
pub mod heartbeat;
pub mod hooks;
pub mod lock;
pub mod memory;
pub mod process;
pub mod tls;
