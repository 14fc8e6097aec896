//! safetensors: a length, a JSON map of tensors, then their bytes. And the index of a sharded model.

use super::{
    Defect, Dtype, MAX_HEADER, MAX_NESTING, MAX_RANK, MAX_TENSORS, Parsed, Tensor, check_limit,
    locate, not_a, quoted, read_bytes,
};
use pool_base::Text;
use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use std::fmt;
use std::io::Read;

const LENGTH_FIELD: usize = 8;

const DTYPES: &[Dtype] = &[
    Dtype::new(c"BOOL", 1, 1),
    Dtype::new(c"F4", 2, 1),
    Dtype::new(c"F6_E2M3", 4, 3),
    Dtype::new(c"F6_E3M2", 4, 3),
    Dtype::new(c"U8", 1, 1),
    Dtype::new(c"I8", 1, 1),
    Dtype::new(c"F8_E4M3", 1, 1),
    Dtype::new(c"F8_E4M3FNUZ", 1, 1),
    Dtype::new(c"F8_E5M2", 1, 1),
    Dtype::new(c"F8_E5M2FNUZ", 1, 1),
    Dtype::new(c"F8_E8M0", 1, 1),
    Dtype::new(c"U16", 1, 2),
    Dtype::new(c"I16", 1, 2),
    Dtype::new(c"F16", 1, 2),
    Dtype::new(c"BF16", 1, 2),
    Dtype::new(c"U32", 1, 4),
    Dtype::new(c"I32", 1, 4),
    Dtype::new(c"F32", 1, 4),
    Dtype::new(c"U64", 1, 8),
    Dtype::new(c"I64", 1, 8),
    Dtype::new(c"F64", 1, 8),
    Dtype::new(c"C64", 1, 8),
];

#[derive(Deserialize)]
#[serde(expecting = "a tensor's dtype, shape and data_offsets")]
struct Entry {
    dtype: String,
    shape: Numbers,
    data_offsets: Numbers,
}

pub fn parse(reader: &mut impl Read, file_len: usize) -> Parsed<Vec<Tensor>> {
    let start = read_bytes(reader, file_len.min(LENGTH_FIELD))?;
    let Ok(header_len) = start.as_slice().try_into().map(u64::from_le_bytes) else {
        return Err(Defect::cut_off("the header's length", LENGTH_FIELD, file_len));
    };
    // No length is that large, and any text is.
    let Ok(header_len) = u32::try_from(header_len).map(|len| len as usize) else {
        return Err(not_a("safetensors", &start));
    };
    let data_start = LENGTH_FIELD + header_len;
    check_limit("bytes in a header", header_len, MAX_HEADER).map_err(|limit| {
        if start.starts_with(b"GGUF") { not_a("safetensors", &start) } else { limit }
    })?;
    if data_start > file_len {
        return Err(Defect::cut_off("the header", data_start, file_len));
    }
    let entries: Entries<Entry> = from_json("its header", &read_bytes(reader, header_len)?)?;
    let mut tensors =
        entries.within_limit()?.into_iter().map(tensor).collect::<Parsed<Vec<_>>>()?;
    match file_len - locate(&mut tensors, data_start, file_len)? {
        0 => Ok(tensors),
        extra if tensors.is_empty() => Err(Defect::invalid(format_args!(
            "its header has no tensors, but {extra} bytes follow it"
        ))),
        extra => Err(Defect::invalid(format_args!(
            "it has {extra} bytes after its last tensor; it may have been copied as text, or appended to"
        ))),
    }
}

fn tensor((name, entry): (String, Entry)) -> Parsed<Tensor> {
    let Entry { dtype, shape: Numbers(shape), data_offsets } = entry;
    let [start, end] = data_offsets.0[..] else {
        let name = quoted(name.as_bytes());
        return Err(Defect::invalid(format_args!("tensor {name} does not have two data_offsets")));
    };
    let Some(dtype) = DTYPES.iter().find(|known| known.name.to_bytes() == dtype.as_bytes()) else {
        let (name, dtype) = (quoted(name.as_bytes()), quoted(dtype.as_bytes()));
        return Err(Defect::invalid(format_args!("tensor {name} has the unknown dtype {dtype}")));
    };
    let tensor = Tensor::new(name.into(), dtype, shape, start)?;
    if end.checked_sub(start) != Some(tensor.len as u64) {
        let (label, len) = (tensor.label(), tensor.len);
        return Err(Defect::invalid(format_args!(
            "{label} has data_offsets [{start}, {end}], but its shape takes {len} bytes"
        )));
    }
    Ok(tensor)
}

/// Each tensor's name, and that of the file that has it.
pub fn parse_index(reader: &mut impl Read, file_len: usize) -> Parsed<Vec<(String, String)>> {
    #[derive(Deserialize)]
    #[serde(expecting = "an object with a weight_map")]
    struct Index {
        weight_map: Entries<String>,
    }
    check_limit("bytes in an index", file_len, MAX_HEADER)?;
    let text = read_bytes(reader, file_len)?;
    let index: Index = from_json("it", text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text))?;
    index.weight_map.within_limit()
}

fn from_json<T: DeserializeOwned>(subject: &str, json: &[u8]) -> Parsed<T> {
    let json = str::from_utf8(json)
        .map_err(|error| Defect::invalid(format_args!("{subject} is not UTF-8 text: {error}")))?;
    check_limit("levels of nesting", nesting(json), MAX_NESTING)?;
    serde_json::from_str(json).map_err(|error| {
        // It quotes a misplaced string whole, however long.
        let error = Text::<256>::format(error);
        Defect::invalid(format_args!("{subject} is not the JSON that safetensors has: {error}"))
    })
}

/// serde_json has no limit on what it only skips.
fn nesting(json: &str) -> usize {
    let (mut bytes, mut in_string, mut depth, mut deepest) = (json.bytes(), false, 0usize, 0);
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// A map by tensor's name. It keeps a name that comes twice, and at most one entry past the limit.
struct Entries<T>(Vec<(String, T)>);

impl<T> Entries<T> {
    fn within_limit(self) -> Parsed<Vec<(String, T)>> {
        check_limit("tensors", self.0.len(), MAX_TENSORS).map(|()| self.0)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Entries<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with an entry for each tensor")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" || self.0.len() > MAX_TENSORS {
                map.next_value::<IgnoredAny>()?;
            } else {
                self.0.push((name, map.next_value()?));
            }
        }
        Ok(self)
    }
}

/// At most one past the limit on dimensions, since a number can take four times its text's room.
struct Numbers(Vec<u64>);

impl<'de> Deserialize<'de> for Numbers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Numbers {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of numbers")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(number) = list.next_element()? {
            if self.0.len() <= MAX_RANK {
                self.0.push(number);
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(header: &str, data_len: usize) -> String {
        let file = [&header.len().to_le_bytes(), header.as_bytes()].concat();
        match parse(&mut file.as_slice(), file.len() + data_len) {
            Err(Defect::Invalid(cause)) => cause,
            _ => panic!("{header} is not refused as invalid"),
        }
    }

    #[test]
    fn a_long_list_or_string_is_not_kept() {
        let Numbers(kept) = serde_json::from_str(&format!("{:?}", [1; 1000])).unwrap();
        assert_eq!(kept.len(), MAX_RANK + 1);
        assert!(refusal(&format!(r#"{{"a":"{}"}}"#, "x".repeat(1000)), 0).len() < 400);
    }

    #[test]
    fn a_refusal_names_the_cause() {
        let three_offsets = r#"{"a":{"dtype":"U8","shape":[2],"data_offsets":[0,1,2]}}"#;
        assert_eq!(refusal(three_offsets, 2), r#"tensor "a" does not have two data_offsets"#);
        assert_eq!(refusal("{}", 2), "its header has no tensors, but 2 bytes follow it");
    }
}
