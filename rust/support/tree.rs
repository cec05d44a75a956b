// SPDX-License-Identifier: GPL-2.0

//! Walking a tree whose lock is dropped between its entries.

use kernel::rbtree::RBTree;

/// The least key that is not below `from`. Older kernels have only a cursor that can change the tree.
pub(crate) fn least_from<K: Ord + Copy, V>(tree: &mut RBTree<K, V>, from: K) -> Option<K> {
    (tree.cursor_lower_bound(&from)).map(|cursor| *cursor.current().0)
}
