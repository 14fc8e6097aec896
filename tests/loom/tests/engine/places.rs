//! A provider of a few addresses with nothing behind them, which runs out.

use pool_base::sync::AtomicBool;
use pool_base::sync::Ordering::{Acquire, Release};
use pool_base::{Address, GIB, Range};
use pool_error::{Code, NativeError};
use pool_provider::{Bid, Grant, Outcome, Source, Traits};

pub const HERE: Address = Address(GIB);
pub const ELSEWHERE: Address = Address(2 * GIB);
/// Has the same entry as `HERE` in the page map's direct table.
pub const ALIAS: Address = Address(17 * GIB);

/// Each with whether it is taken.
pub struct Places(Vec<(Address, AtomicBool)>);

impl Places {
    pub fn new(places: &[Address]) -> Self {
        Self(places.iter().map(|&place| (place, false.into())).collect())
    }
}

impl Source for Places {
    fn traits(&self) -> Traits {
        Traits::plain()
    }

    fn allocate(&self, bid: Bid) -> Outcome<Grant> {
        let vacant = self.0.iter().find(|(_, is_taken)| !is_taken.swap(true, Acquire));
        let &(start, _) = vacant.ok_or_else(|| NativeError::new(Code::OutOfMemory, "no place"))?;
        Ok(Grant { range: Range { start, len: bid.wish }, dirty: bid.wish })
    }

    fn free(&self, range: Range) -> Outcome {
        let (_, is_taken) = self.0.iter().find(|(place, _)| *place == range.start).unwrap();
        assert!(is_taken.swap(false, Release), "a chunk was given back twice");
        Ok(())
    }
}
