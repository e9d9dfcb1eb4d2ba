"""Delimited text, read a block at a time so that only the columns in use are ever held.

polars parses each block. One that it refuses, for a comment, a stray word or an unusual spelling,
goes through the slower cell-by-cell path alone, so a flaw costs one block and not the file.
"""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np
import polars as pl

from torquefit.logs.formats.block import DATE_LIKE, LineBlock, gather, parse_rows, text_of
from torquefit.logs.formats.layout import (
    DELIMITERS,
    SUMMARY,
    Layout,
    detect_delimiter,
    find_layout,
    split_rows,
)
from torquefit.logs.formats.stream import LogFile, block_lines, blocks
from torquefit.logs.table import Cells, LogTable

BLOCK_BYTES = 8 * 2**20
_THOUSANDS = re.compile(rb"\.\d{3}(?!\d)")
_ASIDE = rf"(?i)^\s*(#|%|//|{SUMMARY})"


def open_tables(file: LogFile) -> list[LogTable]:
    """Any text that no other reader knows is a delimited table."""
    return [text_table(file, *text_layout(file))]


def text_layout(file: LogFile, above: int = 0) -> tuple[Layout, str]:
    """The layout and the delimiter of the table that follows the first `above` lines."""
    lines = [""] * above + file.head[above:]
    delimiter = detect_delimiter(lines, file.settings.delimiter)
    rows = split_rows(lines, delimiter)
    return find_layout(str(file.path), rows, delimiter, file.settings.decimal), delimiter


def text_table(file: LogFile, layout: Layout, delimiter: str) -> LogTable:
    """The table that `layout` describes."""
    path, encoding = file.path, file.encoding
    form = f"text with {DELIMITERS.get(delimiter, repr(delimiter))}"
    form += ", decimal commas" * ("," in layout.decimals) + f", {encoding}" * (
        encoding[:5] != "utf-8"
    )

    def load(columns: Sequence[int]) -> Cells:
        size = path.stat().st_size
        parse = partial(_parse, layout, delimiter, columns, size <= 8 * BLOCK_BYTES)
        pieces = _after(blocks(file, BLOCK_BYTES), layout.start)
        expected = int(1.2 * size / np.mean([len(line) + 1 for line in file.head]))
        return gather(str(path), layout, columns, _in_order(parse, pieces), expected, "line")

    def text(column: int, cells: Cells) -> list[str]:
        return text_of(split_rows(file.lines(), delimiter), column, cells)

    return LogTable(str(path), layout.headers, load, form, text=text)


def _after(pieces: Iterable[bytes], lines: int) -> Iterator[bytes]:
    for piece in pieces:
        start = 0
        while lines and (end := piece.find(b"\n", start)) >= 0:
            start, lines = end + 1, lines - 1
        if not lines and start < len(piece):
            yield piece[start:]


def _in_order(parse: partial[LineBlock], pieces: Iterable[bytes]) -> Iterator[LineBlock]:
    """Parse a few blocks ahead, so that reading and copying overlap with parsing."""
    workers = min(4, os.cpu_count() or 1)
    pending: deque[Future[LineBlock]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for piece in pieces:
            pending.append(pool.submit(parse, piece))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _parse(
    layout: Layout, delimiter: str, columns: Sequence[int], strict: bool, piece: bytes
) -> LineBlock:
    """One block. `strict` reads every cell, which is how polars notices a line with too many."""
    marks = {layout.decimals[column] for column in columns if column not in layout.dated}
    numeric = set(columns) - layout.dated
    strict = strict or delimiter == " "  # Padding with spaces shifts the cells along.
    # polars reads 1.500 as a decimal even among decimal commas.
    grouped = marks == {","} and b"." in piece and _THOUSANDS.search(piece)
    if len(marks) < 2 and not grouped and piece.endswith(b"\n"):
        try:
            frame = pl.read_csv(
                piece,
                has_header=False,
                separator=delimiter,
                schema={
                    str(c): pl.Float64 if c in numeric else pl.String for c in range(layout.width)
                },
                columns=None if strict else sorted(set(columns)),
                decimal_comma=marks == {","},
            )
        except pl.exceptions.PolarsError:
            pass
        else:
            used = [frame[str(column)] for column in columns]
            dated = all(s.str.contains(DATE_LIKE).all() for s in used if s.dtype == pl.String)
            shifted = delimiter == " " and any(series.has_nulls() for series in frame)
            shifted |= b'"' in piece and frame.height != piece.count(b"\n")  # A cell of two lines.
            # Where the first column is not in use, a comment or a total passes for numbers.
            labels = strict and 0 not in columns
            if dated and not shifted and not (labels and frame["0"].str.contains(_ASIDE).any()):
                return LineBlock(used, _empty_rows(used))
    rows = split_rows(block_lines(piece), delimiter)
    if not piece.endswith(b"\n") and len(rows[-1]) < layout.filled:
        rows[-1][-1:] = ["nan"]  # The logger was stopped in the middle of this number.
    return parse_rows(layout, columns, rows)


def _empty_rows(columns: list[pl.Series]) -> np.ndarray:
    if not all(series.has_nulls() for series in columns):
        return np.zeros(0, int)
    return np.flatnonzero(np.all([series.is_null().to_numpy() for series in columns], axis=0))
