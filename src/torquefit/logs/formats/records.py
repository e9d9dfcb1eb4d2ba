"""Nested records as tables: ROS messages of any type, and the entries of a JSON file."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from torquefit.logs.formats.arrays import JOINT_NAMES, MATRICES, joint_fields
from torquefit.logs.formats.cells import is_value, parse_number
from torquefit.logs.limits import LIMITS, check_limit


def flattened(value: Any, name: str = "", depth: int = 0) -> dict[str, Any]:
    """The leaves by their dotted names. A list of records, one per joint, gives arrays."""
    check_limit("a record", depth, "levels of nesting")
    if dataclasses.is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        value = _by_interface(value) if "interface_values" in value else value
        leaves: dict[str, Any] = {}
        for key, each in value.items():
            if not str(key).startswith("__"):
                leaves |= flattened(each, f"{name}.{key}" if name else str(key), depth + 1)
        return leaves
    if isinstance(value, list) and value and not np.isscalar(value[0]) and value[0] is not None:
        if all(isinstance(row, list) and (len(value), len(row)) in MATRICES for row in value):
            return {name: [number for row in value for number in row]}
        items = [flattened(each, name, depth + 1) for each in value[: LIMITS["joints"]]]
        single = {key: None for item in items for key, each in item.items() if np.isscalar(each)}
        return {key: [item.get(key) for item in items] for key in single}
    return {name: value}


def _by_interface(state: Mapping[str, Any]) -> dict[str, Any]:
    """ros2_control's `DynamicJointState`. An entry without a position is a sensor, and no joint."""
    joints, sensors = dict[str, Any](), dict[str, Any]()
    for name, entry in zip(state.get("joint_names", ()), state["interface_values"], strict=False):
        said = flattened(entry)
        values = dict(zip(said.get("interface_names", ()), said.get("values", ()), strict=False))
        (joints if "position" in values else sensors)[name] = values
    return {**sensors, **state, "joint_names": [*joints], "interface_values": [*joints.values()]}


def number_in(value: Any) -> float:
    """A field's value; NaN if it has none."""
    if isinstance(value, str):
        value = parse_number(value.replace(".nan", "nan").replace(".inf", "inf"), ".")
    return float(value) if isinstance(value, int | float | np.number | np.bool_) else np.nan


def numbers_in(values: Any) -> np.ndarray:
    """A list's values; none for anything else."""
    items = values if isinstance(values, list | np.ndarray) else []
    with suppress(TypeError, ValueError):
        return np.array(items, float).reshape(len(items))
    return np.array([number_in(each) for each in items])


def lists_joints(key: str, value: Any) -> bool:
    """Whether a field is a list of the joints' names. `joints` may as well hold their angles."""
    last = key.rpartition(".")[2]
    if last not in JOINT_NAMES or not isinstance(value, list):
        return False
    return last != "joints" or all(isinstance(x, str) and not is_value(x) for x in value)


def joints_of(record: Mapping[str, Any]) -> tuple[str, ...]:
    """The joints that a record names."""
    keys = (key for key in joint_fields(record) if lists_joints(key, record[key]))
    return next((tuple(map(str, record[key])) for key in keys), ())


def record_columns(
    records: Sequence[Mapping[str, Any]],
) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    """(rows,) or (rows, k) arrays by field, and the joints that the records name, if they do.

    Arrays follow the usual list of those names, whichever others a record has.
    """
    named = [joints_of(record) for record in records]
    joints = Counter(named).most_common(1)[0][0]
    columns = {}
    for key in dict.fromkeys(key for record in records for key in record):
        cells = [record.get(key) for record in records]
        sizes = Counter(len(cell) for cell in cells if isinstance(cell, list | np.ndarray))
        width = max(sizes, key=lambda size: (size > 0, sizes[size]), default=None)
        if width is None:
            textual = any(isinstance(cell, str) for cell in cells)
            columns[key] = np.array(
                [("" if c is None else str(c)) if textual else number_in(c) for c in cells]
            )
        elif 0 < width <= LIMITS["joints"] and not any(lists_joints(key, x) for x in cells):
            columns[key] = matrix = np.full((len(cells), width), np.nan)
            for row, cell, names in zip(matrix, cells, named, strict=True):
                values = numbers_in(cell)
                if width == len(joints) and names not in (joints, ()):
                    own = dict(zip(names, values, strict=True)) if len(names) == len(values) else {}
                    row[:] = [own.get(joint, np.nan) for joint in joints]
                elif len(values) == width:
                    row[:] = values
    return columns, joints if all(joints) else ()
