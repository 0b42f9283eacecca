"""The two-part model and the distribution's shape must agree on which value is the point mass."""

import numpy as np
import pytest

from tubeloss.data.rows import Rows
from tubeloss.data.target_values import TargetValues
from tubeloss.learners.distribution.model import Distribution
from tubeloss.learners.distribution.shape import fit_shape
from tubeloss.learners.distribution.tails import Tails
from tubeloss.learners.distribution.two_part import Mixture
from tubeloss.maths.loss import Tube
from tubeloss.threads import Workers


@pytest.mark.parametrize("share_high", [0.48, 0.52])
def test_chances_are_not_reversed_where_held_out_rows_have_another_commonest_value(share_high):
    n, low, high = 2000, 0.3, 1.0
    rng, index = np.random.default_rng(0), np.arange(n)
    chance = np.linspace(0.02, 0.98, n)
    y = np.where(np.argsort(np.argsort(rng.random(n) - chance)) < share_high * n, high, low)
    # In standard units the mass is the low value, and any other lies 1 above it.
    mixture = Mixture(-1 / 7, chance, np.ones(n), np.ones(3), 1.0)
    model = Distribution(Tails(0.9, 1e-3), is_mixture=True)
    bands = model.uncorrected(Tube(*np.zeros((4, n))), mixture).moved(0.7, 0.4).take(index)

    every, X = np.ones(n, bool), rng.normal(size=(n, 1)).astype(np.float32)
    rows = Rows(X, y, np.ones(n), np.zeros(1, bool), ~every, ~every)
    values = TargetValues.find(y, (0, 1))
    shape, distributions = fit_shape(rows, bands, every, index, values, 0, Workers())
    assert shape.mass == low
    median = values.nearest(distributions.value_at(np.zeros(1)))[:, 0]
    assert median[chance < 0.49] == pytest.approx(low)
    assert median[chance > 0.51] == pytest.approx(high)
