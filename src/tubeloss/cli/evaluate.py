"""`tubeloss evaluate`."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
from scipy.stats import binomtest

from tubeloss import metrics
from tubeloss.cli.inputs import features_for, known_targets, open_model, open_table
from tubeloss.cli.options import Source
from tubeloss.cli.terminal import amount, note, percent, progress

_ROWS_FOR_FIFTHS = 100
_TRAINING_ROWS = (
    "These rows include training rows, so the figures flatter the model and there is no "
    "verdict. Evaluate on rows that were kept out of the fit."
)
_VERDICTS = {
    "short": "Coverage is significantly below the promised {level}.",
    "holds": "Coverage is consistent with the promised {level}.",
    "above": "Coverage is above the promised {level}.",
}


def run_evaluate(
    model_path: Path,
    source: Source,
    target: str | None,
    level: float | None,
    jobs: int | None,
    as_json: bool,
) -> None:
    model, reader = open_model(model_path, jobs), open_table(source)
    target = target or model.fitted_.target.name
    if target is None:
        raise ValueError("The model does not know its target's name. Give it with --target.")
    target = reader.cells.find(target)
    y = known_targets(reader, target)
    with progress():
        result = measure(model, features_for(model, reader, target).loc[y.index], y, level)
    if result["training_rows"]:
        note(_TRAINING_ROWS)
    print(json.dumps(result, indent=2) if as_json else describe(result))


def measure(model: Any, X: pd.DataFrame, y: pd.Series, level: float | None) -> dict[str, Any]:
    level = level or model.confidence_level
    bounds, is_training = model._interval_and_overlap(X, y, level)
    lower, upper = bounds.T
    coverage = metrics.coverage(y, lower, upper)
    low, high = binomtest(round(coverage * len(y)), len(y)).proportion_ci()
    verdict = "short" if high < level else "above" if low > level else "holds"
    has_fifths = len(y) >= _ROWS_FOR_FIFTHS
    return {
        "rows": len(y),
        "confidence_level": level,
        "coverage": coverage,
        "coverage_range": [low, high],
        "mean_width": metrics.mean_width(lower, upper),
        "interval_score": metrics.interval_score(y, lower, upper, level),
        "coverage_by_width": metrics.coverage_by_width(y, lower, upper).tolist()
        if has_fifths
        else None,
        "training_rows": is_training,
        "verdict": None if is_training else verdict,
    }


def describe(result: dict[str, Any]) -> str:
    low, high = result["coverage_range"]
    lines = [
        f"Rows            {result['rows']:,}",
        f"Coverage        {result['coverage']:.1%} (95% confidence: {low:.1%} to {high:.1%})",
        f"Mean width      {amount(result['mean_width'])}",
        f"Interval score  {amount(result['interval_score'])} (lower is better)",
    ]
    if result["coverage_by_width"]:
        fifths = " ".join(f"{share:.0%}" for share in result["coverage_by_width"])
        lines.append(f"By width        {fifths} (coverage in fifths, narrowest first)")
    if result["verdict"]:
        lines.append(_VERDICTS[result["verdict"]].format(level=percent(result["confidence_level"])))
    return "\n".join(lines)
