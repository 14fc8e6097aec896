//! Statistics for people.

use super::Sink;
use super::census::{self, Providers};
use pool_base::{Bytes, Text};
use pool_engine::{Summary, Survey};
use pool_error::Result;
use std::fmt::Display;

const COLUMN: usize = 15;

/// A name may be of any width, so it comes after the columns.
fn row(sink: &mut Sink, cells: &[&dyn Display], name: &dyn Display) {
    for cell in cells {
        let cell = Text::<32>::format(cell);
        write!(sink, " {:>COLUMN$}", cell.as_c_str().to_str().unwrap_or_default());
    }
    writeln!(sink, "{name}");
}

pub fn write(pools: &mut dyn Iterator<Item = Survey>, sink: &mut Sink) -> Result<()> {
    let mut providers = Providers::new();
    for pool in pools {
        let Some(summary) = pool.summary() else { continue };
        providers.add_bookkeeping(summary.metadata_provider, summary.stats.bookkeeping)?;
        write_summary(&pool, &summary, sink);
        write_classes(&pool, sink);
        write_chunks(&pool, &mut providers, sink)?;
    }
    writeln!(sink, "Providers");
    row(sink, &[&"Chunks", &"Reserved", &"Live", &"Bookkeeping"], &"  Name");
    for each in providers {
        let [reserved, live, bookkeeping] =
            [each.reserved_bytes, each.live_bytes, each.bookkeeping_bytes].map(Bytes);
        row(
            sink,
            &[&each.chunks, &reserved, &live, &bookkeeping],
            &format_args!("  {}", each.provider),
        );
    }
    Ok(())
}

fn write_summary(pool: &Survey, Summary { provider, limit, stats, .. }: &Summary, sink: &mut Sink) {
    writeln!(sink, "Pool {} on provider {provider}", pool.0);
    write!(sink, "  Reserved {}, at most {}", Bytes(stats.held), Bytes(stats.peak_held));
    limit.inspect(|&limit| write!(sink, ", limit {}", Bytes(limit)));
    writeln!(sink, "\n  Live {} in {} blocks", Bytes(stats.live_bytes), stats.live_blocks);
    if stats.pending_bytes > 0 {
        writeln!(sink, "  Freed but waiting {}", Bytes(stats.pending_bytes));
    }
    writeln!(
        sink,
        "  Free {}, largest free block {}, fragmentation {}%\n",
        Bytes(stats.free_bytes()),
        Bytes(stats.largest_free),
        (100.0 * stats.fragmentation() + 0.5) as u32
    );
}

fn write_classes(pool: &Survey, sink: &mut Sink) {
    row(
        sink,
        &[&"Block size", &"Slabs", &"Live blocks", &"Free blocks", &"Live", &"Reserved"],
        &"",
    );
    for class in census::classes(pool) {
        let size = class.block_size.map_or(Text::<32>::format("own extent"), Text::format);
        let (live, reserved) = (Bytes(class.live_bytes), Bytes(class.reserved_bytes));
        row(
            sink,
            &[&size, &class.slabs, &class.live_blocks, &class.free_blocks, &live, &reserved],
            &"",
        );
    }
    writeln!(sink);
}

fn write_chunks(pool: &Survey, providers: &mut Providers, sink: &mut Sink) -> Result<()> {
    row(sink, &[&"Chunk", &"Size", &"Reserved", &"Live", &"Holes", &"Largest hole"], &"  Provider");
    for chunk in census::chunks(pool) {
        providers.add_chunk(&chunk)?;
        let [size, reserved, live, largest] =
            [chunk.range.len, chunk.reserved_bytes, chunk.live_bytes, chunk.largest_hole]
                .map(Bytes);
        let cells: [&dyn Display; 6] =
            [&chunk.range.start, &size, &reserved, &live, &chunk.holes, &largest];
        row(sink, &cells, &format_args!("  {}", chunk.provider));
    }
    writeln!(sink);
    Ok(())
}
