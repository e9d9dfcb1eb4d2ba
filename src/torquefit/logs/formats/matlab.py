"""MATLAB files, v4 to v7. Fields of structs are named `rec.position`."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from torquefit.errors import InputError
from torquefit.logs.formats.arrays import Variable, array_table
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.limits import check_limit
from torquefit.logs.table import LogTable

_COMPRESSED = 15  # The tag of a zlib-packed variable in a MAT file.
MOST_ELEMENTS = 64  # A longer array of structs or cells holds samples, not one entry per joint.


def open_tables(file: LogFile) -> list[LogTable]:
    """One table of all numeric arrays."""
    path, magic = file.path, file.magic
    v4 = path.suffix == ".mat" and b"\0" in magic[:4]
    return [_open_mat(path)] if v4 or magic[124:128] in (b"\0\1IM", b"\1\0MI") else []


def _open_mat(path: Path) -> LogTable:
    """A MAT file up to v7. Objects, such as tables and time series, are opaque and left out."""
    from scipy.io import loadmat

    _check_size(path)
    content = loadmat(path, struct_as_record=False, squeeze_me=True, appendmat=False)
    found = [
        pair
        for name, value in content.items()
        if not name.startswith("__")
        for pair in _leaves(path, name, value, 1)
    ]
    if not any(array.ndim and array.dtype.kind != "U" for _, array in found):
        raise InputError(
            f"{path}: holds no numeric arrays. A table or a timeseries is an object that only "
            "MATLAB can open: save table2struct(T, 'ToScalar', true), or use writetable."
        )
    variables = {name: Variable(array.shape, array.view) for name, array in found}
    return array_table(str(path), variables, "MATLAB file", rows_first=False)


def _check_size(path: Path) -> None:
    """Add up the sizes that the variables declare, without unpacking them."""
    total = 0
    with open(path, "rb") as file:
        order = {b"IM": "<", b"MI": ">"}.get(file.read(128)[126:])
        while order and len(tag := file.read(8)) == 8:
            kind, size = struct.unpack(order + "II", tag)
            following = file.tell() + size
            if kind == _COMPRESSED:
                inner = zlib.decompressobj().decompress(file.read(min(size, 1024)), 8)
                size = struct.unpack(order + "II", inner)[1]
            total += size
            check_limit(str(path), total, "bytes when unpacked")
            file.seek(following)


def _leaves(path: Path, name: str, value: Any, depth: int) -> Iterator[tuple[str, np.ndarray]]:
    check_limit(str(path), depth, "levels of nesting")
    if hasattr(value, "_fieldnames"):
        for field in value._fieldnames:
            yield from _leaves(path, f"{name}.{field}", getattr(value, field), depth + 1)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biufU":
        yield name, value
    elif isinstance(value, float | int | str):
        yield name, np.asarray(value)
    elif isinstance(value, np.ndarray) and value.dtype.kind == "O":
        items = [dict(_leaves(path, "", item, depth + 1)) for item in value.reshape(-1)]
        shapes = [{key: array.shape for key, array in item.items()} for item in items]
        if items and shapes.count(shapes[0]) == len(items):
            # One element per sample, or one per joint: either way they stack into a matrix.
            for key, shape in shapes[0].items():
                if len(shape) < 2:
                    yield name + key, np.stack([item[key] for item in items])
        if len(items) <= MOST_ELEMENTS:
            for number, item in enumerate(items, 1):
                yield from ((f"{name}({number}){key}", a) for key, a in item.items() if a.ndim)
