"""PlotJuggler's exports: one column per series, named by its topic and the path of its field."""

import re

import numpy as np

from torquefit.logs.formats.arrays import chosen_topics
from torquefit.logs.formats.joint_states import FIELDS, topic_table
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.formats.text import text_layout, text_table
from torquefit.logs.selectors import lookup
from torquefit.logs.table import Table
from torquefit.logs.timebase import epoch_unit
from torquefit.logs.units import SECONDS

_ANY = "|".join(FIELDS)
_SERIES = (
    re.compile(rf"(?P<topic>.*)/(?P<joint>[^/]+)/(?P<field>{_ANY})", re.I),
    re.compile(rf"(?P<topic>.*)/(?P<field>{_ANY})[./\[](?P<joint>[^/\]]+)\]?", re.I),
)
_NEARLY_ALL = 0.95  # Of a topic's rows: a series that fills fewer has a publisher of its own.


def open_tables(file: LogFile) -> list[Table]:
    """The joint states in a text export."""
    if not any(re.search(rf"(?i)/({_ANY})", line) for line in file.head[:50]):
        return []
    return by_topic(text_table(file, *text_layout(file)), file)


def _seconds(stamps: np.ndarray) -> np.ndarray:
    """A series that was loaded from a CSV file may still count ms, µs or ns from 1970."""
    return stamps * SECONDS[epoch_unit(np.fmax.reduce(stamps)) or "s"]


def by_topic(table: Table, file: LogFile) -> list[Table]:
    """One table per topic, without the rows in which only other topics spoke.

    There is none if `table` is no such export, or if its columns are asked for by their names.
    """
    asked = any(lookup(table, word) is not None for word in file.words if "/" in word)
    if "time" not in table.keys or file.settings.columns or asked:
        return []
    topics: dict[str, dict[str, int]] = {}
    for index, name in enumerate(table.names):
        if (match := _SERIES[0].fullmatch(name) or _SERIES[1].fullmatch(name)) and match[
            "joint"
        ] not in ("x", "y", "z"):
            label = f"[{match['joint']}]" if match["joint"].isdigit() else f"_{match['joint']}"
            unit = f" [{table.unit(index)}]" * bool(table.unit(index))
            topics.setdefault(match["topic"], {})[FIELDS[match["field"].lower()] + label + unit] = (
                index
            )
    tables = []
    for topic in chosen_topics(table.source, list(topics), file.settings.topics) if topics else ():
        names = list(topics[topic])
        parts = {"": 1.0, "/sec": 1.0, "/nanosec": 1e-9, "/nsec": 1e-9}
        stamp = {
            i: size
            for end, size in parts.items()
            if (i := lookup(table, f"{topic}/header/stamp{end}")) is not None
        }
        cells = table.load([table.keys.index("time"), *stamp, *topics[topic].values()])
        received, data = cells.values[:, 0], cells.values[:, 1 + len(stamp) :]
        stamps = cells.values[:, 1 : 1 + len(stamp)] @ np.array([*stamp.values()])
        stamps, received = map(_seconds, (stamps, received))
        publishers: dict[bytes, list[int]] = {}
        anyone = ~np.isnan(data).all(1)
        for index, column in enumerate(data.T):
            # A gripper on the arm's topic fills other rows than the arm does.
            own = ~np.isnan(column)
            if own.any():
                spoke = anyone if own.sum() > _NEARLY_ALL * anyone.sum() else own
                publishers.setdefault(spoke.tobytes(), []).append(index)
        for pattern, indices in publishers.items():
            spoke = np.frombuffer(pattern, bool)
            columns = {names[index]: data[spoke, index] for index in indices}
            tables.append(
                topic_table(
                    table.source,
                    topic,
                    stamps[spoke],
                    received[spoke],
                    columns,
                    "PlotJuggler export",
                )
            )
    return tables
