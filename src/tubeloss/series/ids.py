"""What names a series: one column or several, in whatever case and spacing."""

from typing import Any

import numpy as np
import pandas as pd

from tubeloss.data.labels import fold, labels_of
from tubeloss.maths.checks import Ints, first_few
from tubeloss.series.groups import crossed
from tubeloss.series.warnings import warn

_BETWEEN_PARTS = " | "


def id_names(id_col: str | list[str]) -> list[str]:
    return [id_col] if isinstance(id_col, str) else list(id_col)


def series_ids(frame: pd.DataFrame, id_col: str | list[str]) -> pd.Series:
    """Return each row's id. That of several columns is their text, or missing if any part is."""
    names = id_names(id_col)
    if len(names) == 1:
        return frame[names[0]]
    codes, labels = zip(*(labels_of(frame[name]) for name in names), strict=True)
    is_named = np.min(codes, axis=0) >= 0
    series = np.full(len(frame), -1)
    if is_named.any():
        series[is_named] = crossed(*(each[is_named] for each in codes))
    firsts = np.flatnonzero(is_named)[np.unique(series[is_named], return_index=True)[1]]
    parts = (
        [text[code].replace("|", "\\|") for code in each[firsts]]
        for each, text in zip(codes, labels, strict=True)
    )
    ids = pd.Index(map(_BETWEEN_PARTS.join, zip(*parts, strict=True)), dtype=object)
    return pd.Series(pd.Categorical.from_codes(series, ids), frame.index)


def id_order(ids: list[Any]) -> Ints:
    """Return the places that sort the ids, with numbers before text."""
    return np.array(sorted(range(len(ids)), key=lambda i: (isinstance(ids[i], str), ids[i])), int)


def respelled(
    frame: pd.DataFrame, times: pd.Index, known: pd.DataFrame, times_may_repeat: bool
) -> pd.DataFrame:
    """Spell each id as the ``known`` ids' columns do, or else as the frame most often does.

    Spellings that both have a row at one time are different series, unless ``times_may_repeat``.
    """
    names = list(known)
    codes, distinct = pd.factorize(series_ids(frame, names))
    typed, held = distinct.tolist(), series_ids(known, names).tolist()
    meant = _meant(typed, np.bincount(codes[codes >= 0], minlength=len(typed)), held)
    own = len(held) + np.arange(len(typed))
    is_changed = np.array([*held, *typed], object)[meant] != np.array(typed, object)
    if not is_changed.any():
        return frame
    rows = pd.DataFrame({"series": meant[codes], "spelling": codes, "time": times})
    rows = rows[(codes >= 0) & rows["series"].isin(meant[is_changed])].drop_duplicates()
    clash = np.isin(meant, rows["series"][rows.duplicated(["series", "time"])])
    if not times_may_repeat:
        meant[clash] = own[clash]
    elif clash.any():
        spellings = first_few(repr(typed[i]) for i in np.flatnonzero(clash))
        warn(f"Ids that differ only in case or spaces are taken for one series: {spellings}.")
    firsts = np.flatnonzero(codes >= 0)[np.unique(codes[codes >= 0], return_index=True)[1]]
    choices = pd.concat([known.astype(object), frame[names].iloc[firsts].astype(object)])
    chosen = choices.reset_index(drop=True).reindex(np.r_[meant, -1][codes])
    return frame.assign(**{name: chosen[name].to_numpy() for name in names})


def _meant(typed: list[Any], counts: Ints, held: list[Any]) -> Ints:
    """Return the place of each typed id's spelling, among the held ids and then the typed ones."""
    places = pd.Index(held, dtype=object).get_indexer(pd.Index(typed, dtype=object))
    unknown = np.flatnonzero(places < 0)
    if len(unknown) == 0:
        return places
    held_places = {_as_resaved(text): i for i, text in reversed(list(enumerate(_texts(held))))}
    texts = _texts(typed)
    usual: dict[str, int] = {}
    for i in unknown[np.argsort(-counts[unknown], kind="stable")].tolist():
        place = held_places.get(_as_resaved(texts[i])) if held else None
        places[i] = usual.setdefault(fold(texts[i]), len(held) + i) if place is None else place
    return places


def _texts(ids: list[Any]) -> list[str]:
    codes, labels = labels_of(pd.Series(ids, dtype=object))
    return [labels[code] for code in codes]


def _as_resaved(text: str) -> tuple[str, ...]:
    """A spreadsheet also drops the leading zeros of an id such as 007."""
    parts = map(fold, text.split(_BETWEEN_PARTS))
    return tuple(part.lstrip("0") or "0" if part.isdigit() else part for part in parts)
