"""Cells of text as numbers, however a person, a spreadsheet or a logger spelled them."""

import math
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import polars as pl

from torquefit.logs.formats.dates import looks_like_date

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
