//! Memory that captured graphs use, which nothing else may have while they can be launched.
//!
//! Graphs that share memory are a *group*; by default each is a group of one. A group has a *claim*
//! on each live block that its graphs may touch. Once a block that it allocated is freed, that is in
//! one of the group's lanes, which have no fences: they are released when its last graph has ended.
//!
//! A block from before a capture may also be in work that was queued before it. The graph's end says
//! nothing of that work, and a captured stream takes no event. So a group that has been given such a
//! block *lingers* after its last graph, until somebody has waited for the device.

use super::lane::{EntryNode, Epoch, Kind, Lane};
use crate::block::Blocks;
use pool_base::records::{Blank, Heap, HeapFull, Map, Node};
use pool_base::{Address, Range};
use pool_provider::{Capture, GraphWatch};

/// Nothing seals a group's lanes, so all their entries may merge.
const EPOCH: Epoch = 1;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum GroupId {
    /// Of the one capture that has this id.
    Alone(u64),
    /// By the program's number.
    Shared(u64),
}

struct Graph {
    group: GroupId,
    watch: GraphWatch,
}

struct Group {
    graphs: usize,
    /// Only the newest capture reuses memory. Whatever an older one has freed comes before all of it.
    newest: u64,
    /// What was freed at no one point of the newest capture, and so is for the next.
    for_next: Lane,
    /// When it was last given a block from before a capture, unless the device was waited for since.
    earlier_work: Option<Epoch>,
}

/// What was freed on one stream of a capture.
struct Branch {
    lane: Lane,
    capture: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The group has allocated it.
    Own,
    /// The same, but several streams of a capture use it.
    Spread,
    /// It is from elsewhere, and each launch may read what it holds. So it is never reused.
    Input,
}

struct Claim {
    role: Role,
    kind: Kind,
    /// The capture that made the claim.
    capture: u64,
    /// For its entry in a lane, so that a free needs no memory.
    room: Blank<EntryNode>,
    /// The block, once it is freed and every stream is done with it.
    freed: Option<Range>,
}

pub struct ClaimRoom(Blank<Node<(Address, GroupId), Claim>>, Blank<EntryNode>);

impl ClaimRoom {
    pub fn reserve(heap: &Heap) -> Result<Self, HeapFull> {
        Ok(Self(heap.reserve()?, heap.reserve()?))
    }
}

#[derive(Default)]
pub struct Graphs {
    by_capture: Map<u64, Graph>,
    groups: Map<GroupId, Group>,
    branches: Map<(GroupId, usize), Branch>,
    claims: Map<(Address, GroupId), Claim>,
    /// How many have been found to have ended.
    pub ended: u64,
    /// The freed bytes that groups have begun to linger over since the last wait for the device.
    lingering_bytes: usize,
}

impl Graphs {
    pub fn is_empty(&self) -> bool {
        self.by_capture.is_empty()
    }

    /// Whether any group is left, with graphs or lingering.
    pub fn has_groups(&self) -> bool {
        !self.groups.is_empty()
    }

    pub fn is_any_lingering(&self) -> bool {
        self.groups.iter().any(|(_, group)| group.graphs == 0)
    }

    /// How many groups linger, and about how many bytes they keep.
    pub fn lingering(&self) -> (usize, usize) {
        (self.groups.iter().filter(|(_, group)| group.graphs == 0).count(), self.lingering_bytes)
    }

    pub fn group_of(&self, capture: Capture) -> Option<GroupId> {
        self.by_capture.get(capture.id).map(|graph| graph.group)
    }

    /// Takes `watch`, unless the capture is known or the heap is full.
    pub fn add(
        &mut self,
        heap: &Heap,
        capture: Capture,
        id: GroupId,
        watch: &mut Option<GraphWatch>,
    ) -> Result<(), HeapFull> {
        let (for_graph, for_group, for_branch) =
            (heap.reserve()?, heap.reserve()?, heap.reserve()?);
        let Some(watch) = watch.take_if(|_| self.group_of(capture).is_none()) else {
            return Ok(());
        };
        self.by_capture.insert(for_graph, capture.id, Graph { group: id, watch });
        let group = match self.groups.get_mut(id) {
            Some(group) => group,
            None => self.groups.insert(
                for_group,
                id,
                Group { graphs: 0, newest: 0, for_next: Lane::default(), earlier_work: None },
            ),
        };
        (group.graphs, group.newest) = (group.graphs + 1, capture.id);
        let branch = match self.branches.get_mut((id, capture.branch)) {
            Some(branch) => branch,
            None => self.branches.insert(for_branch, (id, capture.branch), Branch::new(capture)),
        };
        branch.lane.absorb(&mut group.for_next);
        Ok(())
    }

    /// Gives the stream a lane, if its capture is the newest of a group. Returns the lane's key.
    pub fn open_branch(
        &mut self,
        heap: &Heap,
        capture: Capture,
    ) -> Result<Option<(GroupId, usize)>, HeapFull> {
        let Some(key) = self.branch_key(capture) else { return Ok(None) };
        match self.branches.get_mut(key) {
            Some(branch) => branch.capture = capture.id,
            None => _ = self.branches.insert(heap.reserve()?, key, Branch::new(capture)),
        }
        Ok(Some(key))
    }

    /// A live block of `len` bytes, from what the stream or an earlier capture has freed.
    pub fn reuse(
        &mut self,
        blocks: &Blocks,
        capture: Capture,
        len: usize,
    ) -> Result<Option<Address>, HeapFull> {
        let Some(key @ (id, _)) = self.open_branch(blocks.extents.books.heap, capture)? else {
            return Ok(None);
        };
        loop {
            if let Some(block) = self.lane(key).reuse(blocks, len)? {
                return Ok(Some(block));
            }
            let mut in_group = self.branches.iter_from((id, 0)).take_while(|(key, _)| key.0 == id);
            let older = in_group.find(|(_, branch)| branch.capture != capture.id).map(|it| it.0);
            drop(in_group);
            let Some(mut older) = older.and_then(|older| self.branches.remove(older)) else {
                return Ok(None);
            };
            self.lane(key).absorb(&mut older.lane);
        }
    }

    /// Notes that the capture's graph may touch a live block.
    pub fn claim(
        &mut self,
        room: ClaimRoom,
        block: Address,
        kind: Kind,
        capture: Capture,
        role: Role,
    ) {
        // A capture that has failed may lose its graph at any moment.
        let Some(id) = self.group_of(capture) else { return };
        if self.claims.get((block, id)).is_none() {
            self.claims.insert(
                room.0,
                (block, id),
                Claim { role, kind, capture: capture.id, room: room.1, freed: None },
            );
        }
    }

    /// Whether the capture itself allocated the block, so that no work from before it has that.
    pub fn was_allocated_in(&self, block: Address, capture: Capture) -> bool {
        let claim = self.group_of(capture).and_then(|id| self.claims.get((block, id)));
        claim.is_some_and(|claim| claim.role != Role::Input && claim.capture == capture.id)
    }

    /// Has the capture's group linger, unless the capture itself allocated this claimed block.
    pub fn note_earlier_work(&mut self, block: Address, capture: Capture, now: Epoch) {
        let Some(id) = self.group_of(capture) else { return };
        if !self.was_allocated_in(block, capture) {
            self.group(id).earlier_work = Some(now);
        }
    }

    /// The same where the capture is not known: each group that claims the block takes it for an
    /// input. Returns whether any does.
    pub fn hold_as_input(&mut self, block: Address, now: Epoch) -> bool {
        let count = self.claims_on(block).count();
        for index in 0..count {
            let (id, _) = self.claims_on(block).nth(index).expect("it has been counted");
            self.claims.get_mut((block, id)).expect("it is listed").role = Role::Input;
            self.group(id).earlier_work = Some(now);
        }
        count > 0
    }

    /// Notes that another of the capture's streams uses a claimed block.
    pub fn spread(&mut self, block: Address, capture: Capture) {
        let claim = self.group_of(capture).and_then(|id| self.claims.get_mut((block, id)));
        if let Some(claim) = claim.filter(|claim| claim.role == Role::Own) {
            claim.role = Role::Spread;
        }
    }

    #[inline]
    pub fn claims(&self, block: Address) -> bool {
        !self.claims.is_empty() && self.claims_on(block).next().is_some()
    }

    /// Takes a freed block that no stream is at work on. `freed_in` is where its free was captured.
    pub fn settle(&mut self, blocks: &Blocks, block: Range, freed_in: Option<Capture>) {
        let (first, count) =
            (self.claims_on(block.start).next(), self.claims_on(block.start).count());
        let Some((id, role)) = first else { return blocks.release(block.start) };
        let lingers = |(id, _)| self.groups.get(id).is_some_and(|group| group.graphs == 0);
        if self.claims_on(block.start).any(lingers) {
            self.lingering_bytes += block.len;
        }
        if count > 1 || role == Role::Input {
            for index in 0..count {
                let (id, _) = self.claims_on(block.start).nth(index).expect("it has been counted");
                self.claims.get_mut((block.start, id)).expect("it is listed").freed = Some(block);
            }
            return;
        }
        let Claim { kind, room, .. } = self.claims.remove((block.start, id)).expect("it is listed");
        let key = freed_in.filter(|_| role == Role::Own).and_then(|it| self.branch_key(it));
        let lane = match key.and_then(|key| self.branches.get_mut(key)) {
            Some(branch) => &mut branch.lane,
            None => &mut self.group(id).for_next,
        };
        lane.push(room, kind, block, EPOCH);
    }

    /// Lets go of the memory of each group whose graphs have all ended.
    pub fn release_ended(&mut self, blocks: &Blocks) {
        let mut from = 0;
        while let Some(ended) =
            { self.by_capture.iter_from(from).find(|it| it.1.watch.has_ended()).map(|it| it.0) }
        {
            let id = self.by_capture.remove(ended).expect("it has just been found").group;
            self.ended += 1;
            let group = self.group(id);
            group.graphs -= 1;
            match (group.graphs, group.earlier_work, id) {
                (0, None, _) => self.release_group(blocks, id),
                // With one capture, no block from before it is ever in the lanes.
                (0, Some(_), GroupId::Alone(_)) => self.release_lanes(blocks, id),
                _ => {}
            }
            if self.groups.get(id).is_some_and(|group| group.graphs == 0) {
                self.lingering_bytes += self.freed_bytes_of(id);
            }
            from = ended;
        }
    }

    /// After a wait for the device that began when `epoch` was closed.
    pub fn note_device_wait(&mut self, blocks: &Blocks, epoch: Epoch) {
        let is_over = |group: &Group| group.earlier_work.is_some_and(|it| it <= epoch);
        let mut from = GroupId::Alone(0);
        while let Some(id) = { self.groups.iter_from(from).find(|it| is_over(it.1)).map(|it| it.0) }
        {
            let group = self.group(id);
            group.earlier_work = None;
            if group.graphs == 0 {
                self.release_group(blocks, id);
            }
            from = id;
        }
        self.lingering_bytes = 0;
    }

    /// For a destroy, which drops none of the pool's records.
    pub fn stop_watching(&mut self) {
        self.by_capture = Map::new();
    }

    fn freed_bytes_of(&self, id: GroupId) -> usize {
        let claims = self.claims.iter().filter(|(key, _)| key.1 == id);
        let inputs = claims.filter_map(|(_, claim)| Some(claim.freed?.len));
        let branches = self.branches.iter_from((id, 0)).take_while(|(key, _)| key.0 == id);
        let for_next = self.groups.get(id).map(|group| &group.for_next);
        let lanes = branches.map(|(_, branch)| &branch.lane).chain(for_next);
        inputs.chain(lanes.map(Lane::bytes)).sum()
    }

    fn release_lanes(&mut self, blocks: &Blocks, id: GroupId) {
        let release = |mut lane: Lane| {
            lane.finished = EPOCH;
            while let Some((_, block)) = lane.pop_finished(EPOCH) {
                blocks.release(block.start);
            }
        };
        release(std::mem::take(&mut self.group(id).for_next));
        while let Some((key, _)) = self.branches.at_least((id, 0)).filter(|(key, _)| key.0 == id) {
            release(self.branches.remove(key).expect("it has just been found").lane);
        }
    }

    fn release_group(&mut self, blocks: &Blocks, id: GroupId) {
        self.release_lanes(blocks, id);
        self.groups.remove(id);
        let mut from = (Address(0), id);
        while let Some(key) = { self.claims.iter_from(from).map(|it| it.0).find(|key| key.1 == id) }
        {
            if let Some(block) = self.claims.remove(key).and_then(|claim| claim.freed) {
                self.settle(blocks, block, None);
            }
            from = key;
        }
    }

    fn claims_on(&self, block: Address) -> impl Iterator<Item = (GroupId, Role)> {
        let claims = self.claims.iter_from((block, GroupId::Alone(0)));
        claims.map_while(move |((start, id), claim)| (start == block).then_some((id, claim.role)))
    }

    fn branch_key(&self, capture: Capture) -> Option<(GroupId, usize)> {
        let id = self.group_of(capture)?;
        (self.groups.get(id)?.newest == capture.id).then_some((id, capture.branch))
    }

    fn group(&mut self, id: GroupId) -> &mut Group {
        self.groups.get_mut(id).expect("a group stays while it has a graph or a claim")
    }

    fn lane(&mut self, key: (GroupId, usize)) -> &mut Lane {
        &mut self.branches.get_mut(key).expect("it has been opened").lane
    }
}

impl Branch {
    fn new(capture: Capture) -> Self {
        Self { lane: Lane::default(), capture: capture.id }
    }
}
