"""The claims that are tested on y = sin(x)/x + noise, where the true bounds are known."""

import numpy as np
from scipy import stats

from benchmarks.claims.jobs import spread, timed_fit, verdict
from benchmarks.claims.methods import PENALTIES, make
from benchmarks.protocol import measure
from tubeloss import metrics

NOISES = {"normal": stats.norm(0, 0.8), "chi-square": stats.chi2(3), "t(2)": stats.t(2)}
GRID = np.linspace(-4, 4, 400)[:, None]
SEEDS = range(5)
PAPER = "Tube (paper)"


def sinc(x):
    return np.sinc(x[:, 0] / np.pi)


def draw(n, noise, seed, outliers=0.0):
    """Outliers are moved 10 to 30 up or down."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-4, 4, (n, 1))
    y = sinc(x) + NOISES[noise].rvs(n, random_state=rng)
    return x, y + (rng.random(n) < outliers) * rng.uniform(10, 30, n) * rng.choice([-1, 1], n)


def raw_bounds(method, seed, noise="normal", rows=1000, level=0.9, outliers=0.0, **params):
    """Fit without calibration, and test on rows like the training rows."""
    model = make(method, seed, confidence_level=level, calibration="none", limits=None, **params)
    seconds = timed_fit(model, *draw(rows, noise, seed, outliers))
    x, y = draw(20_000, noise, seed + 1000, outliers)
    lower, upper = model.predict_interval(GRID).T
    true = (sinc(GRID) + NOISES[noise].ppf(q) for q in [(1 - level) / 2, (1 + level) / 2])
    return measure(model.predict_interval(x), y, level) | {
        "seconds": seconds,
        "smse": metrics.smse(lower, upper, *true),
        "roughness": float(np.abs(np.diff([lower, upper], n=2)).sum() * 100),
        "crossed": crossed_share(model),
    }


def crossed_share(model):
    """Where the two outputs swap order, before they are sorted."""
    import torch

    fitted = model.fitted_.model
    if not hasattr(getattr(fitted, "_network", None), "bounds"):
        return 0.0
    x = fitted.embedding.transform(model._features(GRID).encoded)
    with torch.no_grad():
        swapped = (fitted._network.bounds(torch.from_numpy(x)[None]).diff() < 0).double().mean()
    return float(min(swapped, 1 - swapped))


def both(rows):
    return f"{spread(rows['coverage'], 3)} at width {spread(rows['width'])}"


def convergence(lab):
    sizes = [100, 1000, 10_000]
    methods = ["kernel Tube", PAPER]
    trials = lab.run(
        raw_bounds, method=methods, rows=sizes, noise=["chi-square"], r=[0.3], seed=SEEDS
    )
    lines, holds = [], []
    for method, rows in trials.groupby("method", sort=False):
        by_size = rows.groupby("rows")["coverage"]
        lines.append(f"{method}: " + ", ".join(spread(values, 3) for _, values in by_size))
        errors = by_size.apply(lambda values: (values - 0.9).abs().mean())
        holds.append(errors.iloc[-1] < min(0.01, errors.iloc[0]))
    return (
        "Uncalibrated coverage converges to the level",
        "Proved (Lemma 1, Proposition 1)",
        ["Coverage at 90% on 100, 1,000 and 10,000 rows, r = 0.3.", *lines],
        verdict(*holds),
    )


def delta_narrows(lab):
    trials = lab.run(
        raw_bounds,
        method=["linear penalty"],
        level=[0.95],
        r=[0.5],
        delta=[0, 0.025],
        rows=[3000],
        seed=SEEDS,
    )
    plain, penalised = (rows for _, rows in trials.groupby("delta"))
    return (
        "`delta` narrows an over-covering tube and holds the level",
        "Narrower at the target coverage",
        [
            "A tube that covers 95% where 90% is wanted.",
            f"`delta=0`: {both(plain)}",
            f"`delta=0.025`: {both(penalised)}",
        ],
        verdict(
            penalised["width"].mean() < plain["width"].mean()
            and abs(penalised["coverage"].mean() - 0.9) < 0.015
        ),
    )


def delta_resists_outliers(lab):
    settings = {"level": [0.95], "r": [0.5], "delta": [0.025], "rows": [3000], "seed": SEEDS}
    trials = lab.run(raw_bounds, method=PENALTIES, outliers=[0, 0.08], **settings)
    lines, drifts = ["Coverage without and with 8% outliers."], []
    for name, (_, rows) in zip(
        ["`delta`", "quadratic"], trials.groupby("method", sort=False), strict=True
    ):
        clean, dirty = (part["coverage"].to_numpy() for _, part in rows.groupby("outliers"))
        lines.append(f"{name}: {spread(clean, 3)}, {spread(dirty, 3)}")
        drifts.append(np.abs(dirty - clean))
    return (
        "`delta` resists outliers better than a quadratic penalty",
        "Less affected",
        lines,
        verdict(clearly_below(*drifts)),
    )


def clearly_below(first, second):
    """Lower on average over the same seeds, by more than a standard error."""
    gaps = np.asarray(second) - np.asarray(first)
    return gaps.mean() > stats.sem(gaps)


def skew_and_tails(lab):
    noises = ["chi-square", "t(2)"]
    trials = lab.run(
        raw_bounds, noise=noises, method=[PAPER, "HTS"], level=[0.8], rows=[3000], seed=SEEDS
    )
    lines, holds = ["Uncalibrated, at 80%."], []
    for noise in noises:
        ours, theirs = (
            rows for _, rows in trials[trials["noise"] == noise].groupby("method", sort=False)
        )
        lines += [f"{noise}, Tube: {both(ours)}", f"{noise}, HTS: {both(theirs)}"]
        holds.append(
            abs(ours["coverage"].mean() - 0.8) < 0.025 < abs(theirs["coverage"].mean() - 0.8)
        )
    return (
        "Mean-variance intervals fail on skewed or heavy-tailed noise",
        "They fail where the tube holds",
        lines,
        verdict(*holds),
    )


def kernel_trials(lab, method, **params):
    grid = {"noise": ["normal", "chi-square"], "level": [0.6, 0.8], "seed": range(10)}
    return lab.run(raw_bounds, method=[method], rows=[500], **params, **grid)


def kernel_width(lab):
    contenders = {
        "tuned r": kernel_trials(lab, "kernel Tube"),
        "r = 0.5": kernel_trials(lab, "kernel Tube", r=[0.5]),
        "quantiles": kernel_trials(lab, "kernel quantiles"),
    }
    lines, holds = ["Width (coverage) on 500 rows."], []
    for (noise, level), index in contenders["tuned r"].groupby(["noise", "level"]).groups.items():
        parts = {name: trials.loc[index] for name, trials in contenders.items()}
        shown = (
            f"{name} {spread(p['width'])} ({p['coverage'].mean():.2f})" for name, p in parts.items()
        )
        lines.append(f"{noise}, {level:.0%}: {', '.join(shown)}")
        tuned, *others = (part["width"].mean() for part in parts.values())
        holds.append(tuned < 0.97 * min(others))
    return (
        "A kernel machine with a tuned `r` is narrower than `r = 0.5` and kernel quantiles",
        "Narrower at the same coverage",
        lines,
        verdict(*holds),
    )


def kernel_speed(lab):
    methods = ["kernel Tube", "kernel quantiles", "kernel quantiles (LP)"]
    trials = lab.run(raw_bounds, rows=[500, 3000], method=methods, noise=["chi-square"], seed=SEEDS)
    lines, holds = ["Time of two quantile fits over ours."], []
    for rows, part in trials.groupby("rows"):
        seconds = part.pivot(index="seed", columns="method", values="seconds")
        same, linear = (seconds[method] / seconds[methods[0]] for method in methods[1:])
        lines.append(
            f"{rows:,} rows: {spread(same, 1)} with our solver, "
            f"{spread(linear, 1)} as linear programs"
        )
        holds.append(min(same.mean(), linear.mean()) > 1)
    return (
        "The kernel machine trains faster than kernel quantiles",
        "Faster",
        lines,
        verdict(*holds),
    )


def against_qd(lab):
    ours = lab.run(raw_bounds, method=[PAPER], r=[0.5], seed=range(10))
    theirs = lab.run(raw_bounds, method=["QD"], seed=range(10))
    lines = [
        f"{name}: {both(rows)}, SMSE {spread(rows['smse'], 3)}, "
        f"roughness {spread(rows['roughness'], 1)}"
        for name, rows in [("Tube", ours), ("QD", theirs)]
    ]
    holds = (clearly_below(ours[key], theirs[key]) for key in ["width", "smse", "roughness"])
    return "The network beats QD", "Smoother, narrower, lower SMSE", lines, verdict(*holds)


def against_rqr(lab):
    ours = lab.run(raw_bounds, method=[PAPER], r=[0.5], outliers=[0.05], seed=range(10))
    theirs = lab.run(raw_bounds, method=["RQR"], outliers=[0.05], seed=range(10))
    lines = [
        f"{name}: {both(rows)}, crossed in {(rows['crossed'] > 0).sum()} of {len(rows)} runs"
        for name, rows in [("Tube", ours), ("RQR", theirs)]
    ]
    return (
        "With outliers, Tube bounds hold and RQR's do not",
        "RQR's bounds cross and lose coverage",
        ["With 5% outliers, at 90%.", *lines],
        verdict(
            abs(ours["coverage"].mean() - 0.9) < 0.025,
            theirs["crossed"].any(),
            theirs["coverage"].mean() < 0.875,
        ),
    )


CLAIMS = [
    convergence,
    delta_narrows,
    delta_resists_outliers,
    skew_and_tails,
    kernel_width,
    kernel_speed,
    against_qd,
    against_rqr,
]
