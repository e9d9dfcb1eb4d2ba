"""Data in memory as a table: mappings, data frames and arrays."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from torquefit.errors import InputError
from torquefit.logs.formats.arrays import memory_columns
from torquefit.logs.limits import LIMITS
from torquefit.logs.table import IN_MEMORY, LogTable
from torquefit.logs.units import split_header, with_unit


def memory_table(data: Any) -> LogTable:
    """A mapping of names to arrays, a pandas or polars frame, or one (rows, k) array.

    A value of a mapping may be a frame, a record array or a mapping itself. Its names are then the
    labels of its columns.
    """
    if isinstance(data, np.ndarray) and not data.dtype.names:
        matrix = np.atleast_2d(data.T)
        turned = len(matrix) > LIMITS["joints"] >= matrix.shape[1]
        data = dict(enumerate(matrix.T if turned else matrix, 1))
    pairs = _named(data)
    if pairs is None:
        raise InputError(
            f"A log cannot be a {type(data).__name__}. Pass a path, a data frame, or a mapping of "
            "column names to arrays."
        )
    index = getattr(data, "index", None)  # pandas users keep the time there.
    if index is not None and (index.name or index.dtype.kind in "mMf"):
        names = [name for name, _ in pairs]
        pairs += [] if (index.name or "time") in names else [(index.name or "time", index)]
    arrays: dict[str, np.ndarray] = {}
    labels: dict[str, str] = {}
    for name, value in pairs:
        stem, unit = split_header(name)
        columns = {name: value}
        if (inner := _named(value)) and not all(label.isdigit() for label, _ in inner):
            columns = {}
            for number, (header, column) in enumerate(inner, 1):
                label, own = split_header(header)
                key = with_unit(f"{stem}[{number}]", own or unit)
                columns[key], labels[key] = column, label
        elif inner and isinstance(value, Mapping):
            columns = {name: np.ma.column_stack([column for _, column in inner])}
        for key, column in columns.items():
            if key in arrays:
                raise InputError(f"data: two columns are named {name!r}. Rename or drop one.")
            arrays[key] = _array(name, column)
    lengths = {len(array) for array in arrays.values() if array.ndim == 1}
    for name, array in arrays.items():
        if array.ndim == 2 and len(array) not in lengths:
            wide = array.shape[1] > LIMITS["joints"] >= len(array)
            arrays[name] = array.T if wide or array.shape[1] in lengths else array
    table = memory_columns("data", arrays, IN_MEMORY)
    named = {index: labels[h] for index, h in enumerate(table.headers) if h in labels}
    return replace(table, labels={**table.labels, **named})


def _named(data: Any) -> list[tuple[str, Any]] | None:
    """The columns of anything that names them."""
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    if isinstance(data, pl.DataFrame):
        return [(series.name, series) for series in data]
    if isinstance(data, np.ndarray):
        return [(name, data[name]) for name in data.dtype.names] if data.dtype.names else None
    if hasattr(data, "items") and getattr(data, "ndim", 2) == 2:
        flat = (("_".join(map(str, k)) if isinstance(k, tuple) else k, v) for k, v in data.items())
        return [(str(name), value) for name, value in flat]
    return None


def _array(name: str, value: Any) -> np.ndarray:
    """Masked cells become NaN, and a column of lists a matrix."""
    try:
        if isinstance(value, list | tuple) and any(map(np.ma.isMaskedArray, value)):
            value = np.ma.stack(value)
        if np.ma.isMaskedArray(value):
            empty = np.nan if value.dtype.kind not in "mM" else value.dtype.type("NaT")
            return np.where(np.ma.getmaskarray(value), empty, value.data)
        array = value.to_numpy() if isinstance(value, pl.Series) else np.asarray(value)
        if array.dtype == object and array.ndim == 1 and any(map(np.ndim, array[:100])):
            width = max(map(np.size, array[:100]))
            array = np.array([row if np.ndim(row) else [np.nan] * width for row in array])
    except (ValueError, TypeError):
        raise InputError(f"data: the rows of {name!r} differ in length. Pad them.") from None
    return array
