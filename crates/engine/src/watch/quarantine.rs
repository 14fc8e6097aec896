//! A note's life after its block is freed: in quarantine, then remembered, then forgotten.

use super::notes::{Fate, Note};
use crate::arena::{Arena, Extent, Usage};
use pool_base::{Address, Range, Ref};
use pool_error::{Finding, History, Misuse, Site};

/// Of each: blocks in quarantine, and blocks that are only remembered.
const MAX_BLOCKS: usize = 1 << 14;

impl Arena {
    /// Ends a live block's note. Its extent is left to the caller.
    pub(super) fn note_free(&mut self, note: Ref<Note>, freed: Option<Site>) {
        self.notes.check(&note);
        note.history.set(History { freed, ..note.history.get() });
        note.close();
    }

    /// After `note_free`. Older blocks make way for it, down to `max_bytes`.
    pub(super) fn quarantine(&mut self, note: Ref<Note>, extent: Ref<Extent>, max_bytes: usize) {
        let len = extent.range().len;
        if len > max_bytes / 2 {
            self.notes.outsized.replace(note).inspect(|&earlier| _ = self.release_note(earlier));
        } else {
            while self.notes.quarantined_bytes + len > max_bytes
                || self.notes.quarantined_blocks >= MAX_BLOCKS
            {
                self.release_oldest();
            }
            self.notes.quarantine.push_back(note);
            self.notes.quarantined_bytes += len;
            self.notes.quarantined_blocks += 1;
        }
        self.change_usage(extent, Usage::Quarantined);
        note.quarantine(extent);
    }

    /// Returns whether there was a block in quarantine. The outsized one goes last.
    pub(crate) fn release_oldest(&mut self) -> bool {
        let Some(note) = self.notes.quarantine.pop_front() else {
            return self.notes.outsized.take().map(|note| self.release_note(note)).is_some();
        };
        self.notes.quarantined_bytes -= self.release_note(note);
        self.notes.quarantined_blocks -= 1;
        true
    }

    /// Returns its extent's length.
    fn release_note(&mut self, note: Ref<Note>) -> usize {
        let Fate::Quarantined(extent) = note.fate.get() else { unreachable!("it was kept") };
        let len = extent.range().len;
        self.notes.check(&note);
        note.end_quarantine();
        self.release(extent);
        self.remember(note);
        len
    }

    pub(super) fn remember(&mut self, note: Ref<Note>) {
        note.fate.set(Fate::Gone);
        self.notes.gone.push_back(note);
        self.notes.gone_blocks += 1;
        if self.notes.gone_blocks > MAX_BLOCKS {
            self.notes.gone.front().inspect(|oldest| self.forget_at(oldest.block.get().start));
        }
    }

    /// Forgets the block that once started where no live or quarantined one does.
    pub(super) fn forget_at(&mut self, start: Address) {
        let Some(note) = self.notes.by_address.get(start) else { return };
        self.notes.by_address.remove(note);
        self.notes.gone.remove(note);
        self.notes.gone_blocks -= 1;
        // SAFETY: only that tree and that list led to it.
        unsafe { self.heap.delete(note) };
    }

    /// Ends every note, as a reset or a destroy does every block. Returns what was still live,
    /// which goes into quarantine if there is `room`.
    pub(super) fn close_notes(
        &mut self,
        freed: Option<Site>,
        room: Option<usize>,
    ) -> Option<Finding> {
        while room.is_none() && self.release_oldest() {}
        let (mut blocks, mut bytes, mut largest) = (0, 0, None::<(Range, History)>);
        let mut from = Address(0);
        // By address, since remembering one note may delete any other.
        while let Some(note) = self.notes.by_address.at_least(from) {
            let block = note.block.get();
            from = block.start + 1;
            self.notes.check(&note);
            if matches!(note.fate.get(), Fate::Live) {
                (blocks, bytes) = (blocks + 1, bytes + block.len);
                let own = (block, note.history.get());
                largest = largest.filter(|(other, _)| other.len >= block.len).or(Some(own));
                self.note_free(note, freed);
                let is_block =
                    |extent: &Ref<Extent>| matches!(extent.usage(), Some(Usage::Block { .. }));
                match self.extents().find(block.start).filter(is_block).zip(room) {
                    Some((extent, room)) => self.quarantine(note, extent, room),
                    None => self.remember(note),
                }
            }
        }
        largest.map(|(block, history)| Finding {
            misuse: Misuse::Leak { blocks, bytes },
            block,
            history,
        })
    }
}
