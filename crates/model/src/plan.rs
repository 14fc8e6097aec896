//! Which slot each stage has, and where in it each part lies.
//!
//! A slot has a buffer for each *lane* that one of its stages uses. Each placement is a lane, and
//! all other parts share one more.

use super::Options;
use super::buffer::Buffer;
use super::format::quoted;
use super::stage::{Part, Stage};
use pool_base::Bytes;
use pool_error::{Code, Error, Incident, Result};
use pool_provider::registry::Share;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A cache line, and the widest vector.
pub const DEFAULT_ALIGNMENT: usize = 64;
const DEFAULT_SLOTS: usize = 2;

/// The bytes that a stage takes of each lane that it uses.
type Needs = BTreeMap<usize, usize>;

pub struct Plan {
    pub slot_of: Vec<usize>,
    /// Each with its slot, or `None` for resident tensors.
    pub buffers: Vec<(Option<usize>, Buffer)>,
}

/// Takes the memory, and gives every part its place in it.
pub fn plan(stages: &mut [Stage], residents: &mut [Stage], options: &Options<'_>) -> Result<Plan> {
    let (streamed, resident) =
        (Lanes::new(options, &options.provider), Lanes::new(options, &options.resident_provider));
    let needs: Vec<_> = stages.iter_mut().map(|stage| streamed.lay_out(stage)).collect();
    let resident_needs: Vec<_> =
        residents.iter_mut().map(|stage| resident.lay_out(stage)).collect();
    let is_used = |lane| needs.iter().chain(&resident_needs).any(|needs| needs.contains_key(&lane));
    if let Some(lane) = (0..options.placements.len()).find(|&lane| !is_used(lane)) {
        let part = quoted(&options.placements[lane].part);
        let cause = format_args!(
            "no stage has the part {part} of placement {lane}, or an earlier placement takes it"
        );
        return Err(Incident::plain(Code::InvalidArgument, cause));
    }
    let slot_of = match options.budget {
        Some(budget) => {
            within_budget(&needs, options.slots, budget, resident_needs.iter().map(total).sum())?
        }
        None => rotate(&vec![false; needs.len()], options.slots.unwrap_or(DEFAULT_SLOTS)),
    };

    let mut buffers = Vec::new();
    let mut of_slot_and_lane = BTreeMap::new();
    for ((slot, lane), len) in buffer_sizes(&needs, &slot_of) {
        of_slot_and_lane.insert((slot, lane), buffers.len());
        buffers.push((Some(slot), streamed.allocate(lane, len)?));
    }
    for (stage, &slot) in stages.iter_mut().zip(&slot_of) {
        stage
            .parts
            .iter_mut()
            .for_each(|part| part.buffer = of_slot_and_lane[&(slot, part.buffer)]);
    }
    for (stage, needs) in residents.iter_mut().zip(resident_needs) {
        let mut of_lane = BTreeMap::new();
        for (lane, len) in needs {
            of_lane.insert(lane, buffers.len());
            buffers.push((None, resident.allocate(lane, len)?));
        }
        stage.parts.iter_mut().for_each(|part| part.buffer = of_lane[&part.buffer]);
    }
    Ok(Plan { slot_of, buffers })
}

struct Lanes<'a> {
    /// The last is the shared lane's.
    providers: Vec<&'a Share>,
    by_name: BTreeMap<&'a [u8], usize>,
    alignment: usize,
}

impl<'a> Lanes<'a> {
    fn new(options: &'a Options<'_>, shared: &'a Share) -> Self {
        let placements = options.placements.iter();
        Self {
            providers: placements
                .clone()
                .map(|placement| &placement.provider)
                .chain([shared])
                .collect(),
            by_name: placements
                .enumerate()
                .rev()
                .map(|(lane, placement)| (&*placement.part, lane))
                .collect(),
            alignment: options.alignment.unwrap_or(DEFAULT_ALIGNMENT),
        }
    }

    fn alignment_of(&self, lane: usize) -> usize {
        self.alignment.max(self.providers[lane].traits.min_alignment)
    }

    fn lane_of(&self, part: &Part) -> usize {
        let placed = part.names().into_iter().find_map(|name| self.by_name.get(name).copied());
        placed.unwrap_or(self.providers.len() - 1)
    }

    /// Sets each part's offset, and for now its lane as its buffer. Parts keep the file's order, so
    /// that neighbours are read together.
    fn lay_out(&self, stage: &mut Stage) -> Needs {
        let mut parts: Vec<_> = stage.parts.iter_mut().collect();
        parts.sort_by_key(|part| (part.tensor.file, part.tensor.offset));
        let mut needs = Needs::new();
        for part in parts {
            part.buffer = self.lane_of(part);
            let end = needs.entry(part.buffer).or_default();
            if part.tensor.len > 0 {
                part.offset = end.next_multiple_of(self.alignment_of(part.buffer));
                *end = part.offset + part.tensor.len;
            }
        }
        // Even an empty part has an address and a descriptor.
        needs
            .iter_mut()
            .for_each(|(&lane, len)| *len = self.providers[lane].round_up((*len).max(1)));
        needs
    }

    fn allocate(&self, lane: usize, len: usize) -> Result<Buffer> {
        let buffer = Buffer::new(self.providers[lane], len, self.alignment_of(lane))?;
        buffer.check_fillable().map(|()| buffer)
    }
}

fn total(needs: &Needs) -> usize {
    needs.values().sum()
}

/// The size of each slot's buffer for each lane.
fn buffer_sizes(needs: &[Needs], slot_of: &[usize]) -> BTreeMap<(usize, usize), usize> {
    let mut sizes = BTreeMap::new();
    for (needs, &slot) in needs.iter().zip(slot_of) {
        for (&lane, &len) in needs {
            let size = sizes.entry((slot, lane)).or_insert(len);
            *size = len.max(*size);
        }
    }
    sizes
}

/// Gives each pinned stage a slot of its own, and the others `shared` slots in rotation. Slots are
/// numbered in the order of their first use.
fn rotate(is_pinned: &[bool], shared: usize) -> Vec<usize> {
    let (mut fresh, mut ring, mut streamed) = (0.., Vec::new(), 0);
    let mut new_slot = || fresh.next().expect("the range is endless");
    let slot_of = |&is_pinned: &bool| {
        if is_pinned {
            return new_slot();
        }
        if ring.len() < shared {
            ring.push(new_slot());
        }
        streamed += 1;
        ring[(streamed - 1) % shared]
    };
    is_pinned.iter().map(slot_of).collect()
}

/// Pins as many stages as the budget allows, since each is one load fewer in every pass.
fn within_budget(
    needs: &[Needs],
    slots: Option<usize>,
    budget: usize,
    resident: usize,
) -> Result<Vec<usize>> {
    // With their bits reversed, any first few indices are spread evenly.
    let mut candidates: Vec<_> = (0..needs.len()).collect();
    candidates.sort_by_key(|&stage| (Reverse(total(&needs[stage])), stage.reverse_bits()));
    let arrange = |shared, pinned: usize| {
        let mut is_pinned = vec![false; needs.len()];
        candidates[..pinned].iter().for_each(|&stage| is_pinned[stage] = true);
        rotate(&is_pinned, shared)
    };
    let cost = |shared, pinned| {
        resident + buffer_sizes(needs, &arrange(shared, pinned)).values().sum::<usize>()
    };
    let shared =
        slots.unwrap_or_else(|| if cost(DEFAULT_SLOTS, 0) <= budget { DEFAULT_SLOTS } else { 1 });
    let least = cost(shared, 0);
    if least > budget {
        return Err(over_budget(budget, shared, least, resident));
    }
    // The cost does not always rise with the count, so only a count that was tried is taken.
    let (mut fits, mut too_many, mut next) = (0, needs.len() + 1, needs.len());
    while next > fits {
        *(if cost(shared, next) <= budget { &mut fits } else { &mut too_many }) = next;
        next = fits.midpoint(too_many);
    }
    Ok(arrange(shared, fits))
}

fn over_budget(budget: usize, slots: usize, least: usize, resident: usize) -> Error {
    let (in_slots, resident, plural) =
        (Bytes(least - resident), Bytes(resident), if slots == 1 { "" } else { "s" });
    Incident::plain(
        Code::LimitExceeded,
        format_args!(
            "the budget is {budget} bytes, but must be at least {least}: {in_slots} for {slots} slot{plural}, and {resident} for resident tensors"
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slots(sizes: &[usize], slots: Option<usize>, budget: usize) -> Option<Vec<usize>> {
        let needs: Vec<_> = sizes.iter().map(|&size| Needs::from([(0, size)])).collect();
        within_budget(&needs, slots, budget, 0).ok()
    }

    #[test]
    fn a_budget_first_buys_the_shared_slots() {
        assert_eq!(slots(&[5; 4], None, 4), None);
        assert_eq!(slots(&[5; 4], None, 9).unwrap(), [0, 0, 0, 0]);
        assert_eq!(slots(&[5; 4], None, 14).unwrap(), [0, 1, 0, 1]);
        assert_eq!(slots(&[5; 4], Some(3), 14), None);
        assert_eq!(slots(&[5; 4], None, 20).unwrap(), [0, 1, 2, 3]);
    }

    #[test]
    fn what_is_left_pins_large_stages_and_spreads_equal_ones() {
        assert_eq!(slots(&[1, 1, 9, 1, 1, 1], None, 11).unwrap(), [0, 1, 2, 0, 1, 0]);
        assert_eq!(slots(&[1; 8], None, 6).unwrap(), [0, 1, 2, 3, 4, 1, 5, 3]);
    }
}
