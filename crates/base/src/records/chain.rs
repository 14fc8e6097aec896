//! A circular list that is threaded through its members.

use super::link::Link;
use std::cell::Cell;

pub(super) struct ChainLinks<T> {
    previous: Cell<Option<Link<T>>>,
    next: Cell<Option<Link<T>>>,
}

impl<T> ChainLinks<T> {
    pub const fn new() -> Self {
        Self { previous: Cell::new(None), next: Cell::new(None) }
    }
}

pub(super) trait Chained: Sized {
    fn links(&self) -> &ChainLinks<Self>;
}

pub(super) struct Chain<T>(Cell<Option<Link<T>>>);

impl<T: Chained> Chain<T> {
    pub const fn new() -> Self {
        Self(Cell::new(None))
    }

    pub fn front(&self) -> Option<Link<T>> {
        self.0.get()
    }

    pub fn push_back(&self, member: Link<T>) {
        debug_assert!(member.links().next.get().is_none());
        let front = self.front().unwrap_or(member);
        let back = front.links().previous.get().unwrap_or(member);
        Self::join(back, member);
        Self::join(member, front);
        self.0.set(Some(front));
    }

    pub fn push_front(&self, member: Link<T>) {
        self.push_back(member);
        self.turn_to(member);
    }

    pub fn remove(&self, member: Link<T>) {
        let links = member.links();
        let (Some(previous), Some(next)) = (links.previous.take(), links.next.take()) else {
            unreachable!("removed from a list that it is not in");
        };
        if next == member {
            return self.0.set(None);
        }
        Self::join(previous, next);
        if self.front() == Some(member) {
            self.turn_to(next);
        }
    }

    pub fn pop_front(&self) -> Option<Link<T>> {
        self.front().inspect(|&front| self.remove(front))
    }

    /// Moves the front to the back, and returns it.
    pub fn rotate(&self) -> Option<Link<T>> {
        self.front().inspect(|front| self.0.set(front.links().next.get()))
    }

    /// Rotates until `member` is at the front.
    pub fn turn_to(&self, member: Link<T>) {
        self.0.set(Some(member));
    }

    /// Front to back. The member just yielded may be removed.
    pub fn iter(&self) -> impl Iterator<Item = Link<T>> + use<T> {
        let mut upcoming = self.front();
        let back = upcoming.and_then(|first| first.links().previous.get());
        std::iter::from_fn(move || {
            let member = upcoming?;
            upcoming = if Some(member) == back { None } else { member.links().next.get() };
            Some(member)
        })
    }

    pub fn next(member: Link<T>) -> Link<T> {
        member.links().next.get().unwrap_or(member)
    }

    fn join(first: Link<T>, second: Link<T>) {
        first.links().next.set(Some(second));
        second.links().previous.set(Some(first));
    }
}
