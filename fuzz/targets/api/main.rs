//! The input is a run of calls to the C API, on two pools, whose results a model predicts.

#![no_main]

mod blocks;
mod calls;
mod header;
mod input;
mod subject;

use calls::Run;
use input::Input;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input(bytes);
    let mut run = Run::new(&mut input);
    while !input.0.is_empty() {
        run.step(&mut input);
    }
    run.finish();
});
