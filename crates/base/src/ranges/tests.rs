use super::by_size::size_key;
use super::*;
use crate::testing::{Random, heap};

#[test]
fn spans_tile_each_region_and_the_best_hole_is_chosen() {
    // Holes on the first shelf, on many, and on the last.
    [1, 1 << 10, 1 << 22].into_iter().for_each(check_at_scale);
}

fn check_at_scale(scale: usize) {
    let size = 5000 * scale;
    let (mut heap, mut random) = (heap().0, Random(3));
    let (mut ranges, mut used) = (Ranges::<usize, ()>::new(), Vec::new());
    for region in [1, 0, 2] {
        ranges.prepare(&mut heap).unwrap();
        ranges.add(&mut heap, region, Range { start: Address(3 + region * size), len: size });
    }
    for _ in 0..5000 {
        ranges.prepare(&mut heap).unwrap();
        let (len, alignment) = (1 + random.below(300 * scale), 1 << random.below(8));
        let holes = ranges.iter().filter(|span| span.usage().is_none()).map(|hole| hole.range());
        let best = holes.filter(|hole| hole.fit(len, alignment).is_some()).map(size_key).min();
        let fit = ranges.best_fit(len, alignment, Search::Exhaustive);
        assert_eq!(fit.map(|(hole, _)| size_key(hole.range())), best);
        let bound = Range { start: Address(0), len };
        let below = ranges.holes_from(0).take_while(|hole| hole.range().len < len).last();
        assert!(ranges.largest_hole_up_to(bound) == below);
        let inside = Address(3 + random.below(3 * size));
        assert!(ranges.find(inside).unwrap().range().contains(inside));
        match (fit, random.below(5)) {
            (Some((hole, place)), 0 | 1) => used.push(ranges.carve(hole, place, ())),
            _ if used.is_empty() => {}
            (_, 2) if used[0].range().len > len => ranges.shrink(&mut heap, used[0], len),
            (_, 2 | 3) => {
                if let Some(hole) = ranges.hole_after(used[0]) {
                    ranges.extend(&mut heap, used[0], hole, len.min(hole.range().len));
                }
            }
            _ => _ = ranges.release(&mut heap, used.swap_remove(random.below(used.len()))),
        }
        let end = ranges.iter().fold(Address(3), |end, span| {
            assert_eq!(span.range().start, end);
            assert!(span.usage().is_some() || ranges.hole_after(span).is_none());
            span.range().end()
        });
        assert_eq!(end, Address(3 + 3 * size));
    }
    used.into_iter().for_each(|span| _ = ranges.release(&mut heap, span));
    assert!(ranges.iter().map(|hole| hole.range().len).eq([size; 3]));
}
