//! The assembly that reads and writes many states at once, against single bytes.

use crate::extent::State;
use crate::slab::{GROUP, States};
use pool_base::records::library_heap;
use pool_base::sync::Ordering::Relaxed;
use test_support::scaled;

const NOT_FREE: [State; 4] = [State::Fresh, State::Live, State::Tracked, State::Pending];

#[test]
fn a_sweep_finds_exactly_the_free_blocks() {
    let lines = library_heap::grow_for(|heap| heap.state_lines(GROUP)).unwrap();
    let states = States(lines.range().start);
    let single_bits =
        (0..GROUP).step_by(scaled(1, 21)).flat_map(|index| [1 << index, !(1 << index)]);
    for mask in single_bits.chain([0, u64::MAX, 0x9e37_79b9_7f4a_7c15]) {
        let state_of = |at: usize| if mask >> at & 1 == 1 { State::Free } else { NOT_FREE[at % 4] };
        // SAFETY: one group, allocated above.
        unsafe {
            (0..GROUP).for_each(|at| states.get(at).store(state_of(at) as u8, Relaxed));
            assert_eq!(states.free_mask(), mask);
        }
    }
}

#[test]
fn filling_changes_those_states_and_no_others() {
    const LEN: usize = scaled(24, 10);
    let lines = library_heap::grow_for(|heap| heap.state_lines(GROUP)).unwrap();
    let states = States(lines.range().start);
    for run in (0..LEN).flat_map(|start| (start..LEN).map(move |end| start..end)) {
        let expected = |at| if run.contains(&at) { State::Free } else { State::Live };
        // SAFETY: within one group, allocated above.
        unsafe {
            (0..LEN).for_each(|at| states.get(at).store(State::Live as u8, Relaxed));
            states.fill(run.clone(), State::Free);
            assert!(
                (0..LEN).all(|at| states.get(at).load(Relaxed) == expected(at) as u8),
                "{run:?}"
            );
        }
    }
}
