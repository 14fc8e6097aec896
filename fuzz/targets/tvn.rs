//! The input is the start of a file, and zeros are the rest.

#![no_main]

use libpool_fuzz::{LONGEST_FILE, MAX_HEADER, accepted, check_tensors};
use pool_model::format::tvn;
use std::io::{self, Read};

/// Legal, but reading such a header on each run would leave no time for others.
const SLOW_HEADERS: std::ops::RangeInclusive<usize> = 1 << 16..=MAX_HEADER;

libfuzzer_sys::fuzz_target!(|start: &[u8]| {
    let file = |len: usize| start.chain(io::repeat(0)).take(len as u64);
    let mut fields = [0; 232];
    file(fields.len()).read_exact(&mut fields).unwrap();
    let header_len = match u32::from_le_bytes(fields[188..192].try_into().unwrap()) {
        0 => 4096 + 4096 * usize::from(fields[1]),
        extension => 4096 + extension as usize,
    };
    let program_len = usize::from_le_bytes(fields[224..].try_into().unwrap());
    let least = header_len.saturating_add(program_len);
    if SLOW_HEADERS.contains(&header_len) {
        return;
    }
    for len in [start.len(), least - 1, least, LONGEST_FILE].map(|len| len.min(LONGEST_FILE)) {
        let parsed = accepted(tvn::parse(&mut file(len), len));
        assert_eq!(parsed.is_some(), least <= len && header_len <= MAX_HEADER);
        let Some(tvn::Tvn { header, parts }) = parsed else { continue };
        assert!(header.len() == header_len && header.starts_with(&start[..start.len().min(4096)]));
        assert_eq!(check_tensors(&parts, header_len, len), len);
        let places = parts.map(|part| (part.offset, part.len));
        assert_eq!(places, [(header_len, program_len), (least, len - least)]);
    }
});
