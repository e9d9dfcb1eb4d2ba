"""HDF5, MAT v7.3 and NetCDF, with the units, packing and fill values in their attributes.

The attributes are those of the CF conventions: value = stored · scale_factor + add_offset.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from operator import getitem
from typing import Any

import numpy as np

from torquefit.errors import InputError
from torquefit.logs.formats.arrays import Variable, array_table
from torquefit.logs.formats.matlab import MOST_ELEMENTS
from torquefit.logs.formats.records import JOINT_NAMES
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.limits import check_limit
from torquefit.logs.table import Table
from torquefit.logs.units import dimension

_OTHER_PACKING = {
    **dict.fromkeys(("scale", "scaling", "scaling_factor", "slope", "conversion"), 1),
    **dict.fromkeys(("offset", "intercept"), 0),
}
"""Attributes whose formula differs between programs, each with the value that changes nothing."""
_UNWRITTEN = {"h": 1 - 2**15, "i": 1 - 2**31, "f": 15 * 2.0**119, "d": 15 * 2.0**119}
"""NetCDF's own fill values, by type."""


def open_tables(file: LogFile) -> list[Table]:
    """One table of all numeric arrays."""
    if file.magic[:4] in (b"CDF\x01", b"CDF\x02"):
        variables, form = _netcdf(file), "NetCDF file"
    elif b"\x89HDF" in (file.magic[:4], file.magic[512:516]):
        variables, form = _hdf5(file), "MATLAB v7.3 or HDF5 file"
    else:
        return []
    return [array_table(str(file.path), variables, form, rows_first=False)]


def _words(value: Any) -> list[str]:
    """An attribute as text, be it a string, bytes, or an array of either."""
    items = np.ravel(value).tolist() if getattr(value, "shape", ()) is not None else []
    return [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in items]


def _variable(file: LogFile, name: str, shape: tuple, read: Callable, said: Mapping) -> Variable:
    """An array as its attributes, `said`, describe it."""
    said = {key.lower(): value for key, value in said.items() if any(_words(value))}

    def number(key: str, default: float) -> np.ndarray:
        try:
            return np.array(_words(said.get(key, default)), float)
        except ValueError:
            raise refusal(key) from None

    def refusal(key: str) -> InputError:
        return InputError(
            f"{file.path}: {name!r} has the attribute {key} = {' '.join(_words(said[key])):.40}, "
            "which cannot be applied. Save the values unpacked, or with numbers as scale_factor "
            "and add_offset, or state the factor under [log.scale] in a setup file."
        )

    def unpacked() -> np.ndarray:
        stored = np.asarray(read())
        if stored.dtype.kind not in "iuf":
            return stored
        for key in said.keys() & _OTHER_PACKING if not file.settings.scale else ():
            if (number(key, 0) != _OTHER_PACKING[key]).any():
                raise refusal(key)
        marks = np.r_[number("_fillvalue", np.nan), number("missing_value", np.nan)]
        marks = marks.astype(stored.dtype) if stored.dtype.kind == "f" else marks
        values = np.where(np.isin(stored, marks), np.nan, stored.astype(float))
        ends = np.r_[number("valid_min", -np.inf)[0], number("valid_max", np.inf)[0]]
        ends = number("valid_range", 0) if "valid_range" in said else ends
        if _words(said.get("_unsigned", ""))[0].lower() == "true":
            values, ends = (np.where(x < 0, x + 256.0**stored.itemsize, x) for x in (values, ends))
        values[(values < ends[0]) | (values > ends[-1])] = np.nan
        for key, default, apply in (("scale_factor", 1, np.multiply), ("add_offset", 0, np.add)):
            factor = number(key, default)
            if factor.size not in (1, *shape):
                raise refusal(key)
            along = values if factor.size in (1, shape[-1]) else values.T
            apply(along, factor, out=along)
        return values

    units = _words(said.get("units", said.get("unit", "")))
    labels = next((_words(said[key]) for key in (*JOINT_NAMES, "columns") if key in said), [])
    return Variable(shape, unpacked, [re.sub(" since .*", "", unit) for unit in units], labels)


def _netcdf(file: LogFile) -> dict[str, Variable]:
    from scipy.io import netcdf_file

    with netcdf_file(file.path, mmap=False) as opened:
        arrays = opened.variables
    variables = {}
    for name, x in arrays.items():
        if x.data.dtype.kind in "iuf":
            said = {"_FillValue": _UNWRITTEN.get(x.typecode(), ""), **x._attributes}
            variables[name] = _variable(file, name, x.shape, x.data.view, said)
    return variables


def _hdf5(file: LogFile) -> dict[str, Variable]:
    """Links to other files are not followed."""
    import h5py

    variables: dict[str, Variable] = {}
    source, seen = str(file.path), set[object]()

    def read(place: str, fields: Sequence[str]) -> np.ndarray:
        with h5py.File(source, "r") as opened:
            dataset = opened[place]
            return reduce(getitem, fields[1:], dataset[fields[0]] if fields else dataset[()])

    def add(name: str, node: h5py.Dataset, dtype: np.dtype, fields: tuple, said: dict) -> None:
        """A compound type is a struct. Its attributes have a field's name, or a value for each."""
        check_limit(source, len(fields), "levels of nesting")
        for k, field in enumerate(parts := dtype.names or ()):
            own = {key: np.ravel(x)[k] for key, x in said.items() if np.size(x) == len(parts)}
            mark = re.compile(rf"(?i)^({re.escape(field)}|field_{k})[_.]|_{re.escape(field)}$")
            own |= {mark.sub("", key): x for key, x in said.items() if mark.search(key)}
            add(f"{name}.{field}", node, dtype[field], (*fields, field), said | own)
        if dtype.base.kind in ("biufS" if fields else "biuf"):
            shape = node.shape + dtype.shape
            variables[name] = _variable(file, name, shape, partial(read, node.name, fields), said)

    def attributes(node: h5py.Dataset) -> dict[str, Any]:
        said = {key.lower(): node.attrs[key] for key in node.attrs if not key.endswith("_LIST")}
        if node.dtype.kind in "iuf" and node.fillvalue:  # It stands wherever nothing was written.
            said.setdefault("_fillvalue", node.fillvalue)
        shared = "".join(_words(node.parent.attrs.get("units", "")))
        if dimension(shared) and "unit" not in said and "time" not in node.name.lower():
            said.setdefault("units", shared)
        for axis in (scale for each in node.dims for scale in each.values()):
            if h5py.check_string_dtype(axis.dtype) and axis.size <= MOST_ELEMENTS:
                said.setdefault("names", axis[()])
        return said

    def visit(name: str, node: h5py.HLObject, depth: int) -> None:
        check_limit(source, depth, "levels of nesting")
        check_limit(source, len(seen), "columns")
        if node.id in seen:
            return
        seen.add(node.id)
        if isinstance(node, h5py.Group):
            for key in node:
                link = node.get(key, getlink=True)
                if not key.startswith("#") and isinstance(link, h5py.HardLink):
                    visit(f"{name}.{key}".lstrip("."), node[key], depth + 1)
        elif not isinstance(node, h5py.Dataset) or node.external or node.is_virtual:
            return
        elif h5py.check_dtype(ref=node.dtype) and node.size <= MOST_ELEMENTS:
            for number, reference in enumerate(node[()].reshape(-1), 1):
                visit(f"{name}({number})", node.file[reference], depth + 1)
        elif node.attrs.get("MATLAB_class") == b"char" or "MATLAB_empty" in node.attrs:
            return
        elif "not a netCDF variable" in "".join(_words(node.attrs.get("NAME", ""))):
            return  # A dimension without values.
        elif node.shape and (node.dtype.names or node.dtype.base.kind in "biuf"):
            size = max(8, node.dtype.itemsize) * math.prod(node.shape)
            check_limit(source, size, "bytes when unpacked")
            add(name, node, node.dtype, (), attributes(node))

    with h5py.File(source, "r") as opened:
        visit("", opened, 0)
    return variables
