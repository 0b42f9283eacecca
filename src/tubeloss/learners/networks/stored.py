"""A trained network as plain arrays, so that it is the same whichever device trained it."""

from abc import ABC, abstractmethod

import torch

from tubeloss.caching import cached_property
from tubeloss.learners.networks.heads import IntervalNetwork
from tubeloss.maths.checks import Floats
from tubeloss.storage.records import require


class StoredNetwork(ABC):
    state: dict[str, Floats]

    @property
    def r(self) -> float:
        return round(float(self.state["r"].mean()), 6)

    @abstractmethod
    def _untrained(self) -> IntervalNetwork: ...

    def _check_size(self, weights: int) -> None:
        """Refuse to build a larger network than the stored weights could fill."""
        require(weights <= sum(values.size for values in self.state.values()), "a network's size")

    @cached_property
    def _network(self) -> IntervalNetwork:
        network = self._untrained()
        network.load_state_dict({name: torch.tensor(v) for name, v in self.state.items()})
        # In double precision a row's result does not depend on the rows that come with it.
        return network.double()
