//! GGUF: typed metadata, a list of tensors, then their bytes.

use super::{
    Defect, Dtype, MAX_HEADER, MAX_NAME, MAX_NESTING, MAX_RANK, MAX_TENSORS, Parsed, Shape, Tensor,
    check_limit, locate, not_a, quoted, read_bytes,
};
use crate::heap::List;
use std::fmt::Arguments;
use std::io::{self, Read};

const DEFAULT_ALIGNMENT: u64 = 32;
const STRING: u64 = 8;
const ARRAY: u64 = 9;

/// ggml's types, by number. The gaps are types that it has dropped.
const DTYPES: &[(u64, Dtype)] = &[
    (0, Dtype::new(c"F32", 1, 4)),
    (1, Dtype::new(c"F16", 1, 2)),
    (2, Dtype::new(c"Q4_0", 32, 18)),
    (3, Dtype::new(c"Q4_1", 32, 20)),
    (6, Dtype::new(c"Q5_0", 32, 22)),
    (7, Dtype::new(c"Q5_1", 32, 24)),
    (8, Dtype::new(c"Q8_0", 32, 34)),
    (9, Dtype::new(c"Q8_1", 32, 40)),
    (10, Dtype::new(c"Q2_K", 256, 84)),
    (11, Dtype::new(c"Q3_K", 256, 110)),
    (12, Dtype::new(c"Q4_K", 256, 144)),
    (13, Dtype::new(c"Q5_K", 256, 176)),
    (14, Dtype::new(c"Q6_K", 256, 210)),
    (15, Dtype::new(c"Q8_K", 256, 292)),
    (16, Dtype::new(c"IQ2_XXS", 256, 66)),
    (17, Dtype::new(c"IQ2_XS", 256, 74)),
    (18, Dtype::new(c"IQ3_XXS", 256, 98)),
    (19, Dtype::new(c"IQ1_S", 256, 50)),
    (20, Dtype::new(c"IQ4_NL", 32, 18)),
    (21, Dtype::new(c"IQ3_S", 256, 110)),
    (22, Dtype::new(c"IQ2_S", 256, 82)),
    (23, Dtype::new(c"IQ4_XS", 256, 136)),
    (24, Dtype::new(c"I8", 1, 1)),
    (25, Dtype::new(c"I16", 1, 2)),
    (26, Dtype::new(c"I32", 1, 4)),
    (27, Dtype::new(c"I64", 1, 8)),
    (28, Dtype::new(c"F64", 1, 8)),
    (29, Dtype::new(c"IQ1_M", 256, 56)),
    (30, Dtype::new(c"BF16", 1, 2)),
    (34, Dtype::new(c"TQ1_0", 256, 54)),
    (35, Dtype::new(c"TQ2_0", 256, 66)),
    (39, Dtype::new(c"MXFP4", 32, 17)),
    (40, Dtype::new(c"NVFP4", 64, 36)),
    (41, Dtype::new(c"Q1_0", 128, 18)),
];

pub struct Gguf {
    pub tensors: List<Tensor>,
    pub split: Split,
}

/// What a file says of the model that it is a piece of.
#[derive(Default)]
pub struct Split {
    /// From 0.
    pub number: Option<u64>,
    pub files: Option<u64>,
    pub tensors: Option<u64>,
}

pub fn parse(reader: &mut impl Read, file_len: usize) -> Parsed<Gguf> {
    let mut header = Header { reader, position: 0, file_len };
    header.check_start()?;
    let (tensor_count, key_count) = (header.number(8)?, header.number(8)?);
    check_limit("tensors", tensor_count as usize, MAX_TENSORS)?;

    let (mut alignment, mut split) = (None, Split::default());
    for _ in 0..key_count {
        let (key, kind) = (header.string("bytes in a key", u16::MAX.into())?, header.number(4)?);
        let wanted = match &*key {
            b"general.alignment" => &mut alignment,
            b"split.no" => &mut split.number,
            b"split.count" => &mut split.files,
            b"split.tensors.count" => &mut split.tensors,
            _ => {
                header.skip_values(kind, 1, 0)?;
                continue;
            }
        };
        let not_integer = || Defect::invalid(format_args!("{} is not an integer", quoted(&key)));
        *wanted = Some(header.number(integer_size(kind).ok_or_else(not_integer)?)?);
    }
    let alignment = alignment.unwrap_or(DEFAULT_ALIGNMENT);
    if !alignment.is_power_of_two() {
        return Err(Defect::invalid(format_args!(
            "general.alignment is {alignment}, not a power of two"
        )));
    }

    // The count is only a claim, so no room is taken for it.
    let mut tensors = List::new();
    for _ in 0..tensor_count {
        tensors.push(header.tensor(alignment)?)?;
    }
    locate(&mut tensors, header.position.next_multiple_of(alignment as usize), file_len)?;
    Ok(Gguf { tensors, split })
}

fn integer_size(kind: u64) -> Option<usize> {
    match kind {
        0 | 1 => Some(1),
        2 | 3 => Some(2),
        4 | 5 => Some(4),
        10 | 11 => Some(8),
        _ => None,
    }
}

fn scalar_size(kind: u64) -> Option<usize> {
    match kind {
        6 => Some(4),
        7 => Some(1),
        12 => Some(8),
        _ => integer_size(kind),
    }
}

/// Every read is first claimed, so no count in the file can make work or memory outgrow the file.
struct Header<'a, R> {
    reader: &'a mut R,
    position: usize,
    file_len: usize,
}

impl<R: Read> Header<'_, R> {
    fn claim(&mut self, len: u64) -> Parsed<usize> {
        let end = self.position as u128 + u128::from(len);
        if end > self.file_len as u128 {
            return Err(Defect::cut_off("a field of the header", end, self.file_len));
        }
        self.position = end as usize;
        check_limit("bytes in a header", self.position, MAX_HEADER).map(|()| len as usize)
    }

    fn number(&mut self, size: usize) -> Parsed<u64> {
        let (mut bytes, size) = ([0; 8], self.claim(size as u64)?);
        self.reader.read_exact(&mut bytes[..size])?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn string(&mut self, unit: &str, limit: usize) -> Parsed<List<u8>> {
        let len = self.number(8).and_then(|len| self.claim(len))?;
        check_limit(unit, len, limit)?;
        read_bytes(self.reader, len)
    }

    fn skip(&mut self, len: u64) -> Parsed<()> {
        self.claim(len)?;
        match io::copy(&mut self.reader.take(len), &mut io::sink())? == len {
            true => Ok(()),
            false => Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
        }
    }

    fn check_start(&mut self) -> Parsed<()> {
        let magic = &self.number(4)?.to_le_bytes()[..4];
        if magic != b"GGUF" {
            return Err(not_a("GGUF", magic));
        }
        match self.number(4)? as u32 {
            2 | 3 => Ok(()),
            version if matches!(version.swap_bytes(), 2 | 3) => {
                Err(Defect::invalid("it is a big-endian GGUF file; convert it to little-endian"))
            }
            version => Err(Defect::invalid(format_args!(
                "it is GGUF version {version}, and libpool reads 2 and 3"
            ))),
        }
    }

    fn skip_values(&mut self, kind: u64, count: u64, depth: usize) -> Parsed<()> {
        check_limit("levels of nesting", depth, MAX_NESTING)?;
        match (kind, scalar_size(kind)) {
            (_, Some(size)) => self.skip(count.saturating_mul(size as u64)),
            (STRING, _) => {
                (0..count).try_for_each(|_| self.number(8).and_then(|len| self.skip(len)))
            }
            (ARRAY, _) => (0..count).try_for_each(|_| {
                let (kind, count) = (self.number(4)?, self.number(8)?);
                self.skip_values(kind, count, depth + 1)
            }),
            _ => Err(Defect::invalid(format_args!("its metadata has the unknown type {kind}"))),
        }
    }

    /// Not inlined, so that its frame is off the stack while metadata is skipped.
    #[inline(never)]
    fn tensor(&mut self, alignment: u64) -> Parsed<Tensor> {
        let (name, rank) = (self.string("bytes in a tensor's name", MAX_NAME)?, self.number(4)?);
        check_limit("dimensions in a tensor", rank as usize, MAX_RANK)?;
        let mut shape = Shape::default();
        (0..rank).try_for_each(|_| shape.push(self.number(8)?))?;
        let shape = shape.sizes();
        shape.reverse();
        let (kind, offset) = (self.number(4)?, self.number(8)?);
        let refuse = |flaw: Arguments<'_>| {
            Err(Defect::invalid(format_args!("tensor {} {flaw}", quoted(&name))))
        };
        let Some((_, dtype)) = DTYPES.iter().find(|(number, _)| *number == kind) else {
            return refuse(format_args!("has the unknown type {kind}"));
        };
        if !shape.last().unwrap_or(&1).is_multiple_of(dtype.block_elements) {
            return refuse(format_args!(
                "has rows that are not whole blocks of {}",
                dtype.block_elements
            ));
        }
        if !offset.is_multiple_of(alignment) {
            return refuse(format_args!(
                "is at offset {offset}, not a multiple of {alignment}, the file's alignment"
            ));
        }
        Tensor::new(&name, dtype, shape, offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_shrinks_inside_its_last_value_is_unreadable() {
        let numbers = |numbers: &[u64]| numbers.iter().flat_map(|it| it.to_le_bytes()).collect();
        let (counts, value): (Vec<u8>, Vec<u8>) = (numbers(&[0, 1, 1]), numbers(&[8, 0]));
        let file = [b"GGUF\x03\0\0\0", &counts[..], b"k\x08\0\0\0", &value].concat();
        assert!(parse(&mut &file[..], file.len()).is_ok());
        let shrunk = parse(&mut &file[..file.len() - 1], file.len());
        assert!(shrunk.is_err_and(|defect| defect.0.code() == pool_error::Code::Io));
    }
}
