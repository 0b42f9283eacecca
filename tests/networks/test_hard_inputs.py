"""The tables' hard inputs, with this folder's `make`."""

from tests.test_hard_inputs import *  # noqa: F403
