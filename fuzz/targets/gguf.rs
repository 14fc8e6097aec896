//! The input is tried as a whole file, and as the header of one that has room for any tensor.

#![no_main]

use libpool_fuzz::{LONGEST_FILE, accepted, check_tensors};
use pool_model::format::{Tensor, gguf};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let parse = |len: usize| gguf::parse(&mut &input[..len.min(input.len())], len);
    let whole = accepted(parse(input.len()));

    let mut unread = input;
    let Ok(gguf::Gguf { tensors, .. }) = gguf::parse(&mut unread, LONGEST_FILE) else {
        return assert!(whole.is_none());
    };
    assert_eq!(tensors.len(), usize::from_le_bytes(input[8..16].try_into().unwrap()));
    let end = check_tensors(&tensors, input.len() - unread.len(), LONGEST_FILE);
    assert_eq!(whole.is_some(), end <= input.len());
    assert_eq!(places(&parse(end).unwrap().tensors), places(&tensors));
    assert!(parse(end - 1).is_err());
});

fn places(tensors: &[Tensor]) -> Vec<(usize, usize)> {
    tensors.iter().map(|tensor| (tensor.offset, tensor.len)).collect()
}
