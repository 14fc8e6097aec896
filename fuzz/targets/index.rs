//! The input is a `.safetensors.index.json`. serde_json is the second opinion on its syntax.

#![no_main]

use libpool_fuzz::{accepted, check_nesting};
use pool_error::Code;
use pool_model::format::safetensors::parse_index;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let mut unescaped = file.to_vec();
    let homes = accepted(parse_index(&mut unescaped));
    let json = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
    check_skipping(json);
    let Some(homes) = homes else { return };
    // What the parser only skips may be more than a `Value` can hold, such as 1e999.
    let Ok(mut json) = serde_json::from_slice::<Value>(json) else { return assert!(is_json(json)) };
    check_nesting(&json);
    if let Some(expected) = json.get_mut("weight_map").and_then(Value::as_object_mut) {
        expected.remove("__metadata__");
        let text = |bytes| str::from_utf8(bytes).unwrap();
        let homes = homes.iter().map(|&(name, file)| (text(name).into(), text(file).into()));
        assert_eq!(homes.collect::<Map<_, _>>(), *expected);
    }
});

fn is_json(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
}

/// As a field that the parser does not know, any JSON within the limits is passed over.
fn check_skipping(value: &[u8]) {
    let mut index = [br#"{"weight_map":{},"other":"#, value, b"}"].concat();
    let is_sound = is_json(&index);
    match parse_index(&mut index) {
        Ok(_) => assert!(is_sound),
        Err(defect) => assert!(defect.0.code() == Code::LimitExceeded || !is_json(value)),
    }
}
