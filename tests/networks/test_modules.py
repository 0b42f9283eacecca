import doctest

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tubeloss.torch
from tests.helpers import run_examples
from tubeloss import tube_gradient, tube_loss
from tubeloss.torch import TubeHead, TubeLoss


def batch(seed, shape=(4, 5)):
    rng = np.random.default_rng(seed)
    return torch.tensor(rng.normal(1, 2, (*shape, 2)), requires_grad=True), torch.tensor(
        rng.normal(size=shape)
    )


@given(
    st.integers(0, 999),
    st.floats(0.05, 0.95),
    st.sampled_from([0, 0.03]),
    st.sampled_from([(), (7,), (2, 3, 4)]),
)
def test_loss_and_autograd_match_numpy(seed, r, delta, shape):
    bounds, y = batch(seed, shape)
    arguments = (y.numpy(), *np.moveaxis(bounds.detach().numpy(), -1, 0), 0.8, r, delta)
    losses = TubeLoss(0.8, r, delta, reduction="none")(bounds, y)
    losses.sum().backward()
    assert losses.detach().numpy() == pytest.approx(tube_loss(*arguments), abs=1e-12)
    assert bounds.grad.numpy() == pytest.approx(np.stack(tube_gradient(*arguments), -1), abs=1e-12)
    assert torch.equal(tube_loss(y, *bounds.unbind(-1), 0.8, r, delta), losses)


def test_reductions_and_weights():
    (bounds, y), weight = batch(0), torch.arange(5.0)
    losses = TubeLoss(reduction="none")(bounds, y)
    assert torch.allclose(TubeLoss()(bounds, y[..., None]), losses.mean())
    assert torch.allclose(TubeLoss(reduction="sum")(bounds, y, weight), (losses * weight).sum())
    assert torch.allclose(TubeLoss()(bounds, y, weight), (losses * weight).sum() / 40)
    assert TubeLoss()(bounds, y, 0 * weight) == 0


def test_wrong_shapes_and_settings():
    bounds, y = batch(0)
    with pytest.raises(ValueError, match=r"y must have shape \(4, 5\)"):
        TubeLoss()(bounds, y[0])
    with pytest.raises(ValueError, match=r"\(\.\.\., 2\)"):
        TubeLoss()(y, y)
    with pytest.raises(ValueError, match="fraction"):
        TubeLoss(90)


def test_autocast_keeps_bounds_in_order_and_the_loss_precise():
    torch.manual_seed(0)
    y = 1000 + torch.randn(500)
    head = TubeHead(3).scale_to(y)
    with torch.autocast("cpu", torch.bfloat16):
        bounds = head(torch.randn(500, 3) * torch.logspace(-3, 6, 500)[:, None])
        loss = TubeLoss()(bounds, y)
    loss.backward()
    assert (bounds[:, 0] <= bounds[:, 1]).all()
    assert loss.dtype == bounds.dtype == torch.float32
    assert head.linear.weight.grad.isfinite().all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_compiles_as_one_graph():
    head, loss = TubeHead(3), TubeLoss(r=0.3, delta=0.01)

    def step(x, y):
        return loss(head(x), y, y.abs())

    x, y = torch.randn(8, 3), torch.randn(8)
    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    gradients = [torch.autograd.grad(f(x, y), head.linear.weight)[0] for f in (step, compiled)]
    assert torch.allclose(*gradients)


def test_examples():
    assert doctest.testmod(tubeloss.torch) == (0, 3)
    names = run_examples("docs/networks.md")
    lower, upper = names["intervals"].T
    assert tubeloss.metrics.coverage(names["y"][5000:], lower, upper) == pytest.approx(
        0.9, abs=0.03
    )
    assert tubeloss.metrics.mean_width(lower, upper) < 7
