"""What the headers of a LabVIEW measurement file (.lvm) say about the table below them."""

import re
from collections.abc import Sequence
from dataclasses import replace

from torquefit.logs.formats.cells import parse_number
from torquefit.logs.formats.layout import Layout, split_line
from torquefit.logs.units import dimension, split_header

_KEYWORD = re.compile(r"[A-Za-z*]")  # Each later segment may repeat the header.


def header_length(lines: Sequence[str]) -> int:
    """The number of lines above the column names; 0 for a file of another kind."""
    if not lines[0].startswith("LabVIEW Measurement"):
        return 0
    ends = [number + 1 for number, line in enumerate(lines) if "End_of_Header" in line]
    return next(
        (n for n, line in enumerate(lines) if line.startswith("X_Value")), max(ends, default=0)
    )


def with_header(
    layout: Layout, lines: Sequence[str], delimiter: str
) -> tuple[Layout, float | None]:
    """`layout` with the header's units, and the rate in Hz if the file has no time column."""
    fields = {row[0]: row[1:] for row in (split_line(line, delimiter) for line in lines) if row}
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
    return replace(layout, headers=tuple(headers), remark=_KEYWORD), rate
