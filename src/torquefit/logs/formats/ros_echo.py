"""What `rostopic echo` and `ros2 topic echo` print: YAML documents, or lines of values."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from torquefit.errors import InputError
from torquefit.logs.formats.cells import is_value, parse_number
from torquefit.logs.formats.layout import detect_delimiter, split_line, split_rows
from torquefit.logs.formats.messages import FIELDS, Messages
from torquefit.logs.formats.records import number_in
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.formats.text import text_layout
from torquefit.logs.recording import Finding
from torquefit.logs.table import Places, Table

_KEY = re.compile(r"[A-Za-z_]\w*:(\s|$)")
_YAML = re.compile(rf"{_KEY.pattern}|\s|-\s")  # Anything else is a warning that ROS printed.
_ARRAY = re.compile(r"array\('\w', (\[.*?\])\)")  # ROS 2 Dashing printed Python's own arrays.
_IS_RATE = 0.5  # Of the squared travel between rows: velocities leave less of it unexplained.


def open_tables(file: LogFile) -> list[Table]:
    """The one topic that was echoed."""
    head = [line for line in file.head if line.strip()]
    ends = sum(line.strip() == "---" for line in head)
    mostly = sum(bool(_YAML.match(line)) for line in head) + ends > len(head) / 2
    if mostly and any(map(_KEY.match, head)) and "---" in map(str.strip, head[-len(head) // 2 :]):
        return _open_yaml(file)
    if any("field.name0" in line for line in head):
        return _open_rostopic(file)
    return [] if file.settings.columns else _open_ros2_csv(file)


def _documents(file: LogFile) -> Iterator[tuple[int, str]]:
    """Each message with the number of its first line. The last has no end if it was cut off."""
    start, lines = 1, list[str]()
    for number, line in enumerate(file.lines(), 1):
        if line.strip() == "---":
            yield start, "\n".join(lines)
            start, lines = number + 1, []
        elif _YAML.match(line) and not line.startswith(("WARNING:", "\t")):
            lines.append(_ARRAY.sub(r"\1", line.rstrip()))
    if lines and lines[-1].endswith("]"):
        yield start, "\n".join(lines)


def _open_yaml(file: LogFile) -> list[Table]:
    import yaml

    # The base loader keeps every value as text, so that 1e-05 is a number and a joint "on" a name.
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    messages, unread = Messages(str(file.path), "echoed ROS topic"), []
    for number, text in _documents(file):
        try:
            message = yaml.load(text, loader) if not re.search(r"\s[&*]\w", text) else None
        except yaml.YAMLError:
            message = None
        if isinstance(message, dict):
            messages.add("", message)
        elif text.strip():
            unread.append(number - 1)
    return _reported(file, messages.tables(), unread)


def _reported(file: LogFile, tables: list[Table], unread: list[int]) -> list[Table]:
    if not tables:
        raise InputError(
            f"{file.path}: is an echoed ROS topic, but holds no whole message with numbers. Echo "
            "/joint_states, or record a bag."
        )
    if not unread:
        return tables
    evidence = f"no whole message on {Places('line')(unread)}"
    finding = Finding("bad-row", "repaired", str(file.path), evidence, "It is left out.")
    return [replace(table, findings=(finding,)) for table in tables]


def _split(cells: list[str]) -> tuple[list[str], np.ndarray] | None:
    """A message's joint names, and its numbers as (fields, joints); None if they do not match."""
    cells = cells[: max((i + 1 for i, cell in enumerate(cells) if cell.strip()), default=0)]
    mark = "," if any("," in cell for cell in cells) else "."
    numbers = [parse_number(cell, mark) for cell in cells]
    count = next((i for i, x in enumerate(numbers) if x is not None), 0)
    rest = np.array(numbers[count:], float)
    if not count or len(rest) % count or len(rest) > len(FIELDS) * count:
        return None
    return [cell.strip() for cell in cells[:count]], rest.reshape(-1, count)


def _open_rostopic(file: LogFile) -> list[Table]:
    """`rostopic echo -p`. Each line has its own joint names, and so its own length."""
    delimiter = detect_delimiter(file.head, file.settings.delimiter)
    header = next(line for line in file.head if "field.name0" in line)
    names = [cell.strip() for cell in split_line(header, delimiter)]
    if not {"field.name0", "field.position0"} <= {*names}:
        return []
    first = names.index("field.name0")
    stamped = names.index("field.header.stamp") if "field.header.stamp" in names else 0
    present = [f"field.{field}0" in names for field in FIELDS]
    states, unread = Messages(str(file.path), "rostopic echo -p"), []
    for number, cells in enumerate(split_rows(file.lines(), delimiter)):
        if len(cells) <= first or not (is_value(cells[0]) and is_value(cells[stamped])):
            continue
        if (message := _split(cells[first:])) is None:
            unread.append(number)
            continue
        given, none = iter(message[1]), np.zeros(0)
        # The header describes the first message alone; a full one can be read in only one way.
        fields = [
            next(given, none) if there or len(message[1]) == len(FIELDS) else none
            for there in present
        ]
        times = [1e-9 * (parse_number(cells[i], ".") or 0.0) for i in (stamped, 0)]
        states.add_state("", times, message[0], fields)
    return _reported(file, states.tables(), unread)


def _ros2_message(cells: list[str]) -> tuple[float, list[str], np.ndarray] | None:
    if len(cells) < 5 or is_value(cells[2].strip()):
        return None
    seconds, nanoseconds = (number_in(cell) for cell in cells[:2])
    if not (seconds.is_integer() and nanoseconds.is_integer() and nanoseconds < 1e9):
        return None
    return (seconds + 1e-9 * nanoseconds, *message) if (message := _split(cells[3:])) else None


def _open_ros2_csv(file: LogFile) -> list[Table]:
    """`ros2 topic echo --csv` has no header: seconds, nanoseconds, frame, names, then numbers."""
    if not any(re.match(r"\W*\d+\W+\d+\W.*[A-Za-z]", line) for line in file.head[-5:]):
        return []
    delimiter = detect_delimiter(file.head, file.settings.delimiter)
    head = [_ros2_message(split_line(line, delimiter)) for line in file.head if line.strip()]
    if 2 * sum(map(bool, head)) <= len(head) or not text_layout(file)[0].headers[0].isdigit():
        return []
    rows = split_rows(file.lines(), delimiter)
    parsed = [_ros2_message(cells) for cells in rows]
    found = [message for message in parsed if message]
    states, speeds = Messages(str(file.path), "ros2 topic echo --csv"), _second_is_speed(found)
    for stamp, names, numbers in found:
        fields = [*numbers, np.zeros(0), np.zeros(0)]
        order = (0, 1, 2) if speeds or len(numbers) != 2 else (0, 2, 1)
        states.add_state("", (stamp, np.nan), names, [fields[k] for k in order])
    unread = [i for i, cells in enumerate(rows) if cells and is_value(cells[0]) and not parsed[i]]
    return _reported(file, states.tables(), unread)


def _second_is_speed(messages: list[tuple[float, list[str], np.ndarray]]) -> bool:
    """An empty array leaves no trace, so two are positions with either velocities or efforts."""
    pairs = [each for each in messages if len(each[2]) == 2]
    pairs = [each for each in pairs if each[1] == pairs[0][1]]
    if len(pairs) < 3:
        return True
    time, values = np.array([p[0] for p in pairs]), np.nan_to_num([p[2] for p in pairs])
    travel = np.diff(values[:, 0], axis=0)
    expected = values[1:, 1] * np.diff(time)[:, None]
    return bool(
        np.sum((travel - expected) ** 2) <= _IS_RATE * np.sum(travel**2) or not expected.any()
    )
