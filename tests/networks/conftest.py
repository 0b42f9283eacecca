from functools import partial

import pytest

from tubeloss import NeuralTubeRegressor


@pytest.fixture
def make():
    return partial(NeuralTubeRegressor, max_steps=450, random_state=0)
