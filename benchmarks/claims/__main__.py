"""Rerun an experiment for each of the paper's claims, and write docs/benchmarks/claims.md."""

import argparse
from pathlib import Path

from benchmarks.claims import real, synthetic
from benchmarks.claims.costs import describe_costs
from benchmarks.claims.figures import draw_figures
from benchmarks.claims.jobs import Lab
from benchmarks.pages import claims_table, fill, machine, markdown

PAGE = "claims.md"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder that holds tabular/")
parser.add_argument("--results", default=".results", help="where finished trials are kept")
arguments = parser.parse_args()
if not (arguments.data / "tabular").is_dir():
    parser.error(f"{arguments.data} has no folder tabular/.")
lab = Lab(arguments.data.resolve(), arguments.results)

fill(PAGE, "claims", claims_table(claim(lab) for claim in [*synthetic.CLAIMS, *real.CLAIMS]))
fill(PAGE, "twelve", markdown(real.twelve_table_summary(lab)))
fill(PAGE, "authors", markdown(real.beside_the_authors(lab)))
fill(PAGE, "costs", describe_costs(lab))
fill(PAGE, "machine", machine("torch", "lightgbm"))
draw_figures()
