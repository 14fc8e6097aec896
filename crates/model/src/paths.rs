//! What the caller's paths say: the entries of a list, a file's format, and its fellow shards.

use crate::heap::{Allocated, List, ToList};
use pool_base::Text;
use std::iter::repeat_n;
use std::ops::Range;

/// The entries of a list with `;` or line ends between them.
pub fn split_list(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    let list = list.strip_prefix("\u{feff}".as_bytes()).unwrap_or(list);
    let entries = list.split(|byte| b";\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    entries.filter(|entry| !entry.is_empty())
}

/// A path's folder, with its last slash, and its file name.
pub fn split_folder(path: &[u8]) -> (&[u8], &[u8]) {
    path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Tvn,
    Safetensors,
    SafetensorsIndex,
    Gguf,
    Raw,
}

impl Format {
    pub fn of(path: &[u8]) -> Self {
        // A variant goes in between: `.safetensors.index.fp16.json`.
        const INDEX: &[u8] = b".safetensors.index";
        let name = split_folder(path).1;
        let Some(dot) = name.iter().rposition(|&byte| byte == b'.') else { return Self::Raw };
        let is_index =
            name[..dot].windows(INDEX.len()).any(|part| part.eq_ignore_ascii_case(INDEX));
        match &name[dot..] {
            end if end.eq_ignore_ascii_case(b".tvn") => Self::Tvn,
            end if end.eq_ignore_ascii_case(b".safetensors") => Self::Safetensors,
            end if end.eq_ignore_ascii_case(b".gguf") => Self::Gguf,
            end if end.eq_ignore_ascii_case(b".json") && is_index => Self::SafetensorsIndex,
            _ => Self::Raw,
        }
    }
}

/// A path such as `model-00002-of-00003.gguf`.
pub struct Shard<'a> {
    path: &'a [u8],
    digits: Range<usize>,
    pub number: usize,
    pub count: usize,
}

impl<'a> Shard<'a> {
    pub fn of(path: &'a [u8]) -> Option<Self> {
        const OF: &[u8] = b"-of-";
        const LEAST_DIGITS: usize = 5;
        if !matches!(Format::of(path), Format::Safetensors | Format::Gguf) {
            return None;
        }
        let (folder, name) = split_folder(path);
        let end = folder.len() + name.windows(OF.len()).rposition(|window| window == OF)?;
        let number = path[..end].rsplit(|&byte| byte == b'-').next()?;
        let count = path[end + OF.len()..].split(|&byte| byte == b'.').next()?;
        let parse = |digits: &[u8]| {
            let is_padded = digits.len() >= LEAST_DIGITS && digits.iter().all(u8::is_ascii_digit);
            str::from_utf8(digits).ok().filter(|_| is_padded)?.parse().ok()
        };
        let digits = end - number.len()..end;
        let shard = Self { path, digits, number: parse(number)?, count: parse(count)? };
        (shard.number <= shard.count).then_some(shard)
    }

    pub fn sibling(&self, number: usize) -> Allocated<List<u8>> {
        let number = Text::<24>::format(number);
        let zeros = repeat_n(&b'0', self.digits.len().saturating_sub(number.bytes().len()));
        let (before, after) = (&self.path[..self.digits.start], &self.path[self.digits.end..]);
        before.iter().chain(zeros).chain(number.bytes()).chain(after).copied().to_list()
    }
}
