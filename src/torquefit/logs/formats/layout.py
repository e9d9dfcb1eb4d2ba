"""How a delimited file is laid out, judged from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise, zip_longest

from torquefit.errors import InputError
from torquefit.logs.formats.cells import (
    decimal_mark,
    is_label,
    is_missing,
    is_value,
    looks_like_date,
)
from torquefit.logs.limits import check_limit
from torquefit.logs.units import dimension, with_unit

DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
COMMENT = re.compile(r"\s*\"?(#(?![A-Z/0]+[!?]|N/A|NV)|%|//)")
SUMMARY = r"(grand )?totals?|sum(me)?|mean|average|avg|mittelwert|gesamt"
_REMARK = re.compile(rf"{COMMENT.pattern}|(?i:\s*({SUMMARY}):?\s*$)")
_LONE_NUMBER = re.compile(r"(?<!\S)([-+]?\d+),(\d+(?:[eE][-+]?\d+)?)(?!\S)")
_CELL_LINES = 100  # A quote that is closed no sooner than this is a stray one.
_WORD = re.compile(
    r""""([^"]*)"|(\d+[-/.]\d+[-/.]\d+\ \d+:\S+|\S+(?:\ [\[(][^\])]*[\])](?!\ +[\[(]))?)""", re.X
)


@dataclass(frozen=True)
class Layout:
    """`start` is the number of lines before the data, and `decimals` has each column's mark.

    A line has `width` cells, of which the first `filled` usually hold something. One whose first
    cell matches `remark` is not data.
    """

    headers: tuple[str, ...]
    start: int
    width: int
    filled: int
    decimals: tuple[str, ...]
    dated: frozenset[int]
    remark: re.Pattern[str] = _REMARK


def split_line(line: str, delimiter: str) -> list[str]:
    """A line's cells. Between spaces, `q [deg]` and a date with its time each stay one cell."""
    if delimiter == " ":
        if not re.search(r'["\[(:]', line):
            return line.split()
        words = re.findall(r"\S+", line) if re.match(r"\s*[\[(]", line) else None
        return words or [quoted or bare for quoted, bare in _WORD.findall(line)]
    if '"' not in line:
        return line.split(delimiter)
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return line.split(delimiter)
    # A spreadsheet that opened the file with the wrong delimiter saves each line as one cell.
    whole = len(cells) == 1 and cells[0].count(delimiter) > 1 and len(cells[0]) < len(line)
    return split_line(cells[0], delimiter) if whole else cells


def split_rows(lines: Iterable[str], delimiter: str) -> list[list[str]]:
    """A row for each line. Where a quoted cell goes on over the next lines, theirs are empty."""
    lines = list(lines)
    rows = [split_line(line, delimiter) for line in lines]
    odd = [number for number, line in enumerate(lines) if line.count('"') % 2]
    for first, last in pairwise(odd):
        if last - first < _CELL_LINES and rows[first]:
            parts = [f"{line}\n" for line in lines[first : last + 1]]
            with suppress(csv.Error, ValueError):
                (row,) = csv.reader(parts, delimiter=delimiter, skipinitialspace=True, strict=True)
                rows[first : last + 1] = [row, *[[]] * (last - first)]
    return rows


def detect_delimiter(lines: Sequence[str], stated: str | None = None) -> str:
    """The delimiter of the rows of numbers, by CleverCSV where they have several.

    Given the lines as they are, it takes the spaces of a title or a remark for the delimiter.
    One that is `stated` holds for the files that have it: a model remembers it for all files.
    """
    if hint := re.fullmatch(r'"?sep=(.)"?', lines[0].strip("\r\n ")):
        return hint[1]
    filled = [line[:4000] for line in lines if re.search(r"\d", line) and not COMMENT.match(line)]
    spread = filled[len(filled) // 3 :: max(1, len(filled) // 12)]
    sample = [_LONE_NUMBER.sub(r"\1.\2", line).strip(" ") for line in spread]
    present = [each for each in DELIMITERS if 2 * sum(each in x for x in sample) > len(sample)]
    if stated and (stated in present or all(stated in line for line in spread)):
        return stated
    # A header has as many delimiters as the rows, and a remark in a cell does not.
    names = [line for line in lines[:50] if re.match(r"\W*[^\W\d]", line)]
    cells = re.sub(r'"[^"]*"', "", sample[0]) if sample else ""
    present = [x for x in present if any(y.count(x) == cells.count(x) for y in names)] or present
    if len(present) > 1:
        import clevercsv

        dialect = clevercsv.Detector().detect("\n".join(sample), present, method="consistency")
        return (dialect and dialect.delimiter) or present[0]
    # 0,5 is two columns only under two names.
    return present[0] if present else "," if "," in "".join(names) else "\t"


def _trimmed(row: Sequence[str]) -> list[str]:
    cells = [cell.replace("\n", " ").strip(" \t\r\ufeff\u200b\xa0") for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_unit_row(row: Sequence[str]) -> bool:
    filled = [cell for cell in row if not is_missing(cell)]
    units = [cell for cell in filled if dimension(cell) or re.fullmatch(r"[\[(].*[\])]|V", cell)]
    return 2 * len(units) >= len(filled) > 0 and any(len(u) > 1 or u in "sV" for u in units)


def _uncommented(row: list[str], delimiter: str) -> list[str]:
    """`# time,q` as NumPy writes a header, without its mark."""
    first = re.sub(r"^(#+|%+|//)\s*", "", row[0])
    return row[1:] if delimiter == " " and not first else [first, *row[1:]]


def _names(above: list[list[str]], width: int) -> list[str] | None:
    """The header among the rows above the data, with the units of a unit row joined to it."""
    wide = [
        row for row in above if 2 * sum(bool(c) and not is_value(c) for c in row) >= max(width, 1)
    ]
    units = next((row for row in reversed(above) if _is_unit_row(row)), [])
    if above and units is above[0] and len(above) == 1:
        units = []
    candidates = [row for row in wide if row is not units]
    if not candidates:
        return None
    # A title can be as wide as the data and a row of types can follow the names.
    header = max(
        reversed(candidates),
        key=lambda row: (min(len(set(row) - {""}), width), len(row) == width),
    )
    if len(units) < len(header) / 2 or (units and len(units) > len(header)):
        return header
    pairs = zip_longest(header, units, fillvalue="")
    return [name if is_missing(unit) else with_unit(name, unit) for name, unit in pairs]


def _first_data_row(rows: list[list[str]], body: list[list[str]], width: int) -> int:
    sample = body[:: max(1, len(body) // 8)]
    numeric = [
        column
        for column in range(width)
        if 2 * sum(column < len(row) and is_value(row[column]) for row in sample) > len(sample)
    ]
    for index, row in enumerate(rows):
        if not row or COMMENT.match(row[0]):
            continue
        values = sum(is_value(row[column]) for column in numeric if column < len(row))
        words = [
            c for c in numeric if c < len(row) and not (is_missing(row[c]) or is_value(row[c]))
        ]
        if 2 * values > len(numeric) and (not words or words[0] != numeric[0]):
            return index
    return rows.index(body[0])


def _with_flawed_rows(rows: list[list[str]], start: int, width: int) -> int:
    """Move `start` up over rows below the header that are data with holes or a garbled cell."""
    top, named = start, not is_value(rows[start][0])
    for index in range(start - 1, -1, -1):
        row = rows[index]
        if not row or COMMENT.match(row[0]):
            continue
        if not any(map(is_value, row)):
            return start if 2 * len(row) <= width else top
        if (is_label(row[0]) and not named) or not (is_value(row[0]) or len(row) == width):
            break
        top = index
    return start


def find_layout(
    source: str, lines: Sequence[Sequence[str]], delimiter: str, decimal: str | None
) -> Layout:
    """The layout of a file whose first lines have these cells."""
    check_limit(source, max(map(len, lines), default=0), "columns")
    rows = [_trimmed(line) for line in lines]
    filled = [row for row in rows if row and not COMMENT.match(row[0])]
    spaced = filled[len(filled) // 3 :: max(1, len(filled) // 30)]
    body = [row for row in spaced if any(map(is_value, row))]
    if not body:
        layout = "; for an unusual layout, set delimiter under [log] in the setup file"
        raise InputError(
            f"{source}: holds no rows of numbers. Check that it is the right file and that it was "
            f"saved whole{layout * (len(filled) > 2)}."
        )
    width = Counter(map(len, body[::-1])).most_common(1)[0][0]
    first = _first_data_row(rows, body, width)
    start = _with_flawed_rows(rows, first, width)
    above = [_uncommented(row, delimiter) for row in rows[:start] if row]
    names = _names(above, width)
    if names is None and width > 2 and rows[first][1:] in (_count(0, width), _count(1, width)):
        start = first + 1  # pandas names the columns of a bare array 0, 1, 2, ...
    if names and len(names) < width and any(is_value(c) for r in body for c in r[len(names) :]):
        commas = "If the numbers have decimal commas, save with semicolons between cells. "
        raise InputError(
            f"{source}: line {first + 1} has {width} cells but the header has {len(names)}. "
            f"{commas * (delimiter == ',')}Give every column a name."
        )
    headers = names or [str(number + 1) for number in range(width)]
    columns = [[row[c] for row in body if c < len(row)] for c in range(len(headers))]
    marks = [decimal_mark(column) for column in columns]
    seen = Counter(filter(None, marks)).most_common(1)
    usual = seen[0][0] if seen else _unsure_mark(source, rows[start:], delimiter, decimal)
    dated = frozenset(
        c
        for c, cells in enumerate(columns)
        if 2 * sum(map(looks_like_date, cells[:5])) > len(cells[:5])
    )
    decimals = tuple(mark or usual for mark in marks)
    cells_per_line = max(len(headers), len(lines[first]))
    return Layout(tuple(headers), start, cells_per_line, width, decimals, dated)


def _count(first: int, width: int) -> list[str]:
    return [str(number) for number in range(first, first + width - 1)]


def _unsure_mark(source: str, rows: list[list[str]], delimiter: str, stated: str | None) -> str:
    """The decimal mark where the sampled rows leave it open."""
    columns = [
        [cell for cell in column if is_value(cell) and not looks_like_date(cell)]
        for column in zip_longest(*rows, fillvalue="")
    ]
    if mark := decimal_mark(cell for column in columns for cell in column) or stated:
        return mark
    for column in columns:
        # A logger gives every number of a column its decimals. 800 beside 1.200 is a spreadsheet's.
        mixed = delimiter != "," and any(re.fullmatch(r"-?[1-9]\d\d?\d?", c) for c in column)
        for name, mark in (("comma", ","), ("point", "."))[: 1 + mixed]:
            if cell := next((each for each in column if mark in each), None):
                raise InputError(
                    f"{source}: the {name} in {cell!r} may be a decimal mark or may group "
                    'thousands. Set decimal = "," or decimal = "." under [log] in the setup file.'
                )
    return "."
