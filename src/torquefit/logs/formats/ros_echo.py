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
from torquefit.logs.table import LogTable, Places

_KEY = re.compile(r"[A-Za-z_]\w*:(\s|$)")
_YAML = re.compile(rf"{_KEY.pattern}|\s|-\s")  # Anything else is a warning that ROS printed.
_ARRAY = re.compile(r"array\('\w', (\[.*?\])\)")  # ROS 2 Dashing printed Python's own arrays.
_ROS2_LINE = re.compile(r'"?\d+"?([,;\t])"?\d{1,9}"?\1[^,;\t]*\1"?[^\W\d]')
_IS_RATE = 0.5  # Of the squared travel between rows: velocities leave less of it unexplained.


def open_tables(file: LogFile) -> list[LogTable]:
    """The one topic that was echoed."""
    head = [line for line in file.head if line.strip()]
    ends = sum(line.strip() == "---" for line in head)
    mostly = sum(bool(_YAML.match(line)) for line in head) + ends > len(head) / 2
    if mostly and any(map(_KEY.match, head)) and "---" in map(str.strip, head[-len(head) // 2 :]):
        return _open_yaml(file)
    if header := next((line for line in head if "field.name0" in line), ""):
        return _open_lines(file, header) if "field.position0" in header else []
    # `ros2 topic echo --csv` has no header: seconds, nanoseconds, frame, names, then numbers.
    echoed = 2 * sum(bool(_ROS2_LINE.match(line)) for line in head) > len(head)
    if echoed and not file.settings.columns and text_layout(file)[0].headers[0].isdigit():
        return _open_lines(file, "")
    return []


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


def _open_yaml(file: LogFile) -> list[LogTable]:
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


def _reported(file: LogFile, tables: list[LogTable], unread: list[int]) -> list[LogTable]:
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


def _open_lines(file: LogFile, header: str) -> list[LogTable]:
    """Each line has its own joint names, and so its own length. `header` is `rostopic`'s."""
    delimiter = detect_delimiter(file.head, file.settings.delimiter)
    names = [cell.strip() for cell in split_line(header, delimiter)]
    first = names.index("field.name0") if header else 3
    stamped = names.index("field.header.stamp") if "field.header.stamp" in names else 0
    found, unread = [], []
    for number, cells in enumerate(split_rows(file.lines(), delimiter)):
        if len(cells) <= first or not is_value(cells[0].strip()):
            continue
        start, stamp, fraction = (number_in(cells[k]) for k in (0, stamped, 1))
        times = (1e-9 * stamp, 1e-9 * start) if header else (start + 1e-9 * fraction, np.nan)
        if message := _split(cells[first:]):
            found.append((times, *message))
        else:
            unread.append(number)
    if not (header or len(found) > len(unread)):
        return []
    # An empty array leaves no trace. The header describes the first message alone.
    speeds = "field.velocity0" in names if header else _second_is_speed(found)
    states = Messages(str(file.path), "rostopic echo -p" if header else "ros2 topic echo --csv")
    for times, joints, numbers in found:
        fields = [*numbers, np.zeros(0), np.zeros(0)]
        order = (0, 1, 2) if speeds or len(numbers) != 2 else (0, 2, 1)
        states.add_state("", times, joints, [fields[k] for k in order])
    return _reported(file, states.tables(), unread)


def _second_is_speed(messages: list[tuple[tuple[float, float], list[str], np.ndarray]]) -> bool:
    """Whether two arrays are positions with velocities, and not with efforts."""
    pairs = [each for each in messages if len(each[2]) == 2]
    pairs = [each for each in pairs if each[1] == pairs[0][1]]
    if len(pairs) < 3:
        return True
    time, values = np.array([p[0][0] for p in pairs]), np.nan_to_num([p[2] for p in pairs])
    travel = np.diff(values[:, 0], axis=0)
    expected = values[1:, 1] * np.diff(time)[:, None]
    left = np.sum((travel - expected) ** 2)
    return bool(left <= _IS_RATE * np.sum(travel**2) or not expected.any())
