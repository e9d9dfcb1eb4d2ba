"""LabVIEW measurement files (.lvm): segments of a table, each below a header with its timing."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from torquefit.errors import InputError
from torquefit.logs.formats.cells import parse_dates, parse_number
from torquefit.logs.formats.layout import split_line
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.formats.text import text_layout, text_table
from torquefit.logs.table import Cells, LogTable
from torquefit.logs.units import with_unit

_KEYWORD = re.compile(r"[A-Za-z*]")  # Each later segment may repeat the header.
_TIMING = ("Date", "Time", "X0", "Delta_X")


def open_tables(file: LogFile) -> list[LogTable]:
    """The table, with the header's units and with the time that its segments state."""
    if not file.head[0].lstrip('"').startswith("LabVIEW Measurement"):
        return []
    # The headers are as wide as the data and hold numbers, so the layout must not see them.
    ends = [number + 1 for number, line in enumerate(file.head) if "End_of_Header" in line]
    names = (number for number, line in enumerate(file.head) if line.startswith("X_Value"))
    above = next(names, max(ends, default=0))
    layout, delimiter = text_layout(file, above)
    rows = (split_line(line, delimiter) for line in file.head[:above])
    fields = {row[0]: [cell.strip() for cell in row[1:]] for row in rows if row}
    if len(set(filter(None, fields.get("Delta_X", ())))) > 1:
        raise InputError(
            f"{file.path}: its channels differ in Delta_X. Resample them to one rate in LabVIEW, "
            "or save them as TDMS."
        )
    headers = list(layout.headers)
    for column, unit in enumerate(fields.get("Y_Unit_Label", [])[: len(headers) - 1], 1):
        headers[column] = with_unit(headers[column], unit)
    # With one time column per channel, the first stands for all.
    headers[1:] = ["" if name == "X_Value" else name for name in headers[1:]]
    counted = fields.get("X_Columns", [""])[0] == "No"
    if counted:
        step = parse_number(fields.get("Delta_X", [""])[0], layout.decimals[-1])
        headers[0] = "X_Value [s]" if step and step > 0 and not file.settings.rate else ""
    table = text_table(file, replace(layout, headers=tuple(headers), remark=_KEYWORD), delimiter)

    def load(columns: Sequence[int]) -> Cells:
        cells = table.load(columns)
        if 0 in columns and headers[0]:
            time = cells.values[:, list(columns).index(0)]
            lines = cells.places.numbers(np.arange(len(time)))
            _place_segments(time, lines, _segments(file, delimiter), layout.decimals[-1], counted)
        return cells

    return [replace(table, form=f"LabVIEW {table.form}", load=load)]


def _segments(file: LogFile, delimiter: str) -> list[tuple[int, dict[str, str]]]:
    """The last line of each header, and the timing that holds from there on."""
    found, timing, last = [], {}, 0
    for number, line in enumerate(file.lines(), 1):
        if line.startswith(_TIMING) and len(cells := split_line(line, delimiter)) > 1:
            timing[cells[0]] = cells[1]
            last = number
        elif last and "Delta_X" in timing and line.startswith(("***End", "X_Value")):
            found.append((number, dict(timing)))
            last = 0
    return found


def _place_segments(
    time: np.ndarray,
    lines: np.ndarray,
    segments: list[tuple[int, dict[str, str]]],
    decimal: str,
    counted: bool,
) -> None:
    """Fill `time` in place. A segment starts at its X0; where that starts again, at its Time."""
    dates = [f"{timing.get('Date', '')} {timing.get('Time', '')}" for _, timing in segments]
    clock = parse_dates(pl.Series(dates)) if segments else np.zeros(0)
    edges = [0, *np.searchsorted(lines, [line for line, _ in segments[1:]]), len(time)]
    for (_, timing), first, end, started in zip(segments, edges, edges[1:], clock, strict=False):
        start, step = (
            parse_number(timing.get(key) or "0", decimal) or 0.0 for key in ("X0", "Delta_X")
        )
        if counted:
            time[first:end] = start + step * np.arange(end - first)
        if 0 < first < end and time[first] <= time[first - 1]:
            later = time[0] + started - clock[0]
            # Stamps of the computer's clock are too coarse to show a pause of less than a step.
            if later > time[first - 1] + 2 * step:
                time[first:end] += later - time[first]
            elif counted or later > time[0]:
                time[first:end] += time[first - 1] + step - time[first]
