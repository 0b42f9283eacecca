"""Write results into the docs."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import numpy as np

DOCS = Path(__file__).parent.parent / "docs"
FIGURES = DOCS / "figures"


def geometric_mean(values):
    return float(np.exp(np.log(values).mean()))


def markdown(frame):
    return frame.to_markdown(disable_numparse=True)


def claims_table(claims):
    """Each claim is its wording, the paper's result, our lines, and the verdict."""
    rows = [
        f"| {claim} | {paper} | {'<br>'.join(ours)} | **{verdict}** |"
        for claim, paper, ours, verdict in claims
    ]
    return "\n".join(["| Claim | The paper | Ours | Verdict |", "|---|---|---|---|", *rows])


def machine(*packages):
    versions = ", ".join(f"{name} {version(name)}" for name in ("tubeloss", *packages))
    return (
        f"Measured on {os.cpu_count()} {platform.machine()} cores, "
        f"with Python {platform.python_version()}, {versions}."
    )


def fill(page, section, text):
    """Replace what stands between a page's `<!-- section -->` and the next `<!-- end -->`."""
    path = DOCS / "benchmarks" / page
    pattern = re.compile(rf"(<!-- {section} -->\n).*?(<!-- end -->)", re.DOTALL)
    content, found = pattern.subn(lambda m: f"{m[1]}{text}\n{m[2]}", path.read_text("utf-8"))
    if not found:
        raise SystemExit(f"{path} has no section {section!r}.")
    path.write_text(content, "utf-8")
    print(f"\n{section}\n{text}", flush=True)
