"""Joint states that ROS tools saved as text: `rostopic echo -p` and PlotJuggler."""

import re

import numpy as np

from torquefit.logs.formats.cells import parse_number
from torquefit.logs.formats.joint_states import JointStates, chosen_topics, topic_table
from torquefit.logs.formats.layout import split_line
from torquefit.logs.formats.stream import LogFile, block_lines, blocks
from torquefit.logs.formats.text import BLOCK_BYTES, text_layout, text_table
from torquefit.logs.table import Table
from torquefit.robot.setup.log import LogSetup

_FIELDS = {"position": "q", "velocity": "qd", "effort": "tau"}
_ANY = "|".join(_FIELDS)
_PLOTTED = (
    re.compile(rf"(?P<topic>.*)/(?P<joint>[^/]+)/(?P<field>{_ANY})"),
    re.compile(rf"(?P<topic>.*)/(?P<field>{_ANY})[./\[](?P<joint>[^/\]]+)\]?"),
)


def open_tables(file: LogFile) -> list[Table]:
    """Both are delimited text, known by a column's name."""
    if not any("field.name0" in line or "__time" in line for line in file.head):
        return []
    layout, delimiter = text_layout(file)
    table = text_table(file, layout, delimiter)
    if "field.name0" in table.names:
        return _open_rostopic(file, table, delimiter)
    plotted = table.names[0] == "__time" and not file.settings.columns
    return _open_plotjuggler(table, file.settings) if plotted else []


def _open_rostopic(file: LogFile, table: Table, delimiter: str) -> list[Table]:
    """Each line holds its own joint names, and lines of another publisher have another length."""
    first = table.names.index("field.name0")
    stamped = table.names.index("field.header.stamp") if "field.header.stamp" in table.names else 0
    present = [f"field.{field}0" in table.names for field in _FIELDS]
    states = JointStates(table.source, "rostopic echo -p")
    for piece in blocks(file, BLOCK_BYTES):
        for line in block_lines(piece):
            cells = split_line(line.rstrip(delimiter), delimiter)
            numbers = [parse_number(cell, ".") for cell in cells]
            if len(cells) <= first or numbers[0] is None or numbers[stamped] is None:
                continue
            count = next((i for i, x in enumerate(numbers[first:]) if x is not None), 0)
            rest = np.array(numbers[first + count :], float)
            if not count or len(rest) % count or len(rest) > 3 * count:
                continue
            given = iter(rest.reshape(-1, count))
            fields = [next(given, rest[:0]) if there else rest[:0] for there in present]
            stamp, received = 1e-9 * np.array([numbers[stamped], numbers[0]])
            states.add("", stamp, received, cells[first : first + count], fields)
    return states.tables()


def _open_plotjuggler(table: Table, settings: LogSetup) -> list[Table]:
    """One table per topic, without the rows in which only other topics spoke."""
    topics: dict[str, dict[str, int]] = {}
    for index, name in enumerate(table.names):
        if match := _PLOTTED[0].fullmatch(name) or _PLOTTED[1].fullmatch(name):
            joint = match["joint"]
            if joint not in ("x", "y", "z"):
                label = f"[{joint}]" if joint.isdigit() else f"_{joint}"
                topics.setdefault(match["topic"], {})[_FIELDS[match["field"]] + label] = index
    if not topics:
        return []
    tables = []
    for topic in chosen_topics(table.source, list(topics), settings.topics):
        stamp = [i for i, name in enumerate(table.names) if name == f"{topic}/header/stamp"]
        values = table.load([0, *stamp, *topics[topic].values()]).values
        data = values[:, 1 + len(stamp) :]
        publishers: dict[bytes, list[int]] = {}
        anyone = ~np.isnan(data).all(1)
        for index, column in enumerate(data.T):
            # A gripper on the arm's topic fills other rows than the arm does.
            own = ~np.isnan(column)
            if own.any():
                spoke = anyone if own.sum() > 0.95 * anyone.sum() else own
                publishers.setdefault(spoke.tobytes(), []).append(index)
        for pattern, indices in publishers.items():
            spoke, names = np.frombuffer(pattern, bool), list(topics[topic])
            time = values[spoke, len(stamp)]
            columns = {"time [s]": time if np.ptp(time) > 0 else values[spoke, 0]}
            columns |= {names[index]: data[spoke, index] for index in indices}
            tables.append(topic_table(table.source, topic, columns, "PlotJuggler export"))
    return tables
