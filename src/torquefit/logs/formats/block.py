"""Rows of text cells into numbers, and blocks of such rows into one array."""

import mmap
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from torquefit.errors import InputError
from torquefit.logs.formats.cells import is_label, is_value, parse_dates, parse_numbers
from torquefit.logs.formats.layout import COMMENT, SUMMARY, Layout
from torquefit.logs.limits import check_limit
from torquefit.logs.recording import Finding
from torquefit.logs.table import Cells, Places

DATE_LIKE = r"\d[:/. -]\w"
_STATISTIC = re.compile(rf"(?i)\b({SUMMARY}|min|max|std|stdev|median|rms|count|var)")


@dataclass(frozen=True)
class LineBlock:
    """Consecutive lines of a file.

    Attributes:
        columns: One series per column in use, with a cell per line. Dates are still text.
        skipped: The lines that are not data.
        words: (line, position in `columns`, text) for each cell that holds no number.
        overlong: The lines with more cells than the header, whose values are dropped.
    """

    columns: list[pl.Series]
    skipped: np.ndarray
    words: list[tuple[int, int, str]] = field(default_factory=list)
    overlong: list[int] = field(default_factory=list)


def parse_rows(layout: Layout, columns: Sequence[int], rows: Sequence[Sequence[str]]) -> LineBlock:
    """Read `columns` of rows that may hold comments, repeated headers, footers and stray words."""
    width = len(layout.headers)
    overlong = [i for i, row in enumerate(rows) if len(row) > width and _spills(row[width:])]
    comment = np.array([not row or bool(layout.remark.match(row[0])) for row in rows])
    said = np.zeros(len(rows), int)
    unread = np.zeros((len(columns), len(rows)), bool)
    series = []
    for position, column in enumerate(columns):
        cells = pl.Series(
            [row[column] if column < len(row) else "" for row in rows], dtype=pl.String
        )
        filled = (cells.str.strip_chars() != "").to_numpy()
        if column in layout.dated:
            unread[position] = filled & ~cells.str.contains(DATE_LIKE).to_numpy()
            series.append(cells)
        else:
            values, unread[position] = parse_numbers(cells, layout.decimals[column])
            values[overlong] = np.nan
            series.append(pl.Series(values))
        said += filled & ~unread[position]
    skip = comment | ((said == 0) & ~unread.any(0))
    for index in np.flatnonzero(unread.any(0) & ~skip).tolist():
        skip[index] = not _is_data(rows[index], width, index >= len(rows) - 10)
    words = [
        (int(row), int(position), rows[row][columns[position]].strip())
        for row, position in np.argwhere((unread & ~skip).T)
    ]
    return LineBlock(series, np.flatnonzero(skip), words, [i for i in overlong if not skip[i]])


def _spills(extra: Sequence[str]) -> bool:
    return not COMMENT.match(extra[0]) and any(is_value(cell.strip()) for cell in extra)


def _is_data(row: Sequence[str], width: int, last: bool) -> bool:
    """Whether a row with a word in it is data, and not a remark or a footer such as `Mean`."""
    values = sum(is_value(cell.strip()) for cell in row)
    footer = last and _STATISTIC.search(row[0])
    return values > 0 and not (is_label(row[0]) and (footer or 2 * values < width - 1))


def gather(
    source: str,
    layout: Layout,
    columns: Sequence[int],
    blocks: Iterable[LineBlock],
    expected: int,
    noun: str,
) -> Cells:
    """Copy blocks into one array. Rows that `expected` overstates are never touched, so free."""
    values = np.empty((0, len(columns)), order="F")
    dates: dict[int, list[pl.Series]] = {p: [] for p, c in enumerate(columns) if c in layout.dated}
    skipped, words, overlong = [np.zeros(0, int)], [], []
    rows = 0
    for block in blocks:
        kept = np.ones(len(block.columns[0]), bool)
        kept[block.skipped] = False
        end = rows + len(kept) - len(block.skipped)
        check_limit(source, end, "rows")
        check_limit(source, 8 * end * len(columns), "bytes in the columns in use")
        if end > len(values):
            larger = _reserved(max(expected, 2 * end), len(columns))
            larger[:rows] = values[:rows]
            values = larger
        for position, series in enumerate(block.columns):
            data = series.filter(kept) if len(block.skipped) else series
            if position in dates:
                dates[position].append(data)
                continue
            start = rows
            for chunk in data.get_chunks():
                numbers = chunk.to_numpy()
                values[start : start + len(numbers), position] = numbers
                start += len(numbers)
        skipped.append(rows + block.skipped - np.arange(len(block.skipped)))
        row_of = rows + np.cumsum(kept) - 1 if block.words or block.overlong else kept
        words += [(int(row_of[line]), position, text) for line, position, text in block.words]
        overlong += [int(row_of[line]) for line in block.overlong]
        rows = end
    if not rows:
        names = ", ".join(layout.headers[column] for column in columns[:8])
        raise InputError(f"{source}: no row has a number under {names}. Check these columns.")
    for position, pieces in dates.items():
        values[:rows, position] = parse_dates(pl.concat(pieces))
    places = Places(noun, layout.start + 1, np.concatenate(skipped))
    headers = [layout.headers[column] for column in columns]
    findings = word_findings(source, headers, rows, places, words)
    if overlong:
        evidence = f"more cells than the header has names on {places(overlong)}"
        findings.append(Finding("bad-row", "repaired", source, evidence, "The values are masked."))
    return Cells(values[:rows], places, layout.dated, tuple(findings))


def text_of(rows: Sequence[Sequence[str]], column: int, cells: Cells) -> list[str]:
    """A column of a file's `rows`, in those that `cells` came from."""
    kept = (rows[number - 1] for number in cells.places.numbers(np.arange(len(cells.values))))
    return [row[column] if column < len(row) else "" for row in kept]


def _reserved(rows: int, columns: int) -> np.ndarray:
    """An empty array, column by column, in ordinary pages.

    NumPy would ask for huge ones, whose first touch in a virtual machine can cost half as much as
    parsing the text.
    """
    memory = mmap.mmap(-1, 8 * rows * columns, access=mmap.ACCESS_COPY)
    return np.frombuffer(memory).reshape(columns, rows).T


def word_findings(
    source: str,
    headers: Sequence[str],
    rows: int,
    places: Places,
    words: list[tuple[int, int, str]],
) -> list[Finding]:
    """Report cells that hold words, and refuse a column in which they are not the exception."""
    findings = []
    for position in sorted({position for _, position, _ in words}):
        found = [(row, text[:40]) for row, each, text in words if each == position]
        where = places([row for row, _ in found])
        evidence = f"column {headers[position]!r} has {found[0][1]!r}, not a number, on {where}"
        if len(found) > max(1, rows / 10):
            raise InputError(
                f"{source}: {evidence}. Keep only numbers in its cells; a unit belongs in the "
                "header, as in q_a1 [deg]."
            )
        findings.append(
            Finding("not-a-number", "repaired", source, evidence, "The cell is masked.")
        )
    return findings
