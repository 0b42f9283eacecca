"""Network bodies. All members of an ensemble are one module, with the member as first axis."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class BatchedMLP(nn.Module):
    """From (members, rows, inputs) to (members, rows, outputs), one batched product a layer."""

    def __init__(self, members: int, sizes: Sequence[int], generator: torch.Generator) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for layer, (inputs, outputs) in enumerate(pairwise(sizes), start=2):
            # The last layer starts near zero, which is where the heads put their starting tube.
            reach = (0.01 if layer == len(sizes) else 1.0) / inputs**0.5
            for parameters, rows in [(self.weights, inputs), (self.biases, 1)]:
                values = torch.empty(members, rows, outputs)
                parameters.append(values.uniform_(-reach, reach, generator=generator))

    def forward(self, x: Tensor) -> Tensor:
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = torch.baddbmm(bias, nn.functional.silu(x) if layer else x, weight)
        return x
