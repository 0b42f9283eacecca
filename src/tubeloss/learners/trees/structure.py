"""Trees as checked arrays.

LightGBM trusts its model text, and a crafted one can crash or hang it. So a model file's text is
parsed and checked here, and LightGBM only ever gets text that is written anew from these arrays.
"""

from collections import defaultdict
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import require

IS_CATEGORY, NAN_GOES_LEFT, KNOWS_NAN = 1, 2, 8


class Trees(NamedTuple):
    """``leaves`` has an entry for each tree, ``leaf_value`` for each leaf, the rest for each split.

    A child is a later split of its tree, or leaf j written as ~j. A split on a category has
    ``word_count`` of the ``words``, whose bits are the codes that go left.
    """

    leaves: Ints
    leaf_value: Floats
    split_feature: Ints
    threshold: Floats
    decision_type: Ints
    left_child: Ints
    right_child: Ints
    word_count: Ints
    words: Ints

    @classmethod
    def parse(cls, text: str) -> "Trees":
        lines = defaultdict(list)
        for key, _, values in (line.partition("=") for line in text.splitlines()):
            lines[key].append(values)

        def numbers(key: str) -> Any:
            kind = float if key in ("leaf_value", "threshold") else int
            return np.array(list(map(kind, " ".join(lines[key]).split())), kind)

        arrays = {key: numbers(key) for key in cls._fields[1:-2]}
        # Each tree counts its words from 0, and its splits on categories come in that order.
        steps, word_count = np.diff(numbers("cat_boundaries")), np.zeros_like(arrays["left_child"])
        word_count[arrays["decision_type"] & IS_CATEGORY > 0] = steps[steps > 0]
        trees = cls(
            numbers("num_leaves"), **arrays, word_count=word_count, words=numbers("cat_threshold")
        )
        trees._check()
        return trees

    def _check(self) -> None:
        splits = self.leaves - 1
        require(
            splits.min() >= 0 and sum(self.leaves.tolist()) == len(self.leaf_value), "a tree's size"
        )
        require(all(len(part) == splits.sum() for part in self[2:-1]), "a tree's size")
        require(sum(self.word_count.tolist()) == len(self.words), "a split on a category")
        require((self.words >> 32 == 0).all() and (self.split_feature >> 20 == 0).all(), "a split")
        require(np.isin(self.decision_type, [0, 1, 2, 3, 8, 9, 10, 11]).all(), "a kind of split")
        require(np.isfinite(self.leaf_value).all() and not np.isnan(self.threshold).any(), "a tree")
        # Every node but the root is the child of exactly one earlier split, so no walk can loop.
        tree = np.repeat(np.arange(len(splits)), splits)
        first = (np.cumsum(splits) - splits)[tree]
        children = np.array([self.left_child, self.right_child])
        is_later = (children > np.arange(len(tree)) - first) & (children < splits[tree])
        is_leaf = (children < 0) & (~children <= splits[tree])
        nodes = 2 * first + np.where(is_leaf, splits[tree] - 1 + ~children, children - 1)
        require(
            (is_later | is_leaf).all() and len(np.unique(nodes)) == nodes.size, "a tree's branching"
        )

    def text(self, n_features: int, outputs: int) -> str:
        """Return the trees in LightGBM's format."""
        require(self.split_feature.max(initial=0) < n_features, "a tree's feature")
        lines = [
            f"tree\nversion=v4\nnum_class={outputs}\nnum_tree_per_iteration={outputs}\nlabel_index=0",
            f"max_feature_idx={n_features - 1}",
            "feature_names=" + " ".join(f"x{i}" for i in range(n_features)),
            "feature_infos=" + " ".join(["none"] * n_features),
        ]
        edges = np.r_[0, np.cumsum(self.leaves - 1)]
        word_edges = np.r_[0, np.cumsum(self.word_count)]
        for i, (start, end) in enumerate(pairwise(edges)):
            tree = {key: getattr(self, key)[start:end] for key in self._fields[2:-2]}
            on_category = tree["decision_type"] & IS_CATEGORY > 0
            tree["threshold"] = np.where(on_category, np.cumsum(on_category) - 1, tree["threshold"])
            tree["leaf_value"] = self.leaf_value[start + i : end + i + 1]
            tree["cat_boundaries"] = np.r_[0, np.cumsum(self.word_count[start:end][on_category])]
            tree["cat_threshold"] = self.words[word_edges[start] : word_edges[end]]
            lines.append(f"\nTree={i}\nnum_leaves={self.leaves[i]}\nnum_cat={on_category.sum()}")
            lines += [
                f"{key}={' '.join(map(str, values.tolist()))}" for key, values in tree.items()
            ]
        return "\n".join([*lines, "\n\nend of trees\n"])
