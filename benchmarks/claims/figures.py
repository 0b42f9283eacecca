"""The figures of the page on the paper's claims."""

import matplotlib.pyplot as plt

from benchmarks.claims.methods import make
from benchmarks.claims.synthetic import GRID, PAPER, draw
from benchmarks.pages import FIGURES
from benchmarks.protocol import measure


def draw_tubes(name, panels, noise, y_range, outliers=0.0):
    (x, y), (x_test, y_test) = draw(2000, noise, 0, outliers), draw(20_000, noise, 1, outliers)
    figure, axes = plt.subplots(
        1, len(panels), figsize=(10, 3.1), sharey=True, layout="constrained"
    )
    for ax, (title, (method, params)) in zip(axes, panels.items(), strict=True):
        model = make(method, 0, calibration="none", limits=None, **params).fit(x, y)
        result = measure(model.predict_interval(x_test), y_test)
        ax.scatter(x, y, s=3, color="0.45", linewidths=0)
        ax.fill_between(GRID[:, 0], *model.predict_interval(GRID).T, alpha=0.2, linewidth=0)
        ax.plot(GRID, model.predict_interval(GRID), color="C0")
        summary = f"covers {result['coverage']:.1%}, width {result['width']:.2f}"
        ax.set(title=f"{title}\n{summary}", xlabel="x", ylim=y_range)
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].set_ylabel("y")
    FIGURES.mkdir(exist_ok=True)
    figure.savefig(FIGURES / f"{name}.png", dpi=90)
    plt.close(figure)


def draw_figures():
    shifts = {f"r = {r}": ("kernel Tube", {"r": r}) for r in (0.5, 0.3, 0.1)}
    draw_tubes("shift", shifts, "chi-square", (-1, 15))
    penalties = {f"delta = {d}": ("kernel Tube", {"r": 0.5, "delta": d}) for d in (0, 0.05, 0.15)}
    draw_tubes("delta", penalties, "normal", (-3, 4))
    naive_forecasts = {
        "Tube": (PAPER, {"r": 0.5}),
        "RQR": ("RQR", {}),
        "HTS (mean-variance)": ("HTS", {}),
    }
    draw_tubes("outliers", naive_forecasts, "normal", (-31, 31), outliers=0.05)
