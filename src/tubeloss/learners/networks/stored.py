"""A trained network as plain arrays, so that it is the same whichever device trained it."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import torch

from tubeloss.learners.networks.heads import IntervalNetwork
from tubeloss.maths.checks import Floats


class StoredNetwork(ABC):
    state: dict[str, Floats]

    @property
    def r(self) -> float:
        return round(float(self.state["r"].mean()), 6)

    @abstractmethod
    def _untrained(self) -> IntervalNetwork: ...

    @cached_property
    def _network(self) -> IntervalNetwork:
        network = self._untrained()
        network.load_state_dict({name: torch.tensor(v) for name, v in self.state.items()})
        # In double precision a row's result does not depend on the rows that come with it.
        return network.double()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_network"}
