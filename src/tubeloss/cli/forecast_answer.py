"""What `forecast`, and `predict` with a saved forecaster, are asked for and how they write it."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from tubeloss.cli.options import Total
from tubeloss.cli.outputs import check_model_output, check_output, check_report
from tubeloss.cli.terminal import note
from tubeloss.files.writing import check_format, write_frame
from tubeloss.storage.atomic import replacing
from tubeloss.wording import shown

_PLOT_FORMATS = (".png", ".svg", ".pdf")
_PLOTTED_SERIES = 6


class Question(NamedTuple):
    """What to write. Quantiles come without bounds, unless a level or a side is given."""

    levels: list[float]
    side: str
    quantiles: list[float] | None
    total: Total | None

    def columns(self, forecaster: Any) -> dict[str, Any]:
        levels = self.levels or [forecaster.confidence_level] * (self.side != "both")
        percents = [100 * level for level in levels] or None
        return {"level": percents, "side": self.side, "quantiles": self.quantiles}

    def answer(self, forecaster: Any, X_df: pd.DataFrame | None) -> pd.DataFrame:
        columns = self.columns(forecaster)
        if self.total:
            return forecaster.predict_total(X_df, **columns, **self.total._asdict())
        return forecaster.predict(X_df, **columns)

    def each_step(self, forecaster: Any, X_df: Any, answer: pd.DataFrame) -> pd.DataFrame:
        """Return the bounds of each step, which pictures show whatever was asked."""
        if not (self.total or self.quantiles):
            return answer
        with warnings.catch_warnings(action="ignore"):  # The answer has given them.
            return self._replace(total=None, quantiles=None).answer(forecaster, X_df)


class Outputs(NamedTuple):
    table: Path | None
    plot: Path | None
    report: Path | None = None
    model: Path | None = None

    def check(self, *inputs: Path | None) -> None:
        paths = list(filter(None, self))
        for path in paths:
            check_output(path, *filter(None, inputs))
        if len({path.resolve() for path in paths}) < len(paths):
            raise ValueError("-o, --plot, --report and --save must name different files.")
        check_report(self.report)
        if self.table:
            check_format(self.table)
        if self.model:
            check_model_output(self.model)
        if self.plot and self.plot.suffix.lower() not in _PLOT_FORMATS:
            raise ValueError(
                f"--plot must end in one of {', '.join(_PLOT_FORMATS)}; got {self.plot}."
            )


def write_answer(
    forecaster: Any, question: Question, answer: pd.DataFrame, output: Path | None
) -> None:
    table = forecaster.fitted_.table
    seasons = " and ".join(map(str, forecaster.season_lengths_))
    found = f"seasons of {seasons} steps" if seasons else "no season"
    count = len(answer) if question.total else len(answer) // forecaster.h
    noun = "total" + "s" * (count > 1) if question.total else "series"
    times = answer.get(forecaster.time_col)
    span = "" if times is None else f" Times: {span_of(times)}."
    note(f"Forecast {count:,} {noun}, with {found}.{span}")
    if not table.has_ids:
        answer = answer.drop(columns=table.columns.ids, errors="ignore")
    # One export may have given ids as numbers, and another as text.
    mixed = [name for name, cells in answer.items() if cells.dtype == object]
    write_frame(answer.astype(dict.fromkeys(mixed, "string")), output)
    if output:
        note(f"Wrote {len(answer):,} rows to {output}.")


def span_of(times: pd.Series) -> str:
    return " to ".join(dict.fromkeys(map(shown, [times.min(), times.max()])))


def save_fans(forecaster: Any, forecast: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    from tubeloss.report.series import Fans

    fans = Fans(forecaster, forecast)
    ids = fans.recent_means().index
    drawn = ids[:_PLOTTED_SERIES]
    figure = Figure(figsize=(10, 1 + 2.5 * len(drawn)), layout="constrained")
    for ax, series in zip(figure.subplots(len(drawn), squeeze=False)[:, 0], drawn, strict=True):
        if draw := fans.drawer(series):
            draw(ax=ax)
        if len(ids) > 1:
            ax.set_title(str(series), loc="left", parse_math=False)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)
    which = "the largest " * (len(drawn) < len(ids))
    note(f"Drew {which}{len(drawn)} of {len(ids):,} series in {path}.")
