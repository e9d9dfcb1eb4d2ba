"""Tables that are not yet one row per sample with its time: flattened matrices, and time apart."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torquefit.errors import InputError
from torquefit.logs.table import Cells, LogTable
from torquefit.logs.units import with_unit
from torquefit.numerics.arrays import Array, Float

_MOST_VECTORS = 8  # A table with more columns than this is no flattened matrix.


def as_rows(values: Float[Array, " size"], width: int) -> Float[Array, "rows width"]:
    """A flattened matrix, written sample by sample or joint by joint, whichever is smoother."""
    options = (values.reshape(-1, width), values.reshape(width, -1).T)
    return min(options, key=lambda matrix: np.nansum(np.abs(np.diff(matrix, axis=0))))


def unflattened(table: LogTable, width: int | None) -> LogTable:
    """`table` with its only column, or each that is `width` times the shortest, as a matrix."""
    if len(table.headers) > _MOST_VECTORS or not width or width == 1:
        return table
    vectors = [table.load([index]) for index in range(len(table.headers))]
    lengths = [len(each.values) for each in vectors]
    if len(vectors) == 1 and lengths[0] % width:
        raise InputError(
            f"{table.source}: has {lengths[0]} numbers, which are no whole rows of {width}. Check "
            "width under [log], and that the file was saved whole."
        )
    rows = min(lengths) if len(vectors) > 1 else lengths[0] // width
    if rows * width not in lengths:
        return table
    columns: dict[str, np.ndarray] = {}
    for index, cells in enumerate(vectors):
        if lengths[index] == rows:
            columns[table.headers[index]] = cells.values[:, 0]
        elif lengths[index] == rows * width:
            for number, column in enumerate(as_rows(cells.values[:, 0], width).T, 1):
                name = with_unit(f"{table.names[index]}[{number}]", table.unit(index))
                columns[str(number) if table.unnamed else name] = column
    matrix = np.column_stack(list(columns.values()))
    findings = tuple(finding for cells in vectors for finding in cells.findings)

    def load(used: Sequence[int]) -> Cells:
        return Cells(np.asfortranarray(matrix[:, list(used)]), findings=findings)

    return replace(table, headers=tuple(columns), load=load, text=None)


def with_time(table: LogTable, times: LogTable, column: int) -> LogTable:
    """`table` with a `column` of `times` as its last one."""
    last = len(table.headers)

    def load(used: Sequence[int]) -> Cells:
        cells, stamps = table.load([each for each in used if each != last]), times.load([column])
        if len(stamps.values) != len(cells.values):
            raise InputError(
                f"{table.source}: has {len(cells.values)} rows, but {times.source} has "
                f"{len(stamps.values)} times. Give one time for each row; for a file with one "
                "number a line, set width under [log] to the numbers in a sample."
            )
        values = cells.values
        if last in used:
            values = np.insert(values, list(used).index(last), stamps.values[:, 0], axis=1)
        dated = cells.dated | ({last} if column in stamps.dated else set())
        return replace(cells, values=np.asfortranarray(values), dated=dated)

    header = str(last + 1) if table.unnamed and times.unnamed else times.headers[column]
    return replace(table, headers=(*table.headers, header), load=load)
