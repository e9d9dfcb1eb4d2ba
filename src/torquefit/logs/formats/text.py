"""Delimited text, read a block at a time so that only the columns in use are ever held.

polars parses each block. One that it refuses, for a comment, a stray word or an unusual spelling,
goes through the slower cell-by-cell path alone, so a flaw costs one block and not the file.
"""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from torquefit.errors import InputError
from torquefit.logs.formats import labview
from torquefit.logs.formats.block import DATE_LIKE, Block, gather, parse_rows
from torquefit.logs.formats.layout import (
    DELIMITERS,
    SUMMARY,
    Layout,
    detect_delimiter,
    find_layout,
    split_line,
)
from torquefit.logs.formats.stream import blocks, detect_encoding
from torquefit.logs.table import Cells, Table
from torquefit.robot.setup.log import LogSetup

BLOCK_BYTES = 8 * 2**20
_HEAD_LINES = 600
_THOUSANDS = re.compile(rb"\.\d{3}(?!\d)")
_ASIDE = rf"(?i)^\s*(#|%|//|{SUMMARY})"


def head_lines(path: Path, encoding: str) -> list[str]:
    """The first lines of a file: enough to get past any title."""
    lines: list[str] = []
    size = 0
    with closing(blocks(path, encoding, 2**18)) as pieces:  # type: ignore[type-var]
        for piece in pieces:
            lines += block_lines(piece)
            size += len(piece)
            if len(lines) >= _HEAD_LINES or size > 2**22:
                break
    if not any(line.strip() for line in lines):
        raise InputError(f"{path}: is empty. Check that it was written and closed.")
    return lines[:_HEAD_LINES]


def block_lines(piece: bytes) -> list[str]:
    """The lines of a block, without their endings."""
    return piece.decode(errors="replace").replace("\r\n", "\n").removesuffix("\n").split("\n")


def open_text(path: Path, settings: LogSetup, words: Sequence[str]) -> Table:
    """A delimited file as a table. `words` are names expected in it, to tell code pages apart."""
    encoding = detect_encoding(path, words)
    lines = head_lines(path, encoding)
    line_bytes = sum(map(len, lines)) / len(lines)
    # LabVIEW's headers are as wide as the data and hold numbers, so the layout must not see them.
    above = labview.header_length(lines)
    table = [""] * above + lines[above:]
    delimiter = detect_delimiter(table, settings.delimiter)
    rows = [split_line(line, delimiter) for line in table]
    layout, rate = find_layout(str(path), rows, delimiter, settings.decimal), None
    if above:
        layout, rate = labview.with_header(layout, lines[:above], delimiter)
    form = "LabVIEW " * bool(above) + f"text with {DELIMITERS.get(delimiter, repr(delimiter))}"
    form += ", decimal commas" * ("," in layout.decimals) + f", {encoding}" * (encoding != "utf-8")

    def load(columns: Sequence[int]) -> Cells:
        size = path.stat().st_size
        parse = partial(_parse, layout, delimiter, columns, size <= 8 * BLOCK_BYTES)
        pieces = _after(blocks(path, encoding, BLOCK_BYTES), layout.start)
        expected = int(1.2 * size / (line_bytes + 1))
        return gather(str(path), layout, columns, _in_order(parse, pieces), expected, "line")

    return Table(str(path), layout.headers, load, form, rate=rate)


def _after(pieces: Iterable[bytes], lines: int) -> Iterator[bytes]:
    for piece in pieces:
        start = 0
        while lines and (end := piece.find(b"\n", start)) >= 0:
            start, lines = end + 1, lines - 1
        if not lines and start < len(piece):
            yield piece[start:]


def _in_order(parse: partial[Block], pieces: Iterable[bytes]) -> Iterator[Block]:
    """Parse a few blocks ahead, so that reading and copying overlap with parsing."""
    workers = min(4, os.cpu_count() or 1)
    pending: deque[Future[Block]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for piece in pieces:
            pending.append(pool.submit(parse, piece))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _parse(
    layout: Layout, delimiter: str, columns: Sequence[int], strict: bool, piece: bytes
) -> Block:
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
            # Where the first column is not in use, a comment or a total passes for numbers.
            labels = strict and 0 not in columns
            if dated and not shifted and not (labels and frame["0"].str.contains(_ASIDE).any()):
                return Block(used, _empty_rows(used))
    rows = [split_line(line, delimiter) for line in block_lines(piece)]
    if not piece.endswith(b"\n") and len(rows[-1]) < layout.filled:
        rows[-1][-1:] = ["nan"]  # The logger was stopped in the middle of this number.
    return parse_rows(layout, columns, rows)


def _empty_rows(columns: list[pl.Series]) -> np.ndarray:
    if not all(series.has_nulls() for series in columns):
        return np.zeros(0, int)
    return np.flatnonzero(np.all([series.is_null().to_numpy() for series in columns], axis=0))
