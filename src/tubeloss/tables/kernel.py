"""The paper's kernel machine."""

from copy import copy
from typing import Any

import numpy as np

from tubeloss.data.folds import Folds, few_of_each
from tubeloss.data.rows import Rows
from tubeloss.data.sample import Sample
from tubeloss.learners.base import Learned, LossSettings
from tubeloss.learners.kernel.features import KERNEL_LEVELS, KERNELS, Kernel, choose_kernel
from tubeloss.learners.kernel.machine import KernelMachine
from tubeloss.learners.target_encoding import fit_target_encoding, with_encoding
from tubeloss.maths.checks import Ints, check_choice, check_count, check_positive
from tubeloss.tables.base import BaseTubeRegressor
from tubeloss.threads import Workers

_EXACT_ROWS = 1000
_NYSTROM_LANDMARKS, _QUICK_LANDMARKS = 500, 150


class KernelTubeRegressor(BaseTubeRegressor):
    """Prediction intervals for a table from the paper's kernel machine.

    Both bounds are kernel expansions, fitted on the Tube loss's gradient. It has the methods and
    fitted attributes of `TubeRegressor`, which is narrower on tables with many weak features.

    They start from kernel ridge fits of the target and of the size of its errors. Unlike in the
    paper, the penalty pulls them toward that start and not toward zero. They are kept at least a
    tenth of the usual width apart. A fit needs about 2 kB a row.

    Parameters
    ----------
    kernel : {"rbf", "linear", "poly"}, default="rbf"
        The kernel.
    degree : int, default=3
        The degree of the polynomial kernel.
    bandwidth : float or "auto", default="auto"
        The kernel's length scale, on standardised features. For "rbf", "auto" picks it by
        marginal likelihood.
    regularization : float or "auto", default="auto"
        How strongly the bounds are held to their starting point, a kernel ridge fit. "auto"
        picks among 1, 10, 100 and infinity on held-out rows.
    n_landmarks : int or "auto", default="auto"
        The rows in the expansion. "auto" is every row up to 1,000, which is exact, and 500 beyond
        (the Nystrom method), so that memory grows in step with the rows.
    confidence_level, r, delta, calibration, limits, n_jobs, random_state
        As in `TubeRegressor`.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(-4, 4, 300)[:, None]
    >>> y = np.sinc(x[:, 0] / np.pi) + np.random.default_rng(0).chisquare(3, 300)
    >>> KernelTubeRegressor(random_state=0).fit(x, y).r_ < 0.3
    True
    """

    _kind = "kernel"

    def __init__(
        self,
        confidence_level: float = 0.9,
        *,
        kernel: str = "rbf",
        degree: int = 3,
        bandwidth: float | str = "auto",
        regularization: float | str = "auto",
        n_landmarks: int | str = "auto",
        r: float | str = "auto",
        delta: float | str = 0.0,
        calibration: str = "auto",
        limits: Any = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.confidence_level = confidence_level
        self.kernel = kernel
        self.degree = degree
        self.bandwidth = bandwidth
        self.regularization = regularization
        self.n_landmarks = n_landmarks
        self.r = r
        self.delta = delta
        self.calibration = calibration
        self.limits = limits
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _learn(
        self, sample: Sample, settings: LossSettings, rng: np.random.Generator, workers: Workers
    ) -> Learned:
        penalty = None
        if self.regularization != "auto":
            penalty = check_positive("regularization", self.regularization)
        folds = Folds.at_random(sample.fold_groups, rng)
        encoding, rows = fit_target_encoding(
            sample.rows, folds, sample.fold_groups, rng, KERNEL_LEVELS
        )
        # The likelihood would mistake a group's shared noise for signal, so it gets few of each.
        independent = rows.ordinary(few_of_each(sample.fold_groups))
        kernel = self._choose_kernel(rows, independent, rng)
        machine = KernelMachine(settings, penalty)
        return with_encoding(encoding, machine.fit(rows, independent, folds, kernel, workers))

    def _quicker(self) -> BaseTubeRegressor:
        return copy(self).set_params(n_landmarks=_QUICK_LANDMARKS)

    def _choose_kernel(self, rows: Rows, independent: Ints, rng: np.random.Generator) -> Kernel:
        check_choice("kernel", self.kernel, KERNELS)
        landmarks = _EXACT_ROWS if len(rows) <= _EXACT_ROWS else _NYSTROM_LANDMARKS
        if self.n_landmarks != "auto":
            landmarks = check_count("n_landmarks", self.n_landmarks)
        bandwidth = (
            None if self.bandwidth == "auto" else check_positive("bandwidth", self.bandwidth)
        )
        degree = check_count("degree", self.degree)
        return choose_kernel(rows, independent, self.kernel, degree, bandwidth, landmarks, rng)
