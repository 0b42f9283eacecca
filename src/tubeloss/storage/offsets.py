"""pandas offsets, such as a forecaster's ``freq``, as plain data."""

from datetime import time
from itertools import compress
from typing import Any

import pandas as pd

from tubeloss.storage.records import require

_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


def offset_settings(offset: Any) -> dict[str, Any]:
    """Return the arguments that build an equal offset."""
    settings = {"n": offset.n, "normalize": offset.normalize, **offset.kwds}
    if (calendar := settings.pop("calendar", None)) is not None:
        settings["weekmask"] = " ".join(compress(_WEEKDAYS, calendar.weekmask))
        settings["holidays"] = calendar.holidays.astype(str).tolist()
    for name, value in settings.items():
        if isinstance(value, tuple) and all(isinstance(item, time) for item in value):
            settings[name] = [f"{item:%H:%M}" for item in value]
    return settings


def built_offset(name: str, settings: dict[str, Any]) -> Any:
    require(name in pd.offsets.__all__, "a frequency")
    return getattr(pd.offsets, name)(**settings)
