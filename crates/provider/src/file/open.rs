//! Opens a file for a provider, and finds out what kind it is.

use super::{Books, File};
use crate::os::{explain_mmap, unmap};
use crate::space::Space;
use crate::{MAX_SIZE, Outcome, Traits};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::mman::MapFlags;
use nix::sys::stat::{FileStat, major, minor};
use pool_base::records::Table;
use pool_base::sys::file::{self, Descriptor, Fd, Namespace};
use pool_base::sys::lock::{Lock, Rank};
use pool_base::sys::memory;
use pool_base::{Address, Bytes, Escaped, GIB, Range, Text};
use pool_error::{Code, NativeError, NativeKind};
use std::ffi::CStr;

/// The end of a long path says the most, and the rest of the message must fit.
const PATH_SHOWN: usize = 120;

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// The most of the file to use.
    pub size: Option<usize>,
    pub private: bool,
    pub sync: bool,
    pub overwrite: bool,
}

/// The descriptor, and what to undo when it is closed.
pub(super) struct Opened {
    pub descriptor: Descriptor,
    /// An opening of the file that nobody else has, since `flock` does not tell copies of one apart.
    lock: Option<Descriptor>,
    /// The name of a shared memory object that the provider created.
    to_unlink: Option<Text<258>>,
    /// The child of a fork undoes nothing.
    process: u32,
}

impl Opened {
    fn new(descriptor: Descriptor) -> Self {
        Self { descriptor, lock: None, to_unlink: None, process: std::process::id() }
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            return;
        }
        // A child's copy of the descriptor would keep it locked.
        if let Some(lock) = &self.lock {
            let _ = lock.set_locked(false);
        }
        if let Some(name) = &self.to_unlink {
            let _ = Namespace::SharedMemory.unlink(name.as_c_str());
        }
    }
}

impl File {
    pub fn at_path(path: &CStr, options: Options) -> Outcome<Self> {
        Self::named(Namespace::Files, path, options)
    }

    pub fn from_descriptor(fd: Fd, options: Options) -> Outcome<Self> {
        Self::new(Opened::new(fd.duplicate()?), options)
    }

    /// A POSIX shared memory object or, with no name, a memfd.
    pub fn in_memory(name: Option<&CStr>, options: Options) -> Outcome<Self> {
        let mut file = match name {
            Some(name) => Self::named(Namespace::SharedMemory, name, options)?,
            None => Self::new(Opened::new(Descriptor::sealed_memfd(c"libpool")?), options)?,
        };
        file.keeps_contents = name.is_some() && file.opened.to_unlink.is_none();
        // A memfd has no bound of its own, and would take memory until the OOM killer came.
        file.traits.max_chunk_size = file.traits.max_chunk_size.min(memory::total());
        Ok(file)
    }

    fn named(namespace: Namespace, name: &CStr, options: Options) -> Outcome<Self> {
        let created = namespace.open(name, OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL);
        let is_new = created.is_ok();
        let descriptor = created.or_else(|error| {
            if error.errno == Errno::EEXIST {
                namespace.open(name, OFlag::O_RDWR)
            } else {
                Err(error)
            }
        });
        let descriptor = descriptor.or_else(|error| match error.errno {
            Errno::EACCES | Errno::EROFS if options.private && !options.overwrite => {
                namespace.open(name, OFlag::O_RDONLY).or(Err(error))
            }
            _ => Err(error),
        });
        let file = descriptor
            .map_err(NativeError::from)
            .and_then(|descriptor| Self::new(Opened::new(descriptor), options));
        let mut file = file.map_err(|error| {
            // Whoever has locked it found it between the two calls, and it is theirs now.
            if is_new && error.code != Errno::EWOULDBLOCK as i32 {
                let _ = namespace.unlink(name);
            }
            let cut = name.count_bytes().saturating_sub(PATH_SHOWN);
            error.about(format_args!(
                "{}{:#}",
                if cut > 0 { "..." } else { "" },
                Escaped(&name.to_bytes()[cut..])
            ))
        })?;
        if is_new && namespace == Namespace::SharedMemory {
            // The C library ignores leading slashes, and what follows them is at most 255 bytes.
            let slashes = name.to_bytes().iter().take_while(|&&byte| byte == b'/').count();
            file.opened.to_unlink = Some(Text::new(&name.to_bytes()[slashes.saturating_sub(1)..]));
        }
        Ok(file)
    }

    fn new(mut opened: Opened, options: Options) -> Outcome<Self> {
        let mut status = opened.descriptor.status()?;
        // A private mapping of what is there changes nothing, so any number of providers may have one.
        let only_reads =
            |status: &FileStat| options.private && !options.overwrite && status.st_size > 0;
        if !only_reads(&status) {
            let lock = opened.descriptor.reopen().or_else(|_| opened.descriptor.duplicate())?;
            lock.set_locked(true).map_err(|error| {
                NativeError::from(error)
                    .hint_if(Errno::EWOULDBLOCK, "another provider is using the file")
            })?;
            opened.lock = Some(lock);
            status = opened.descriptor.status()?;
        }
        let shape = Shape::of(&status)?;
        if shape.len > 0 && !options.overwrite && !only_reads(&status) {
            let cause = format_args!(
                "it already holds {}; pass PROVIDER_FLAG_OVERWRITE to use it all the same",
                Bytes(shape.len)
            );
            return Err(NativeError {
                code: Errno::EEXIST as i32,
                kind: NativeKind::Errno,
                ..NativeError::new(Code::InvalidArgument, cause)
            });
        }
        let can_grow = !shape.is_device && !only_reads(&status);
        let bound =
            options.size.unwrap_or(MAX_SIZE).min(if can_grow { MAX_SIZE } else { shape.len });
        let len = bound & !(shape.granularity - 1);
        if len == 0 {
            let cause = format_args!(
                "{} is less than its one page of {}",
                Bytes(bound),
                Bytes(shape.granularity)
            );
            return Err(NativeError::new(Code::InvalidArgument, cause));
        }
        let traits = Traits {
            granularity: shape.granularity,
            capacity: (len < MAX_SIZE).then_some(len),
            host_accessible: true,
            // Even private pages rely on the file's blocks, and a child would free the parent's.
            shared: true,
            is_kernels: true,
            shortens: true,
            commits: !shape.is_device,
            purges: !shape.is_device,
            ..Traits::plain()
        };
        let flags = match options {
            Options { private: true, .. } => MapFlags::MAP_PRIVATE,
            Options { sync: true, .. } => MapFlags::MAP_SHARED_VALIDATE | MapFlags::MAP_SYNC,
            _ => MapFlags::MAP_SHARED,
        };
        let books = Books {
            space: Space::new(Range { start: Address(0), len }),
            fresh_from: shape.len,
            pieces: Table::new(),
        };
        let file = Self {
            opened,
            flags,
            traits,
            owns_blocks: can_grow,
            keeps_contents: !options.private,
            books: Lock::new(Rank::Provider, books),
        };
        file.check_mappable().map(|()| file)
    }

    fn check_mappable(&self) -> Outcome {
        let len = self.traits.granularity;
        let start = self.mapping(0).map_aligned(len, len).map_err(|error| {
            let native =
                explain_mmap(error).hint_if(Errno::EACCES, "open the file for reading and writing");
            native
                .hint_if(
                    Errno::EOPNOTSUPP,
                    "MAP_SYNC needs a DAX device, or a file system mounted with -o dax",
                )
                .declined_if(Errno::EOPNOTSUPP)
        })?;
        Ok(unmap(Range { start: Address(start), len })?)
    }
}

struct Shape {
    len: usize,
    granularity: usize,
    is_device: bool,
}

impl Shape {
    fn of(status: &FileStat) -> Outcome<Self> {
        let granularity = |block: usize| {
            if block.is_power_of_two() && block <= GIB {
                block.max(memory::page_size())
            } else {
                memory::page_size()
            }
        };
        match status.st_mode & libc::S_IFMT {
            libc::S_IFREG => Ok(Self {
                len: status.st_size as usize,
                granularity: granularity(status.st_blksize as usize),
                is_device: false,
            }),
            libc::S_IFCHR => {
                let read = |attribute| {
                    let path = Text::<64>::format(format_args!(
                        "/sys/dev/char/{}:{}/{attribute}",
                        major(status.st_rdev),
                        minor(status.st_rdev)
                    ));
                    file::read_number(path.as_c_str()).map_err(|error| {
                        NativeError::from(error).about(path).hint_if(
                            Errno::ENOENT,
                            "the only devices that can be used are DAX devices",
                        )
                    })
                };
                Ok(Self {
                    len: read("size")?,
                    granularity: granularity(read("align")?),
                    is_device: true,
                })
            }
            _ => Err(NativeError::new(
                Code::InvalidArgument,
                "it is neither a regular file nor a DAX device",
            )),
        }
    }
}
