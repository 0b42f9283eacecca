"""The Tube loss and an output head for your own PyTorch networks."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tubeloss.extras import needs_extra
from tubeloss.maths.checks import (
    Floats,
    as_vectors,
    check_choice,
    check_delta,
    check_level,
    check_r,
)
from tubeloss.maths.loss import loss_from_slopes, slopes, split_point

with needs_extra("torch"):
    import torch
    from torch import Tensor, nn

__all__ = ["TubeHead", "TubeLoss"]


class TubeLoss(nn.Module):
    """The Tube loss as a PyTorch module.

    Parameters
    ----------
    confidence_level : float, default=0.9
        The coverage at which the mean gradient is zero.
    r : float, default=0.5
        Where the split point lies between the lower bound (0) and the upper (1). See
        `tubeloss.choose_r`.
    delta : float, default=0.0
        Weight of the width penalty. It lowers coverage by ``2 * delta``. A small value, such as
        0.005, draws back a bound that has drifted away from all the rows.
    reduction : {"mean", "sum", "none"}, default="mean"
        With weights, "mean" is the weighted mean.

    Notes
    -----
    For ``r != 0.5`` the value jumps at the split point. Train on it, but do not stop early on it:
    watch the width on held-out rows after `tubeloss.calibrate`.

    Examples
    --------
    >>> TubeLoss()(torch.tensor([[1.0, 5.0]]), torch.tensor([7.0]))
    tensor(1.8000)
    """

    def __init__(
        self,
        confidence_level: float = 0.9,
        r: float = 0.5,
        delta: float = 0.0,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        check_choice("reduction", reduction, ["mean", "sum", "none"])
        self.confidence_level = check_level(confidence_level)
        self.r = check_r(r)
        self.delta = check_delta(delta)
        self.reduction = reduction

    def forward(self, bounds: Tensor, y: Tensor, weight: Tensor | None = None) -> Tensor:
        """Return the loss of a batch.

        Parameters
        ----------
        bounds : Tensor of shape (..., 2)
            The lower and upper bounds, as `TubeHead` gives them.
        y : Tensor of shape (...) or (..., 1)
            The targets.
        weight : Tensor, optional
            Sample weights that broadcast to the targets.

        Returns
        -------
        loss : Tensor
            A scalar or, with ``reduction="none"``, of shape (...). It is at least float32.
        """
        if bounds.shape[-1:] != (2,):
            raise ValueError(f"bounds must have shape (..., 2); got {tuple(bounds.shape)}.")
        y = _without_last_axis(y, bounds)
        if y.shape != bounds.shape[:-1]:
            raise ValueError(f"y must have shape {tuple(bounds.shape[:-1])}; got {tuple(y.shape)}.")
        # Half precision would put rows on the wrong side of a bound.
        precision = torch.promote_types(torch.promote_types(bounds.dtype, y.dtype), torch.float32)
        y, (lower, upper) = y.to(precision), bounds.to(precision).unbind(-1)
        with torch.no_grad():
            split = split_point(lower, upper, self.r)
            gradient = slopes(y, lower, split, upper, self.confidence_level, self.delta)
        losses: Tensor = loss_from_slopes(y, lower, upper, *gradient)
        if weight is not None:
            weight = _without_last_axis(weight, bounds).expand_as(losses)
            losses = losses * weight
        if self.reduction == "none":
            return losses
        if self.reduction == "sum":
            return losses.sum()
        # A batch whose weights are all zero has no loss, and no NaN.
        return losses.mean() if weight is None else losses.sum() / weight.sum().clamp_min(1e-30)

    def extra_repr(self) -> str:
        return f"confidence_level={self.confidence_level}, r={self.r}, delta={self.delta}"


class TubeHead(nn.Module):
    """A last layer whose two outputs are a lower and an upper bound that cannot cross.

    It maps (..., in_features) to (..., 2), for `TubeLoss`.

    Parameters
    ----------
    in_features : int
        The size of the previous layer's output.

    Notes
    -----
    The interval starts narrow and grows. Each row moves only the bound on its own side of the
    split point, so in an interval that starts wide one bound may never get a gradient.

    Examples
    --------
    >>> head = TubeHead(8).scale_to([120.0, 90.0, 310.0])
    >>> head(torch.zeros(5, 8)).shape
    torch.Size([5, 2])
    """

    middle: Tensor
    reach: Tensor

    def __init__(self, in_features: int) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, 2)
        self.register_buffer("middle", torch.zeros(()))
        self.register_buffer("reach", torch.ones(()))

    def scale_to(self, y: ArrayLike | Tensor) -> Self:
        """Give bounds in the units of these targets, so that they need no standardising.

        Parameters
        ----------
        y : array-like or Tensor
            The training targets. Their median and spread are saved in the ``state_dict``.

        Returns
        -------
        self : TubeHead
        """
        values = y.detach().cpu().double().numpy() if isinstance(y, Tensor) else y
        middle, reach = middle_and_reach(*as_vectors(y=np.ravel(values)))
        self.middle.fill_(middle)
        self.reach.fill_(reach)
        return self

    def forward(self, features: Tensor) -> Tensor:
        """Map features of shape (..., in_features) to bounds of shape (..., 2)."""
        raw = self.linear(features).to(self.middle.dtype)
        return self.middle + self.reach * ordered_bounds(raw)


def middle_and_reach(y: Floats) -> tuple[float, float]:
    """Return the median, and half the distance from the 5% to the 95% quantile."""
    low, middle, high = np.quantile(y, [0.05, 0.5, 0.95])
    return float(middle), float((high - low) / 2 or y.std() or 1.0)


def ordered_bounds(raw: Tensor) -> Tensor:
    """Map any (..., 2) outputs to ``lower <= upper``. Zeros give a thin tube around zero."""
    middle, size = raw.unbind(-1)
    half = 1.5 * nn.functional.softplus(2 * size - 5)
    return torch.stack([middle - half, middle + half], dim=-1)


def _without_last_axis(values: Tensor, bounds: Tensor) -> Tensor:
    return values.squeeze(-1) if values.ndim == bounds.ndim else values
