import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tubeloss.data.codes import cluster_codes, named_groups, pair_codes


@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(-3, 3)), min_size=1, max_size=20))
def test_pairs_are_numbered_in_order(pairs):
    distinct = sorted(set(pairs))
    assert pair_codes(*np.transpose(pairs), sort=True).tolist() == [*map(distinct.index, pairs)]


def test_each_blank_is_a_cluster_but_all_blanks_are_one_group():
    assert cluster_codes(np.array([7, np.nan, 2, 7, np.nan]), sort=True).tolist() == [1, 2, 0, 1, 3]
    groups = named_groups(np.array([-1, 2, 0, -1]), ["a", "b", "a"])
    assert list(groups) == ["(missing)", "a", "a", "(missing)"]
