"""Beckhoff TwinCAT Scope's CSV export: rows of properties, and a time column for each clock."""

import re
from itertools import pairwise

import numpy as np

from torquefit.errors import InputError
from torquefit.logs.formats.arrays import Variable, clock_tables
from torquefit.logs.formats.cells import decimal_mark, is_value
from torquefit.logs.formats.layout import Layout, split_line
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.formats.text import text_table
from torquefit.logs.table import LogTable
from torquefit.logs.units import with_unit

_FILE_TIME = 1e16  # Beyond this, a stamp counts 100 ns from the year 1601, and not ms.
_FILE_TIME_OF_1970 = 116_444_736e9


def open_tables(file: LogFile) -> list[LogTable]:
    """One table for each set of channels with the same times."""
    mark = re.search(r'(?im)^"?Starttime of export"?(.)', "\n".join(file.head[:10]))
    if not mark:
        return []
    delimiter = mark[1]
    rows = [[cell.strip() for cell in split_line(line, delimiter)] for line in file.head]
    start = next((n for n, row in enumerate(rows) if row and is_value(row[0])), 0)
    # The last Name row names the channels.
    properties = {row[0].title(): row for row in rows[:start] if row}
    names = properties.get("Name", [])
    if not start or names is rows[0] or len(names) < 2:
        raise InputError(
            f"{file.path}: is a TwinCAT Scope export without channels. Export it again, with the "
            "names in its header."
        )
    width = max(len(names), len(rows[start]))
    decimal = decimal_mark(cell for row in rows[start:] for cell in row) or file.settings.decimal
    headers = tuple(names + [""] * (width - len(names)))
    layout = Layout(headers, start, width, 2, (decimal or ".",) * width, frozenset())
    cells = text_table(file, layout, delimiter).load(range(len(names)))
    units = [re.sub(r"\s*\(.*\)$", "", unit) for unit in properties.get("Unit", [])] + [""] * width
    clocks: dict[bytes, dict[str, Variable]] = {}
    for first, end in pairwise(
        [*(i for i, name in enumerate(names) if name.title() == "Name"), len(names)]
    ):
        sampled = ~np.isnan(cells.values[:, first])
        stamps = cells.values[sampled, first]
        absolute = stamps.max(initial=0) > _FILE_TIME
        time = (stamps - _FILE_TIME_OF_1970) / 1e7 if absolute else stamps / 1e3
        variables = clocks.setdefault(time.tobytes(), {"time [s]": Variable(time.shape, time.view)})
        for index in (each for each in range(first + 1, end) if names[each]):
            header = with_unit(names[index], units[index])
            header = f"{names[index]} {index + 1}" if header in variables else header
            variables[header] = Variable(time.shape, cells.values[sampled, index].view)
    return clock_tables(file, list(clocks.values()), "TwinCAT Scope export", cells.findings)
