"""The claims that are tested on real tables, with every method calibrated alike."""

import itertools

import pandas as pd

from benchmarks.claims.jobs import spread, timed_fit, verdict
from benchmarks.claims.methods import make
from benchmarks.pages import geometric_mean
from benchmarks.protocol import measure, splits

TWELVE = "boston concrete cpu_act energy kin8nm miami naval power protein sulfur wine yacht".split()  # noqa: SIM905
RIVALS = ["QRNN", "SQR", "RQR", "QD"]
PLAIN = ["Tube (paper, delta)", "Tube (paper)"]
OURS = ["Tube", *PLAIN]
METHODS = [*OURS, *RIVALS, "two heads", "HTS", "MDN", "QRGB"]
# Coverage and width of TCR, then of CQR, from the outputs saved in ltpritamanand/Tube_loss.
AUTHORS = {
    "concrete": (0.91, 19.89, 0.90, 17.11),
    "bike": (0.90, 171.77, 0.90, 192.51),
    "boston": (0.92, 13.12, 0.89, 9.38),
    "yacht": (0.90, 2.47, 0.86, 2.37),
}
AS_NARROW = 1.02


def on_table(method, table, seed, folder):
    X = pd.read_csv(folder / f"{table}.csv")
    y = X.pop("target").to_numpy(float)
    _, X, y, X_test, y_test = next(itertools.islice(splits(X, y, seeds=seed + 1), seed, None))
    model = make(method, seed, calibration="split")
    seconds = timed_fit(model, X, y)
    return measure(model.predict_interval(X_test), y_test) | {"seconds": seconds}


def table_trials(lab, methods=METHODS, tables=TWELVE, seeds=3):
    return lab.run(
        on_table, method=methods, table=tables, seed=range(seeds), folder=[lab.data / "tabular"]
    )


def wins(widths, method):
    """Count, for each naive, the tables where `method` is narrower or within 2%."""
    return widths[RIVALS].mul(AS_NARROW).ge(widths[method], axis=0)


def twelve_tables(lab):
    trials = table_trials(lab)
    widths = trials.pivot_table(index="table", columns="method", values="width")
    by_seed = trials.pivot_table(index=["seed", "table"], columns="method", values="width")
    lines = ["Tables where it is narrower or within 2%."]
    for method in reversed(OURS):
        won, seeds = wins(widths, method), wins(by_seed, method).all(axis=1).groupby("seed").sum()
        each = ", ".join(f"{naive} {count}" for naive, count in won.sum().items())
        lines.append(
            f"{method}: {each}; all four at once {won.all(axis=1).sum()} "
            f"(single seeds: {spread(seeds, 1)})"
        )
    return (
        "The network matches or beats RQR, QRNN, SQR and QD on 12 tables",
        "On 9 of 12",
        lines,
        verdict(any(wins(widths, method).all(axis=1).sum() >= 9 for method in PLAIN)),
    )


def conformal_trials(lab):
    return table_trials(lab, [*OURS, "QRNN", "two heads"], list(AUTHORS), seeds=10)


def tcr_against_cqr(lab):
    totals = conformal_trials(lab).pivot(
        index=["seed", "table"], columns="method", values=["coverage", "width", "seconds"]
    )
    lines, ratios = ["Over CQR on two networks, on four tables."], {}
    for method in [*reversed(OURS), "two heads"]:
        width, time = ratios[method] = [
            (totals[key][method] / totals[key]["QRNN"]).groupby("seed").agg(geometric_mean)
            for key in ("width", "seconds")
        ]
        covered = totals["coverage"][method].mean()
        lines.append(
            f"{method}: width {spread(width)}, time {spread(time)}, coverage {covered:.3f}"
        )
    width, time = min((ratios[method] for method in PLAIN), key=lambda pair: pair[0].mean())
    return (
        "TCR matches CQR's coverage and width in far less time",
        "Like widths; one network for two",
        lines,
        verdict(width.mean() < 1.1, time.mean() < 0.75),
    )


def twelve_table_summary(lab):
    trials = table_trials(lab)
    means = trials.pivot_table(
        index="table", columns="method", values=["coverage", "width", "score", "seconds"]
    )
    ratios = {key: means[key].div(means[key]["Tube"], axis=0) for key in ("width", "score")}
    summary = ratios["width"].map("{:.2f}".format)
    summary.loc["**Width**, geometric mean"] = (
        ratios["width"].apply(geometric_mean).map("{:.2f}".format)
    )
    summary.loc["**Interval score**, likewise"] = (
        ratios["score"].apply(geometric_mean).map("{:.2f}".format)
    )
    summary.loc["**Coverage**"] = means["coverage"].mean().map("{:.3f}".format)
    seconds = means["seconds"].sum()
    summary.loc["**Time** over QRNN's"] = (seconds / seconds["QRNN"]).map("{:.2f}".format)
    return summary[METHODS].rename_axis(index=None, columns=None)


def beside_the_authors(lab):
    groups = conformal_trials(lab).groupby(["table", "method"])

    def ours(table, method):
        rows = groups.get_group((table, method))
        return f"{spread(rows['width'])} ({rows['coverage'].mean():.2f})"

    return pd.DataFrame(
        {
            table: {
                "Authors' TCR": f"{width} ({covered:.2f})",
                "Authors' CQR": f"{cqr_width} ({cqr_covered:.2f})",
                **{method: ours(table, method) for method in OURS},
                "CQR": ours(table, "QRNN"),
            }
            for table, (covered, width, cqr_covered, cqr_width) in AUTHORS.items()
        }
    ).T


CLAIMS = [twelve_tables, tcr_against_cqr]
