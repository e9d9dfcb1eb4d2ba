"""Writing CSV: full precision, NaN as an empty cell, and names that stay text in a spreadsheet."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import polars as pl

from torquefit.files import PathLike, atomic_file


def _harmless(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + text if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _series(name: str, column: np.ndarray) -> pl.Series:
    values = np.asarray(column)
    if values.dtype.kind in "OUS":
        return pl.Series(_harmless(name), [_harmless(str(cell)) for cell in values], pl.String)
    numbers = values.astype(np.int64 if values.dtype.kind in "biu" else np.float64, copy=False)
    return pl.Series(_harmless(name), numbers, nan_to_null=True)


@contextmanager
def table_appender(path: PathLike) -> Iterator[Callable[[Mapping[str, np.ndarray]], None]]:
    """Yield a function that appends rows. The file appears only if the block succeeds."""
    with atomic_file(path) as draft, open(draft, "wb") as file:
        header: list[str] = []

        def append(columns: Mapping[str, np.ndarray]) -> None:
            first = not header
            header[:] = header or columns
            frame = pl.DataFrame([_series(name, columns[name]) for name in header])
            frame.write_csv(file, include_header=first)

        yield append


def write_table(path: PathLike, columns: Mapping[str, np.ndarray]) -> None:
    """Write (rows,) columns of one length, atomically."""
    with table_appender(path) as append:
        append(columns)


def joint_columns(
    channels: Mapping[str, np.ndarray], joints: Sequence[str]
) -> dict[str, np.ndarray]:
    """A column `<channel>_<joint>` for each column of the (rows, n) `channels`."""
    return {
        f"{name}_{joint}": column
        for name, values in channels.items()
        for joint, column in zip(joints, values.T, strict=True)
    }
