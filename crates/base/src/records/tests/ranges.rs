use super::{TestHeap, assert_gives_all_back, panics};
use crate::records::{Cursor, Heap, Ranges, Search, Side, Span};
use crate::{Address, Range};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use std::rc::Rc;
use test_support::{scaled, seeded};

/// In units of a test's scale, as are the lengths of steps.
const REGION: usize = 5000;
/// Misaligned, so that alignment matters.
const ORIGIN: Address = Address(3);

#[derive(Clone, Copy, Debug)]
enum Change {
    Carve {
        alignment: usize,
    },
    Occupy,
    Release,
    Divide,
    Shrink,
    Extend,
    AbsorbBefore,
    AbsorbAfter,
    SetUsage,
    LengthenLast,
    /// Removes an unused region, and adds it again.
    Renew,
}

#[derive(Clone, Copy, Debug)]
struct Step {
    change: Change,
    span: Index,
    len: Index,
}

fn step() -> impl Strategy<Value = Step> {
    use Change::*;
    let change = prop_oneof![
        6 => (0..8usize).prop_map(|shift| Carve { alignment: 1usize << shift }),
        4 => Just(Release),
        6 => select(&[
            Occupy, Divide, Shrink, Extend, AbsorbBefore, AbsorbAfter, SetUsage, LengthenLast, Renew,
        ]),
    ];
    (change, any::<Index>(), any::<Index>()).prop_map(|(change, span, len)| Step {
        change,
        span,
        len,
    })
}

/// A span, as the model has it. A region's data is its number.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Piece {
    range: Range,
    region: usize,
    usage: Option<usize>,
}

impl Piece {
    fn of(span: &Span<usize, usize>) -> Self {
        Self { range: span.range(), region: *span.region().data(), usage: span.usage() }
    }
}

/// Pieces in order of address.
struct Model(Vec<Piece>);

impl Model {
    /// Makes `range` one piece, whatever it was, and joins holes.
    fn paint(&mut self, range: Range, region: usize, usage: Option<usize>) {
        let mut pieces = vec![Piece { range, region, usage }];
        for piece in &self.0 {
            let (start, end) = (piece.range.start, piece.range.end());
            for (start, end) in [(start, end.min(range.start)), (start.max(range.end()), end)] {
                if start < end {
                    pieces.push(Piece { range: Range::between(start, end), ..*piece });
                }
            }
        }
        pieces.sort_by_key(|piece| piece.range.start);
        pieces.dedup_by(|later, earlier| {
            let joins = later.region == earlier.region && later.usage.or(earlier.usage).is_none();
            earlier.range.len += if joins { later.range.len } else { 0 };
            joins
        });
        self.0 = pieces;
    }

    fn holder_of(&self, address: Address) -> Option<Piece> {
        self.0.iter().copied().find(|piece| piece.range.contains(address))
    }

    fn neighbour(&self, piece: Piece, side: Side) -> Option<Piece> {
        let beside = match side {
            Side::Before => Address(piece.range.start.0 - 1),
            Side::After => piece.range.end(),
        };
        self.holder_of(beside).filter(|other| other.region == piece.region)
    }

    /// By length, and then by address.
    fn holes(&self) -> Vec<Piece> {
        let mut holes: Vec<_> = self.0.iter().copied().filter(|it| it.usage.is_none()).collect();
        holes.sort_by_key(|hole| hole.range.len);
        holes
    }

    fn is_unused(&self, region: usize) -> bool {
        self.0.iter().all(|piece| piece.region != region || piece.usage.is_none())
    }
}

struct Subject<'a> {
    heap: &'a Heap,
    ranges: Ranges<usize, usize>,
    model: Model,
}

impl Subject<'_> {
    fn add_region(&mut self, range: Range, region: usize) {
        assert_eq!(add_region(&mut self.ranges, self.heap, range, region).range(), range);
        self.model.paint(range, region, None);
    }

    fn carve(&mut self, len: usize, alignment: usize, usage: usize) {
        let holes = self.model.holes();
        let best = holes.iter().find(|hole| hole.range.fit(len, alignment).is_some());
        match self.ranges.best_fit(len, alignment, Search::Quick) {
            Some(hole) => assert!(hole.range().fit(len, alignment).is_some()),
            None => assert!(holes.iter().all(|hole| hole.range.len < len + alignment - 1)),
        }
        let found = self.ranges.best_fit(len, alignment, Search::Exhaustive);
        assert_eq!(found.as_deref().map(Piece::of).as_ref(), best);
        let Some(mut cursor) = found else { return };
        let (part, spares) =
            (cursor.range().fit(len, alignment).unwrap(), cursor.spares(self.heap));
        cursor.carve(spares.unwrap(), part, usage);
        assert_eq!(cursor.range(), part);
        self.model.paint(part, *cursor.region_data(), Some(usage));
    }

    fn renew(&mut self, Piece { range, region, .. }: Piece) {
        assert_eq!(self.ranges.find_mut(range.start).unwrap().remove_region(), region);
        assert!(self.ranges.find(range.start).is_none());
        let next = self.ranges.first_from_mut(range.start);
        assert_eq!(next.as_deref().map(Piece::of), self.model.holder_of(range.end()));
        self.add_region(range, region);
    }

    /// Does nothing if the change does not apply to `piece`.
    fn change(&mut self, change: Change, piece: Piece, len: usize, number: usize) {
        let Piece { range, region, usage } = piece;
        let side = if let Change::AbsorbBefore = change { Side::Before } else { Side::After };
        let neighbour = self.model.neighbour(piece, side);
        let mut cursor = self.ranges.find_mut(range.start).unwrap();
        let spares = cursor.spares(self.heap).unwrap();
        let rest = Range { start: range.start + len, len: range.len.saturating_sub(len) };
        let (painted, usage) = match (change, usage, neighbour) {
            (Change::LengthenLast, ..) => {
                cursor.lengthen_region(spares, len);
                (Range { start: range.end(), len }, None)
            }
            (Change::Occupy, None, _) => {
                cursor.occupy(number);
                (range, Some(number))
            }
            (Change::SetUsage, Some(_), _) => {
                cursor.set_usage(number);
                (range, Some(number))
            }
            (Change::Release, Some(_), _) => {
                cursor.release();
                (range, None)
            }
            (Change::Divide, Some(_), _) if rest.len > 0 => {
                cursor.divide(spares, len);
                (rest, usage)
            }
            (Change::Shrink, Some(_), _) if rest.len > 0 => {
                cursor.divide(spares, len);
                cursor.release();
                (rest, None)
            }
            (Change::Extend, Some(_), Some(hole @ Piece { usage: None, .. })) => {
                let more = len.min(hole.range.len);
                cursor.extend(more);
                (Range { len: range.len + more, ..range }, usage)
            }
            (Change::AbsorbBefore | Change::AbsorbAfter, Some(_), Some(other)) => {
                cursor.absorb(side);
                let start = range.start.min(other.range.start);
                (Range { start, len: range.len + other.range.len }, usage)
            }
            _ => return,
        };
        self.model.paint(painted, region, usage);
        let at = Piece::of(&cursor);
        assert_eq!(Some(at), self.model.holder_of(painted.start));
        let next = cursor.into_next();
        assert_eq!(next.as_deref().map(Piece::of), self.model.holder_of(at.range.end()));
    }

    fn check(&self, piece: Piece, len: usize) {
        let Self { ranges, model, .. } = self;
        assert_eq!(ranges.iter_from(Address(0)).map(Piece::of).collect::<Vec<_>>(), model.0);
        assert_eq!(ranges.last().map(Piece::of).as_ref(), model.0.last());

        let inside = piece.range.start + len % piece.range.len;
        let (span, holder) = (ranges.find(inside).unwrap(), model.holder_of(inside).unwrap());
        assert_eq!(Piece::of(span), holder);
        for side in [Side::Before, Side::After] {
            assert_eq!(span.neighbour(side).map(Piece::of), model.neighbour(holder, side));
        }
        assert!(ranges.find(Address(0)).or(ranges.find(Address(usize::MAX))).is_none());

        let holes = model.holes();
        let (shorter, others) = holes.split_at(holes.partition_point(|hole| hole.range.len < len));
        assert!(ranges.holes_from(len).map(Piece::of).eq(others.iter().copied()));
        let below = ranges.largest_hole_up_to(Range { start: Address(0), len });
        assert_eq!(below.map(Piece::of).as_ref(), shorter.last());
        assert_eq!(ranges.largest_hole().map(Piece::of).as_ref(), holes.last());

        assert_eq!(ranges.regions().count(), 3);
        assert!(ranges.regions().is_sorted_by_key(|region| !region.is_unused()));
        for region in ranges.regions() {
            let pieces = model.0.iter().filter(|piece| piece.region == *region.data());
            assert_eq!(region.range().len, pieces.map(|piece| piece.range.len).sum::<usize>());
            assert_eq!(region.is_unused(), model.is_unused(*region.data()));
        }
    }
}

proptest! {
    #![proptest_config(seeded(48))]

    /// The scales put holes in the first bucket, in many, and in the last.
    #[test]
    fn spans_tile_each_region_and_the_best_hole_is_chosen(
        scale in select(&[1usize, 1 << 10, 1 << 22]),
        steps in vec(step(), 1..scaled(600, 40)),
    ) {
        let (heap, size) = (TestHeap::new(), REGION * scale);
        let mut subject = Subject { heap: &heap, ranges: Ranges::default(), model: Model(Vec::new()) };
        for region in [1, 0, 2] {
            subject.add_region(Range { start: ORIGIN + region * size, len: size }, region);
        }
        for (number, Step { change, span, len }) in steps.into_iter().enumerate() {
            let (piece, len) = (*span.get(&subject.model.0), 1 + len.index(300 * scale));
            match change {
                Change::Carve { alignment } => subject.carve(len, alignment, number),
                Change::Renew if subject.model.is_unused(piece.region) => subject.renew(piece),
                Change::LengthenLast => {
                    subject.change(change, *subject.model.0.last().unwrap(), len, number);
                }
                _ => subject.change(change, piece, len, number),
            }
            subject.check(piece, len);
        }
        while let Some(&used) = subject.model.0.iter().find(|piece| piece.usage.is_some()) {
            subject.change(Change::Release, used, 0, 0);
        }
        let regions = subject.ranges.iter_from(ORIGIN).map(|hole| hole.region().range());
        assert!(regions.eq(subject.model.0.iter().map(|piece| piece.range)));
        assert_eq!(subject.model.0.len(), 3);
    }
}

fn add_region<'a, R>(
    ranges: &'a mut Ranges<R, usize>,
    heap: &Heap,
    range: Range,
    data: R,
) -> Cursor<'a, R, usize> {
    let room = (heap.reserve().unwrap(), ranges.spares(heap).unwrap());
    ranges.add_region(room, range, data)
}

fn carve<R>(ranges: &mut Ranges<R, usize>, heap: &Heap, part: Range) {
    let spares = ranges.spares(heap).unwrap();
    ranges.find_mut(part.start).unwrap().carve(spares, part, 0);
}

fn range(start: usize, len: usize) -> Range {
    Range { start: Address(start), len }
}

#[test]
fn a_quick_search_passes_over_many_misaligned_holes() {
    let heap = TestHeap::new();
    let mut ranges = Ranges::default();
    let misaligned = (0..10).map(|index| range(index * 64 + 1, 16));
    for hole in misaligned.chain([range(1024, 16), range(2049, 31)]) {
        add_region(&mut ranges, &heap, hole, ());
    }
    assert_eq!(ranges.best_fit(16, 16, Search::Quick).unwrap().range(), range(2049, 31));
    assert_eq!(ranges.best_fit(16, 16, Search::Exhaustive).unwrap().range(), range(1024, 16));
}

#[test]
fn dropping_the_ranges_drops_each_regions_data() {
    assert_gives_all_back(|heap| {
        let (mut ranges, counted) = (Ranges::default(), Rc::new(()));
        for start in [0, 100, 200] {
            add_region(&mut ranges, heap, range(start, 100), counted.clone());
            carve(&mut ranges, heap, range(start + 10, 10));
        }
        drop(ranges);
        assert_eq!(Rc::strong_count(&counted), 1);
    });
}

#[test]
fn a_region_is_not_freed_while_an_empty_span_leads_to_it() {
    let heap = TestHeap::new();
    let mut ranges = Ranges::default();
    let spares = ranges.spares(&heap).unwrap();
    let mut cursor = add_region(&mut ranges, &heap, range(0, 100), ());
    cursor.occupy(1);
    cursor.lengthen_region(spares, 0);
    cursor.occupy(2);
    let mut cursor = ranges.find_mut(Address(0)).unwrap();
    cursor.release();
    assert!(panics(|| cursor.remove_region()));
}

#[test]
fn a_region_cannot_be_added_among_anothers_spans() {
    let heap = TestHeap::new();
    let mut ranges = Ranges::default();
    add_region(&mut ranges, &heap, range(0, 100), ());
    carve(&mut ranges, &heap, range(0, 50));
    assert!(panics(|| add_region(&mut ranges, &heap, range(60, 10), ()).range()));
}
