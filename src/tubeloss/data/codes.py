"""Integer codes for the groups that rows fall into."""

import numpy as np
import pandas as pd

from tubeloss.maths.checks import Floats, Ints

MISSING = "(missing)"


def cluster_codes(keys: Floats | Ints, sort: bool = False) -> Ints:
    """Number the distinct keys from 0. Each NaN gets a number of its own, after the others."""
    codes, distinct = pd.factorize(keys, sort=sort)
    return np.where(codes < 0, len(distinct) + np.cumsum(codes < 0) - 1, codes)


def pair_codes(first: Ints, second: Ints, sort: bool = False) -> Ints:
    """Number from 0 the pairs of codes that occur."""
    return pd.factorize(first.astype(np.int64) * (int(np.ptp(second)) + 1) + second, sort=sort)[0]


def named_groups(codes: Ints, names: list[str]) -> pd.Categorical:
    """Give each row the name at its code, or `MISSING` for -1. Equal names are one group."""
    merged, distinct = pd.factorize(np.array([*names, MISSING], object))
    return pd.Categorical.from_codes(merged[codes], distinct)
