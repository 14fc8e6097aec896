//! A watched block's record: live, then in quarantine, then only remembered, then forgotten.

use super::guarded::{Detector, Guarded};
use crate::block::Blocks;
use crate::policy::FREED_BLOCKS_KEPT;
use pool_base::Address;
use pool_base::records::{Blank, Heap, HeapFull, Map, Node};
use pool_error::{Finding, Site};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Queue {
    /// Kept from reuse, so that a late access or a second free cannot hit another block.
    Quarantine,
    /// The same for one block that would evict all the others.
    Outsized,
    Remembered,
}

/// A queue, and a place in it.
type Key = (Queue, u64);

enum Fate {
    /// With the room for its place in a queue, so that a free needs no memory.
    Live(Blank<Node<Key, Address>>),
    Freed(Key),
}

struct Record {
    block: Guarded,
    fate: Fate,
}

pub struct Room(Blank<Node<Address, Record>>, Blank<Node<Key, Address>>);

impl Room {
    pub fn reserve(heap: &Heap) -> Result<Self, HeapFull> {
        Ok(Self(heap.reserve()?, heap.reserve()?))
    }
}

#[derive(Default)]
pub struct Records {
    by_address: Map<Address, Record>,
    /// Oldest first, in each queue.
    queues: Map<Key, Address>,
    lens: [usize; 3],
    last_serial: u64,
    quarantined_bytes: usize,
    /// Of all the live blocks.
    pub slack: usize,
    /// The first that no call has returned yet.
    pub unreported: Option<Finding>,
}

impl Records {
    /// The last block, live or not, that starts at or before `address`.
    pub fn at_most(&self, address: Address) -> Option<&Guarded> {
        self.by_address.at_most(address).map(|(_, record)| &record.block)
    }

    pub fn live_from(&self, address: Address) -> Option<&Guarded> {
        let mut records = self.by_address.iter_from(address).map(|(_, record)| record);
        records.find(|record| matches!(record.fate, Fate::Live(_))).map(|record| &record.block)
    }

    pub fn live_at(&self, start: Address) -> Option<&Guarded> {
        let record = self.by_address.get(start)?;
        matches!(record.fate, Fate::Live(_)).then_some(&record.block)
    }

    pub fn add(&mut self, Room(node, in_queue): Room, block: Guarded) {
        let start = block.block.start;
        self.forget(start);
        self.slack += block.slack();
        self.by_address.insert(node, start, Record { block, fate: Fate::Live(in_queue) });
    }

    /// Gives a live block another size, in an extent of `extent_len`, if it is watched.
    pub fn resize(&mut self, start: Address, size: usize, extent_len: usize) -> Option<()> {
        self.slack -= self.live_at(start)?.slack();
        self.slack += extent_len - size;
        let block = self.close(start);
        (block.block.len, block.extent_len) = (size, extent_len);
        block.open(true);
        Some(())
    }

    /// Ends a live block. With `room`, its extent is pending and goes into a quarantine of that many
    /// bytes, where older blocks make way for it. Without, its extent is the caller's.
    pub fn free(
        &mut self,
        blocks: &Blocks,
        start: Address,
        site: Option<Site>,
        room: Option<usize>,
    ) {
        let block = self.close(start);
        block.history.freed = site;
        let (len, slack) = (block.extent_len, block.slack());
        room.inspect(|_| block.begin_quarantine());
        self.slack -= slack;
        match room {
            None => self.remember(start),
            Some(room) if len > room / 2 => {
                self.release_oldest(blocks, Queue::Outsized);
                self.move_to(start, Queue::Outsized);
            }
            Some(room) => {
                while self.quarantined_bytes + len > room
                    || self.lens[Queue::Quarantine as usize] >= FREED_BLOCKS_KEPT
                {
                    self.release_oldest(blocks, Queue::Quarantine);
                }
                self.quarantined_bytes += len;
                self.move_to(start, Queue::Quarantine);
            }
        }
    }

    /// Returns whether that has freed anything.
    pub fn end_quarantine(&mut self, blocks: &Blocks) -> bool {
        let mut was_any = false;
        for queue in [Queue::Quarantine, Queue::Outsized] {
            while self.release_oldest(blocks, queue) {
                was_any = true;
            }
        }
        was_any
    }

    /// Checks every guard, and every block in quarantine.
    pub fn check_all(&mut self) {
        for (_, Record { block, fate }) in self.by_address.iter() {
            if !matches!(fate, Fate::Freed((Queue::Remembered, _))) {
                let is_live = matches!(fate, Fate::Live(_));
                self.unreported = self.unreported.or_else(|| block.damage(is_live));
            }
        }
    }

    /// For memory that may no longer be there.
    pub fn stop_touching_blocks(&mut self) {
        for Record { block, .. } in self.by_address.values_mut() {
            if block.detector == Detector::Pattern {
                block.detector = Detector::None;
            }
        }
    }

    /// Checks a live block's guard, and lifts it.
    fn close(&mut self, start: Address) -> &mut Guarded {
        let block = &mut self.by_address.get_mut(start).expect("the block is watched").block;
        self.unreported = self.unreported.or_else(|| block.damage(true));
        block.close();
        block
    }

    /// Returns whether the queue had a block.
    fn release_oldest(&mut self, blocks: &Blocks, queue: Queue) -> bool {
        let Some(start) = self.oldest(queue) else { return false };
        let block = &self.by_address.get(start).expect("a queue has only watched blocks").block;
        self.unreported = self.unreported.or_else(|| block.damage(false));
        block.end_quarantine();
        if queue == Queue::Quarantine {
            self.quarantined_bytes -= block.extent_len;
        }
        blocks.release(start);
        self.remember(start);
        true
    }

    fn remember(&mut self, start: Address) {
        self.move_to(start, Queue::Remembered);
        if self.lens[Queue::Remembered as usize] > FREED_BLOCKS_KEPT {
            self.oldest(Queue::Remembered).inspect(|&oldest| self.forget(oldest));
        }
    }

    /// Forgets the block that once started where no live or quarantined one does.
    fn forget(&mut self, start: Address) {
        if let Some(Record { fate: Fate::Freed(key), .. }) = self.by_address.remove(start) {
            self.dequeue(key);
        }
    }

    fn oldest(&self, queue: Queue) -> Option<Address> {
        self.queues.at_least((queue, 0)).filter(|(key, _)| key.0 == queue).map(|(_, &start)| start)
    }

    fn move_to(&mut self, start: Address, queue: Queue) {
        self.last_serial += 1;
        let key = (queue, self.last_serial);
        let record = self.by_address.get_mut(start).expect("the block is watched");
        let room = match std::mem::replace(&mut record.fate, Fate::Freed(key)) {
            Fate::Live(room) => room,
            Fate::Freed(earlier) => self.dequeue(earlier),
        };
        self.lens[queue as usize] += 1;
        self.queues.insert(room, key, start);
    }

    fn dequeue(&mut self, key: Key) -> Blank<Node<Key, Address>> {
        self.lens[key.0 as usize] -= 1;
        self.queues.take(key).expect("a freed block is in its queue").1
    }
}
