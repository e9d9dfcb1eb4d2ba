"""npz and npy files. Pickled arrays are never loaded."""

import io
import math
import zipfile
from dataclasses import replace
from functools import partial
from typing import IO

import numpy as np

from torquefit.errors import InputError
from torquefit.logs.formats.arrays import Variable, array_table
from torquefit.logs.formats.memory import memory_table
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.limits import check_limit
from torquefit.logs.table import LogTable


def open_tables(file: LogFile) -> list[LogTable]:
    """One table of all arrays. Of an archive, only those in use are unpacked."""
    source = str(file.path)

    def header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
        old = np.lib.format.read_magic(stream) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(stream)
        check_limit(source, math.prod(shape) * dtype.itemsize, "bytes when unpacked")
        return shape, dtype

    def load(dtype: np.dtype, name: str = "", field: str = "") -> np.ndarray:
        if dtype.hasobject:
            raise InputError(
                f"{source}: {name or 'the array'} is pickled, and loading it could run code. Save "
                "plain numeric arrays, as in numpy.savez(path, time=time, q=q, tau=tau)."
            )
        if not name:
            return np.load(source, mmap_mode="r")
        with np.load(source) as archive:
            return archive[name][field or ...]

    if file.magic.startswith(b"\x93NUMPY"):
        array = load(header(io.BytesIO(file.content))[1])
        table = memory_table(array.T if array.shape[:1] < array.shape[1:2] else array)
        return [replace(table, source=source, form="NumPy array")]
    variables = {}
    for name in (each[:-4] for each in file.members if each.endswith(".npy")):
        with zipfile.ZipFile(source) as archive, archive.open(f"{name}.npy") as stream:
            shape, dtype = header(stream)
        if dtype.hasobject and len(file.members) == 1:
            load(dtype, name)
        for field in dtype.names or ("",):
            whole = shape + (dtype[field].shape if field else ())
            key = f"{name}.{field}" if field else name
            variables[key] = Variable(whole, partial(load, dtype, name, field))
    return [array_table(source, variables, "NumPy archive", rows_first=False)] if variables else []
