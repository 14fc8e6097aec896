//! The front table: from an address to its block's state byte, with no lock and no TLS.
//!
//! It is direct-mapped by unit and shared by all pools. It is only a shortcut. A slab whose entry is
//! taken uses the overflow table. If that fails too it goes without, and its frees use the arena.
//!
//! An entry is claimed by swapping its `pool` from null, and from then on is written under the lock
//! of the `cache` that it names. Readers may hold any address, so they may meet an entry while it
//! changes hands. `ticket` changes before anything else does, and `count` is non-zero only while
//! the rest is whole; a reader takes both first and checks the ticket again last.

use super::cache::Cache;
use super::class::UNIT;
use super::slab::Slab;
use super::states::States;
use super::{Pool, overflow};
use pool_base::{Address, Range, Ref};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64, AtomicUsize, fence};

/// Addresses collide every 16 GiB. The table is 16 MiB, of which only what is used is resident.
const ENTRIES: usize = 1 << 18;

/// A ticket's low byte is the block size's power of two, where a rotate finds it for nothing.
const TICKET_SIZE_SHIFT: u32 = 8;
const TICKET_VERSION_SHIFT: u32 = 32;

#[repr(C, align(64))]
pub struct Entry {
    ticket: AtomicU64,
    /// Blocks in the slab, or 0 while it is parked.
    count: AtomicUsize,
    pool: AtomicPtr<Pool>,
    base: AtomicUsize,
    inverse: AtomicU64,
    states: AtomicUsize,
    cache: AtomicPtr<Cache>,
    slab: AtomicPtr<Slab>,
}

// SAFETY: atomics are valid as zeros.
static TABLE: [Entry; ENTRIES] = unsafe { std::mem::zeroed() };

#[inline(always)]
fn entry(address: Address) -> &'static Entry {
    // The entry's byte offset in one shift and one mask, which indexing does not compile to.
    let offset = (address.0 / (UNIT / size_of::<Entry>())) & ((ENTRIES - 1) * size_of::<Entry>());
    // SAFETY: a multiple of an entry's size, within the table.
    unsafe { &*TABLE.as_ptr().byte_add(offset) }
}

/// Where a slab's entries are.
#[derive(Clone, Copy)]
pub enum Table {
    Front,
    Overflow,
}

const TABLES: [Table; 2] = [Table::Front, Table::Overflow];

fn each_unit(units: Range) -> impl Iterator<Item = Address> {
    (0..units.len.div_ceil(UNIT)).map(move |unit| units.start + unit * UNIT)
}

/// A block of a slab, in whatever state.
pub struct Hit<'a> {
    pub state: &'a AtomicU8,
    pub size: usize,
}

/// What an entry said of its slab, to be trusted only while its ticket holds.
#[derive(Clone, Copy)]
pub struct View {
    entry: &'static Entry,
    ticket: u64,
    base: usize,
    inverse: u64,
}

impl View {
    /// With the count that it had. If that was 0, the rest may be in pieces.
    #[inline(always)]
    fn of(pool: *const Pool, entry: &'static Entry) -> Option<(Self, usize)> {
        let ticket = entry.ticket.load(Acquire);
        let count = entry.count.load(Acquire);
        if entry.pool.load(Relaxed).cast_const() != pool {
            return None;
        }
        let (base, inverse) = (entry.base.load(Relaxed), entry.inverse.load(Relaxed));
        Some((Self { entry, ticket, base, inverse }, count))
    }

    /// For looking up many blocks of the slab that `address` may be in.
    #[inline(always)]
    pub fn near(pool: *const Pool, address: Address) -> Option<Self> {
        Self::of(pool, entry(address)).and_then(|(view, count)| (count != 0).then_some(view))
    }

    /// The count is read again, since the slab may have been parked.
    #[inline(always)]
    pub fn find<'a>(&self, address: Address) -> Option<Hit<'a>> {
        self.find_among(self.entry.count.load(Acquire), address)
    }

    #[inline(always)]
    fn find_among<'a>(&self, count: usize, address: Address) -> Option<Hit<'a>> {
        let Self { entry, ticket, base, inverse } = *self;
        // This divides exactly if the size divides the offset, and gives a huge number if not. So
        // one comparison proves both that the address is in the slab and that it starts a block.
        let offset = address.0.wrapping_sub(base) as u64;
        let index = offset.wrapping_mul(inverse).rotate_right(ticket as u32) as usize;
        if index >= count {
            return None;
        }
        let states = States(Address(entry.states.load(Relaxed)));
        fence(Acquire);
        if entry.ticket.load(Relaxed) != ticket {
            return None;
        }
        // SAFETY: the ticket held, so these states were a slab's of the pool, with this count.
        let state = unsafe { states.get(index) };
        Some(Hit { state, size: (ticket as u32 >> TICKET_SIZE_SHIFT) as usize })
    }
}

/// Runs `work`, under its cache's lock, on the published slab of `pool` that holds `address`.
#[inline]
pub fn with_slab<T>(
    pool: &Pool,
    address: Address,
    work: impl Fn(&super::cache::Rings, Ref<Slab>) -> Option<T>,
) -> Option<T> {
    TABLES.into_iter().find_map(|table| {
        let entry = table.entry(address)?;
        let ticket = entry.ticket.load(Acquire);
        let (owner, cache) = (entry.pool.load(Acquire), entry.cache.load(Acquire));
        if !std::ptr::eq(owner, pool) || entry.ticket.load(Relaxed) != ticket {
            return None;
        }
        // SAFETY: the ticket held, so it is null or a cache of the pool, which keeps its caches.
        let cache = unsafe { Ref::from_ptr(cache) }?;
        let rings = cache.rings.lock();
        if entry.cache.load(Relaxed) != cache.as_ptr() {
            return None;
        }
        // SAFETY: the entry names this cache, so it cannot be withdrawn while the lock is held.
        let slab = unsafe { Ref::from_ptr(entry.slab.load(Relaxed)) };
        work(&rings, slab.filter(|slab| slab.blocks().contains(address))?)
    })
}

/// Claims an entry for each unit of a slab, all in one table, or none.
pub fn publish(pool: &Pool, cache: Ref<Cache>, slab: Ref<Slab>) -> Option<Table> {
    let (units, size) = (slab.blocks(), slab.class.size() as u64);
    let table = TABLES.into_iter().find(|table| table.claim(pool, units))?;
    for entry in table.entries(units) {
        entry.new_ticket(size << TICKET_SIZE_SHIFT | u64::from(size.trailing_zeros()));
        entry.base.store(units.start.0, Relaxed);
        entry.inverse.store(slab.class.inverse(), Relaxed);
        entry.states.store(slab.states.0.0, Relaxed);
        entry.slab.store(slab.as_ptr(), Relaxed);
        entry.cache.store(cache.as_ptr(), Relaxed);
        entry.count.store(slab.count(), Release);
    }
    Some(table)
}

impl Table {
    /// The block of `pool` that starts at `address`, if this table knows it. `pool` may be null.
    #[inline(always)]
    pub fn find<'a>(self, pool: *const Pool, address: Address) -> Option<Hit<'a>> {
        let (view, count) = View::of(pool, self.entry(address)?)?;
        view.find_among(count, address)
    }

    pub fn set_count(self, units: Range, count: usize) {
        self.entries(units).for_each(|entry| entry.count.store(count, Release));
    }

    pub fn withdraw(self, units: Range) {
        for entry in self.entries(units) {
            entry.count.store(0, Relaxed);
            entry.new_ticket(0);
            entry.cache.store(null_mut(), Relaxed);
            entry.pool.store(null_mut(), Release);
        }
    }

    fn claim(self, pool: &Pool, units: Range) -> bool {
        let owner = std::ptr::from_ref(pool).cast_mut();
        let entries = each_unit(units).map_while(|unit| match self {
            Self::Front => self.entry(unit),
            Self::Overflow => overflow::make_entry(unit),
        });
        // The swap acquires what the last owner released in `withdraw`.
        let swap = |entry: &Entry| entry.pool.compare_exchange(null_mut(), owner, Acquire, Relaxed);
        let len = entries.take_while(|entry| swap(entry).is_ok()).count() * UNIT;
        if len < units.len {
            self.withdraw(Range { len, ..units });
        }
        len >= units.len
    }

    #[inline(always)]
    fn entry(self, address: Address) -> Option<&'static Entry> {
        match self {
            Self::Front => Some(entry(address)),
            Self::Overflow => overflow::entry(address),
        }
    }

    fn entries(self, units: Range) -> impl Iterator<Item = &'static Entry> {
        each_unit(units).filter_map(move |unit| self.entry(unit))
    }
}

impl Entry {
    /// A reader that sees the ticket sees what came before; one that sees what comes after sees it.
    fn new_ticket(&self, shape: u64) {
        let version = (self.ticket.load(Relaxed) >> TICKET_VERSION_SHIFT) + 1;
        self.ticket.store(version << TICKET_VERSION_SHIFT | shape, Release);
        fence(Release);
    }
}
