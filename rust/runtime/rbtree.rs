// SPDX-License-Identifier: GPL-2.0

//! An ordered map, on the kernel's red-black trees.

use crate::{
    alloc::{AllocError, Flags, KBox},
    bindings::{self, rb_node, rb_root},
    error::Result,
};
use core::{cmp::Ordering, iter, marker::PhantomData, mem, ptr};

#[repr(C)]
struct Node<K, V> {
    /// Comes first, so that its address is the node's.
    links: rb_node,
    key: K,
    value: V,
}

/// A key and its value, in memory with which they can join a tree without allocating.
pub struct RBTreeNode<K, V>(KBox<Node<K, V>>);

// SAFETY: Outside a tree the links are not followed.
unsafe impl<K: Send, V: Send> Send for RBTreeNode<K, V> {}
// SAFETY: A shared reference allows nothing.
unsafe impl<K: Sync, V: Sync> Sync for RBTreeNode<K, V> {}

impl<K, V> RBTreeNode<K, V> {
    /// Allocates one.
    pub fn new(key: K, value: V, flags: Flags) -> Result<Self, AllocError> {
        let links = rb_node::default();
        KBox::new(Node { links, key, value }, flags).map(Self)
    }
}

/// An ordered map.
///
/// # Invariants
///
/// Each node under `root` is the pointer of an [`RBTreeNode`]'s box, which the tree owns. None
/// points to `root` itself, so the tree may move.
pub struct RBTree<K, V> {
    root: rb_root,
    _owns: PhantomData<Node<K, V>>,
}

// SAFETY: It owns its keys and values.
unsafe impl<K: Send, V: Send> Send for RBTree<K, V> {}
// SAFETY: Sharing it shares only those.
unsafe impl<K: Sync, V: Sync> Sync for RBTree<K, V> {}

impl<K, V> RBTree<K, V> {
    /// Makes an empty one.
    pub fn new() -> Self {
        Self {
            root: rb_root::default(),
            _owns: PhantomData,
        }
    }

    /// Whether it has no key.
    pub fn is_empty(&self) -> bool {
        self.root.rb_node.is_null()
    }

    /// The nodes, in the order of their keys.
    fn nodes(&self) -> impl Iterator<Item = *mut Node<K, V>> + '_ {
        let present = |links: *mut rb_node| (!links.is_null()).then_some(links);
        // SAFETY: The tree is valid.
        let first = present(unsafe { bindings::runtime_rb_first(&self.root) });
        iter::successors(first, move |&links| {
            // SAFETY: The node is in the tree, which is borrowed. Only links are read.
            present(unsafe { bindings::rb_next(links) })
        })
        .map(<*mut rb_node>::cast)
    }

    /// The keys and their values, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        // SAFETY: The nodes are valid while the tree is borrowed.
        self.nodes()
            .map(|node| unsafe { (&(*node).key, &(*node).value) })
    }

    /// The keys, in order.
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }

    /// The values, in the order of their keys.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    /// The keys and their values, for changing those.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        // SAFETY: The tree is borrowed mutably, and each node comes once.
        self.nodes()
            .map(|node| unsafe { (&(*node).key, &mut (*node).value) })
    }

    /// The values, for changing them.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.iter_mut().map(|(_, value)| value)
    }

    /// # Safety
    ///
    /// `node` must be in this tree.
    unsafe fn unlink(&mut self, node: *mut Node<K, V>) -> RBTreeNode<K, V> {
        // SAFETY: The caller guarantees the node, whose box the tree gives up.
        unsafe {
            bindings::rb_erase(node.cast(), &mut self.root);
            RBTreeNode(KBox::from_raw(node))
        }
    }
}

impl<K: Ord, V> RBTree<K, V> {
    /// The nodes on the way down to `key`, and how it compares with each.
    fn path<'a>(&'a self, key: &'a K) -> impl Iterator<Item = (*mut Node<K, V>, Ordering)> + 'a {
        let mut next = self.root.rb_node;
        iter::from_fn(move || {
            let node = (!next.is_null()).then_some(next.cast::<Node<K, V>>())?;
            // SAFETY: The nodes are valid while the tree is borrowed.
            let (links, order) = unsafe { (&(*node).links, key.cmp(&(*node).key)) };
            next = match order {
                Ordering::Less => links.rb_left,
                Ordering::Greater => links.rb_right,
                Ordering::Equal => ptr::null_mut(),
            };
            Some((node, order))
        })
    }

    fn find(&self, key: &K) -> Option<*mut Node<K, V>> {
        let (node, order) = self.path(key).last()?;
        order.is_eq().then_some(node)
    }

    /// The value of `key`.
    pub fn get(&self, key: &K) -> Option<&V> {
        // SAFETY: The node is valid while the tree is borrowed.
        self.find(key).map(|node| unsafe { &(*node).value })
    }

    /// The same, for changing it.
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        // SAFETY: The node is valid, and the tree is borrowed mutably.
        self.find(key).map(|node| unsafe { &mut (*node).value })
    }

    /// Points at the least key that is not below `key`.
    pub fn cursor_lower_bound(&mut self, key: &K) -> Option<Cursor<'_, K, V>> {
        let (node, _) = self.path(key).filter(|(_, order)| order.is_le()).last()?;
        // SAFETY: The node is valid while the tree is borrowed.
        Some(unsafe { Cursor(&(*node).key, &(*node).value) })
    }

    /// Adds a node, and returns the key and value that it replaces.
    pub fn insert(&mut self, mut new: RBTreeNode<K, V>) -> Option<RBTreeNode<K, V>> {
        let last = self.path(&new.0.key).last();
        let root = &raw mut self.root;
        // SAFETY: The tree and its nodes are valid, and borrowed mutably. The link is the empty one
        // at which the search ended, and the tree takes over the box.
        unsafe {
            let (parent, link) = match last {
                None => (ptr::null_mut(), &raw mut (*root).rb_node),
                Some((node, Ordering::Less)) => (node, &raw mut (*node).links.rb_left),
                Some((node, Ordering::Greater)) => (node, &raw mut (*node).links.rb_right),
                Some((node, Ordering::Equal)) => {
                    mem::swap(&mut (*node).key, &mut new.0.key);
                    mem::swap(&mut (*node).value, &mut new.0.value);
                    return Some(new);
                }
            };
            bindings::runtime_rb_insert(KBox::into_raw(new.0).cast(), parent.cast(), link, root);
        }
        None
    }

    /// The same, with a node that it allocates.
    pub fn try_create_and_insert(
        &mut self,
        key: K,
        value: V,
        flags: Flags,
    ) -> Result<Option<RBTreeNode<K, V>>> {
        Ok(self.insert(RBTreeNode::new(key, value, flags)?))
    }

    /// Takes out the node of `key`.
    pub fn remove_node(&mut self, key: &K) -> Option<RBTreeNode<K, V>> {
        // SAFETY: It was found in this tree.
        self.find(key).map(|node| unsafe { self.unlink(node) })
    }

    /// Takes out the value of `key`.
    pub fn remove(&mut self, key: &K) -> Option<V> {
        let node = KBox::into_inner(self.remove_node(key)?.0);
        Some(node.value)
    }
}

impl<K, V> Default for RBTree<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, V> Drop for RBTree<K, V> {
    fn drop(&mut self) {
        while !self.is_empty() {
            // SAFETY: The root is in the tree.
            drop(unsafe { self.unlink(self.root.rb_node.cast()) });
        }
    }
}

/// A place in a tree.
pub struct Cursor<'a, K, V>(&'a K, &'a V);

impl<K, V> Cursor<'_, K, V> {
    /// Its key and value.
    pub fn current(&self) -> (&K, &V) {
        (self.0, self.1)
    }
}
