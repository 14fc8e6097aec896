//! Statistics for programs. Fields may be added, and none is ever removed.

use super::Sink;
use super::census::{self, ChunkRow, ClassRow, ProviderRow, Providers};
use pool_base::Lossy;
use pool_engine::{Summary, Survey};
use pool_error::{Identity, Result};
use serde::Serialize;

fn put(sink: &mut Sink, value: &impl Serialize) {
    // A sink never fails.
    let _ = serde_json::to_writer(sink, value);
}

/// Writes `"name":value` for each, with commas between them.
macro_rules! fields {
    ($sink:expr, $first:ident: $first_value:expr $(, $name:ident: $value:expr)* $(,)?) => {{
        write!($sink, concat!("\"", stringify!($first), "\":"));
        put($sink, &$first_value);
        $(write!($sink, concat!(",\"", stringify!($name), "\":")); put($sink, &$value);)*
    }};
}

/// Writes an array of objects, whose fields `write_one` writes.
fn objects<T>(
    sink: &mut Sink,
    items: impl Iterator<Item = T>,
    mut write_one: impl FnMut(&mut Sink, T) -> Result<()>,
) -> Result<()> {
    write!(sink, "[");
    for (index, item) in items.enumerate() {
        write!(sink, "{}\n{{", if index == 0 { "" } else { "," });
        write_one(sink, item)?;
        write!(sink, "}}");
    }
    write!(sink, "]");
    Ok(())
}

/// Addresses are strings, since many readers keep numbers as doubles.
fn identity(sink: &mut Sink, Identity { handle, serial, name }: &Identity) {
    fields!(sink, id: serial, name: format_args!("{}", Lossy(name.bytes())), handle: format_args!("{handle}"));
    write!(sink, ",");
}

pub fn write(pools: &mut dyn Iterator<Item = Survey>, sink: &mut Sink) -> Result<()> {
    let mut providers = Providers::new();
    write!(sink, "{{\"pools\":");
    objects(
        sink,
        pools.filter_map(|pool| Some((pool.summary()?, pool))),
        |sink, (summary, pool)| {
            providers.add_bookkeeping(summary.metadata_provider, summary.stats.bookkeeping)?;
            identity(sink, &pool.0);
            write_summary(sink, &summary);
            write!(sink, ",\"classes\":");
            objects(sink, census::classes(&pool), write_class)?;
            write!(sink, ",\"chunks\":");
            objects(sink, census::chunks(&pool), |sink, chunk| {
                write_chunk(sink, &chunk);
                providers.add_chunk(&chunk)
            })
        },
    )?;
    write!(sink, ",\n\"providers\":");
    objects(sink, providers, write_provider)?;
    writeln!(sink, "}}");
    Ok(())
}

fn write_summary(sink: &mut Sink, Summary { provider, metadata_provider, limit, stats }: &Summary) {
    fields!(
        sink,
        provider: provider.serial,
        metadata_provider: metadata_provider.serial,
        limit: limit,
        live_blocks: stats.live_blocks,
        live_bytes: stats.live_bytes,
        reserved_bytes: stats.held,
        peak_reserved_bytes: stats.peak_held,
        pending_bytes: stats.pending_bytes,
        free_bytes: stats.free_bytes(),
        largest_free_block: stats.largest_free,
        fragmentation: stats.fragmentation(),
        bookkeeping_bytes: stats.bookkeeping,
    );
}

fn write_class(sink: &mut Sink, class: ClassRow) -> Result<()> {
    fields!(
        sink,
        block_size: class.block_size,
        slabs: class.slabs,
        live_blocks: class.live_blocks,
        free_blocks: class.free_blocks,
        live_bytes: class.live_bytes,
        reserved_bytes: class.reserved_bytes,
    );
    Ok(())
}

fn write_chunk(sink: &mut Sink, chunk: &ChunkRow) {
    fields!(
        sink,
        address: format_args!("{}", chunk.range.start),
        size: chunk.range.len,
        provider: chunk.provider.serial,
        reserved_bytes: chunk.reserved_bytes,
        live_bytes: chunk.live_bytes,
        holes: chunk.holes,
        largest_free_block: chunk.largest_hole,
    );
}

fn write_provider(sink: &mut Sink, row: ProviderRow) -> Result<()> {
    identity(sink, &row.provider);
    fields!(
        sink,
        chunks: row.chunks,
        reserved_bytes: row.reserved_bytes,
        live_bytes: row.live_bytes,
        bookkeeping_bytes: row.bookkeeping_bytes,
    );
    Ok(())
}
