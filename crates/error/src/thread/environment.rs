//! Settings from environment variables. A value that is mistyped is named on stderr, and ignored.

use pool_base::sys::process;
use pool_base::{Escaped, Text};
use std::ffi::CStr;

/// `None` if the variable is unset, blank, or not what `rule` describes and `parse` accepts.
pub fn read_setting<T>(name: &CStr, rule: &str, parse: fn(&str) -> Option<T>) -> Option<T> {
    let read = |value: &[u8]| {
        let value = Some(value.trim_ascii()).filter(|value| !value.is_empty())?;
        let parsed = str::from_utf8(value).ok().and_then(parse);
        if parsed.is_none() {
            let (name, value) = (Escaped(name.to_bytes()), Text::<64>::new(value));
            let line = Text::<512>::format(format_args!("{name} is {value:#}, but must be {rule}"));
            process::print(line.bytes());
        }
        parsed
    };
    process::with_variable(name, read).flatten()
}

/// A path is taken exactly as it is, unless it is blank.
pub fn read_path<const N: usize>(name: &CStr) -> Option<Text<N>> {
    let read = |value: &[u8]| {
        if value.len() >= N {
            let name = Escaped(name.to_bytes());
            process::print(
                Text::<128>::format(format_args!("{name} must be under {N} bytes")).bytes(),
            );
        }
        (value.len() < N && !value.trim_ascii().is_empty()).then(|| Text::new(value))
    };
    process::with_variable(name, read).flatten()
}

pub fn read_switch(name: &CStr) -> Option<bool> {
    read_setting(name, "0 or 1", switch)
}

pub fn switch(text: &str) -> Option<bool> {
    let is_one_of = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_on = is_one_of(["1", "on", "true", "yes"]);
    (is_on || is_one_of(["0", "off", "false", "no"])).then_some(is_on)
}
