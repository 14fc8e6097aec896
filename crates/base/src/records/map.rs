//! An ordered map that takes the room for each entry as an argument.

use super::Blank;
use super::link::Link;
use super::tree::{Order, Tree, TreeLinks};
use std::cell::UnsafeCell;
use std::marker::PhantomData;

pub struct Node<K, V> {
    links: TreeLinks<Self>,
    key: K,
    value: UnsafeCell<V>,
}

impl<K: Ord + Copy, V> Order for Node<K, V> {
    type Member = Self;
    type Key = K;
    fn links(node: &Self) -> &TreeLinks<Self> {
        &node.links
    }
    fn key(node: &Self) -> K {
        node.key
    }
}

pub struct Map<K: Ord + Copy, V> {
    tree: Tree<Node<K, V>>,
    len: usize,
    values: PhantomData<V>,
}

// SAFETY: it owns its keys and values, and nothing else leads to its nodes.
unsafe impl<K: Ord + Copy + Send, V: Send> Send for Map<K, V> {}

impl<K: Ord + Copy, V> Map<K, V> {
    pub const fn new() -> Self {
        Self { tree: Tree::new(), len: 0, values: PhantomData }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// `key` is not in the map.
    pub fn insert(&mut self, room: Blank<Node<K, V>>, key: K, value: V) -> &mut V {
        debug_assert!(self.get(key).is_none());
        let node = Node { links: TreeLinks::new(), key, value: UnsafeCell::new(value) };
        let node = Link::adopt(room.write(node));
        self.tree.insert(node);
        self.len += 1;
        self.entry_mut(node).1
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        self.take(key).map(|(value, _)| value)
    }

    /// Removes an entry, and gives its room too.
    pub fn take(&mut self, key: K) -> Option<(V, Blank<Node<K, V>>)> {
        let node = self.tree.get(key)?;
        self.tree.remove(node);
        self.len -= 1;
        // SAFETY: only the tree led to it.
        let (node, room) = unsafe { node.into_owned() }.into_parts();
        Some((node.value.into_inner(), room))
    }

    pub fn pop_first(&mut self) -> Option<(K, V)> {
        let key = self.first()?.0;
        Some((key, self.remove(key)?))
    }

    pub fn get(&self, key: K) -> Option<&V> {
        self.tree.get(key).map(|node| self.entry(node).1)
    }

    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        self.tree.get(key).map(|node| self.entry_mut(node).1)
    }

    pub fn first(&self) -> Option<(K, &V)> {
        self.tree.first().map(|node| self.entry(node))
    }

    pub fn last(&self) -> Option<(K, &V)> {
        self.tree.last().map(|node| self.entry(node))
    }

    /// The greatest entry that is not above `key`.
    pub fn at_most(&self, key: K) -> Option<(K, &V)> {
        self.tree.at_most(key).map(|node| self.entry(node))
    }

    pub fn at_most_mut(&mut self, key: K) -> Option<(K, &mut V)> {
        self.tree.at_most(key).map(|node| self.entry_mut(node))
    }

    /// The least entry that is not below `key`.
    pub fn at_least(&self, key: K) -> Option<(K, &V)> {
        self.iter_from(key).next()
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        Self::nodes_from(self.tree.first()).map(|node| self.entry(node))
    }

    /// The entries that are not below `key`, least first.
    pub fn iter_from(&self, key: K) -> impl Iterator<Item = (K, &V)> {
        Self::nodes_from(self.tree.at_least(key)).map(|node| self.entry(node))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        // SAFETY: the map is borrowed, and each node comes once.
        Self::nodes_from(self.tree.first()).map(|node| unsafe { &mut *node.value.get() })
    }

    fn nodes_from(mut node: Option<Link<Node<K, V>>>) -> impl Iterator<Item = Link<Node<K, V>>> {
        let mut is_first = true;
        std::iter::from_fn(move || {
            if !std::mem::take(&mut is_first) {
                node = Tree::<Node<K, V>>::next(node?);
            }
            node
        })
    }

    fn entry(&self, node: Link<Node<K, V>>) -> (K, &V) {
        // SAFETY: a value changes only through `&mut self`.
        (node.key, unsafe { &*node.value.get() })
    }

    fn entry_mut(&mut self, node: Link<Node<K, V>>) -> (K, &mut V) {
        // SAFETY: the map is borrowed, and so no other reference to a value is about.
        (node.key, unsafe { &mut *node.value.get() })
    }
}

impl<K: Ord + Copy, V> Drop for Map<K, V> {
    fn drop(&mut self) {
        while self.pop_first().is_some() {}
    }
}

impl<K: Ord + Copy, V> Default for Map<K, V> {
    fn default() -> Self {
        Self::new()
    }
}
