"""Dates and times of day as seconds.

Only elapsed time matters to a log, so 01/02 is read in whichever order makes the column run
forward in the shortest span, and a time of day that passes midnight goes on counting.
"""

import re
from collections.abc import Sequence
from itertools import product

import numpy as np
import polars as pl

_DAY = r"(\d{1,4}|[A-Z]{3})[-/. ]+(\d\d?|[A-Z]{3})[-/., ]+(\d{1,4})(?:[T_ ,-]+|$)"
_CLOCK = r"\d+:\d\d?(?:[:.,]\d+){0,2} ?(?:[AP]M)? ?(?:Z|UTC|GMT)?(?:[+-][\d:]+)?"
_STAMP = re.compile(rf"(?i)(\d+ DAYS?,? |{_DAY})?{_CLOCK}|\d+(?P<mark>[-/.])\w+(?P=mark)\d+")
_DAYS = ("%d %m %Y", "%m %d %Y", "%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d")
_CLOCKS = ("%T%.f", "%T%.f%#z", "%I:%M:%S%.f %p", "%R", "%I:%M %p", "")


def looks_like_date(cell: str) -> bool:
    """Whether a cell is a date, a time of day, or both."""
    return bool(_STAMP.fullmatch(cell.strip()))


def _likeliest(text: pl.Series, days: Sequence[str]) -> np.ndarray:
    """Seconds by polars, in the form that fits the most cells, and then gives the shortest span."""

    def parsed(cells: pl.Series, form: tuple[str, str]) -> np.ndarray:
        stamps = cells.str.to_datetime(" ".join(form).strip(), time_unit="us", strict=False)
        return stamps.dt.epoch("us").to_numpy() / 1e6

    def oddness(form: tuple[str, str]) -> tuple[int, float]:
        seconds = parsed(text.gather_every(len(text) // 500 + 1), form)
        return int(np.isnan(seconds).sum()), float(np.nansum(np.abs(np.diff(seconds))))

    return parsed(text, min(product(days, _CLOCKS), key=oddness))


def parse_dates(cells: pl.Series) -> np.ndarray:
    """Seconds from 1970, or from midnight for times of day; NaN where a cell is neither."""
    text = cells.str.to_uppercase().str.replace(r"UTC|GMT|^\d+ DAYS?,?", "").str.strip_chars()
    text = text.str.replace(r"(:\d\d:\d\d):|(:\d\d),", "${1}${2}.")
    if text.str.contains(f"^{_DAY}").any():
        text = text.str.replace(f"^{_DAY}", "$1 $2 $3 ").str.strip_chars()
        return _likeliest(text, [*(each.replace("Y", "y") for each in _DAYS), *_DAYS])
    if text.str.contains("[MZ+-]$|\\d[+-]").any():
        seconds, period = _likeliest("1970 1 1 " + text, ["%Y %m %d"]), 86400
    else:  # It may as well be a duration, as 59:59.5 or 125:00:01 are.
        parts = text.str.split(":").list.eval(pl.element().cast(pl.Float64, strict=False))
        s, m, h = (parts.list.get(-k, null_on_oob=True).to_numpy() for k in (1, 2, 3))
        seconds, period = s + 60 * m + 3600 * np.nan_to_num(h), 3600 if all(np.isnan(h)) else 86400
    known = np.isfinite(seconds)
    steps = np.diff(seconds[known], prepend=seconds[known][:1])
    seconds[known] += period * np.cumsum(steps < -0.9 * period)
    return seconds
