//! dma-bufs.

use super::boundary::Scene;
use super::cast::{self, Output, Versioned};
use super::provider::{
    PROVIDER_FLAG_CHUNK_PER_BLOCK, PROVIDER_FLAG_CONTIGUOUS, check_flags, create, provider_t,
};
use super::result::pool_result_t;
use pool_base::sys::dma::TrixMemory;
use pool_error::Result;
use pool_provider::dma::{Allocator, Dma};
use std::ffi::c_char;

/// Options of provider_create_dma_heap, provider_create_udmabuf and provider_create_trix.
#[repr(C)]
pub struct provider_dma_options_t {
    /// Set to sizeof(provider_dma_options_t).
    pub struct_size: usize,
    /// For messages. NULL means "dma-heap", "udmabuf" or "trix".
    pub name: *const c_char,
    /// PROVIDER_FLAG_CHUNK_PER_BLOCK gives each block a dma-buf of its own, at offset 0. The TRIX
    /// NPU also takes PROVIDER_FLAG_CONTIGUOUS.
    pub flags: u64,
    /// The device's path, or a heap's name. NULL means "system", "/dev/udmabuf" or "/dev/triv2-0".
    pub device: *const c_char,
}

// SAFETY: integers and pointers, with no gaps.
unsafe impl Versioned for provider_dma_options_t {
    const NAME: &'static str = "provider_dma_options_t";
}

/// # Safety
/// The header's conventions.
unsafe fn create_with(
    options: *const provider_dma_options_t,
    out: *mut *mut provider_t,
    default_name: &[u8],
    mut allocator: Allocator,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let (options, out) = unsafe { (cast::read_versioned(options)?, Output::new(out, "out")?) };
    let mut flags = options.flags;
    if matches!(allocator, Allocator::Trix(_)) && flags & PROVIDER_FLAG_CONTIGUOUS != 0 {
        (allocator, flags) =
            (Allocator::Trix(TrixMemory::Contiguous), flags & !PROVIDER_FLAG_CONTIGUOUS);
    }
    check_flags(flags, PROVIDER_FLAG_CHUNK_PER_BLOCK)?;
    // SAFETY: the caller's promise.
    let (name, device) =
        unsafe { (cast::text(options.name, default_name), cast::c_string(options.device)) };
    create(name, Dma::open(allocator, device, flags & PROVIDER_FLAG_CHUNK_PER_BLOCK != 0), out)
}

/// Creates a provider of dma-bufs from a heap in /dev/dma_heap. pool_get_descriptor gives a block's
/// dma-buf, and the CPU may touch a block between pool_begin_cpu_access and pool_end_cpu_access.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn provider_create_dma_heap(
    options: *const provider_dma_options_t,
    out: *mut *mut provider_t,
) -> pool_result_t {
    // SAFETY: the header's conventions.
    Scene::new("provider_create_dma_heap")
        .run(|_| unsafe { create_with(options, out, b"dma-heap", Allocator::Heap) })
}

/// As provider_create_dma_heap, with dma-bufs made from ordinary pages. The kernel caps each, and so
/// each block, at 64 MiB by default.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn provider_create_udmabuf(
    options: *const provider_dma_options_t,
    out: *mut *mut provider_t,
) -> pool_result_t {
    // SAFETY: the header's conventions.
    Scene::new("provider_create_udmabuf")
        .run(|_| unsafe { create_with(options, out, b"udmabuf", Allocator::Udmabuf) })
}

/// As provider_create_dma_heap, with dma-bufs from Samsung's TRIX NPU. This provider has been tested
/// only against a mock of the driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn provider_create_trix(
    options: *const provider_dma_options_t,
    out: *mut *mut provider_t,
) -> pool_result_t {
    // SAFETY: the header's conventions.
    Scene::new("provider_create_trix")
        .run(|_| unsafe { create_with(options, out, b"trix", Allocator::Trix(TrixMemory::Iommu)) })
}
