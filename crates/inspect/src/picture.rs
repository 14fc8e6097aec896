//! A page that shows a pool's chunks, blocks and holes. It has no script, and loads nothing.

use super::Sink;
use pool_base::{Address, Bytes, KIB, Range};
use pool_engine::{Content, Piece, Summary, Survey};
use pool_error::{Argument, Call, Failure, Result};
use std::fmt::{self, Display, Write};

/// The scale is chosen so that what a pool holds takes no more rows than this.
const ROWS: usize = 32;
/// Pieces narrower than this fraction of a row are drawn together, which bounds the page's size.
const CELLS_PER_ROW: usize = 512;

/// Anyone's text, as text and never as markup.
struct Html<T>(T);

impl<T: Display> Display for Html<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        struct Escaper<'a, 'b>(&'a mut fmt::Formatter<'b>);
        impl Write for Escaper<'_, '_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                text.chars().try_for_each(|character| match character {
                    '&' | '<' | '>' | '"' | '\'' => write!(self.0, "&#{};", character as u32),
                    _ => self.0.write_char(character),
                })
            }
        }
        write!(Escaper(f), "{}", self.0)
    }
}

pub fn write(
    pools: &mut dyn Iterator<Item = Survey>,
    failure: Option<&Failure>,
    sink: &mut Sink,
) -> Result<()> {
    writeln!(
        sink,
        "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" \
         content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n\
         <title>libpool</title>\n<style>\n{}</style>",
        include_str!("picture.css")
    );
    for pool in pools {
        let Some(summary) = pool.summary() else { continue };
        writeln!(sink, "<h1>Pool {} on provider {}</h1>", Html(pool.0), Html(summary.provider));
        failure.inspect(|failure| writeln!(sink, "<p class=\"failure\">{}</p>", Html(failure)));
        write_answer(&pool, &summary, failure.and_then(size_wanted), sink);
        let row = (summary.stats.held / ROWS).next_power_of_two().max(64 * KIB);
        writeln!(sink, "<p class=\"gap\">A row is {}. Point at a piece to see it.</p>", Bytes(row));
        let mut map =
            Map { sink, row, largest: summary.stats.largest_free, filled: 0, small: None };
        map.draw(&pool);
    }
    writeln!(sink, "</html>");
    Ok(())
}

fn size_wanted(failure: &Failure) -> Option<usize> {
    match failure.call {
        Call("pool_calloc", [Argument::Size(count), Argument::Size(size)]) => {
            count.checked_mul(size)
        }
        call => call.1.iter().find_map(|&argument| match argument {
            Argument::Size(size) => Some(size),
            _ => None,
        }),
    }
}

fn write_answer(pool: &Survey, summary: &Summary, wanted: Option<usize>, sink: &mut Sink) {
    let (mut holes, mut in_holes, mut in_slabs) = (0, 0, 0);
    for piece in pool.pieces() {
        match piece.content {
            Content::Hole => (holes, in_holes) = (holes + 1, in_holes + piece.range.len),
            Content::Slab { .. } => in_slabs += piece.range.len.saturating_sub(piece.live_bytes()),
            _ => {}
        }
    }
    let stats = &summary.stats;
    write!(sink, "<p class=\"answer\">");
    wanted
        .inspect(|&wanted| write!(sink, "The call needed <b>{}</b> in one piece. ", Bytes(wanted)));
    write!(sink, "The pool holds {}", Bytes(stats.held));
    summary.limit.inspect(|&limit| write!(sink, " of its limit of {}", Bytes(limit)));
    write!(sink, ", and <b>{}</b> of that is free", Bytes(stats.free_bytes()));
    match holes {
        0 => write!(sink, ", in no hole at all."),
        1 => write!(sink, ". Its one hole is <b>{}</b>.", Bytes(stats.largest_free)),
        _ => write!(
            sink,
            ". The largest of its {holes} holes is <b>{}</b>.",
            Bytes(stats.largest_free)
        ),
    }
    writeln!(sink, "</p>\n<ul class=\"legend\">");
    for (class, label, bytes) in [
        ("block", "Live", stats.live_bytes),
        ("hole", "Holes", in_holes),
        ("largest", "The largest hole", stats.largest_free),
        ("slab", "Free in slabs, for their own size only", in_slabs),
        ("waiting", "Freed, but waiting", stats.pending_bytes),
    ] {
        writeln!(sink, "<li><i class=\"{class}\"></i>{label}: {}</li>", Bytes(bytes));
    }
    writeln!(sink, "<li><i class=\"unbacked\"></i>Addresses with no memory</li>\n</ul>");
}

/// Pieces that are each too narrow to see.
struct Huddle {
    range: Range,
    pieces: usize,
    live_bytes: usize,
}

struct Map<'a> {
    sink: &'a mut Sink,
    /// Bytes in a row, and in the row so far.
    row: usize,
    filled: usize,
    /// The size of the hole to pick out, until it has been.
    largest: usize,
    small: Option<Huddle>,
}

impl Map<'_> {
    fn draw(&mut self, pool: &Survey) {
        let mut chunk = Address(0);
        for piece in pool.pieces() {
            if std::mem::replace(&mut chunk, piece.chunk.start) != piece.chunk.start {
                self.end_row();
                writeln!(self.sink, "<h2>Chunk of {} at {chunk}</h2>", Bytes(piece.chunk.len));
            }
            self.add(&piece);
        }
        self.end_row();
    }

    fn add(&mut self, piece: &Piece) {
        let (range, narrowest) = (piece.range, self.row / CELLS_PER_ROW);
        let is_largest = piece.content == Content::Hole && range.len == self.largest;
        if range.len < narrowest && !is_largest {
            let none = Huddle { range: Range { len: 0, ..range }, pieces: 0, live_bytes: 0 };
            let small = self.small.get_or_insert(none);
            small.range.len += range.len;
            small.pieces += 1;
            small.live_bytes += piece.live_bytes();
            if small.range.len >= narrowest {
                self.draw_huddle();
            }
            return;
        }
        self.draw_huddle();
        let live = piece.live_bytes();
        match piece.content {
            Content::Unbacked if range.len > self.row => {
                self.end_row();
                let len = Bytes(range.len);
                writeln!(self.sink, "<p class=\"gap\">{len} of addresses with no memory</p>");
            }
            Content::Unbacked => self.cell("unbacked", range, 0, &"Addresses with no memory"),
            Content::Hole if is_largest => {
                self.largest = 0;
                self.cell("largest", range, 0, &"The largest hole");
            }
            Content::Hole => self.cell("hole", range, 0, &"Hole"),
            Content::Block(_) => self.cell("block", range, live, &"Block"),
            Content::Slab { class, blocks, live: count } => {
                let what =
                    format_args!("Slab of {} B blocks, {count} of {blocks} live", class.size());
                self.cell("slab", range, live, &what);
            }
            Content::Waiting => self.cell("waiting", range, 0, &"Freed, but waiting"),
            Content::Withheld => self.cell("withheld", range, 0, &"With the provider"),
        }
    }

    fn draw_huddle(&mut self) {
        if let Some(Huddle { range, pieces, live_bytes }) = self.small.take() {
            let what = format_args!("{pieces} small pieces, {} live", Bytes(live_bytes));
            self.cell("mixed", range, live_bytes, &what);
        }
    }

    /// Goes on in the next row if it must.
    fn cell(&mut self, class: &str, range: Range, live_bytes: usize, what: &dyn Display) {
        let mut left = range.len;
        while left > 0 {
            if self.filled == 0 {
                write!(self.sink, "<div class=\"row\">");
            }
            let len = left.min(self.row - self.filled);
            // In whole numbers, since printing a float takes a deep stack.
            let width = len as u128 * 100_000 / self.row as u128;
            write!(
                self.sink,
                "<i class=\"{class}\" style=\"width:{}.{:03}%;--live:{}%\" title=\"{what}: {} at {}\"></i>",
                width / 1000,
                width % 1000,
                (100 * live_bytes as u128).div_ceil(range.len as u128),
                Bytes(range.len),
                range.start,
            );
            (left, self.filled) = (left - len, self.filled + len);
            if self.filled == self.row {
                self.end_row();
            }
        }
    }

    fn end_row(&mut self) {
        self.draw_huddle();
        if std::mem::take(&mut self.filled) > 0 {
            writeln!(self.sink, "</div>");
        }
    }
}
