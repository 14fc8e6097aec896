//! The input is a `.safetensors.index.json`.

#![no_main]

use libpool_fuzz::{accepted, check_nesting};
use pool_model::format::safetensors::parse_index;
use serde_json::{Map, Value};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Some(homes) = accepted(parse_index(&mut { file }, file.len())) else { return };
    let text = str::from_utf8(file).unwrap().trim_start_matches('\u{feff}');
    // What the parser only skips may be more than a `Value` can hold, such as 1e999.
    let Ok(mut json) = serde_json::from_str::<Value>(text) else { return };
    check_nesting(&json);
    if let Some(expected) = json.get_mut("weight_map").and_then(Value::as_object_mut) {
        expected.remove("__metadata__");
        let found: Map<_, _> = homes.into_iter().map(|(name, file)| (name, file.into())).collect();
        assert_eq!(found, *expected);
    }
});
