"""Cells of text as numbers and dates, however a person, a spreadsheet or a logger spelled them.

Only elapsed time matters to a log, so 01/02 is read in whichever order makes the column run
forward in the shortest span, and a time of day that passes midnight goes on counting.
"""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np
import polars as pl

_MISSING = {
    "", "nan", "-nan", "na", "n/a", "#n/a", "#nv", "null", "none", "nat", "-", "--", "?", "—", "–",
    "<na>", "\\n", "nan(ind)", "-nan(ind)", "1.#qnan", "-1.#ind",
}  # fmt: skip
_TRUTH = {"true": 1.0, "false": 0.0, "wahr": 1.0, "falsch": 0.0}
_PLAIN = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)([ed][+-]?\d+)?|inf(inity)?)", re.ASCII)
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}((,\d{2,3})*,\d{3}|([ '’]\d{3})+)(\.\d*)?", re.ASCII),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([. '’]\d{3})+(,\d*)?", re.ASCII),
}
_MARK = re.compile(r"([.,])\d+(e[+-]?\d+)?$")
_DAY = r"(\d{1,4}|[A-Z]{3})[-/. ]+(\d\d?|[A-Z]{3})[-/., ]+(\d{1,4})(?:[T_ ,-]+|$)"
_CLOCK = r"\d+:\d\d?(?:[:.,]\d+){0,2} ?(?:[AP]M)? ?(?:Z|UTC|GMT)?(?:[+-][\d:]+)?"
_STAMP = re.compile(rf"(?i)(\d+ DAYS?,? |{_DAY})?{_CLOCK}|\d+(?P<mark>[-/.])\w+(?P=mark)\d+")
_DAYS = ("%d %m %Y", "%m %d %Y", "%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d")
_CLOCKS = ("%T%.f", "%T%.f%#z", "%I:%M:%S%.f %p", "%R", "%I:%M %p", "")


def _tidy(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).replace("−", "-").lower()
    text = text.strip(" \t\"'=\ufeff\u200b\x00\x1a")
    if re.fullmatch(r"\([\d.,]+\)|[\d.,]+-", text):  # How accounts write a negative number.
        return "-" + text.strip("()-")
    return re.sub(r"^–(?=\d)", "-", text)


def is_missing(cell: str) -> bool:
    """Whether a cell is empty or one of the usual marks for no value."""
    return _tidy(cell) in _MISSING


def parse_number(cell: str, decimal: str) -> float | None:
    """The cell's value; NaN if it says that there is none; None if it is text."""
    text = _tidy(cell)
    if text in _MISSING:
        return math.nan
    if _GROUPED[decimal].fullmatch(text):
        text = re.sub(rf"[^\d+\-{decimal}]", "", text)
    if _PLAIN.fullmatch(text):
        return float(text.replace(",", ".").replace("d", "e"))
    return _TRUTH.get(text)


def is_value(cell: str) -> bool:
    """Whether a cell holds a number, with either decimal mark, or a date."""
    if _PLAIN.fullmatch(cell):
        return True
    if is_missing(cell):
        return False
    return any(parse_number(cell, mark) is not None for mark in ".,") or looks_like_date(cell)


def is_label(cell: str) -> bool:
    """Whether a row's first cell is a word such as `Mean`, and not a number that went wrong."""
    return not (is_missing(cell) or re.search(r"\d|^#|^err", _tidy(cell)))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first cell that can be read in only one way; `1,234` can be read in two."""
    for cell in cells:
        text = _tidy(cell)
        if (match := _MARK.search(text)) and parse_number(text, match[1]) is not None:
            other = "." if match[1] == "," else ","
            if not _GROUPED[other].fullmatch(text):
                return match[1]
    return None


def parse_numbers(cells: pl.Series, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """The values of a column of text, and the mask of the cells that hold something else."""
    text = cells.fill_null("").str.strip_chars()
    if decimal == ",":
        text = text.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
    quick = text.cast(pl.Float64, strict=False)
    values = quick.to_numpy().copy()
    unread = np.zeros(len(values), bool)
    rest = (quick.is_null() & (text != "")).arg_true()
    for row, cell in zip(rest, cells.gather(rest), strict=True):
        value = parse_number(cell, decimal)
        values[row], unread[row] = (math.nan, True) if value is None else (value, False)
    return values, unread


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
