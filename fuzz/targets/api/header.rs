//! The part of `include/pool.h` that is fuzzed, declared as any other caller would.

use std::ffi::{c_char, c_void};

pub type Pointer = *mut c_void;
pub type Code = i32;

pub const SUCCESS: Code = 0;
pub const INVALID_ALIGNMENT: Code = 2;
pub const OUT_OF_MEMORY: Code = 3;
pub const LIMIT_EXCEEDED: Code = 5;
pub const NOT_SUPPORTED: Code = 6;
pub const INVALID_POINTER: Code = 7;
pub const DOUBLE_FREE: Code = 8;
pub const LEAK: Code = 16;

pub const POOL_FLAG_DEBUG: u64 = 1;
pub const PROVIDER_FLAG_NO_HOST_ACCESS: u64 = 16;
pub const PROVIDER_CALL_ALLOC: u64 = 1;
pub const PROVIDER_CALL_COMMIT: u64 = 4;

// Each struct stops at the last field that is used, which `struct_size` allows.

#[repr(C)]
#[derive(Default)]
pub struct PoolOptions {
    pub struct_size: usize,
    pub name: *const c_char,
    pub limit: usize,
    pub metadata_provider: Pointer,
    pub chunk_size: usize,
    pub user: Pointer,
    pub on_pressure: Pointer,
    pub flags: u64,
}

#[repr(C)]
pub struct FixedOptions {
    pub struct_size: usize,
    pub name: *const c_char,
    pub flags: u64,
    pub min_alignment: usize,
}

#[repr(C)]
pub struct FaultyOptions {
    pub struct_size: usize,
    pub name: *const c_char,
    pub calls: u64,
    pub fail_at: usize,
    pub fail_count: usize,
}

#[repr(C)]
#[derive(Default)]
pub struct Stats {
    pub struct_size: usize,
    pub live_blocks: usize,
    pub live_bytes: usize,
    pub reserved_bytes: usize,
    pub peak_reserved_bytes: usize,
    pub pending_bytes: usize,
    pub free_bytes: usize,
}

pub type Visit = unsafe extern "C" fn(user: Pointer, block: Pointer, size: usize) -> bool;

#[link(name = "pool")]
unsafe extern "C" {
    pub safe fn exception_get_code() -> Code;
    pub safe fn exception_clear();

    pub fn provider_create_os(options: Pointer, out: &mut Pointer) -> Code;
    pub fn provider_create_fixed(
        memory: Pointer,
        size: usize,
        options: &FixedOptions,
        out: &mut Pointer,
    ) -> Code;
    pub fn provider_create_from_pool(parent: Pointer, options: Pointer, out: &mut Pointer) -> Code;
    pub fn provider_create_faulty(
        inner: Pointer,
        options: &FaultyOptions,
        out: &mut Pointer,
    ) -> Code;
    pub fn provider_destroy(provider: Pointer) -> Code;

    pub fn pool_create(provider: Pointer, options: Option<&PoolOptions>, out: &mut Pointer)
    -> Code;
    pub fn pool_destroy(pool: Pointer) -> Code;
    pub fn pool_reset(pool: Pointer) -> Code;
    pub fn pool_trim(pool: Pointer, keep_bytes: usize) -> Code;
    pub fn pool_set_limit(pool: Pointer, limit: usize) -> Code;
    pub fn pool_get_stats(pool: Pointer, stats: &mut Stats) -> Code;
    pub fn pool_walk(pool: Pointer, callback: Visit, user: Pointer) -> Code;
    pub fn pool_start_profile(pool: Pointer, interval: usize) -> Code;
    pub fn pool_stop_profile(pool: Pointer) -> Code;
    pub fn pool_verify(pool: Pointer) -> Code;

    pub fn pool_malloc(pool: Pointer, size: usize) -> Pointer;
    pub fn pool_calloc(pool: Pointer, count: usize, size: usize) -> Pointer;
    pub fn pool_aligned_malloc(pool: Pointer, size: usize, alignment: usize) -> Pointer;
    pub fn pool_realloc(pool: Pointer, block: Pointer, size: usize) -> Pointer;
    pub fn pool_free(pool: Pointer, block: Pointer) -> Code;
    pub fn pool_get_usable_size(pool: Pointer, block: Pointer, size: &mut usize) -> Code;
}
