//! A buffer that the caller already has.

use super::registry::Share;
use super::space::Space;
use super::{Bid, Grant, Outcome, Source, Traits};
use pool_base::Range;
use pool_base::sys::lock::{Lock, Rank, RawLock};
use pool_error::Fault;

pub struct Fixed {
    traits: Traits,
    /// The provider whose memory the buffer is, if it is a block of a pool.
    host: Option<Share>,
    space: Lock<Space>,
}

impl Fixed {
    /// `traits` says what the memory is like. `None` if the buffer has no aligned block.
    pub fn new(buffer: Range, traits: Traits, host: Option<Share>) -> Option<Self> {
        let buffer = buffer.whole_units(traits.min_alignment)?;
        let traits = Traits {
            granularity: traits.min_alignment,
            capacity: Some(buffer.len),
            shared: traits.shared || host.as_ref().is_some_and(|host| host.traits.shared),
            joins: true,
            ..traits
        };
        Some(Self { traits, host, space: Lock::new(Rank::Provider, Space::new(buffer)) })
    }
}

impl Source for Fixed {
    fn traits(&self) -> Traits {
        self.traits
    }

    fn allocate(&self, Bid { wish: len, alignment, .. }: Bid) -> Outcome<Grant> {
        Ok(Grant { range: self.space.lock().take(len, alignment, "buffer")?, dirty: len })
    }

    fn free(&self, range: Range) -> Outcome {
        self.space.lock().give_back(range);
        Ok(())
    }

    fn fatal_fault_below(&self) -> Option<&Fault> {
        self.host.as_ref()?.fatal_fault()
    }

    fn raw_lock(&self) -> Option<&RawLock> {
        Some(self.space.raw())
    }
}
