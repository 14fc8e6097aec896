//! One thread at a time fetches a chunk, and those that need one meanwhile wait to share it.

use crate::policy::LONGEST_WAIT_MS;
use pool_base::sync::Ordering::Relaxed;
use pool_base::sync::{self, AtomicU32};
use pool_base::sys::clock;
use std::time::Duration;

const IS_TAKEN: u32 = 1;
const IS_AWAITED: u32 = 2;
const NEXT: u32 = 4;

/// The two flags, and above them the turn's number. The arena's lock orders all else.
#[derive(Default)]
pub struct Turns(AtomicU32);

pub struct Turn<'a> {
    turns: &'a Turns,
    word: u32,
}

/// Another thread's turn.
pub struct Taken(u32);

impl Turns {
    /// Under the arena's lock, having found no hole.
    pub fn take(&self) -> Result<Turn<'_>, Taken> {
        match self.0.load(Relaxed) {
            word if word & IS_TAKEN != 0 => Err(Taken(word | IS_AWAITED)),
            word => {
                self.0.store(word | IS_TAKEN, Relaxed);
                Ok(Turn { turns: self, word: word | IS_TAKEN })
            }
        }
    }

    /// Waits for a turn to end, with no lock held. Its provider may be waiting for one of the
    /// waiters, so if it takes too long, one of them takes over and gets the turn.
    #[cold]
    pub fn outwait(&self, Taken(word): Taken) -> Option<Turn<'_>> {
        let _ = self.0.compare_exchange(word & !IS_AWAITED, word, Relaxed, Relaxed);
        let deadline = clock::now_ms() + LONGEST_WAIT_MS;
        while self.0.load(Relaxed) == word {
            let left @ 1.. = deadline.saturating_sub(clock::now_ms()) else {
                let next = word.wrapping_add(NEXT);
                self.0.compare_exchange(word, next, Relaxed, Relaxed).ok()?;
                return Some(Turn { turns: self, word: next });
            };
            sync::futex_wait(&self.0, word, Some(Duration::from_millis(left)));
        }
        None
    }

    /// In the child of a fork, the thread that would have ended it is gone.
    pub fn abandon(&self) {
        self.0.store((self.0.load(Relaxed) & !(NEXT - 1)).wrapping_add(NEXT), Relaxed);
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let (turns, next) = (&self.turns.0, (self.word & !(NEXT - 1)).wrapping_add(NEXT));
        let end = |word| turns.compare_exchange(word, next, Relaxed, Relaxed).is_ok();
        if !end(self.word & !IS_AWAITED) && end(self.word | IS_AWAITED) {
            sync::futex_wake_all(turns);
        }
    }
}
