//! Private memory from the kernel.

use super::boundary::Scene;
use super::cast::{self, Output, Versioned};
use super::provider::{
    PROVIDER_FLAG_LOCKED, PROVIDER_FLAG_PREFAULTED, check_flags, create, provider_t,
};
use super::result::pool_result_t;
use pool_base::sys::numa::Policy;
use pool_error::{Cause, Result, check_alignment};
use pool_provider::os::{self, Os, Pages};
use std::ffi::c_char;

/// Pages go where the thread that first touches them has its policy put them.
pub const PROVIDER_NUMA_DEFAULT: u32 = 0;
/// Pages are on the given nodes and no others.
pub const PROVIDER_NUMA_BIND: u32 = 1;
/// Pages are on the given nodes while those have room.
pub const PROVIDER_NUMA_PREFERRED: u32 = 2;
/// Pages are dealt out in turn to the given nodes or, if none is given, to all.
pub const PROVIDER_NUMA_INTERLEAVE: u32 = 3;

/// Transparent huge pages for memory that the program is seen to fill, if the kernel has them.
pub const PROVIDER_HUGE_PAGES_AUTO: u32 = 0;
/// Transparent huge pages from the start.
pub const PROVIDER_HUGE_PAGES_TRANSPARENT: u32 = 1;
/// No huge pages.
pub const PROVIDER_HUGE_PAGES_NONE: u32 = 2;
/// Pages from the kernel's hugetlb reserve. The child of a fork cannot use the provider.
pub const PROVIDER_HUGE_PAGES_HUGETLB: u32 = 3;

/// Options of provider_create_os.
#[repr(C)]
pub struct provider_os_options_t {
    /// Set to sizeof(provider_os_options_t).
    pub struct_size: usize,
    /// For messages. NULL means "os".
    pub name: *const c_char,
    /// PROVIDER_FLAG_LOCKED, PROVIDER_FLAG_PREFAULTED, both or neither.
    pub flags: u64,
    /// A PROVIDER_NUMA_ value.
    pub numa_policy: u32,
    /// A PROVIDER_HUGE_PAGES_ value.
    pub huge_pages: u32,
    /// The numbers of the nodes that the policy applies to.
    pub numa_nodes: *const u32,
    /// How many there are.
    pub numa_node_count: usize,
    /// For PROVIDER_HUGE_PAGES_HUGETLB. 0 means the kernel's default size.
    pub huge_page_size: usize,
}

// SAFETY: integers and pointers, with no gaps.
unsafe impl Versioned for provider_os_options_t {
    const NAME: &'static str = "provider_os_options_t";
}

/// Creates a provider of private memory from the kernel. A NUMA node or a page size that does not
/// exist fails here. Too few huge pages, or too little lockable memory, fails the allocation that
/// needed more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn provider_create_os(
    options: *const provider_os_options_t,
    out: *mut *mut provider_t,
) -> pool_result_t {
    Scene::new("provider_create_os").run(|_| {
        // SAFETY: the header's conventions.
        let (options, out) = unsafe { (cast::read_versioned(options)?, Output::new(out, "out")?) };
        // SAFETY: the header's conventions.
        let (name, nodes) = unsafe {
            (
                cast::text(options.name, b"os"),
                cast::array(options.numa_nodes, options.numa_node_count, "numa_nodes")?,
            )
        };
        check_flags(options.flags, PROVIDER_FLAG_LOCKED | PROVIDER_FLAG_PREFAULTED)?;
        let (policy, pages) = (policy_of(options.numa_policy, nodes)?, pages_of(&options)?);
        let source = || {
            Ok(Os {
                placement: policy
                    .map(|policy| os::placement(policy, nodes.iter().map(|&node| node as usize)))
                    .transpose()?,
                pages: if let Pages::Reserved(size) = pages {
                    os::reserved_pages(cast::nonzero(size))?
                } else {
                    pages
                },
                locked: options.flags & PROVIDER_FLAG_LOCKED != 0,
                prefaulted: options.flags & PROVIDER_FLAG_PREFAULTED != 0,
            })
        };
        create(name, source(), out)
    })
}

fn policy_of(value: u32, nodes: &[u32]) -> Result<Option<Policy>> {
    let rule = match (value, nodes.is_empty()) {
        (PROVIDER_NUMA_DEFAULT, true) => return Ok(None),
        (PROVIDER_NUMA_BIND, false) => return Ok(Some(Policy::Bind)),
        (PROVIDER_NUMA_PREFERRED, false) => return Ok(Some(Policy::Preferred)),
        (PROVIDER_NUMA_INTERLEAVE, _) => return Ok(Some(Policy::Interleave)),
        (PROVIDER_NUMA_DEFAULT, false) => "numa_nodes needs a policy such as PROVIDER_NUMA_BIND",
        (PROVIDER_NUMA_BIND | PROVIDER_NUMA_PREFERRED, true) => "that policy needs numa_nodes",
        _ => "must be a PROVIDER_NUMA_ value",
    };
    Err(Cause::InvalidField { field: "numa_policy", value: value as usize, rule }.into())
}

fn pages_of(options: &provider_os_options_t) -> Result<Pages> {
    let rule = match (options.huge_pages, options.huge_page_size) {
        (PROVIDER_HUGE_PAGES_AUTO, 0) => return Ok(Pages::Automatic),
        (PROVIDER_HUGE_PAGES_TRANSPARENT, 0) => return Ok(Pages::Transparent),
        (PROVIDER_HUGE_PAGES_NONE, 0) => return Ok(Pages::Small),
        (PROVIDER_HUGE_PAGES_HUGETLB, size) => {
            return check_alignment("huge_page_size", size.max(1)).map(|_| Pages::Reserved(size));
        }
        (..PROVIDER_HUGE_PAGES_HUGETLB, _) => "huge_page_size needs PROVIDER_HUGE_PAGES_HUGETLB",
        _ => "must be a PROVIDER_HUGE_PAGES_ value",
    };
    Err(Cause::InvalidField { field: "huge_pages", value: options.huge_pages as usize, rule }
        .into())
}
