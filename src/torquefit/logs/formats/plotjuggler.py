"""PlotJuggler's exports: one column per series, named by its topic and the path of its field."""

import re

import numpy as np

from torquefit.logs.formats.arrays import chosen_topics
from torquefit.logs.formats.messages import FIELDS, publisher_tables
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.formats.text import text_layout, text_table
from torquefit.logs.selectors import lookup
from torquefit.logs.table import LogTable
from torquefit.logs.timebase import epoch_unit
from torquefit.logs.units import SECONDS, with_unit

_ANY = "|".join(FIELDS)
_SERIES = (
    re.compile(rf"(?P<topic>.*)/(?P<joint>[^/]+)/(?P<field>{_ANY})", re.I),
    re.compile(rf"(?P<topic>.*)/(?P<field>{_ANY})[./\[](?P<joint>[^/\]]+)\]?", re.I),
)


def open_tables(file: LogFile) -> list[LogTable]:
    """The joint states in a text export."""
    if not any(re.search(rf"(?i)/({_ANY})", line) for line in file.head[:50]):
        return []
    return by_topic(text_table(file, *text_layout(file)), file)


def _seconds(stamps: np.ndarray) -> np.ndarray:
    """A series that was loaded from a CSV file may still count ms, µs or ns from 1970."""
    return stamps * SECONDS[epoch_unit(np.fmax.reduce(stamps)) or "s"]


def by_topic(table: LogTable, file: LogFile) -> list[LogTable]:
    """One table per topic, without the rows in which only other topics spoke.

    There is none if `table` is no such export, or if its columns are asked for by their names.
    """
    asked = any(lookup(table, word) is not None for word in file.words if "/" in word)
    if "time" not in table.keys or file.settings.columns or asked:
        return []
    topics: dict[str, dict[str, int]] = {}
    for index, name in enumerate(table.names):
        match = _SERIES[0].fullmatch(name) or _SERIES[1].fullmatch(name)
        if match and match["joint"] not in ("x", "y", "z"):
            label = f"[{match['joint']}]" if match["joint"].isdigit() else f"_{match['joint']}"
            header = with_unit(FIELDS[match["field"].lower()] + label, table.unit(index))
            topics.setdefault(match["topic"], {})[header] = index
    tables = []
    for topic in chosen_topics(table.source, list(topics), file.settings.topics) if topics else ():
        parts = {"": 1.0, "/sec": 1.0, "/nanosec": 1e-9, "/nsec": 1e-9}
        found = {lookup(table, f"{topic}/header/stamp{end}"): size for end, size in parts.items()}
        stamp = {index: size for index, size in found.items() if index is not None}
        values = table.load([*stamp, table.keys.index("time"), *topics[topic].values()]).values
        stamps, (received, *data) = values[:, : len(stamp)], values[:, len(stamp) :].T
        times = np.c_[_seconds(stamps @ np.array([*stamp.values()])), _seconds(received)]
        columns = dict(zip(topics[topic], data, strict=True))
        tables += publisher_tables(table.source, topic, times, columns, "PlotJuggler export")
    return tables
