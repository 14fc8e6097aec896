//! The `pool-replay` command.

mod own_memory;
mod report;

use argh::{FromArgValue, FromArgs};
use pool_base::Bytes;
use pool_base::sys::process::with_module_of;
use pool_replay::compile::{self, Order, compile};
use pool_replay::heap::{Malloc, Nothing};
use pool_replay::on_pool::{OnPool, Settings};
use pool_replay::run::{Outcome, run};
use pool_replay::script::Script;
use pool_replay::{device, meter, sample};
use report::Report;
use std::error::Error;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::process::ExitCode;

const ALLOCATION_FAILED: u8 = 2;
/// Larger blocks are too few to sample.
const ALWAYS_SAMPLED_FROM: usize = 1025;

/// Replays a trace of libpool's, and prints the time, the peak memory and the fragmentation.
#[derive(FromArgs)]
#[argh(
    help_triggers("-h", "--help"),
    note = "A size is a number of bytes, or such as 64K, 512M or 1.5G.",
    error_code(1, "The trace or an option is bad."),
    error_code(2, "An allocation failed in the replay.")
)]
struct Options {
    /// a file that POOL_TRACE, POOL_MALLOC_TRACE or a pool's trace_path has named
    #[argh(positional)]
    trace: PathBuf,
    /// pool (the default), malloc (which LD_PRELOAD chooses), or nothing (the replay's own cost)
    #[argh(option, default = "On::Pool")]
    on: On,
    /// the pool's limit in place of those recorded, or 0 for none
    #[argh(option, arg_name = "size", from_str_fn(size))]
    limit: Option<usize>,
    /// the pool's chunk_size, or 0 to let it choose
    #[argh(option, arg_name = "size", from_str_fn(size))]
    chunk_size: Option<usize>,
    /// the most that the provider gives at once, on a simulated device
    #[argh(option, arg_name = "size", from_str_fn(size))]
    max_chunk_size: Option<usize>,
    /// put the pool on a simulated device of this size, which takes no memory
    #[argh(option, arg_name = "size", from_str_fn(size))]
    device: Option<usize>,
    /// put the pool in debug mode
    #[argh(switch)]
    debug: bool,
    /// draw the pool when the most bytes are live
    #[argh(option, arg_name = "html")]
    peak_picture: Option<CString>,
    /// draw the pool at its first failure
    #[argh(option, arg_name = "html")]
    failure_picture: Option<CString>,
    /// let threads run at once, and not in the recorded order
    #[argh(switch)]
    parallel: bool,
    /// take as long as the recording did, so that idle memory decays
    #[argh(switch)]
    paced: bool,
    /// do not write to the blocks
    #[argh(switch)]
    untouched: bool,
    /// first use and free some memory, so that a virtual machine's host has it ready
    #[argh(switch)]
    warm: bool,
    /// stop after this many calls
    #[argh(option, arg_name = "count", default = "u64::MAX")]
    calls: u64,
    /// print JSON
    #[argh(switch)]
    json: bool,
    /// replay nothing, but print the life of one block in this many, and of each over 1K, as
    /// lines of JSON
    #[argh(option, arg_name = "count")]
    sample: Option<NonZeroU64>,
}

#[derive(FromArgValue, PartialEq)]
enum On {
    Pool,
    Malloc,
    Nothing,
}

fn size(text: &str) -> Result<usize, String> {
    Bytes::parse(text).ok_or_else(|| "expected a size such as 512M or 1.5G".into())
}

fn main() -> ExitCode {
    // The other threads would wait for ever for one that had panicked.
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print(panic);
        std::process::abort();
    }));
    replay(&argh::from_env()).unwrap_or_else(|error| {
        eprintln!("pool-replay: {error}");
        ExitCode::FAILURE
    })
}

fn replay(options: &Options) -> Result<ExitCode, Box<dyn Error>> {
    let about_trace = |error: &dyn Error| format!("{}: {error}", options.trace.display());
    let file = File::open(&options.trace).map_err(|error| about_trace(&error))?;
    let (input, mut output) =
        (BufReader::with_capacity(1 << 16, file), BufWriter::new(io::stdout()));
    if let Some(spacing) = options.sample {
        let lives = sample::sample(input, spacing.get(), ALWAYS_SAMPLED_FROM);
        for life in lives.map_err(|error| about_trace(&error))? {
            writeln!(output, "{}", serde_json::to_string(&life)?)?;
        }
        return Ok(output.flush().map(|()| ExitCode::SUCCESS)?);
    }
    let settings = settings_of(options)?;
    let order = if options.parallel { Order::Parallel } else { Order::Exact };
    let how = compile::Options { order, is_paced: options.paced, most_calls: options.calls };
    let script = compile(input, how).map_err(|error| about_trace(&error))?;
    let pool = (options.on == On::Pool).then(|| OnPool::new(&script, settings)).transpose()?;
    if options.warm {
        meter::warm_memory(script.facts.peak_live_bytes as usize);
    }
    let (on, outcome) = perform(&script, pool.as_ref(), options)?;
    let report = Report::new(&script, on, &outcome, pool.as_ref());
    match options.json {
        true => writeln!(output, "{}", serde_json::to_string(&report)?),
        false => writeln!(output, "{report}"),
    }?;
    output.flush()?;
    if let Some(error) = pool.and_then(|pool| pool.first_error.into_inner()) {
        return Err(error.into());
    }
    Ok(if report.failures > 0 { ALLOCATION_FAILED.into() } else { ExitCode::SUCCESS })
}

fn settings_of(options: &Options) -> Result<Settings, &'static str> {
    let &Options { limit, chunk_size, max_chunk_size, device, debug, .. } = options;
    let pictures = [&options.peak_picture, &options.failure_picture];
    let is_any_given = debug
        || [limit, chunk_size, max_chunk_size, device].iter().any(Option::is_some)
        || pictures.iter().any(|path| path.is_some());
    if is_any_given && options.on != On::Pool {
        return Err("limits, chunk sizes, devices, debug mode and pictures are only for --on pool");
    }
    let [peak_picture, failure_picture] = pictures.map(Clone::clone);
    let (device_size, is_debug) = (device, debug);
    Ok(Settings {
        limit,
        chunk_size,
        max_chunk_size,
        device_size,
        is_debug,
        peak_picture,
        failure_picture,
    })
}

/// Also says what it ran on.
fn perform(
    script: &Script,
    pool: Option<&OnPool>,
    options: &Options,
) -> io::Result<(String, Outcome)> {
    let touches = !options.untouched;
    let (on, outcome) = match pool {
        Some(pool) => {
            let on = match pool.device_size {
                None => "OS memory".into(),
                Some(device::LARGEST) => "a simulated device".into(),
                Some(size) => format!("a simulated device of {}", Bytes(size)),
            };
            (format!("a pool on {on}"), run(script, pool, touches)?)
        }
        None if options.on == On::Malloc => (name_of_malloc(), run(script, &Malloc, touches)?),
        None => ("nothing".into(), run(script, &Nothing, touches)?),
    };
    // Otherwise it is only that of the bookkeeping.
    let has_memory =
        touches && pool.map_or(options.on == On::Malloc, |it| it.device_size.is_none());
    let peak_resident_bytes = outcome.peak_resident_bytes.filter(|_| has_memory);
    Ok((on, Outcome { peak_resident_bytes, ..outcome }))
}

/// The loader goes on without a preload that it cannot find.
fn name_of_malloc() -> String {
    let name = |path: &[u8], _| format!("the malloc of {}", String::from_utf8_lossy(path));
    with_module_of((libc::malloc as *const ()).addr(), name).unwrap_or_else(|| "malloc".into())
}
