//! A failure that is put into words where it happens, because its subject is a file or a tensor.

use super::{Code, Error};
use crate::base::{Escaped, Text};
use std::fmt::{self, Display};

/// With it, an incident is no larger than a provider's fault.
const ROOM: usize = 424;
/// However long the cause, the end of the path is kept.
const LEAST_ROOM_FOR_PATH: usize = 100;

#[derive(Clone, Copy, Debug)]
pub struct Incident {
    pub code: Code,
    pub native_code: i32,
    text: Text<ROOM>,
}

impl Incident {
    pub fn plain(code: Code, cause: impl Display) -> Error {
        Error::Incident(Self { code, native_code: 0, text: Text::format(cause) })
    }

    /// A path that is too long loses its start.
    pub fn about(path: &[u8], code: Code, native_code: i32, cause: impl Display) -> Error {
        let cause = Text::<ROOM>::format(cause);
        let room = (ROOM - cause.bytes().len()).max(LEAST_ROOM_FOR_PATH) - "\"...: \0".len();
        let whole = format!("{:#}", Escaped(path));
        let text = match whole.ceil_char_boundary(whole.len().saturating_sub(room)) {
            0 => Text::format(format_args!("{whole}: {cause}")),
            cut => Text::format(format_args!("\"...{}: {cause}", &whole[cut..])),
        };
        Error::Incident(Self { code, native_code, text })
    }
}

impl Display for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}
