//! The counters in Prometheus's text format, version 0.0.4.

use super::{Sink, failures};
use pool_base::Lossy;
use pool_base::records::{Map, library_heap};
use pool_engine::{Counters, Survey};
use pool_error::{Cause, Result};
use std::fmt::{self, Display, Write};

/// A name, its help, and a pool's value if it has one.
type Metric = (&'static str, &'static str, fn(&Counters) -> Option<usize>);

const METRICS: [Metric; 8] = [
    ("reserved_bytes", "Memory held from the provider.", |it| Some(it.held)),
    ("peak_reserved_bytes", "The most that has been held.", |it| Some(it.peak_held)),
    ("limit_bytes", "The most that may be held.", |it| it.limit),
    ("live_bytes", "Memory in live blocks, estimated in a large pool.", |it| Some(it.live_bytes)),
    ("live_error_bytes", "How far off that estimate may be.", |it| Some(it.live_error)),
    ("bookkeeping_bytes", "Memory held from the metadata provider.", |it| Some(it.bookkeeping)),
    ("returned_bytes_total", "Memory given back to the provider.", |it| Some(it.given_back)),
    ("provider_calls_total", "Requests to the provider.", |it| Some(it.provider_calls)),
];

/// `file` is a label for every series, to keep them apart from those of other processes.
pub fn write(
    pools: &mut dyn Iterator<Item = Survey>,
    file: Option<&[u8]>,
    sink: &mut Sink,
) -> Result<()> {
    // The format wants a metric's lines together, and each pool should be read once.
    let mut rows = Map::new();
    for (Survey(pool), counters) in pools.filter_map(|pool| Some((pool, pool.counters()?))) {
        let room = library_heap::reserve().map_err(Cause::NoBookkeeping)?;
        rows.insert(room, pool.serial, (pool.name, counters));
    }
    let file = fmt::from_fn(|f| file.map_or(Ok(()), |file| write!(f, ",file={}", Label(file))));
    for (name, help, value_of) in METRICS {
        write_heading(sink, name, help);
        for (id, (pool, counters)) in rows.iter() {
            let (pool, Some(value)) = (Label(pool.bytes()), value_of(counters)) else { continue };
            writeln!(sink, "libpool_{name}{{pool={pool},id=\"{id}\"{file}}} {value}");
        }
    }
    write_heading(sink, "failures_total", "Calls that have failed.");
    for (code, count) in failures::all() {
        writeln!(sink, "libpool_failures_total{{code=\"{code}\"{file}}} {count}");
    }
    Ok(())
}

fn write_heading(sink: &mut Sink, name: &str, help: &str) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    writeln!(sink, "# HELP libpool_{name} {help}\n# TYPE libpool_{name} {kind}");
}

/// Anyone's bytes as a label's value, which is UTF-8 with three escapes.
struct Label<'a>(&'a [u8]);

impl Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for part in self.0.split_inclusive(|byte| b"\\\"\n".contains(byte)) {
            match part {
                [text @ .., b'\n'] => write!(f, "{}\\n", Lossy(text)),
                [text @ .., last @ (b'\\' | b'"')] => {
                    write!(f, "{}\\{}", Lossy(text), char::from(*last))
                }
                text => Lossy(text).fmt(f),
            }?;
        }
        f.write_char('"')
    }
}
