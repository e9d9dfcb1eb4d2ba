"""Dates and times of day as seconds.

Only elapsed time matters to a log, so 01/02 is read in whichever order makes the column run
forward in the shortest span, and a time of day that passes midnight goes on counting.
"""

import re

import numpy as np
import polars as pl

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DAY = r"(?P<a>\d{1,4})[-/. ]+(?P<b>\d{1,2})[-/., ]+(?P<c>\d{1,4})"
_CLOCK = (
    r"(?:(?P<h>\d{1,3}):)?(?P<m>\d{1,2}):(?P<s>\d{1,2})(?:[.,:](?P<fraction>\d+))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zh>\d\d):?(?P<zm>\d\d)?)?"
)
_STAMP = rf"^(?:(?P<days>\d+) days?,? |{_DAY}(?:[t_ ,-]+|$))?(?:{_CLOCK})?$"
_PATTERN = re.compile(_STAMP)
_NUMBERS = [f"{number:02}" for number in range(1, 13)]


def looks_like_date(cell: str) -> bool:
    """Whether a cell is a date, a time of day, or both."""
    text = cell.strip().lower()
    for month, number in zip(_MONTHS, _NUMBERS, strict=True):
        text = text.replace(month, number)
    separated = ":" in text or re.fullmatch(r"\d+([-/.])\d+\1\d+", text)
    return bool(separated and _PATTERN.match(text))


def _midnights(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Seconds from 1970 to the start of each day; NaN where there is no such day."""
    real = (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    months = np.where(real, (np.where(year < 100, year + 2000, year) - 1970) * 12 + month - 1, 0)
    days = months.astype(int).astype("datetime64[M]").astype("datetime64[D]").astype(float)
    return np.where(real, (days + day - 1) * 86400, np.nan)


def parse_dates(cells: pl.Series) -> np.ndarray:
    """Seconds from 1970, or from midnight for times of day; NaN where a cell is neither."""
    text = cells.str.strip_chars().str.to_lowercase().str.replace_many(_MONTHS, _NUMBERS)
    parts = text.str.extract_groups(_STAMP).struct.unnest()

    def number(name: str) -> np.ndarray:
        return parts[name].cast(pl.Float64).to_numpy()

    a, b, c, hour, minute, second = (number(name) for name in "abchms")
    dated, timed = np.isfinite(a), np.isfinite(second)
    period = 86400 if np.isfinite(hour).any() else 3600
    short = dated & np.isnan(hour)  # After a date, 12:30 is hours and minutes.
    hour, minute, second = np.nan_to_num(
        np.where(short, [minute, second, 0 * second], [hour, minute, second])
    )
    half = parts["half"].fill_null("").to_numpy()
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
    zone = np.nan_to_num(number("zh")) * 3600 + np.nan_to_num(number("zm")) * 60
    zone = np.where(parts["sign"].fill_null("+").to_numpy() == "-", -zone, zone)
    clock = np.nan_to_num(number("days")) * 86400 + hour * 3600 + minute * 60 + second - zone
    clock += np.nan_to_num(("0." + parts["fraction"]).cast(pl.Float64).to_numpy())
    if not dated.any():
        clock[~timed] = np.nan
        steps = np.diff(clock[timed], prepend=clock[timed][:1])
        clock[timed] += period * np.cumsum(steps < -0.9 * period)
        return clock
    orders = [(a, b, c)] if np.nanmax(a) > 31 else [(c, b, a), (c, a, b)]

    def oddness(seconds: np.ndarray) -> tuple[int, float]:
        return int(np.isnan(seconds).sum()), float(np.nansum(np.abs(np.diff(seconds))))

    return min((_midnights(*order) + clock for order in orders), key=oddness)
