"""The call into Chronos-2, which can run in a process of its own."""

import os
from functools import cache
from typing import Any

import numpy as np

MODEL = "amazon/chronos-2"
# The quantiles that the model was trained on.
SHARES = [0.01, *(step / 20 for step in range(1, 20)), 0.99]


def chronos_quantiles(inputs: list[dict[str, Any]], h: int, threads: int) -> Any:
    """Return (inputs, h, shares)."""
    from tubeloss.learners.networks.trainer import plain_torch

    with plain_torch(threads):
        quantiles, _ = _pipeline().predict_quantiles(inputs, h, SHARES, batch_size=64)
    return np.array([each[0].numpy() for each in quantiles], float)


@cache
def _pipeline() -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from chronos import BaseChronosPipeline
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()  # type: ignore[no-untyped-call,unused-ignore]
    return BaseChronosPipeline.from_pretrained(MODEL, device_map="cpu")
