//! An ordered set that is threaded through its members: a treap.
//!
//! A member's priority is a hash of where it lives. Removing a member and stepping to the next
//! take constant time on average; a search takes logarithmic time.

use super::link::Link;
use std::cell::Cell;

type Edge<T> = Cell<Option<Link<T>>>;
const LEFT: usize = 0;
const RIGHT: usize = 1;

pub(super) struct TreeLinks<T> {
    children: [Edge<T>; 2],
    parent: Edge<T>,
}

impl<T> TreeLinks<T> {
    pub const fn new() -> Self {
        Self { children: [Cell::new(None), Cell::new(None)], parent: Cell::new(None) }
    }
}

/// One way to order a type. A member's key may change only in ways that keep its place.
pub(super) trait Order {
    type Member;
    type Key: Ord + Copy;
    fn links(member: &Self::Member) -> &TreeLinks<Self::Member>;
    fn key(member: &Self::Member) -> Self::Key;
}

pub(super) struct Tree<O: Order>(Edge<O::Member>);

impl<T, O: Order<Member = T>> Tree<O> {
    pub const fn new() -> Self {
        Self(Cell::new(None))
    }

    pub fn is_empty(&self) -> bool {
        self.0.get().is_none()
    }

    pub fn first(&self) -> Option<Link<T>> {
        self.0.get().map(|root| Self::outermost(root, LEFT))
    }

    pub fn last(&self) -> Option<Link<T>> {
        self.0.get().map(|root| Self::outermost(root, RIGHT))
    }

    pub fn get(&self, key: O::Key) -> Option<Link<T>> {
        self.at_most(key).filter(|member| O::key(member) == key)
    }

    /// The greatest member that is not above `key`.
    pub fn at_most(&self, key: O::Key) -> Option<Link<T>> {
        self.nearest(RIGHT, |other| other <= key)
    }

    /// The least member that is not below `key`.
    pub fn at_least(&self, key: O::Key) -> Option<Link<T>> {
        self.nearest(LEFT, |other| other >= key)
    }

    pub fn next(mut member: Link<T>) -> Option<Link<T>> {
        if let Some(child) = Self::child(member, RIGHT) {
            return Some(Self::outermost(child, LEFT));
        }
        loop {
            let parent = Self::parent(member)?;
            if Self::side_of(member, parent) == LEFT {
                return Some(parent);
            }
            member = parent;
        }
    }

    pub fn insert(&self, member: Link<T>) {
        let Some(mut parent) = self.0.get() else {
            return self.0.set(Some(member));
        };
        let key = O::key(&member);
        loop {
            let side = usize::from(key > O::key(&parent));
            match Self::child(parent, side) {
                Some(child) => parent = child,
                None => return self.attach(member, parent, side),
            }
        }
    }

    pub fn remove(&self, member: Link<T>) {
        let links = O::links(&member);
        while let (Some(left), Some(right)) =
            (links.children[LEFT].get(), links.children[RIGHT].get())
        {
            let heir = if left.hash() > right.hash() { left } else { right };
            self.lift(heir, member);
        }
        let heir = links.children[LEFT].take().or(links.children[RIGHT].take());
        self.replace(member, heir);
        links.parent.set(None);
    }

    fn nearest(&self, onward: usize, qualifies: impl Fn(O::Key) -> bool) -> Option<Link<T>> {
        let (mut best, mut upcoming) = (None, self.0.get());
        while let Some(member) = upcoming {
            // Which way a search turns is a coin toss, so neither line branches.
            let qualified = qualifies(O::key(&member));
            best = std::hint::select_unpredictable(qualified, Some(member), best);
            upcoming = Self::child(member, onward ^ usize::from(!qualified));
        }
        best
    }

    fn child(member: Link<T>, side: usize) -> Option<Link<T>> {
        O::links(&member).children[side].get()
    }

    fn parent(member: Link<T>) -> Option<Link<T>> {
        O::links(&member).parent.get()
    }

    fn side_of(child: Link<T>, parent: Link<T>) -> usize {
        usize::from(Self::child(parent, RIGHT) == Some(child))
    }

    fn outermost(mut member: Link<T>, side: usize) -> Link<T> {
        while let Some(child) = Self::child(member, side) {
            member = child;
        }
        member
    }

    fn set_child(parent: Link<T>, side: usize, child: Option<Link<T>>) {
        O::links(&parent).children[side].set(child);
        if let Some(child) = child {
            O::links(&child).parent.set(Some(parent));
        }
    }

    /// Hangs `heir` where `member` hangs.
    fn replace(&self, member: Link<T>, heir: Option<Link<T>>) {
        if let Some(parent) = Self::parent(member) {
            return Self::set_child(parent, Self::side_of(member, parent), heir);
        }
        self.0.set(heir);
        if let Some(heir) = heir {
            O::links(&heir).parent.set(None);
        }
    }

    fn attach(&self, leaf: Link<T>, parent: Link<T>, side: usize) {
        Self::set_child(parent, side, Some(leaf));
        while let Some(parent) = Self::parent(leaf)
            && leaf.hash() > parent.hash()
        {
            self.lift(leaf, parent);
        }
    }

    /// Rotates `child` above `parent`.
    fn lift(&self, child: Link<T>, parent: Link<T>) {
        let side = Self::side_of(child, parent);
        self.replace(parent, Some(child));
        Self::set_child(parent, side, Self::child(child, side ^ 1));
        Self::set_child(child, side ^ 1, Some(parent));
    }
}
