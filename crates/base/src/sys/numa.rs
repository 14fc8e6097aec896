//! NUMA nodes and memory policies, as in `linux/mempolicy.h`.

use super::seam::{self, Result};
use nix::errno::Errno;
use std::fmt;

const MPOL_PREFERRED: usize = 1;
const MPOL_BIND: usize = 2;
const MPOL_INTERLEAVE: usize = 3;
/// Since Linux 5.15.
const MPOL_PREFERRED_MANY: usize = 5;
const MPOL_F_MEMS_ALLOWED: usize = 4;

/// The most that a kernel can be built for.
pub const MAX_NODES: usize = 1024;
/// The kernel takes one bit fewer than it is told.
const MAXNODE_ARGUMENT: usize = MAX_NODES + 1;

#[derive(Clone, Copy, Default)]
pub struct Nodes([u64; MAX_NODES / 64]);

impl Nodes {
    /// The nodes that have memory which this thread may use.
    pub fn allowed() -> Result<Self> {
        let mut nodes = Self::default();
        let arguments = [
            0,
            nodes.0.as_mut_ptr().expose_provenance(),
            MAXNODE_ARGUMENT,
            0,
            MPOL_F_MEMS_ALLOWED,
            0,
        ];
        // SAFETY: the kernel writes no more than the mask.
        unsafe { raw_call(c"get_mempolicy", libc::SYS_get_mempolicy, arguments) }.map(|()| nodes)
    }

    pub fn contains(&self, node: usize) -> bool {
        self.0.get(node / 64).is_some_and(|word| word >> (node % 64) & 1 != 0)
    }

    /// Only a node that some set contains.
    pub fn insert(&mut self, node: usize) {
        self.0[node / 64] |= 1 << (node % 64);
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        (0..MAX_NODES).filter(|&node| self.contains(node))
    }
}

impl fmt::Display for Nodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter()
            .enumerate()
            .try_for_each(|(index, node)| write!(f, "{}{node}", if index == 0 { "" } else { ", " }))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    Bind,
    Preferred,
    Interleave,
}

/// Decides where the pages of a range will be, when they are first touched.
pub fn place(address: usize, len: usize, policy: Policy, nodes: &Nodes) -> Result {
    let mode = match policy {
        Policy::Bind => MPOL_BIND,
        Policy::Interleave => MPOL_INTERLEAVE,
        Policy::Preferred if nodes.0.iter().map(|word| word.count_ones()).sum::<u32>() > 1 => {
            MPOL_PREFERRED_MANY
        }
        Policy::Preferred => MPOL_PREFERRED,
    };
    // SAFETY: the kernel only reads the mask, and no page's contents change.
    unsafe {
        raw_call(
            c"mbind",
            libc::SYS_mbind,
            [address, len, mode, nodes.0.as_ptr().expose_provenance(), MAXNODE_ARGUMENT, 0],
        )
    }
}

/// # Safety
/// The call is sound with these arguments.
unsafe fn raw_call(
    name: &'static std::ffi::CStr,
    number: libc::c_long,
    arguments: [usize; 6],
) -> Result {
    let [a, b, c, d, e, f] = arguments;
    seam::command(name, &arguments, || {
        // SAFETY: the caller's promise.
        Errno::result(unsafe { libc::syscall(number, a, b, c, d, e, f) }).map(drop)
    })
}
