"""Time every interface beside its peers, and write the tables in docs/benchmarks/speed.md."""

import argparse
import json
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.pages import fill, machine, markdown
from benchmarks.processes import run_job, run_python

PAGE = "speed.md"
# The input, its sizes, and the methods that are timed on it.
PYTHON_CASES = {
    "tables": [
        ("orders", [10_000], ["default", "fast", "kernel", "neural", "MAPIE", "quantile-forest"]),
        ("orders", [100_000], ["default", "fast", "kernel", "neural", "MAPIE"]),
        ("orders", [1_000_000], ["default", "fast", "MAPIE"]),
        ("numbers", [1_000_000], ["default", "MAPIE"]),
    ],
    "shapes": [
        ("wide", [10_000, 100_000], ["default", "fast", "MAPIE"]),
        ("catalogue", [100_000, 1_000_000], ["default", "fast", "MAPIE"]),
    ],
    "others": [
        ("pairs", [1000, 10_000], ["text pair", "encoder + MAPIE"]),
        ("shops", [100, 1000], ["forecaster", "LSTM forecaster", "mlforecast"]),
    ],
}
# The input, its sizes, the options of `fit` or `forecast`, and the peer.
COMMAND_CASES = [
    ("orders", [10_000, 100_000, 1_000_000], "", "MAPIE"),
    ("orders", [10_000, 100_000], "--model kernel", "MAPIE"),
    ("orders", [10_000, 100_000], "--model neural", "MAPIE"),
    ("pairs", [1000, 10_000], "--text-pair a b", "encoder + MAPIE"),
    ("shops", [100, 1000], "", "mlforecast"),
]
FORECAST = "forecast train.csv --time ds --target y --horizon 14 --level 0.9 -o out.csv"


def digits(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}" if value < 10 else f"{value:.0f}"


def python_rows(cases):
    for source, sizes, methods in cases:
        for size in sizes:
            for method in methods:
                figures = run_job("benchmarks.speed.python_job", method, source, size)
                yield {
                    "Input": f"{source} {size:,}",
                    "Method": method,
                    "Coverage": f"{figures['coverage']:.3f}",
                    "Width": f"{figures['width']:.2f}",
                    "Fit, s": digits(figures["fit"]),
                    "Batch, µs a row": digits(figures["batch"] * 1e6),
                    "One row, ms": digits(figures["one"] * 1e3) if "one" in figures else "",
                    "Load, ms": digits(figures["load"] * 1e3),
                    "File, MB": digits(figures["bytes"] / 1e6),
                    "Peak MiB": digits(figures["peak"]),
                }


def commands_of(source, options, peer):
    """Return each command's name, our arguments, and those of the peer's script if it has one."""
    if source == "shops":
        report = f"{FORECAST} --report out.html"
        return [
            ("forecast", FORECAST, ["forecast", peer]),
            ("forecast --total", f"{FORECAST} --total", None),
            ("forecast --report", report, None),
            ("forecast --save", f"{FORECAST} --save f.tube", None),
            ("predict", "predict f.tube -o out.csv", None),
            ("update, whole export", "update f.tube train.csv -o fresh.tube", None),
        ]
    commands = [
        (f"fit {options}", f"fit train.csv --target y -o m.tube {options}", ["fit", peer]),
        ("predict", "predict m.tube new.csv -o out.csv", ["predict", "new.csv"]),
        ("evaluate", "evaluate m.tube new.csv", ["evaluate"]),
    ]
    same_for_every_model = [
        (
            "predict, Parquet",
            "predict m.tube new.parquet -o out.parquet",
            ["predict", "new.parquet"],
        ),
        ("evaluate --report", "evaluate m.tube new.csv --report out.html", None),
        ("predict --above", "predict m.tube new.csv --above 30 -o out.csv", None),
        ("predict --total", "predict m.tube new.csv --total --by region", None),
        ("update", "update m.tube new.csv -o fresh.tube", None),
        ("calibrate", "calibrate m.tube new.csv -o fresh.tube", None),
        ("info", "info m.tube", None),
    ]
    return commands if options else commands + same_for_every_model


def command_rows():
    for source, sizes, options, peer in COMMAND_CASES:
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:

                def script(*arguments, folder=folder):
                    return run_python("-m", "benchmarks.speed.scripts", *arguments, cwd=folder)

                script("write_inputs", source, size)
                for name, ours, theirs in commands_of(source, options, peer):
                    _, seconds, peak = run_python("-m", "tubeloss", *ours.split(), cwd=folder)
                    peers = map(digits, script(*theirs)[1:]) if theirs else ["", ""]
                    yield [
                        f"{source} {size:,}",
                        name.strip(),
                        digits(seconds),
                        digits(peak),
                        *peers,
                    ]
                if size == 1_000_000:
                    ours, theirs = map(digits, json.loads(script("time_reading")[0]))
                    yield [f"{source} {size:,}", "reading the CSV alone", ours, "", theirs, ""]


def main():
    # The last two run in this process, and a child's peak memory counts what its parent held.
    sections = [*PYTHON_CASES, "commands", "real", "questions"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds tabular/ and everyday/")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    arguments = parser.parse_args()
    for section in sorted(arguments.only, key=sections.index):
        if section == "commands":
            columns = ["Input", "Command", "Seconds", "Peak MiB", "Peer's seconds", "Peer's MiB"]
            table = pd.DataFrame(command_rows(), columns=columns)
        elif section in PYTHON_CASES:
            table = pd.DataFrame(python_rows(PYTHON_CASES[section]))
        else:
            from benchmarks.speed.real import question_rows, table_rows

            table = pd.DataFrame(
                table_rows(arguments.data) if section == "real" else question_rows()
            )
        table["Input"] = table["Input"].mask(table["Input"] == table["Input"].shift(), "")
        fill(PAGE, section, markdown(table.set_index("Input")))
    fill(PAGE, "machine", machine("lightgbm", "mapie", "quantile-forest", "mlforecast"))


if __name__ == "__main__":
    main()
