"""npz and npy files. Pickled arrays are never loaded."""

import math
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from torquefit.errors import InputError
from torquefit.logs.formats.arrays import Variable, array_table
from torquefit.logs.formats.memory import memory_table
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.limits import check_limit
from torquefit.logs.table import Table


def open_tables(file: LogFile) -> list[Table]:
    """One table of all arrays."""
    if any(name.endswith(".npy") for name in file.members):
        return [_open_npz(file.path)]
    return [_open_npy(file.path)] if file.magic.startswith(b"\x93NUMPY") else []


def _header(path: Path, file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    old = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    check_limit(str(path), math.prod(shape) * dtype.itemsize, "bytes when unpacked")
    return shape, dtype


def _refuse(path: Path, name: str) -> InputError:
    return InputError(
        f"{path}: {name} is pickled, and loading it could run code. Save plain numeric arrays, "
        "as in numpy.savez(path, time=time, q=q, tau=tau)."
    )


def _open_npz(path: Path) -> Table:
    """Each array under its own name. Only those in use are unpacked."""

    def read(name: str, field: str | None = None) -> np.ndarray:
        if name in pickled:
            raise _refuse(path, repr(name))
        with np.load(path, allow_pickle=False) as archive:
            return archive[name] if field is None else archive[name][field]

    variables, pickled = {}, []
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if not member.endswith(".npy"):
                continue
            name = member.removesuffix(".npy")
            with archive.open(member) as file:
                shape, dtype = _header(path, file)
            pickled += [name] * dtype.hasobject
            for field in dtype.names or (None,):
                inner = dtype[field].shape if field else ()
                reader = partial(read, name, field)
                variables[f"{name}.{field}" if field else name] = Variable(shape + inner, reader)
    if pickled and len(pickled) == len(variables):
        raise _refuse(path, repr(pickled[0]))
    return array_table(str(path), variables, "NumPy archive", rows_first=False)


def _open_npy(path: Path) -> Table:
    """One matrix, whose columns are known by number, or one array with named fields."""
    with open(path, "rb") as file:
        shape, dtype = _header(path, file)
    if dtype.hasobject:
        raise _refuse(path, "the array")
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    table = memory_table(array.T if len(shape) == 2 and shape[0] < shape[1] else array)
    return replace(table, source=str(path), form="NumPy array")
