//! A heap profile in pprof's `profile.proto`, uncompressed, with its symbols in it.
//!
//! A message's fields may come in any order, so each part is written as it is first needed.

use super::Sink;
use pool_base::Lossy;
use pool_base::records::{Map, library_heap};
use pool_engine::{Survey, Tally};
use pool_error::symbols::{Frame, Resolver};
use pool_error::{Cause, Result};
use std::fmt::{self, Write};

/// The numbers of `Profile`'s fields.
mod field {
    pub const SAMPLE_TYPE: u64 = 1;
    pub const SAMPLE: u64 = 2;
    pub const MAPPING: u64 = 3;
    pub const LOCATION: u64 = 4;
    pub const FUNCTION: u64 = 5;
    pub const STRING: u64 = 6;
    pub const PERIOD_TYPE: u64 = 11;
    pub const PERIOD: u64 = 12;
}

const NUMBER: u64 = 0;
const BYTES: u64 = 2;
const ONLY_MAPPING: u64 = 1;

/// Takes encoded bytes: to count them, and then to write them.
struct Encoder<'a>(&'a mut dyn FnMut(&[u8]));

impl Encoder<'_> {
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            (self.0)(&[value as u8 | 0x80]);
            value >>= 7;
        }
        (self.0)(&[value as u8]);
    }

    fn number(&mut self, field: u64, value: u64) {
        self.varint(field << 3 | NUMBER);
        self.varint(value);
    }

    /// Fields 1, 2 and so on.
    fn numbers(&mut self, values: &[u64]) {
        (1..).zip(values).for_each(|(field, &value)| self.number(field, value));
    }

    fn nested(&mut self, field: u64, body: &dyn Fn(&mut Encoder<'_>)) {
        let mut len = 0;
        body(&mut Encoder(&mut |bytes| len += bytes.len()));
        self.varint(field << 3 | BYTES);
        self.varint(len as u64);
        body(self);
    }
}

impl Write for Encoder<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        (self.0)(text.as_bytes());
        Ok(())
    }
}

struct Profile<'a> {
    sink: &'a mut Sink,
    strings: u64,
    functions: u64,
    /// Return addresses that have a location, whose id is the address.
    located: Map<usize, ()>,
}

pub fn check_profiled(mut pools: impl Iterator<Item = Survey>) -> Result<()> {
    match pools.any(|pool| pool.sampling_interval().is_some()) {
        true => Ok(()),
        false => {
            Err(Cause::InvalidState("there is no profile; call pool_start_profile first").into())
        }
    }
}

pub fn write(pools: &mut dyn Iterator<Item = Survey>, sink: &mut Sink) -> Result<()> {
    let mut profile = Profile { sink, strings: 0, functions: 0, located: Map::new() };
    profile.write_types();
    Resolver::run(&mut |resolver| {
        for pool in &mut *pools {
            let Some(interval) = pool.sampling_interval() else { continue };
            Encoder(&mut |bytes| profile.sink.put(bytes)).number(field::PERIOD, interval as u64);
            let label = [b"pool", pool.0.name.bytes()].map(|text| profile.string(text));
            pool.tallies().try_for_each(|tally| profile.write_sample(&tally, label, resolver))?;
        }
        Ok(())
    })
}

impl Profile<'_> {
    fn message(&mut self, field: u64, body: &dyn Fn(&mut Encoder<'_>)) {
        Encoder(&mut |bytes| self.sink.put(bytes)).nested(field, body);
    }

    /// Returns its index.
    fn string(&mut self, text: &[u8]) -> u64 {
        // A string of that format must be UTF-8.
        self.message(field::STRING, &|out| _ = write!(out, "{}", Lossy(text)));
        self.strings += 1;
        self.strings - 1
    }

    /// The last is the one that pprof shows first.
    fn write_types(&mut self) {
        self.string(b"");
        for (field, name, unit) in [
            (field::SAMPLE_TYPE, "alloc_objects", "count"),
            (field::SAMPLE_TYPE, "alloc_space", "bytes"),
            (field::SAMPLE_TYPE, "inuse_objects", "count"),
            (field::SAMPLE_TYPE, "inuse_space", "bytes"),
            (field::PERIOD_TYPE, "space", "bytes"),
        ] {
            let indices = [name, unit].map(|text| self.string(text.as_bytes()));
            self.message(field, &|out| out.numbers(&indices));
        }
        // It says that it has functions, files, lines and inlined frames, so pprof seeks no binary.
        self.message(field::MAPPING, &|out| {
            out.numbers(&[ONLY_MAPPING, 0, u64::MAX, 0, 0, 0, 1, 1, 1, 1]);
        });
    }

    fn write_sample(&mut self, tally: &Tally, label: [u64; 2], resolver: Resolver) -> Result<()> {
        let Tally { site, allocated, freed } = tally;
        for &address in site.trace().frames() {
            if self.located.get(address).is_none() {
                let room = library_heap::reserve().map_err(Cause::NoBookkeeping)?;
                self.located.insert(room, address, ());
                resolver.frames(address, &mut |frames| self.write_location(address as u64, frames));
            }
        }
        let live = [allocated.blocks - freed.blocks, allocated.bytes - freed.bytes];
        let values = [allocated.blocks, allocated.bytes, live[0], live[1]];
        self.message(field::SAMPLE, &|out| {
            out.nested(1, &|ids| {
                site.trace().frames().iter().for_each(|&id| ids.varint(id as u64))
            });
            out.nested(2, &|all| values.iter().for_each(|value| all.varint((value + 0.5) as u64)));
            out.nested(3, &|out| out.numbers(&label));
        });
        Ok(())
    }

    /// Functions are not looked up, since pprof merges those that are alike.
    fn write_location(&mut self, address: u64, frames: &[Frame]) {
        let first = self.functions + 1;
        for frame in frames {
            let [name, file] = [frame.function, frame.place].map(|text| self.string(text));
            self.functions += 1;
            let function = [self.functions, name, name, file];
            self.message(field::FUNCTION, &|out| out.numbers(&function));
        }
        self.message(field::LOCATION, &|out| {
            out.numbers(&[address, ONLY_MAPPING, address]);
            for (function, frame) in (first..).zip(frames) {
                out.nested(4, &|line| line.numbers(&[function, frame.line.into()]));
            }
        });
    }
}
