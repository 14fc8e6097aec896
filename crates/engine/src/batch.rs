//! Allocates many blocks of one size, a whole mask at a time.

use super::Pool;
use pool_base::Address;
use pool_error::Result;

impl Pool {
    /// Fills the start of `blocks` from this thread's current slab. Returns how many. Cannot panic.
    #[inline(always)]
    pub fn allocate_run(&self, size: usize, blocks: &mut [Address]) -> usize {
        let Some(bin) = self.fast_bin(size) else { return 0 };
        bin.take_many(blocks)
    }

    /// Fills `blocks` from `done` on. If that fails, it frees them all.
    pub fn allocate_batch(
        &self,
        size: usize,
        blocks: &mut [Address],
        mut done: usize,
    ) -> Result<()> {
        while done < blocks.len() {
            let give_up = |blocks: &mut [Address]| {
                for block in blocks {
                    self.discard(std::mem::replace(block, Address(0)));
                }
            };
            blocks[done] =
                self.allocate(size, 1).inspect_err(|_| give_up(&mut blocks[..done]))?.start;
            done += 1 + self.allocate_run(size, &mut blocks[done + 1..]);
        }
        Ok(())
    }
}
