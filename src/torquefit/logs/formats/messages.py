"""ROS messages as tables, with joints bound by name in every message."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from torquefit.logs.formats.arrays import memory_columns
from torquefit.logs.formats.records import (
    flattened,
    joints_of,
    number_in,
    numbers_in,
    record_columns,
)
from torquefit.logs.limits import check_limit
from torquefit.logs.table import LogTable, Places

FIELDS = {"position": "q", "velocity": "qd", "effort": "tau"}
"""The arrays of a `JointState`, in its order, and the quantity that each holds."""

_SECONDS = [("sec", "nanosec"), ("secs", "nsecs")]
_NEARLY_ALL = 0.95  # Of their rows: two series that share fewer have a publisher each.


class Messages:
    """Collects ROS messages, and gives the tables of their topics. Times are in s."""

    def __init__(self, source: str, form: str, topics: Sequence[str] | None = None) -> None:
        self._source, self._form, self._topics = source, form, topics
        self._states: dict[tuple[str, ...], array] = {}
        self._others: dict[str, list[dict[str, Any]]] = {}
        self._count = 0

    def add(
        self, topic: str, message: Any, received: float = np.nan, only: tuple[str, ...] = ()
    ) -> None:
        """Take one message, as an object or a mapping; with `only`, just the fields so called."""
        record, stamp = flattened(message), 0.0
        for start in ("stamp", "header.stamp"):
            for whole, part in _SECONDS:
                if f"{start}.{whole}" in record:
                    stamp = number_in(record.pop(f"{start}.{whole}"))
                    stamp += 1e-9 * number_in(record.pop(f"{start}.{part}", 0))
        if {key for key in record if not key.startswith("header.")} == {"name", *FIELDS}:
            arrays = [numbers_in(record[key]) for key in FIELDS]
            self.add_state(topic, (stamp, received), joints_of(record), arrays)
            return
        kept = {k: x for k, x in record.items() if not only or k.startswith((*only, "joint_names"))}
        self._others.setdefault(topic, []).append({**kept, "": (stamp, received)})
        check_limit(self._source, len(self._others[topic]), "rows")

    def add_state(
        self, topic: str, times: Sequence[float], names: Sequence[str], fields: Sequence[np.ndarray]
    ) -> None:
        """Take a `JointState`: its stamp and time of arrival, its names, and its `FIELDS`."""
        labels = [f"_{name}" for name in names]
        if not (names and all(names) and len(set(names)) == len(names)):
            labels = [f"[{k + 1}]" for k in range(len(fields[0]) or len(fields[2]))]
        given = {
            q: x for q, x in zip(FIELDS.values(), fields, strict=True) if len(x) == len(labels)
        }
        key = (topic, *(quantity + label for quantity in given for label in labels))
        row = np.concatenate([[self._count, *times], *given.values()])
        self._states.setdefault(key, array("d")).frombytes(row.tobytes())
        self._count += 1
        for count, what in (
            (len(labels), "joints"),
            (len(self._states), "columns"),
            (self._count, "rows"),
        ):
            check_limit(self._source, count, what)

    def tables(self) -> list[LogTable]:
        """Joint states under native column names, and other messages under their fields' names.

        Joints without names are numbered, and count only if they are asked for or alone.
        """
        states = {key: rows for key, rows in self._states.items() if key[1:]}
        named = {key: rows for key, rows in states.items() if not key[1].endswith("[1]")}
        frames: dict[str, list[pl.DataFrame]] = {}
        for (topic, *names), rows in (states if self._topics else named or states).items():
            values = np.reshape(rows, (-1, 3 + len(names)))
            frames.setdefault(topic, []).append(
                pl.DataFrame(values, ["0", "1", "2", *names], orient="row")
            )
        tables = []
        for topic, parts in frames.items():
            frame = pl.concat(parts, how="diagonal").sort("0")
            times, columns = frame[:, 1:3].to_numpy(), {x.name: x.to_numpy() for x in frame[:, 3:]}
            tables += publisher_tables(self._source, topic, times, columns, self._form)
        for topic, records in self._others.items():
            times = np.array([record.pop("") for record in records])
            columns, joints = record_columns(records)
            if "time" in columns:
                columns["message.time"] = columns.pop("time")
            table = _topic_table(self._source, topic, times, columns, self._form, joints)
            # A bare array is what a forward controller is sent, and holds until the next.
            tables.append(replace(table, held="layout.data_offset" in columns))
        return tables


def publisher_tables(
    source: str, topic: str, times: np.ndarray, columns: Mapping[str, np.ndarray], form: str
) -> list[LogTable]:
    """One table for each set of a topic's columns that fill the same rows, as a gripper's do.

    `times` is (rows, 2): the stamps, and the times of arrival.
    """
    # Hardware that measures no effort publishes zeros.
    measured = any(np.nan_to_num(x).any() for name, x in columns.items() if name[:3] == "tau")
    publishers: list[tuple[np.ndarray, list[str]]] = []
    for name, values in columns.items():
        own = ~np.isnan(values)
        if not own.any() or (name[:3] == "tau" and not measured):
            continue
        for rows, names in publishers:
            if np.sum(own & rows) > _NEARLY_ALL * np.sum(own | rows):
                rows |= own
                names.append(name)
                break
        else:
            publishers.append((own, [name]))
    return [
        _topic_table(
            source, topic, times[rows], {name: columns[name][rows] for name in names}, form
        )
        for rows, names in publishers
    ]


def _topic_table(
    source: str,
    topic: str,
    times: np.ndarray,
    columns: Mapping[str, np.ndarray],
    form: str,
    joints: Sequence[str] = (),
) -> LogTable:
    # Drivers that never fill the header leave only the time of arrival, or none at all.
    for time in times.T:
        if np.nanmax(time, initial=-np.inf) > np.nanmin(time, initial=np.inf) or len(time) == 1:
            columns = {"time [s]": time, **columns}
            break
    table = memory_columns(f"{source} {topic}".strip(), columns, form, joints)
    return replace(
        table,
        load=lambda used: replace(table.load(used), places=Places("message")),
        topic=topic or "/",
    )
