//! Models for Samsung's TRIX NPU: a header, an extended header, the program, then the weights.
//!
//! The magic number and the tensor tables are not public, so only the sizes can be checked.

use super::{Defect, MAX_HEADER, Parsed, Tensor, check_limit, read_bytes};
use crate::heap::List;
use std::io::Read;

const HEADER: usize = 4096;
/// In the magic code: the extended header's size in units of 4096, if the field for it is 0.
const EXTENSION_PAGES_AT: usize = 1;
const EXTENSION_SIZE_AT: usize = 188;
const PROGRAM_SIZE_AT: usize = 224;

pub struct Tvn {
    pub header: List<u8>,
    pub parts: [Tensor; 2],
}

pub fn parse(reader: &mut impl Read, file_len: usize) -> Parsed<Tvn> {
    let fits = |what, end: u128| match end <= file_len as u128 {
        true => Ok(end as usize),
        false => Err(Defect::cut_off(what, end, file_len)),
    };
    let start = read_bytes(reader, fits("the header", HEADER as u128)?)?;
    let field = |at: usize, len: usize| {
        start[at..][..len].iter().rfold(0, |number, &byte| number << 8 | u128::from(byte))
    };
    let extension = match field(EXTENSION_SIZE_AT, 4) {
        0 => field(EXTENSION_PAGES_AT, 1) * HEADER as u128,
        size => size,
    };
    let program = fits("the extended header", HEADER as u128 + extension)?;
    let weights = fits("the program", program as u128 + field(PROGRAM_SIZE_AT, 8))?;
    check_limit("bytes in a header", program, MAX_HEADER)?;
    let header = read_bytes(&mut (&*start).chain(reader), program)?;
    let parts = [
        Tensor::bytes(b"program", program, weights - program)?,
        Tensor::bytes(b"weights", weights, file_len - weights)?,
    ];
    Ok(Tvn { header, parts })
}
