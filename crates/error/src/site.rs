//! Stacks that are kept for good, each once: where blocks were allocated and freed.

use super::symbols::Resolver;
use super::trace::Trace;
use pool_base::records::{Map, library_heap};
use pool_base::sys::lock::{Lock, Rank, RawLock};
use pool_base::sys::tls;
use pool_base::{Address, Range, Text};
use std::fmt;
use std::sync::OnceLock;

/// With both of them, a message still fits.
const MAX_FRAME_IN_MESSAGE: usize = 250;

/// By hash or, where that is taken, the next number that is not.
static SITES: Lock<Map<u64, Site>> = Lock::new(Rank::Sites, Map::new());
static HIDDEN_CODE: OnceLock<Range> = OnceLock::new();

/// A call stack, interned.
#[derive(Clone, Copy)]
pub struct Site(&'static Trace);

impl PartialEq for Site {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Site {
    pub fn raw_lock() -> &'static RawLock {
        SITES.raw()
    }

    /// Leaves out the innermost frames that are in `code`.
    pub fn hide(code: Range) {
        HIDDEN_CODE.get_or_init(|| code);
    }

    /// The callers of the export that is running. `None` if there is no memory to keep them.
    #[inline(never)]
    pub fn of_caller() -> Option<Self> {
        let mut trace = Trace::EMPTY;
        trace.unwind(Address(tls::CALL_FRAME.get()));
        HIDDEN_CODE.get().inspect(|&&code| trace.drop_innermost_in(code));
        let mix = |hash: u64, &frame: &usize| {
            (hash.rotate_left(23) ^ frame as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        let (mut sites, mut key) = (SITES.lock(), trace.frames().iter().fold(0, mix));
        while let Some(&known) = sites.get(key) {
            if known.0.frames() == trace.frames() {
                return Some(known);
            }
            key = key.wrapping_add(1);
        }
        let room = library_heap::reserve().ok()?;
        let site = Self(library_heap::keep(|| trace).ok()?);
        Some(*sites.insert(room, key, site))
    }

    pub fn trace(&self) -> &'static Trace {
        self.0
    }

    /// Unique, and never 0.
    pub fn id(self) -> usize {
        Address::of(self.0).0
    }
}

impl fmt::Debug for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.trace().frames().fmt(f)
    }
}

/// What a pool in debug mode remembers of a block.
#[derive(Clone, Copy, Debug, Default)]
pub struct History {
    pub allocated: Option<Site>,
    pub freed: Option<Site>,
}

impl History {
    fn events(&self) -> impl Iterator<Item = (&'static str, Site)> {
        let both = [("allocated", self.allocated), ("first freed", self.freed)];
        both.into_iter().filter_map(|(verb, site)| Some((verb, site?)))
    }

    /// Each whole stack, to follow a failure's own.
    pub fn stacks(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            self.events()
                .try_for_each(|(verb, site)| write!(f, "\n  It was {verb}:{}", site.trace()))
        })
    }
}

/// A sentence with each innermost frame, after a space, or nothing.
impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut joint = " It was";
        for (verb, site) in self.events() {
            let Some(&innermost) = site.trace().frames().first() else { continue };
            Resolver::run(&mut |resolver| {
                resolver.frames(innermost, &mut |frames| {
                    let frame =
                        Text::<{ MAX_FRAME_IN_MESSAGE + 2 }>::format(format_args!("{}", frames[0]));
                    write!(f, "{joint} {verb} by {}", frame.start(MAX_FRAME_IN_MESSAGE))
                })
            })?;
            joint = ", and";
        }
        f.write_str(if joint == ", and" { "." } else { "" })
    }
}
