"""ROS `JointState` messages as tables, with joints bound by name in every message."""

import itertools
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from torquefit.logs.formats.arrays import Variable, array_table
from torquefit.logs.limits import check_limit
from torquefit.logs.table import Places, Table
from torquefit.numerics.arrays import RowValues

FIELDS = {"position": "q", "velocity": "qd", "effort": "tau"}
"""The arrays of a message, in its order, and the quantity that each holds."""


@dataclass
class _Publisher:
    """The messages on one topic that carry one set of joints."""

    names: tuple[str, ...]
    width: int
    stamps: array = field(default_factory=lambda: array("d"))
    received: array = field(default_factory=lambda: array("d"))
    numbers: array = field(default_factory=lambda: array("q"))
    values: array = field(default_factory=lambda: array("d"))


class JointStates:
    """Collects messages, and gives one table per topic and set of joints."""

    def __init__(self, source: str, form: str, topics: Sequence[str] | None = None) -> None:
        self._source, self._form, self._topics = source, form, topics
        self._publishers: dict[tuple, _Publisher] = {}
        self._count = itertools.count()

    def add(
        self,
        topic: str,
        stamp: float,
        received: float,
        names: Sequence[str],
        fields: Sequence[Sequence[float] | np.ndarray],
    ) -> None:
        """Take one message. `fields` are its positions, velocities and efforts; times are in s."""
        named = bool(names) and all(names) and len(set(names)) == len(names)
        width = len(names) if named else len(fields[0]) or len(fields[2])
        check_limit(self._source, width, "joints")
        filled = tuple(len(values) == width for values in fields)
        key = (topic, frozenset(names) if named else width, filled)
        if key not in self._publishers:
            check_limit(self._source, len(self._publishers), "columns")
            self._publishers[key] = _Publisher(tuple(names) if named else (), width)
        publisher = self._publishers[key]
        row = np.full((3, width), np.nan)
        for target, values in zip(row, fields, strict=True):
            if len(values) == width:
                target[:] = values
        if named and tuple(names) != publisher.names:
            row = row[:, [names.index(name) for name in publisher.names]]
        publisher.stamps.append(stamp)
        publisher.received.append(received)
        publisher.numbers.append(next(self._count))
        publisher.values.frombytes(row.tobytes())

    def tables(self) -> list[Table]:
        """Columns that always come in the same messages share a table.

        Named joints get native column names; joints without names are numbered.
        """
        named = self._topics is None and any(each.names for each in self._publishers.values())
        carriers: dict[tuple[str, str], dict[tuple, np.ndarray]] = {}
        for key, publisher in self._publishers.items():
            if not publisher.width or (named and not publisher.names):
                continue
            values = np.asarray(publisher.values).reshape(-1, 3, publisher.width)
            for index, joint in np.argwhere(~np.isnan(values).all(0)):
                label = f"_{publisher.names[joint]}" if publisher.names else f"[{joint + 1}]"
                column = carriers.setdefault((key[0], [*FIELDS.values()][index] + label), {})
                column[key] = values[:, index, joint]
        groups: dict[tuple, dict[str, np.ndarray]] = {}
        for (_, name), parts in carriers.items():
            groups.setdefault(tuple(parts), {})[name] = np.concatenate(list(parts.values()))
        return [self._table(keys, columns) for keys, columns in groups.items()]

    def _table(self, keys: tuple, columns: dict[str, np.ndarray]) -> Table:
        stamps = np.concatenate([self._publishers[key].stamps for key in keys])
        received = np.concatenate([self._publishers[key].received for key in keys])
        order = np.argsort(np.concatenate([self._publishers[key].numbers for key in keys]))
        ordered = {name: values[order] for name, values in columns.items()}
        topic, form = keys[0][0], self._form
        return topic_table(self._source, topic, stamps[order], received[order], ordered, form)


def topic_table(
    source: str,
    topic: str,
    stamps: RowValues,
    received: RowValues,
    columns: dict[str, np.ndarray],
    form: str,
) -> Table:
    """One topic's columns as a table, with its messages' stamps in s."""
    # Drivers that never fill the header leave only the time of arrival, or none at all.
    for time in (stamps, received):
        if np.nanmax(time, initial=-np.inf) > np.nanmin(time, initial=np.inf) or len(time) == 1:
            columns = {"time [s]": time, **columns}
            break
    variables = {name: Variable(values.shape, values.view) for name, values in columns.items()}
    table = array_table(f"{source} {topic}".strip(), variables, form, rows_first=True)
    return replace(
        table,
        load=lambda used: replace(table.load(used), places=Places("message")),
        topic=topic or "/",
    )
