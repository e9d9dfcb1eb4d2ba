"""Named arrays as a table: mappings, data frames, and what npz, MAT and Parquet files hold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from torquefit.errors import InputError
from torquefit.logs.formats.block import word_findings
from torquefit.logs.formats.cells import decimal_mark, parse_numbers
from torquefit.logs.formats.dates import looks_like_date, parse_dates
from torquefit.logs.limits import check_limit
from torquefit.logs.table import STEP_NAMES, Cells, Places, Table
from torquefit.logs.units import split_header


@dataclass(frozen=True)
class Variable:
    """An array whose shape is known before it is read."""

    shape: tuple[int, ...]
    read: Callable[[], Any]


def array_table(
    source: str, variables: Mapping[str, Variable], form: str, *, rows_first: bool
) -> Table:
    """Vectors become columns, and a matrix `q` becomes `q[1]`, `q[2]`, ...

    Unless `rows_first`, the samples of a matrix run along its longer side.
    """
    headers: list[str] = []
    origins: list[tuple[str, int | None, bool]] = []
    for name, variable in variables.items():
        shape = variable.shape if rows_first else tuple(n for n in variable.shape if n != 1)
        shape = (1,) if not shape and name in STEP_NAMES else shape
        if len(shape) not in (1, 2) or 0 in shape:
            continue
        turned = len(shape) == 2 and not rows_first and shape[0] < shape[1]
        width = 1 if len(shape) == 1 else shape[0 if turned else 1]
        check_limit(source, len(headers) + width, "columns")
        check_limit(source, shape[-1 if turned else 0], "rows")
        stem, unit = split_header(name)
        numbered = [f"{stem}[{k + 1}]" + f" [{unit}]" * bool(unit) for k in range(width)]
        headers += numbered if width > 1 else [name]
        origins += [(name, k if width > 1 else None, turned) for k in range(width)]
    if not headers:
        raise InputError(f"{source}: holds no rows of numbers. Check that it is the right file.")

    def load(columns: Sequence[int]) -> Cells:
        held: dict[str, np.ndarray] = {}
        vectors = []
        for column in columns:
            name, index, turned = origins[column]
            if name not in held:
                held[name] = np.squeeze(np.asarray(variables[name].read()))
            array = held[name].T if turned else held[name]
            vectors.append(array.reshape(-1) if index is None else np.atleast_2d(array)[:, index])
        return _cells(source, [headers[column] for column in columns], columns, vectors)

    return Table(source, tuple(headers), load, form)


def _cells(
    source: str, headers: list[str], columns: Sequence[int], vectors: list[np.ndarray]
) -> Cells:
    rows = len(vectors[0])
    check_limit(source, 8 * rows * len(vectors), "bytes in the columns in use")
    values = np.empty((rows, len(vectors)), order="F")
    dated, words = set(), []
    for position, vector in enumerate(vectors):
        if len(vector) != rows:
            raise InputError(
                f"{source}: {headers[0]!r} has {rows} rows but {headers[position]!r} has "
                f"{len(vector)}. Use arrays of one length, with one row per sample."
            )
        if vector.dtype.kind in "biuf":
            values[:, position] = vector
        elif vector.dtype.kind in "mM":
            origin = np.datetime64(0, "s") if vector.dtype.kind == "M" else np.timedelta64(0, "s")
            values[:, position] = (vector - origin) / np.timedelta64(1, "s")
            dated.add(columns[position])
        else:
            cells = [cell.decode() if isinstance(cell, bytes) else str(cell) for cell in vector]
            if any(map(looks_like_date, cells[:5])):
                values[:, position] = parse_dates(pl.Series(cells))
                dated.add(columns[position])
                continue
            mark = decimal_mark(cells[:200]) or "."
            values[:, position], unread = parse_numbers(pl.Series(cells), mark)
            words += [(int(row), position, cells[row]) for row in np.flatnonzero(unread)]
    findings = word_findings(source, headers, rows, Places(), words)
    return Cells(values, dated=frozenset(dated), findings=tuple(findings))


def memory_table(data: Any) -> Table:
    """A mapping of names to arrays, a pandas or polars frame, or one (rows, k) array."""
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    if isinstance(data, np.ndarray):
        names = data.dtype.names
        numbered = enumerate(np.atleast_2d(data.T), 1)
        data = {name: data[name] for name in names} if names else dict(numbered)
    if isinstance(data, pl.DataFrame):
        pairs = [(series.name, series.to_numpy()) for series in data]
    elif hasattr(data, "items"):
        pairs = list(data.items())
        index = getattr(data, "index", None)  # pandas users keep the time there.
        if index is not None and (index.name or index.dtype.kind in "mMf"):
            known = index.name in dict(pairs) or (not index.name and "time" in dict(pairs))
            pairs += [] if known else [(index.name or "time", index)]
    else:
        raise InputError(
            f"A log cannot be a {type(data).__name__}. Pass a path, a data frame, or a mapping of "
            "column names to arrays."
        )
    variables = {}
    for name, value in pairs:
        try:
            array = np.asarray(value)
        except ValueError:
            raise InputError(f"data: the rows of {name!r} differ in length. Pad them.") from None
        if str(name) in variables:
            raise InputError(f"data: two columns are named {name!r}. Rename or drop one.")
        variables[str(name)] = Variable(array.shape, array.view)
    return array_table("data", variables, "arrays in memory", rows_first=True)
