//! Replaces a file so that a reader, or a kill, never finds half of it.
//!
//! The draft is always the path and ".tmp", so killed writers leave one between them. Its lock
//! makes writers take turns, in one process or in several.

use super::sink::{Sink, failure_at};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use pool_base::Text;
use pool_base::sys::file::{self, Descriptor, Namespace};
use pool_base::sys::{self, SystemError, clock};
use pool_error::Result;
use std::ffi::CStr;
use std::time::Duration;

const SUFFIX: &[u8] = b".tmp";
/// For the draft's path, on a stack that may be small.
const ROOM: usize = 1024 + SUFFIX.len();
const LONGEST_WAIT_MS: u64 = 10_000;

#[derive(Clone, Copy)]
pub enum Readers {
    Owner = 0o600,
    Anybody = 0o644,
}

/// A device, a pipe or a link is to be written through, and must stay what it is.
pub fn is_replaceable(path: &CStr) -> bool {
    file::status_at(path).ok().is_none_or(|it| it.st_mode & libc::S_IFMT == libc::S_IFREG)
}

/// Writes in place what cannot be replaced, such as a file in a folder that is not the caller's.
pub fn replace(
    path: &CStr,
    readers: Readers,
    write: &dyn Fn(&mut Sink) -> Result<()>,
) -> Result<()> {
    use Errno::{EACCES, EBUSY, ENAMETOOLONG, EPERM, EROFS};
    let fill = |sink: &mut Sink| write(sink).and_then(|()| sink.finish());
    let in_place = || fill(&mut Sink::create(path)?);
    let give_up = |error: SystemError| match error.errno {
        EACCES | EBUSY | ENAMETOOLONG | EPERM | EROFS => in_place(),
        _ => Err(failure_at(path, error)),
    };
    if path.count_bytes() + SUFFIX.len() >= ROOM || !is_replaceable(path) {
        return in_place();
    }
    let draft = Text::<ROOM>::joined(&[path.to_bytes(), SUFFIX]);
    let (draft, file) = match open_draft(draft.as_c_str()) {
        Ok(file) => (draft.as_c_str(), file),
        Err(error) => return give_up(error),
    };
    // A file system that has no modes may refuse.
    let _ = file.set_mode(file::status_at(path).map_or(readers as _, |old| old.st_mode & 0o777));
    // It keeps the lock until the draft's name is gone.
    let sink = &mut Sink::on_file(file);
    let renamed = fill(sink).map(|()| file::rename(draft, path));
    if !matches!(renamed, Ok(Ok(()))) {
        let _ = Namespace::Files.unlink(draft);
    }
    renamed?.or_else(give_up)
}

/// Returns it empty and locked.
fn open_draft(path: &CStr) -> sys::Result<Descriptor> {
    let deadline = clock::now_ms() + LONGEST_WAIT_MS;
    loop {
        match try_draft(path) {
            Err(SystemError { errno: Errno::EAGAIN, .. }) if clock::now_ms() < deadline => {
                clock::sleep(Duration::from_millis(2));
            }
            outcome => return outcome,
        }
    }
}

/// `EAGAIN` means that it is, or was until now, another writer's.
fn try_draft(path: &CStr) -> sys::Result<Descriptor> {
    let refuse = |errno| Err(SystemError { call: c"open of its .tmp file", errno });
    let (flags, open) = (OFlag::O_WRONLY | OFlag::O_NOFOLLOW, |it| Namespace::Files.open(path, it));
    let (file, is_new) = match open(flags | OFlag::O_CREAT | OFlag::O_EXCL) {
        Err(SystemError { errno: Errno::EEXIST, .. }) => match open(flags) {
            Err(SystemError { errno: Errno::ENOENT, .. }) => return refuse(Errno::EAGAIN),
            old => (old?, false),
        },
        new => (new?, true),
    };
    // Where there are no locks, a lone writer is still served.
    if let Err(busy @ SystemError { errno: Errno::EAGAIN, .. }) = file.set_locked(true) {
        return Err(busy);
    }
    let status = file.status()?;
    if !file::status_at(path).is_ok_and(|named| named.st_ino == status.st_ino) {
        return refuse(Errno::EAGAIN);
    }
    if is_new {
        return Ok(file);
    }
    // A killed writer's. It may have any owner and other names, so it is not written to.
    Namespace::Files.unlink(path).and(refuse(Errno::EAGAIN))
}
