//! How much memory the process may have: what its cgroups allow, or else the machine's RAM.

use super::file::{Namespace, read_number};
use super::seam::{Result, SystemError};
use super::{memory, side_stack};
use crate::Text;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use std::ffi::CStr;

const LONGEST_LINE: usize = libc::PATH_MAX as usize;
type Path = Text<LONGEST_LINE>;

/// Above 0, and at most 100.
#[derive(Clone, Copy)]
pub struct Percent(f64);

impl Percent {
    pub fn new(percent: f64) -> Option<Self> {
        (percent > 0.0 && percent <= 100.0).then_some(Self(percent))
    }

    /// At least a page.
    pub fn of_memory(self) -> Result<usize> {
        let system = nix::sys::sysinfo::sysinfo();
        let ram = system.map_err(|errno| SystemError { call: c"sysinfo", errno })?.ram_total();
        let read = || cgroup_limit(c"/proc/self/cgroup", c"/proc/self/mountinfo");
        let all = side_stack::run_with_room(read)?.min(ram as usize);
        Ok(((all as f64 * self.0 / 100.0) as usize).max(memory::page_size()))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Version {
    One,
    Two,
}

/// `usize::MAX` for none. Only one hierarchy has the memory controller, but both may be mounted.
#[inline(never)]
fn cgroup_limit(cgroups: &CStr, mounts: &CStr) -> Result<usize> {
    let mut tightest = usize::MAX;
    each_line(cgroups, &mut |line| {
        let Some((version, cgroup)) = membership(line) else { return Ok(()) };
        each_line(mounts, &mut |line| {
            let Some((root, top)) = mount_of(version, line) else { return Ok(()) };
            let Some(below) = path_below(cgroup, root.bytes()) else { return Ok(()) };
            let limit = match version {
                Version::One => limit_in_v1(top.bytes(), below)?,
                Version::Two => limit_in_v2(top.bytes(), below)?,
            };
            tightest = tightest.min(limit);
            Ok(())
        })
    })?;
    Ok(tightest)
}

/// From "id:controllers:path".
fn membership(line: &[u8]) -> Option<(Version, &[u8])> {
    let mut fields = line.splitn(3, |&byte| byte == b':');
    match (fields.next()?, fields.next()?, fields.next()?) {
        (b"0", b"", path) => Some((Version::Two, path)),
        (_, controllers, path) => names_memory(controllers).then_some((Version::One, path)),
    }
}

fn names_memory(list: &[u8]) -> bool {
    list.split(|&byte| byte == b',').any(|name| name == b"memory")
}

/// The cgroup at the top of a mount, and its folder. The line is
/// "id parent device root folder options [tags] - type source options".
fn mount_of(version: Version, line: &[u8]) -> Option<(Path, Path)> {
    let mut fields = line.split(|&byte| byte == b' ');
    let (root, folder) = (fields.nth(3)?, fields.next()?);
    fields.find(|field| field == b"-")?;
    let is_wanted = match (fields.next()?, version) {
        (b"cgroup", Version::One) => names_memory(fields.nth(1)?),
        (kind, _) => kind == b"cgroup2" && version == Version::Two,
    };
    is_wanted.then(|| (unescape(root), unescape(folder)))
}

/// The kernel writes a space, a tab, a newline or a backslash as three octal digits.
fn unescape(field: &[u8]) -> Path {
    let (mut path, mut len, mut rest) = ([0; LONGEST_LINE], 0, field);
    while let [first, others @ ..] = rest {
        let digits = others.get(..3).filter(|_| *first == b'\\');
        let byte = digits.and_then(|it| u8::from_str_radix(str::from_utf8(it).ok()?, 8).ok());
        (path[len], rest) = byte.map_or((*first, others), |byte| (byte, &others[3..]));
        len += 1;
    }
    Path::new(&path[..len])
}

/// Empty, or starting with a slash. `None` if the mount does not show that cgroup.
fn path_below<'a>(cgroup: &'a [u8], root: &[u8]) -> Option<&'a [u8]> {
    let below = cgroup.strip_prefix(root.strip_suffix(b"/").unwrap_or(root))?;
    let is_outside = below.split(|&byte| byte == b'/').any(|name| name == b"..");
    Some(below).filter(|below| below.first().is_none_or(|&byte| byte == b'/') && !is_outside)
}

/// The kernel knows the tightest of the ancestors, even of those that a container cannot see.
fn limit_in_v1(top: &[u8], below: &[u8]) -> Result<usize> {
    let mut limit = limit_in(&Path::joined(&[top, below, b"/memory.limit_in_bytes"]))?;
    each_line(Path::joined(&[top, below, b"/memory.stat"]).as_c_str(), &mut |line| {
        let number = line.strip_prefix(b"hierarchical_memory_limit ");
        let inherited = number.and_then(|number| str::from_utf8(number).ok()?.parse().ok());
        limit = limit.min(inherited.unwrap_or(usize::MAX));
        Ok(())
    })?;
    Ok(limit)
}

fn limit_in_v2(top: &[u8], below: &[u8]) -> Result<usize> {
    let mut ends = (0..=below.len()).filter(|&end| below.get(end).is_none_or(|&it| it == b'/'));
    ends.try_fold(usize::MAX, |tightest, end| {
        Ok(tightest.min(limit_in(&Path::joined(&[top, &below[..end], b"/memory.max"]))?))
    })
}

/// What is no number is "max".
fn limit_in(file: &Path) -> Result<usize> {
    match read_number(file.as_c_str()) {
        Err(error) if error.errno == Errno::EINVAL || is_hidden(error) => Ok(usize::MAX),
        outcome => outcome,
    }
}

/// Unlike a lack of descriptors, which must not pass for a lack of limits.
fn is_hidden(error: SystemError) -> bool {
    matches!(error.errno, Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES | Errno::EPERM)
}

/// A file that is hidden has no lines. One too long to be about a cgroup is skipped.
fn each_line(path: &CStr, visit: &mut dyn FnMut(&[u8]) -> Result) -> Result {
    let file = match Namespace::Files.open(path, OFlag::O_RDONLY) {
        Err(error) if is_hidden(error) => return Ok(()),
        file => file?,
    };
    let (mut line, mut len, mut piece, mut offset) = ([0; LONGEST_LINE], 0, [0; 1024], 0);
    // SAFETY: a buffer of that length.
    while let read @ 1.. = unsafe { file.read_at(piece.as_mut_ptr(), piece.len(), offset) }? {
        offset += read;
        for &byte in &piece[..read] {
            if byte == b'\n' {
                line.get(..std::mem::take(&mut len)).map_or(Ok(()), &mut *visit)?;
            } else {
                line[len.min(LONGEST_LINE - 1)] = byte;
                len += 1;
            }
        }
    }
    Ok(())
}

#[cfg(all(test, not(miri)))]
#[path = "container_tests.rs"]
mod tests;
