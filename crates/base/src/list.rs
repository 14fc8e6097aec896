//! A circular list that is threaded through its members.

use super::Ref;
use std::cell::Cell;

pub struct ListLinks<T> {
    previous: Cell<Option<Ref<T>>>,
    next: Cell<Option<Ref<T>>>,
}

impl<T> ListLinks<T> {
    pub const fn new() -> Self {
        Self { previous: Cell::new(None), next: Cell::new(None) }
    }
}

pub trait Listed: Sized {
    fn links(&self) -> &ListLinks<Self>;
}

pub struct List<T>(Cell<Option<Ref<T>>>);

impl<T: Listed> List<T> {
    pub const fn new() -> Self {
        Self(Cell::new(None))
    }

    pub fn front(&self) -> Option<Ref<T>> {
        self.0.get()
    }

    pub fn back(&self) -> Option<Ref<T>> {
        self.front()?.links().previous.get()
    }

    pub fn push_back(&self, member: Ref<T>) {
        debug_assert!(member.links().next.get().is_none());
        let front = self.front().unwrap_or(member);
        let back = front.links().previous.get().unwrap_or(member);
        Self::join(back, member);
        Self::join(member, front);
        self.0.set(Some(front));
    }

    pub fn push_front(&self, member: Ref<T>) {
        self.push_back(member);
        self.turn_to(member);
    }

    pub fn remove(&self, member: Ref<T>) {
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

    pub fn pop_front(&self) -> Option<Ref<T>> {
        self.front().inspect(|&front| self.remove(front))
    }

    /// Moves the front to the back, and returns it.
    pub fn rotate(&self) -> Option<Ref<T>> {
        self.front().inspect(|front| self.0.set(front.links().next.get()))
    }

    /// Rotates until `member` is at the front.
    pub fn turn_to(&self, member: Ref<T>) {
        self.0.set(Some(member));
    }

    /// Front to back. The member just yielded may be removed.
    pub fn iter(&self) -> impl Iterator<Item = Ref<T>> + use<T> {
        self.iter_from(None)
    }

    /// The same, once round from `first` if there is one.
    pub fn iter_from(&self, first: Option<Ref<T>>) -> impl Iterator<Item = Ref<T>> + use<T> {
        let mut upcoming = first.or(self.front());
        let back = upcoming.and_then(|first| first.links().previous.get());
        std::iter::from_fn(move || {
            let member = upcoming?;
            upcoming = if Some(member) == back { None } else { member.links().next.get() };
            Some(member)
        })
    }

    fn join(first: Ref<T>, second: Ref<T>) {
        first.links().next.set(Some(second));
        second.links().previous.set(Some(first));
    }
}
