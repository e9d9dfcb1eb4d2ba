"""Parquet files and spreadsheets."""

import fnmatch
import re
import zipfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from torquefit.errors import InputError, unknown
from torquefit.logs.formats.arrays import Variable, array_table
from torquefit.logs.formats.block import gather, parse_rows, text_of
from torquefit.logs.formats.layout import find_layout
from torquefit.logs.formats.plotjuggler import by_topic
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.limits import check_limit
from torquefit.logs.table import Cells, LogTable
from torquefit.robot.setup.log import LogSetup


def open_tables(file: LogFile) -> list[LogTable]:
    """The file's one table."""
    zipped = any(name.startswith("xl/") or name == "content.xml" for name in file.members)
    if zipped or file.magic.startswith(b"\xd0\xcf\x11\xe0"):
        return [_open_workbook(file.path, file.settings)]
    if not file.magic.startswith(b"PAR1"):
        return []
    table = _open_parquet(file.path)
    return by_topic(table, file) or [table]


def _open_parquet(path: Path) -> LogTable:
    """Only the columns in use are read. A column of lists is a matrix."""
    scan = pl.scan_parquet(path, glob=False)
    rows = scan.select(pl.len()).collect().item()
    check_limit(str(path), rows, "rows")

    def read(name: str, width: int) -> np.ndarray:
        series = scan.select(pl.nth(list(schema).index(name))).collect().to_series()
        if isinstance(series.dtype, pl.List):
            cells = [series.list.get(k, null_on_oob=True).to_numpy() for k in range(width)]
            return np.column_stack(cells)
        return series.to_numpy()

    schema = scan.collect_schema()
    variables = {}
    for index, (name, kind) in enumerate(schema.items()):
        width = kind.size if isinstance(kind, pl.Array) else 1
        if isinstance(kind, pl.List):
            width = scan.head(100).select(pl.nth(index).list.len().max()).collect().item() or 0
        variables[name] = Variable((rows, width), partial(read, name, width))
    return array_table(str(path), variables, "Parquet file", rows_first=True)


def _check_extent(path: Path) -> None:
    """A sheet is held as a full rectangle, which one stray cell in a far corner makes huge."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        for name in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
            with archive.open(name) as file:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d+)"', file.read(4096))
            if corner:
                width = sum((code - 64) * 26**k for k, code in enumerate(corner[1][::-1]))
                check_limit(str(path), 32 * width * int(corner[2]), "bytes when unpacked")


def _open_workbook(path: Path, settings: LogSetup) -> LogTable:
    """The sheet named in the setup file, or the only one that holds a table of numbers."""
    import fastexcel

    _check_extent(path)
    book = fastexcel.read_excel(path.read_bytes())
    if settings.sheet is not None and settings.sheet not in book.sheet_names:
        raise unknown("sheet", settings.sheet, book.sheet_names, f"{path} ([log] sheet)")
    names = book.sheet_names if settings.sheet is None else [settings.sheet]
    heights = {
        name: book.load_sheet(name, header_row=None, n_rows=1, dtypes="string").total_height
        for name in names
    }
    # A sheet of notes beside the log is no reason to ask.
    full = [name for name in names if 10 * heights[name] >= max(heights.values())]
    if len(full) > 1 and max(heights.values()):
        raise InputError(
            f"{path}: has data on the sheets {', '.join(full)}. Choose one with "
            f'sheet = "{full[0]}" under [log] in the setup file.'
        )
    read = partial(book.load_sheet, full[0], header_row=None, skip_rows=0, dtype_coercion="coerce")
    rows = [[cell or "" for cell in row] for row in read(dtypes="string").to_polars().iter_rows()]
    layout = find_layout(str(path), rows[:600], "\t", settings.decimal)

    def load(columns: Sequence[int]) -> Cells:
        block = parse_rows(layout, columns, rows[layout.start :])
        # As text, numbers come rounded to nine decimals; take those again as they are stored.
        exact = read(dtypes="float").to_polars()[layout.start :]
        for position, column in enumerate(columns):
            if column not in layout.dated:
                rounded, stored = block.columns[position], exact.to_series(column)
                close = ((stored - rounded).abs() <= 1e-6 * (1 + rounded.abs())).fill_null(False)
                block.columns[position] = stored.zip_with(close & rounded.is_not_nan(), rounded)
        return gather(str(path), layout, columns, [block], len(rows), "row")

    form = f"spreadsheet, sheet {full[0]}"
    return LogTable(str(path), layout.headers, load, form, text=partial(text_of, rows))
