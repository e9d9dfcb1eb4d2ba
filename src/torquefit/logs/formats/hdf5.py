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
from torquefit.logs.formats.arrays import JOINT_NAMES, Variable, array_table, listed, words
from torquefit.logs.formats.matlab import MOST_ELEMENTS
from torquefit.logs.formats.stated_units import STATES_UNIT
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.limits import check_limit
from torquefit.logs.table import STEP_NAMES, LogTable, fold
from torquefit.logs.vocabulary import MEANINGS, TIME_NAMES

_OTHER_PACKING = {
    **dict.fromkeys(("scale", "scaling", "scaling_factor", "slope", "gain", "conversion"), 1),
    **dict.fromkeys(("offset", "intercept"), 0),
}
"""Attributes whose formula differs between programs, each with the value that changes nothing."""
_SPELLINGS = {
    "units": "(physical|engineering|eng|data|value)?_?units?(_?string)?",
    "scale_factor": "scale_?factor", "add_offset": "add_?offset",
    "_fillvalue": "_?fill_?value|no_?data(_?value)?", "missing_value": "missing_?values?",
    "joint_names": "joint_?(names?|order)|joints",
}  # fmt: skip
"""The attributes that hold for all below a group as well, and how they may be written."""
_LABELS = ("name", "names", "joint_names", "columns", "column_names", "labels")
_UNWRITTEN = {"h": 1 - 2**15, "i": 1 - 2**31, "f": 15 * 2.0**119, "d": 15 * 2.0**119}
"""NetCDF's own fill values, by type."""


def open_tables(file: LogFile) -> list[LogTable]:
    """One table of all numeric arrays."""
    if file.magic[:4] in (b"CDF\x01", b"CDF\x02"):
        variables, form = _netcdf(file), "NetCDF file"
    elif b"\x89HDF" in (file.magic[:4], file.magic[512:516]):
        variables, form = _hdf5(file), "MATLAB v7.3 or HDF5 file"
    else:
        return []
    return [array_table(str(file.path), variables, form, rows_first=False)]


def _attributes(given: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are not empty, in lower case and in CF's spelling."""
    return {
        next((k for k, x in _SPELLINGS.items() if re.fullmatch(x, key, re.I)), key.lower()): value
        for key, value in given.items()
        if any(words(value))
    }


def _of_part(said: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """What a group or a compound type says of one of its parts, as in `q_units`."""
    name = "|".join(map(re.escape, names))
    mark = re.compile(rf"(?i)^({name})[_.]|_({name})$")
    return _attributes({mark.sub("", key): x for key, x in said.items() if mark.search(key)})


def _variable(file: LogFile, name: str, shape: tuple, read: Callable, said: Mapping) -> Variable:
    """An array as its attributes, `said`, describe it."""
    quantity, scales = MEANINGS.get(fold(name.rpartition(".")[2])), file.settings.scale
    is_scaled = quantity in scales if quantity else bool(scales)

    def number(key: str, default: float) -> np.ndarray:
        try:
            return np.array(words(said.get(key, default)), float)
        except ValueError:
            raise refusal(key) from None

    def refusal(key: str) -> InputError:
        return InputError(
            f"{file.path}: {name!r} has the attribute {key} = {' '.join(words(said[key])):.40}, "
            "which cannot be applied. Save the values unpacked, or with numbers as scale_factor "
            "and add_offset, or state the factor under [log.scale] in a setup file."
        )

    def unpacked() -> np.ndarray:
        stored = np.atleast_1d(read())
        if stored.dtype.kind not in "iuf":
            return stored
        for key in said.keys() & _OTHER_PACKING if not is_scaled else ():
            if (number(key, 0) != _OTHER_PACKING[key]).any():
                raise refusal(key)
        marks = np.r_[number("_fillvalue", np.nan), number("missing_value", np.nan)]
        marks = marks.astype(stored.dtype) if stored.dtype.kind == "f" else marks
        values = np.where(np.isin(stored, marks), np.nan, stored.astype(float))
        ends = np.r_[number("valid_min", -np.inf)[0], number("valid_max", np.inf)[0]]
        ends = number("valid_range", 0) if "valid_range" in said else ends
        if words(said.get("_unsigned", ""))[0].lower() == "true":
            values, ends = (np.where(x < 0, x + 256.0**stored.itemsize, x) for x in (values, ends))
        # Ends that are no integers, on values that are, can only be those of the unpacked values.
        late = stored.dtype.kind != "f" and any(
            np.asarray(x).dtype.kind == "f" for key, x in said.items() if key.startswith("valid_")
        )
        judged = values if late else values.copy()
        for key, default, apply in (("scale_factor", 1, np.multiply), ("add_offset", 0, np.add)):
            factor = number(key, default)
            if factor.size not in (1, *shape):
                raise refusal(key)
            along = values if factor.size in (1, stored.shape[-1]) else values.T
            apply(along, factor, out=along)
        return np.where((judged < ends[0]) | (judged > ends[-1]), np.nan, values)

    units = [re.sub(r" since .*|^SI\b.*", "", unit) for unit in words(said.get("units", ""))]
    labels = next((listed(said[key]) for key in _LABELS if key in said), [])
    return Variable(shape, unpacked, listed(units), labels)


def _inherited(said: Mapping[str, Any], name: str) -> dict[str, Any]:
    """What a group's attributes say of its member `name`. The time has only its own."""
    timed = "time" in name.lower() or name in TIME_NAMES
    given = {**({} if timed else said), **_of_part(said, name)}
    return {key: x for key, x in given.items() if key in _SPELLINGS}


def _single_values(group: str, attributes: Mapping[str, Any]) -> dict[str, Variable]:
    """Those of a group's attributes that a MAT file has as variables: `angle_unit` or `dt`."""
    return {
        f"{group}.{key}".lstrip("."): Variable((), np.array(words(attributes[key])).view)
        for key in attributes
        if key in STEP_NAMES or STATES_UNIT.fullmatch(key)
    }


def _netcdf(file: LogFile) -> dict[str, Variable]:
    from scipy.io import netcdf_file

    with netcdf_file(file.path, mmap=False) as opened:
        arrays, shared = opened.variables, _attributes(opened._attributes)
    variables = _single_values("", opened._attributes)
    for name, x in arrays.items():
        if x.data.dtype.kind in "iuf":
            said = _attributes({"_FillValue": _UNWRITTEN.get(x.typecode(), "")})
            said |= _inherited(shared, name) | _attributes(x._attributes)
            for axis in (arrays[each].data for each in x.dimensions if each in arrays):
                if axis.dtype.kind == "S":  # Its strings are rows of characters.
                    said.setdefault("names", [b"".join(row) for row in axis])
            variables[name] = _variable(file, name, x.shape, x.data.view, said)
        elif name in JOINT_NAMES and x.data.ndim == 2:
            variables[name] = Variable(x.shape[:1], x.data.view(f"S{x.shape[1]}").view)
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
            own |= _of_part(said, field, f"field_{k}")
            add(f"{name}.{field}", node, dtype[field], (*fields, field), said | own)
        if dtype.base.kind in "biufS" or h5py.check_string_dtype(dtype):
            shape = node.shape + dtype.shape
            variables[name] = _variable(file, name, shape, partial(read, node.name, fields), said)

    def described(node: h5py.Dataset, said: dict[str, Any]) -> dict[str, Any]:
        if node.dtype.kind in "iuf" and node.fillvalue:  # It stands wherever nothing was written.
            said.setdefault("_fillvalue", node.fillvalue)
        for axis in (scale for each in node.dims for scale in each.values()):
            if h5py.check_string_dtype(axis.dtype) and axis.size <= MOST_ELEMENTS:
                said.setdefault("names", axis[()])
        return said

    def visit(name: str, node: h5py.HLObject, depth: int, above: Mapping[str, Any]) -> None:
        check_limit(source, depth, "levels of nesting")
        check_limit(source, len(seen), "columns")
        if node.id in seen:
            return
        seen.add(node.id)
        said = _inherited(above, name.rpartition(".")[2])
        said |= _attributes({x: node.attrs[x] for x in node.attrs if not x.endswith("_LIST")})
        if isinstance(node, h5py.Group):
            variables.update(_single_values(name, node.attrs))
            for key in node:
                link = node.get(key, getlink=True)
                if not key.startswith("#") and isinstance(link, h5py.HardLink):
                    visit(f"{name}.{key}".lstrip("."), node[key], depth + 1, said)
        elif not isinstance(node, h5py.Dataset) or node.external or node.is_virtual:
            return
        elif h5py.check_dtype(ref=node.dtype) and node.size <= MOST_ELEMENTS:
            for number, reference in enumerate(node[()].reshape(-1), 1):
                visit(f"{name}({number})", node.file[reference], depth + 1, said)
        elif "MATLAB_empty" in node.attrs:
            return
        elif node.attrs.get("MATLAB_class") == b"char":
            if STATES_UNIT.fullmatch(name) and node.size <= MOST_ELEMENTS:
                text = np.array("".join(map(chr, node[()].ravel())))
                variables[name] = Variable((), text.view)
        elif "not a netCDF variable" in "".join(words(said.get("name", ""))):
            return  # A dimension without values.
        elif node.shape is not None:
            size = max(8, node.dtype.itemsize) * math.prod(node.shape)
            check_limit(source, size, "bytes when unpacked")
            add(name, node, node.dtype, (), described(node, said))

    with h5py.File(source, "r") as opened:
        visit("", opened, 0, {})
    return variables
