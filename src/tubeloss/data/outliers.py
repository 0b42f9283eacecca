"""Targets that lie far from all others, for no reason that the features give."""

import numpy as np

from tubeloss.maths.checks import Floats, Mask

_OUTLIER_SHARE = 0.05
_OUTLIER_GAP = 10
_TREE_ROWS = 20_000
_LABELS_TRIED = 5
# Features explain the far targets of a region in which at least this share of the rows have one.
_EXPLAINED = 0.25


def find_outliers(X: Floats, y: Floats, categorical: Mask) -> Mask:
    """Mark the few targets over 10 times as far out as any other, unless features explain them."""
    distance = np.abs(y - np.median(y))
    ranked = np.sort(distance[distance > 0])
    tail = ranked[-int(_OUTLIER_SHARE * len(ranked)) - 2 :]
    gaps = np.flatnonzero(tail[1:] > _OUTLIER_GAP * tail[:-1])
    is_far = distance > (tail[gaps[0]] if len(gaps) else np.inf)
    return is_far & ~_is_explained(X, is_far, categorical) if is_far.sum() >= 4 else is_far


def typing_errors(y: Floats, is_outlier: Mask) -> Mask:
    """Return the outliers if they are very few or very far. Otherwise they belong in the mean."""
    count, distance = np.count_nonzero(is_outlier), np.abs(y - np.median(y))
    if count <= max(5, np.sqrt(len(y)) / 3):
        return is_outlier
    return is_outlier & (distance > _OUTLIER_GAP**2 * distance[~is_outlier].max(initial=0))


def _is_explained(X: Floats, is_far: Mask, categorical: Mask) -> Mask:
    # Late, as few tables get here and every command would wait for them.
    from sklearn.model_selection import cross_val_predict
    from sklearn.tree import DecisionTreeClassifier

    rows = np.union1d(np.flatnonzero(is_far), np.arange(0, len(X), 1 + len(X) // _TREE_ROWS))
    X, far = X[rows], is_far[rows]
    labels = [
        X[:, column] == code
        for column in np.flatnonzero(categorical)
        for code in np.argsort(-np.bincount(np.nan_to_num(X[far, column]).astype(int)))[
            :_LABELS_TRIED
        ]
    ]
    X, explained = np.column_stack([X, *labels]).clip(-1e6, 1e6), np.zeros(len(is_far), bool)
    tree = DecisionTreeClassifier(max_depth=4, min_samples_leaf=3, random_state=0)
    chance = cross_val_predict(tree, X, far, cv=4, method="predict_proba")[:, 1]
    if np.mean(chance[far] >= _EXPLAINED) >= 0.5:
        explained[rows] = tree.fit(X, far).predict_proba(X)[:, 1] >= _EXPLAINED
    return explained
