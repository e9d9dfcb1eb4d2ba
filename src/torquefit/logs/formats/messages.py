"""Nested records as tables: ROS messages of any type, and the entries of a JSON file."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from torquefit.logs.formats.arrays import Variable, array_table
from torquefit.logs.formats.cells import parse_number
from torquefit.logs.formats.joint_states import FIELDS, JointStates, topic_table
from torquefit.logs.limits import LIMITS, check_limit
from torquefit.logs.table import Table

JOINT_NAMES = ("name", "names", "joint_names")
"""The fields in which a record lists the joints that its arrays stand for."""

_SECONDS = [("sec", "nanosec"), ("secs", "nsecs")]


def flattened(value: Any, name: str = "", depth: int = 0) -> dict[str, Any]:
    """The leaves by their dotted names. A list of records, one per joint, gives arrays."""
    check_limit("a record", depth, "levels of nesting")
    if dataclasses.is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        if "interface_names" in value and "values" in value:  # As ros2_control publishes them.
            value = dict(zip(value["interface_names"], value["values"], strict=False))
        leaves: dict[str, Any] = {}
        for key, each in value.items():
            if not str(key).startswith("__"):
                leaves |= flattened(each, f"{name}.{key}" if name else str(key), depth + 1)
        return leaves
    if isinstance(value, list) and value and not np.isscalar(value[0]) and value[0] is not None:
        items = [flattened(each, name, depth + 1) for each in value[: LIMITS["joints"]]]
        single = [key for key, each in items[0].items() if np.isscalar(each)]
        return {key: [item.get(key) for item in items] for key in single}
    return {name: value}


def _number(value: Any) -> float:
    if isinstance(value, str):
        value = parse_number(value.replace(".nan", "nan").replace(".inf", "inf"), ".")
    return float(value) if isinstance(value, int | float | np.number | np.bool_) else np.nan


def _numbers(values: Any) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return values.astype(float)
    return np.array([_number(each) for each in values] if isinstance(values, list) else [])


def _joints_of(record: Mapping[str, Any]) -> tuple[str, ...]:
    lists = (v for k, v in record.items() if k.rpartition(".")[2] in JOINT_NAMES)
    return next((tuple(map(str, each)) for each in lists if isinstance(each, list)), ())


def record_columns(
    records: Sequence[Mapping[str, Any]],
) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    """(rows,) or (rows, k) arrays by field, and the joints that the records name, if they do.

    Arrays follow the usual order of those names. A record of other joints has none of them.
    """
    named = [_joints_of(record) for record in records]
    joints = Counter(named).most_common(1)[0][0]
    columns = {}
    for key in dict.fromkeys(key for record in records for key in record):
        cells = [record.get(key) for record in records]
        sizes = Counter(len(cell) for cell in cells if isinstance(cell, list | np.ndarray))
        width = max(sizes, key=lambda size: (size > 0, sizes[size]), default=None)
        if width is None:
            textual = any(isinstance(cell, str) for cell in cells)
            columns[key] = np.array(
                [("" if c is None else str(c)) if textual else _number(c) for c in cells]
            )
        elif 0 < width <= LIMITS["joints"] and key.rpartition(".")[2] not in JOINT_NAMES:
            columns[key] = matrix = np.full((len(cells), width), np.nan)
            for row, cell, names in zip(matrix, cells, named, strict=True):
                if len(values := _numbers(cell)) != width:
                    continue
                if width != len(joints) or names in (joints, ()):
                    row[:] = values
                elif sorted(names) == sorted(joints):
                    row[:] = values[[names.index(joint) for joint in joints]]
    return columns, joints


def with_labels(table: Table, joints: Sequence[str]) -> Table:
    """`table` with `joints` as the labels of each set of as many numbered columns."""
    groups = [group for group in table.groups.values() if len(group) == len(joints)]
    labels = {index: joint for group in groups for index, joint in zip(group, joints, strict=True)}
    return replace(table, labels=labels if all(joints) else {})


def record_table(source: str, columns: Mapping[str, np.ndarray], form: str) -> Table:
    """Arrays that are already in memory as a table."""
    variables = {name: Variable(values.shape, values.view) for name, values in columns.items()}
    return array_table(source, variables, form, rows_first=True)


class Messages:
    """Collects ROS messages, and gives the tables of their topics."""

    def __init__(self, source: str, form: str, topics: Sequence[str] | None = None) -> None:
        self._source, self._form = source, form
        self._states = JointStates(source, form, topics)
        self._others: dict[str, list[dict[str, Any]]] = {}
        self._count = 0

    def add(self, topic: str, message: Any, received: float = np.nan) -> None:
        """Take one message, as an object or a mapping, that arrived at `received` s."""
        self._count += 1
        check_limit(self._source, self._count, "rows")
        record = flattened(message)
        stamp = 0.0
        for start in ("stamp", "header.stamp"):
            for whole, part in _SECONDS:
                if f"{start}.{whole}" in record:
                    stamp = _number(record.pop(f"{start}.{whole}"))
                    stamp += 1e-9 * _number(record.pop(f"{start}.{part}", 0))
        if {key for key in record if not key.startswith("header.")} == {"name", *FIELDS}:
            arrays = [_numbers(record[key]) for key in FIELDS]
            self._states.add(topic, stamp, received, _joints_of(record), arrays)
        else:
            self._others.setdefault(topic, []).append({**record, "": (stamp, received)})

    def tables(self) -> list[Table]:
        """Joint states under native column names, and other messages under their fields' names."""
        tables = self._states.tables()
        for topic, records in self._others.items():
            stamps, received = np.array([record.pop("") for record in records]).T
            columns, joints = record_columns(records)
            if "time" in columns:
                columns["message.time"] = columns.pop("time")
            table = topic_table(self._source, topic, stamps, received, columns, self._form)
            tables.append(with_labels(table, joints))
        return tables
