"""LabVIEW measurement files (.lvm): headers with units and a sampling step, above a table."""

import re
from dataclasses import replace

from torquefit.logs.formats.cells import parse_number
from torquefit.logs.formats.layout import split_line
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.formats.text import text_layout, text_table
from torquefit.logs.table import Table
from torquefit.logs.units import dimension, split_header

_KEYWORD = re.compile(r"[A-Za-z*]")  # Each later segment may repeat the header.


def open_tables(file: LogFile) -> list[Table]:
    """The table, with the header's units, and its rate if it has no time column."""
    if not file.head[0].startswith("LabVIEW Measurement"):
        return []
    # The headers are as wide as the data and hold numbers, so the layout must not see them.
    ends = [number + 1 for number, line in enumerate(file.head) if "End_of_Header" in line]
    names = (number for number, line in enumerate(file.head) if line.startswith("X_Value"))
    above = next(names, max(ends, default=0))
    layout, delimiter = text_layout(file, above)
    rows = (split_line(line, delimiter) for line in file.head[:above])
    fields = {row[0]: row[1:] for row in rows if row}
    headers = list(layout.headers)
    for column, unit in enumerate(fields.get("Y_Unit_Label", [])[: len(headers) - 1], 1):
        if dimension(unit) and not split_header(headers[column])[1]:
            headers[column] += f" [{unit}]"
    # With one time column per channel, the first stands for all.
    headers[1:] = ["" if name == "X_Value" else name for name in headers[1:]]
    step = None
    if fields.get("X_Columns", [""])[0] == "No":
        headers[0] = ""
        step = parse_number(fields.get("Delta_X", [""])[0], layout.decimals[-1])
    rate = 1 / step if step and step > 0 else None
    table = text_table(file, replace(layout, headers=tuple(headers), remark=_KEYWORD), delimiter)
    return [replace(table, form=f"LabVIEW {table.form}", rate=rate)]
