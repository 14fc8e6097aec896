//! One pool, what it stands on, and the calls that concern all of it.

use super::blocks::Block;
use super::header::*;
use super::input::{IMPOSSIBLE, Input};
use std::ptr::{null, null_mut};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Memory {
    Default,
    Os,
    Buffer,
    /// Addresses that fault if anything touches them.
    Device,
    Parent,
    Faulty,
}

/// `pool` is valid until `destroy`.
pub struct Subject {
    pub pool: Pointer,
    pub memory: Memory,
    pub alignment: usize,
    is_debug: bool,
    limit: usize,
    /// The most that the pool may hold: its limit, or what it held when that was set.
    ceiling: usize,
    parent: Pointer,
    _buffer: Vec<u8>,
}

impl Subject {
    pub fn create(input: &mut Input, index: usize) -> Self {
        use Memory::*;
        let memory = input.pick(&[Default, Os, Buffer, Device, Parent, Faulty]);
        let is_debug = input.byte() % 4 == 1;
        let options = PoolOptions {
            struct_size: size_of::<PoolOptions>(),
            limit: input.pick(&[0, 0, 0, 100 * KIB, 3 * MIB, 80 * MIB]),
            chunk_size: input.pick(&[0, 0, 0, 5000, 128 * KIB, MIB]),
            flags: if is_debug { POOL_FLAG_DEBUG } else { 0 },
            ..PoolOptions::default()
        };
        let (mut pool, mut provider, mut parent) = (null_mut(), null_mut(), null_mut());
        let (mut buffer, mut alignment) = (Vec::<u8>::new(), 16);
        // SAFETY: each pointer is valid or null, and the buffer and the parent outlast the pool.
        unsafe {
            let created = match memory {
                Default => SUCCESS,
                Os => provider_create_os(null_mut(), &mut provider),
                Buffer | Device => {
                    let (size, skew) =
                        (input.pick(&[64 * KIB, MIB, 9 * MIB, 70 * MIB]), input.byte());
                    alignment = input.pick(&[16, 64, 256]);
                    let (start, flags): (Pointer, _) = if memory == Buffer {
                        buffer.reserve(size + skew);
                        (buffer.as_mut_ptr().cast(), 0)
                    } else {
                        // Above any mapping, and so far apart that the two share entries of the direct table.
                        let start = std::ptr::without_provenance_mut((1 << 57) + (index << 34));
                        (start, PROVIDER_FLAG_NO_HOST_ACCESS)
                    };
                    let options = FixedOptions {
                        struct_size: size_of::<FixedOptions>(),
                        name: null(),
                        flags,
                        min_alignment: alignment,
                    };
                    provider_create_fixed(
                        start.wrapping_byte_add(skew),
                        size,
                        &options,
                        &mut provider,
                    )
                }
                Parent => {
                    assert_eq!(pool_create(null_mut(), None, &mut parent), SUCCESS);
                    provider_create_from_pool(parent, null_mut(), &mut provider)
                }
                Faulty => {
                    let options = FaultyOptions {
                        struct_size: size_of::<FaultyOptions>(),
                        name: null(),
                        calls: PROVIDER_CALL_ALLOC | PROVIDER_CALL_COMMIT,
                        fail_at: input.byte() % 16,
                        fail_count: input.byte() % 8,
                    };
                    provider_create_faulty(null_mut(), &options, &mut provider)
                }
            };
            assert_eq!(created, SUCCESS);
            assert_eq!(pool_create(provider, Some(&options), &mut pool), SUCCESS);
            assert!(provider.is_null() || provider_destroy(provider) == SUCCESS);
        }
        let limit = options.limit;
        Self { pool, memory, alignment, is_debug, limit, ceiling: limit, parent, _buffer: buffer }
    }

    /// Whether `code` is a fair answer to a request for `size` bytes.
    pub fn may_refuse(&self, size: usize, code: Code) -> bool {
        let is_finite = matches!(self.memory, Memory::Buffer | Memory::Device | Memory::Faulty);
        match code {
            OUT_OF_MEMORY => is_finite || size >= IMPOSSIBLE,
            LIMIT_EXCEEDED => self.limit != 0 && size < IMPOSSIBLE,
            _ => false,
        }
    }

    pub fn set_limit(&mut self, limit: usize) {
        // SAFETY: the pool is valid.
        assert_eq!(unsafe { pool_set_limit(self.pool, limit) }, SUCCESS);
        (self.limit, self.ceiling) = (limit, limit.max(stats(self.pool).reserved_bytes));
    }

    pub fn trim(&self, keep: usize) {
        let before = stats(self.pool);
        // SAFETY: the pool is valid.
        assert_eq!(unsafe { pool_trim(self.pool, keep) }, SUCCESS);
        let most = if before.live_blocks == 0 { keep } else { usize::MAX };
        assert!(stats(self.pool).reserved_bytes <= most.min(before.reserved_bytes));
    }

    /// `live` is in order of address.
    pub fn audit(&self, live: &[Block]) {
        let stats = stats(self.pool);
        assert_eq!(stats.live_blocks, live.len());
        let usable: usize = live.iter().map(|block| block.len).sum();
        // Guards count as live.
        assert!(stats.live_bytes == usable || self.is_debug && stats.live_bytes > usable);
        assert_eq!(stats.live_bytes + stats.pending_bytes + stats.free_bytes, stats.reserved_bytes);
        assert!(stats.reserved_bytes <= stats.peak_reserved_bytes);
        assert!(self.limit == 0 || stats.reserved_bytes <= self.ceiling);

        unsafe extern "C" fn note(walked: Pointer, block: Pointer, size: usize) -> bool {
            // SAFETY: the vector below.
            unsafe { &mut *walked.cast::<Vec<_>>() }.push((block, size));
            true
        }
        let mut walked = Vec::<(Pointer, usize)>::new();
        // SAFETY: the pool is valid, and `note` is given what it expects.
        unsafe {
            assert_eq!(pool_walk(self.pool, note, (&raw mut walked).cast()), SUCCESS);
            assert_eq!(pool_verify(self.pool), if self.is_debug { SUCCESS } else { NOT_SUPPORTED });
        }
        assert!(walked.into_iter().eq(live.iter().map(|block| (block.start, block.len))));
    }

    pub fn destroy(self, has_blocks: bool) {
        let expected = if self.is_debug && has_blocks { LEAK } else { SUCCESS };
        // SAFETY: both are valid, and are not used again.
        unsafe {
            assert_eq!(pool_destroy(self.pool), expected);
            if !self.parent.is_null() {
                assert_eq!(stats(self.parent).live_blocks, 0);
                assert_eq!(pool_destroy(self.parent), SUCCESS);
            }
        }
    }
}

fn stats(pool: Pointer) -> Stats {
    let mut stats = Stats { struct_size: size_of::<Stats>(), ..Stats::default() };
    // SAFETY: only valid pools are passed.
    assert_eq!(unsafe { pool_get_stats(pool, &mut stats) }, SUCCESS);
    stats
}
