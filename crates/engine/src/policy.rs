//! Every tuning constant of the engine, with what it trades. A name in backticks is a row of
//! `make bench`. A rule that is worth under 5% on every row does not belong here.

use pool_base::{GIB, KIB, MIB};
use std::ops::RangeInclusive;

// Size classes and slabs.

/// Slabs start on a page of the page map, so that an address's page names its slab. Smaller pages
/// waste less between slabs, and need more entries: 4 KiB costs `churn` about 5%.
pub const MAP_PAGE: usize = 64 * KIB;
/// Entries in the page map's direct table, of which only those in use are resident. With more,
/// addresses collide less often than every 16 GiB, and the table takes more than 16 MiB of addresses.
/// Miri visits every entry at each use, and gets the fewest that span two of the longest slabs.
pub const DIRECT_ENTRIES: usize = if cfg!(miri) { 2 * LONGEST_SLAB / MAP_PAGE } else { 1 << 18 };
/// Above this, a slab of each class for each thread costs more memory than the arena's lock costs time.
pub const LARGEST_CLASS: usize = 256 * KIB;
/// A longer slab changes less often, and one live block pins more.
pub const LONGEST_SLAB: usize = 16 * LARGEST_CLASS;
/// So that a change of slab serves several blocks. Half as many do when each fills a page of the map.
pub const FEWEST_SLAB_BLOCKS: usize = 8;
/// A ring's first slab is short, so that a pool with few blocks has few states to keep.
pub const FIRST_SLAB_BLOCKS: usize = 256;
/// The slabs of a large class lengthen as its ring grows, to this many blocks. With 16, `medium`
/// takes a third longer. With 64, `phases-16` holds more.
pub const LONG_SLAB_BLOCKS: usize = 32;
/// While a pool uses less than [`SMALL_POOL`] they go on to this, which is worth 5% on `churn`. In
/// a larger one, their untouched ends would add up.
pub const LONG_SLAB_BLOCKS_IN_SMALL_POOL: usize = 256;
pub const SMALL_POOL: usize = 16 * MIB;
/// A pool within a pool pays for untouched bytes too, so its slabs start this short and double.
pub const NESTED_FIRST_SLAB: usize = 4 * KIB;
/// No slab is more than this fraction of all that a pool can have, or a few classes would take it all.
pub const SLABS_IN_BUDGET: usize = 8;
/// A slab of every class comes to nearly 10 MiB a thread, which a pool with less than this would feel.
pub const TIGHT_BUDGET: usize = 64 * MIB;
/// In such a pool, or after a slab was refused, a class serves this many requests as extents first.
/// They are slower, but a class that sees fewer would leave most of a slab unused.
pub const BYPASSES: u8 = 128;
/// The same in a pool within a pool, where it keeps a class that is hardly used from having a slab.
pub const NESTED_BYPASSES: u8 = 2;
/// The same in a larger buffer or file, so that a header or two do not take a slab's worth of it.
pub const BUFFER_BYPASSES: u8 = 8;
/// A pool's first threads get slabs at once. A later one's first requests of each class go to the
/// common cache: the most until it has had this many bytes, and then the least. Those take a lock,
/// but a slab costs a page at least.
pub const UNSHARED_CACHES: usize = 8;
pub const SHARED_BYTES: usize = 128 * KIB;
pub const SHARED_REQUESTS: RangeInclusive<u8> = 2..=128;

// Sweeping a ring, or growing it.

/// How many of 64 blocks a sweep must find, or the ring grows. A short ring buys speed with slack,
/// until the slack outgrows the CPU's caches (`pools`).
pub const SHORT_RING_PRICE: usize = 12;
/// Slack in the smallest classes is few bytes, and is worth 4% on random churn.
pub const TINY_CLASS: usize = 128;
pub const TINY_CLASS_PRICE: usize = 24;
/// The same for a ring of over [`LONG_RING`] slabs. A short ring's price costs `lifo` 5% more memory.
pub const LONG_RING_PRICE: usize = 4;
pub const LONG_RING: usize = 32;
/// A ring of so few slabs that goes round many times for each step of growth is *hot*. Its slack is
/// at most those slabs, and is worth 12% on `churn`.
pub const HOT: u8 = 64;
pub const HEAT_PER_GROWTH: u8 = 8;
pub const LONGEST_HOT_RING: usize = 4;
pub const LARGEST_HOT_CLASS: usize = KIB;
pub const HOT_PRICE: usize = 44;
pub const HOT_TINY_CLASS_PRICE: usize = 56;
/// A ring of more slabs is *cold*: it prefetches the blocks that it finds, and stays on its last 64
/// for as few as this. Together that is worth 6% on the traces of Python, gcc and the web server.
pub const ENOUGH_TO_STAY: u8 = 12;
/// Credit and debt are capped at the price of this many sweeps. More would ride out longer runs of
/// bad luck, and answer a real change later.
pub const SWEEPS_OF_CREDIT: i16 = 32;
/// What a fresh block pays off: it is found once now, and again after it is freed.
pub const FRESH_BLOCK_CREDIT: i16 = 2;
/// Fresh blocks come into use this much at a time. With 8 KiB, `lifecycle` takes the cache's lock
/// more often and a sixth longer. With more, a hot loop outgrows the L1 cache.
pub const FRESH_BYTES: usize = 16 * KIB;
/// The sweep goes back to a bookmarked slab once that has drained, which keeps a hot loop to a few
/// slabs and is worth 6% on `scattered`. The bookmark moves after this many changes of slab.
pub const CHANGES_PER_BOOKMARK: u8 = 64;
/// A batch takes this many adjacent blocks or more at once. Fewer would not fill a word of states.
pub const SHORTEST_RUN: usize = 8;
/// Sizes up to this find their bin in a table, which saves arithmetic and costs each pool 130 bytes.
pub const BIN_TABLE_UP_TO: usize = KIB;

// Large blocks.

/// Their sizes are multiples of this, which wastes up to that much and keeps their neighbours aligned.
pub const LARGE_STEP: usize = 4 * KIB;
/// A block that grows past this becomes an extent that can go on growing in place. Below it, a copy
/// is quicker than a visit to the arena (`vectors`).
pub const GROWS_AS_EXTENT_FROM: usize = 32 * KIB;
/// The room left after such a block, as a multiple of its size. On `vectors`, 3 copies too often, and
/// 15 uses up the budget below.
pub const HEADROOM_MULTIPLE: usize = 7;
/// Huge pages make headroom resident, so all of it may be this fraction of usage, or the least.
pub const USAGE_PER_HEADROOM: usize = 8;
pub const LEAST_HEADROOM_BUDGET: usize = 4 * MIB;
/// A block of this size grows by moving its pages. Smaller ones share their chunks, and are quick to
/// copy (`giant`).
pub const REMAPPED_FROM: usize = 16 * MIB;
/// A remapped block gets this fraction more, so that small steps do not each need the kernel.
pub const LEN_PER_REMAP_HEADROOM: usize = 4;
/// So many frees are remembered, to tell a prompt double free from a wild pointer. Each costs a word.
pub const FREES_REMEMBERED: usize = 16;
/// From this size, a block that moves is searched for zeros, which need not become resident.
pub const MOVED_LAZILY_FROM: usize = 128 * KIB;
/// From this size, what a resize leaves goes back at once. A smaller piece is soon used again.
pub const DROPPED_FROM: usize = 2 * MIB;
/// The old block's pages go this much at a time, which is what a move adds to the peak.
pub const MOVED_AT_ONCE: usize = 2 * MIB;
/// From this size, zeros come from the kernel. A smaller block takes less to fill than to look up.
pub const CLEARED_LAZILY_FROM: usize = 32 * KIB;
/// This much in each period is filled all the same, since dropping a few pages breaks a huge one.
pub const CLEARED_UNASKED: usize = 2 * MIB;
/// A block that is cleared often is judged in parts: so many, of at least this. Each costs a few faults.
pub const CLEARED_PARTS: usize = 16;
pub const LEAST_CLEARED_PART: usize = 256 * KIB;

// Racks.

/// The extents that a thread may keep. A longer one takes far longer to use than to place.
pub const RACKED: RangeInclusive<usize> = CLEARED_LAZILY_FROM..=32 * MIB;
/// A rack opens after this many. With fewer, a thread whose rack keeps being closed pays more for that.
pub const REPLACEMENTS_PER_RACK: usize = if cfg!(loom) { 1 } else { 64 };
/// A rack that has this much idle, and this many times what is live, gives way to other racks. With
/// less, threads that free all their blocks at once take memory from each other all the time.
pub const SLACK_RACK: usize = 32 * MIB;
pub const IDLE_PER_LIVE_IN_RACK: usize = 8;
/// Beyond its peak of live bytes a rack may have as much again, up to this. Past that it gives back
/// unused extents, and past twice that it closes. With less, it never settles on extents that suit it.
pub const MOST_RACK_ALLOWANCE: usize = 256 * MIB;
/// Of this many unused extents, it gives back the shortest, or has a growing block move to the longest.
pub const UNUSED_EXTENTS_TRIED: usize = 16;
/// A thread has racks for this many streams. Each call looks through them.
pub const STREAM_RACKS: usize = 4;
/// Streams get racks for this many frees after two threads have used different ones. On one stream,
/// it takes a change of thread about this often.
pub const CROWDED_FREES: u32 = 512;
pub const CROWDING_PER_SWITCH: u32 = 16;
/// Live and idle. A close holds the arena's lock for a time in proportion.
pub const RACK_PIECES: usize = 4096;

// Huge pages.

/// For this many bytes that are known to be used, one may be in a huge page on a guess.
pub const DENSE_PER_GUESS: usize = 8;
/// Slabs are known to be used if their blocks are no larger than this, and their ring has this many.
pub const DENSE_CLASS: usize = 4 * KIB;
pub const DENSE_RING: usize = 4;
/// What a dense probe earns in a small pool, rising as more follow. With less, more memory is faulted
/// in a small page at a time. With more, a program that turns sparse holds more.
pub const HUGE_CREDIT: RangeInclusive<usize> = 4 * MIB..=16 * MIB;
/// After memory was left unused, up to this many dense probes earn nothing. With fewer, a program
/// that mixes full and empty blocks holds more. With more, one that turns dense is slow for longer.
pub const MOST_DOUBT: usize = 8;
/// Slabs in fresh memory lengthen only to this, until so many probes in a row have been sparse, or
/// under a quarter used. Without that, blocks of mixed large sizes earn no huge pages.
pub const LONGEST_SLAB_ON_TRIAL: usize = 256 * KIB;
pub const SPARSE_PROBES_TO_GIVE_UP: u8 = 16;
pub const EMPTY_PROBES_TO_GIVE_UP: u8 = 4;
/// A sparse probe is looked at again beside this many newer ones.
pub const PROBES_OF_PATIENCE: u8 = 8;
/// A block that was filled speaks for one long block of up to this many times its length.
pub const LONG_BLOCK_GROWTH: u32 = 3;
/// Pages that are read, to tell whether memory in huge pages is used. Each takes a few microseconds.
pub const DENSITY_SAMPLES: usize = 16;
/// Memory is dense if no more than so many of them are unused. Rounding to classes alone leaves two.
pub const UNUSED_IN_DENSITY_SAMPLES: usize = 3;
/// A block with this many fresh sections is long.
pub const SECTIONS_OF_LONG_BLOCK: u32 = 4;
/// The search for dense sections looks at this many, or collapses a huge page, this often. That is
/// about a twentieth of one thread's time, and a third of a millisecond in one call.
pub const SECTIONS_PER_SEARCH: usize = 8;
pub const SEARCH_STEP_MS: u64 = 8;
pub const MOST_COLLAPSED_AT_ONCE: u64 = 16;
/// The pause after a search doubles while it finds nothing.
pub const SEARCH_PAUSE_MS: RangeInclusive<u64> = 200..=3200;

// Growing.

/// Enough for a slab of each class to 8 KiB, and too small for huge pages.
pub const FIRST_CHUNK: usize = 2 * MIB;
/// Untouched OS memory is free, and large chunks let more holes merge, but go back whole less often.
pub const ANONYMOUS_CHUNK: RangeInclusive<usize> = 32 * MIB..=GIB;
/// Within those bounds, and in a pool within a pool, a chunk is this fraction of what the pool holds.
pub const HELD_PER_CHUNK: usize = 4;
/// Under strict overcommit untouched memory counts too, so chunks are smaller: the least that can
/// have huge pages, or this fraction.
pub const CHARGED_CHUNK: RangeInclusive<usize> = 4 * MIB..=GIB;
pub const HELD_PER_CHARGED_CHUNK: usize = 16;
/// Any other chunk costs in full until it is empty. Smaller ones take more of a driver's time, and
/// doubling them holds 1.9 times the live bytes of the device-churn figure.
pub const CHUNK: usize = 24 * MIB;
/// A parent is quick to ask, and all that it gives counts against it.
pub const LEAST_NESTED_CHUNK: usize = 4 * KIB;
/// A pool takes a buffer in this many steps, so that other pools can share it.
pub const STEPS_IN_BUFFER: usize = 8;
/// A pool reserves this many times its limit, since purged holes take addresses. With more, its
/// chunk's bitmap would have coarser pages, which a small limit would feel.
pub const RESERVED_PER_LIMIT: usize = 4;
/// Where each commit is dear, one is at least this fraction of what the pool holds. Half the step
/// doubles the calls that it takes to grow, and halves what is held unused.
pub const HELD_PER_COMMIT: usize = 8;
/// And at most this fraction of its limit, so that holes under a tight one can still go back.
pub const COMMITS_IN_LIMIT: usize = 64;
/// Under `RLIMIT_AS`, this fraction of a chunk is set aside for bookkeeping: enough for all of it to
/// become blocks of 96 B.
pub const HELD_PER_BOOKKEEPING: usize = 64;
/// In pieces too short for huge pages, which would make them resident.
pub const LONGEST_SEGMENT_AHEAD: usize = 2 * MIB;

// Giving back.

/// Unused slabs are collected each time that usage has grown by this fraction, or by the least. A
/// 16th and a 32nd scan more, and hold no less.
pub const USAGE_PER_COLLECTION: usize = 8;
pub const LEAST_GROWTH_PER_COLLECTION: usize = 2 * MIB;
/// After this much in new slabs, a thread lets go of the classes that it has stopped using, and pays
/// a miss if it comes back to one. Without that, `phases-64` holds 1.7 times as much.
pub const GROWTH_PER_LETTING_GO: usize = MIB;
/// A ring that needs a slab within this much growth of losing one keeps its slabs for the rest of the
/// period, up to so many. With more, sizes that shift in a cycle would keep theirs too.
pub const REGRETTED_WITHIN: usize = 4 * MIB;
pub const MOST_SLABS_KEPT: usize = 4;
/// Fresh memory is offset each time that it comes to this fraction of usage, or the least. As much
/// may stay spare, and the peak rises by this fraction of what is offset. Each adds to the peak when
/// sizes shift. With less, a steady program faults for longer before it has what it needs.
pub const USAGE_PER_OFFSET: usize = 16;
pub const LEAST_GROWTH_PER_OFFSET: usize = 4 * MIB;
/// It is offset in full while at least one byte in this many that come into use is fresh.
pub const TAKEN_PER_FRESH: usize = 3;
/// Memory goes back when it has been spare for a whole period, which takes up to three. A shorter
/// one would purge between the phases of a program that takes the memory again at once.
pub const DECAY_PERIOD_MS: u64 = 800;
/// With this much freed in a period, the background thread starts. A program that frees less never
/// sees it, and may keep that much until its next calls.
pub const LOOSE_FOR_A_THREAD: usize = 8 * MIB;
/// It ends after this many periods with less, which is what the last frees need.
pub const QUIET_PERIODS: usize = 2;
/// Freed extents are told of in steps of this, each of which writes to a line that all pools share.
pub const LOOSE_STEP: usize = 128 * KIB;
/// One slab in this much has a sentinel. With fewer, the estimate of what is free is rougher.
pub const BYTES_PER_SENTINEL: usize = 512 * KIB;
/// In a pool that is still small, only rings with this many slabs have them.
pub const WATCHED_RING: usize = 2;
/// The estimate is checked by a count before it starts the thread, in a pool that uses less than this.
pub const RECOUNTED_BELOW: usize = 64 * MIB;
/// A slab is sparse if this fraction of it is free. Purging pages of a denser one saves little, and
/// breaks a huge page.
pub const SPARSE_SLAB: usize = 4;
/// Idle memory that is kept all the same, so that a quiet pool does not purge and fault in turn.
pub const IDLE_ALLOWED: usize = 2 * MIB;
/// A look at the clock costs about two allocations. With fewer looks, a quiet thread decays later.
pub const BLOCKS_PER_CLOCK: i16 = 256;
/// A period looks at this many slabs of a shelf for frees that raced with their shelving. Those
/// are rare and in no hurry, and a huge heap would make the call slow.
pub const SHELVED_PER_PERIOD: usize = 64;
/// A long ring that is in use is looked at over this many periods. All at once, the slowest call on
/// `latency` takes milliseconds.
pub const PERIODS_PER_RING: usize = 16;
/// A ring this short is quick to look at whole.
pub const SHORTEST_INCREMENT: usize = 128;

// Strict overcommit.

/// A shorter run of purged pages stays charged, since it is not worth two mappings.
pub const LEAST_GAP: usize = 16 * KIB;
/// The process's mappings are judged in this many steps up to `vm.max_map_count`. Past the free
/// ones, each doubles the least gap. At half the limit it is 1 GiB, so the rest is the program's.
pub const MAPPING_STEPS: usize = 64;
pub const FREE_MAPPING_STEPS: usize = 16;
/// A count of them is trusted for this long, since the program makes its own. It can take 20 ms.
pub const MAPPING_COUNT_MS: u64 = 1000;

// Running short.

/// With a pressure callback, most shortages look at only this many shelved slabs, and holes.
pub const SHELVED_PER_SHORTAGE: usize = 2;
pub const HOLES_PER_SHORTAGE: usize = 16;
/// There is one of those for this much of usage, and then one that scans the pool.
pub const USAGE_PER_QUICK_SHORTAGE: usize = 16 * KIB;
/// Each retry follows another thread's call to the provider, so only a storm of them uses these up.
pub const RETRIES_AFTER_TRANSFERS: usize = 8;
/// Such a call, or the recording of an event, may itself be waiting for the thread that waits for it.
/// A shorter wait would fail sooner then, and wrongly behind a slow driver.
pub const LONGEST_WAIT_MS: u64 = 1000;
/// Memory may come back in ways that a thread which waits for streams does not see, so it scans the
/// pool again this often.
pub const STREAM_RETRY_MS: u64 = 10;
/// A driver may tell of a graph's end a little after its destroy. Each allocation that fails in a pool
/// with graphs takes this much longer.
pub const LATE_GRAPH_END_MS: u64 = 30;

// Streams.

/// A stream that is new, or whose memory was wanted elsewhere, has a new event at this many frees.
/// That takes a dozen driver calls, and lets other streams have the memory sooner.
pub const EAGER_FREES: u32 = 32;
/// After those, one free in this many has.
pub const FREES_PER_FENCE: u32 = 256;
/// A rack with up to this many events ends one for each that it records, and so needs no new record.
pub const FENCES_KEPT: usize = 32;
/// Lanes are looked through when they have doubled past this, so that short-lived streams leave nothing.
pub const FEW_LANES: usize = 16;
/// Freed blocks that no event covers may come to this much, or this fraction of what the pool holds,
/// before it waits for the device. Less would mean more waits.
pub const STRANDED_BYTES: usize = 64 * MIB;
pub const HELD_PER_STRANDED: usize = 4;
/// Or be in this many lanes and groups together. Each growth looks through them.
pub const STRANDED_RECORDS: usize = 256;

// Debug mode.

/// What is asked for after each block, and the most of its extent's spare end that is guarded.
/// More catches longer strides, and costs that much for each block.
pub const GUARD: usize = 32;
pub const MAX_GUARD: usize = 256;
/// More catches later writes to freed blocks, and costs that much memory in each pool.
pub const QUARANTINE_BYTES: usize = 16 * MIB;
/// The quarantine takes no more than this fraction of a pool's limit.
pub const LIMIT_PER_QUARANTINE: usize = 4;
/// Of each: blocks in quarantine, and freed blocks whose history is kept. Each costs a record.
pub const FREED_BLOCKS_KEPT: usize = 1 << 14;
/// Filling more of a freed block with a pattern would make all of a sparse one resident.
pub const LONGEST_PATTERN: usize = 4 * MIB;

// The counters.

/// Up to this many bytes of slabs, live blocks are counted. That reads a byte for each block.
pub const SLABS_COUNTED_EXACTLY: usize = 64 * MIB;
/// Past it, about this many blocks are looked at. Four times as many would halve the error.
pub const BLOCKS_PROBED: usize = 2048;
/// Where slabs are a small part of the addresses, most probes miss them, for a load each.
pub const MOST_PROBES: usize = 8 * BLOCKS_PROBED;

// The profiler.

/// Bytes for each sample, at first: some eighty samples in a pool's first 10 MiB.
pub const SAMPLING_INTERVAL: usize = 128 * KIB;
/// A sample takes about 5 µs. The interval grows until they come no faster than one a millisecond,
/// after a burst of this many. A longer burst serves short programs better, and slows them more.
pub const SAMPLE_BURST: i64 = 2048;
/// The interval doubles again only after this many, by when most bins have heard of the last change.
pub const SAMPLES_PER_DOUBLING: i64 = 32;

/// A call writes a trace's frame out once that is this old, full or not. Less would lose less in a
/// crash, and cost a slow program more system calls.
pub const TRACE_FLUSH_MS: u64 = 100;
