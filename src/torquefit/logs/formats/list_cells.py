"""Text whose cells hold lists, as in `0.02,"[0.1, 0.2, 0.3]"`. A column of lists is a matrix."""

import re

from torquefit.logs.formats.arrays import memory_columns
from torquefit.logs.formats.cells import is_value
from torquefit.logs.formats.layout import COMMENT, find_layout, split_rows
from torquefit.logs.formats.records import record_columns
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.table import LogTable

_ITEM = r"""(?:[-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|\.\d+|nan|inf)|None|null|'[^'\n]*'|""[^"\n]*"")"""
_ITEMS = rf"\s*{_ITEM}(?:(?:\s*[,;]\s*|\s+){_ITEM})*+[\s,]*"
_LIST = re.compile(
    r"""(?<![\w\])])(")?(?:\w+\((?:'\w', )?(?=\[))?"""  # As in "array('d', [
    rf"""(?:\[({_ITEMS}|)\]|\((?=[^()]*\s)({_ITEMS})\))"""
    r"""(?(1)(?:, dtype=[\w.]+)?\)?"|(?:(?:, dtype=[\w.]+)?\))?)""",
    re.I,
)
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")  # How NumPy 2 prints the numbers in a list.
_MARK = "\ue000"  # Stands before each item, so that a list is one cell under any delimiter.


def open_tables(file: LogFile) -> list[LogTable]:
    """The file's one table."""
    head = [line for line in _marked("\n".join(file.head[:100])) if line.strip()]
    listed = [line for line in head if re.search(f"{_MARK}[^\t,;| ]*{_MARK}", line)]
    if 2 * len(listed) < len(head[1:]) or not listed:
        return []
    delimiter = next((each for each in "\t;|, " if each in listed[-1]), "\t")
    rows = split_rows(_marked("\n".join(file.lines())), delimiter)
    first = next(number for number, row in enumerate(rows) if any(_MARK in cell for cell in row))
    plain = [["0" if _MARK in cell else cell for cell in row] for row in rows[: first + 100]]
    layout = find_layout(str(file.path), plain, delimiter, file.settings.decimal)
    kept = [row for row in rows[first:] if row and not COMMENT.match(row[0])]
    kept = [row for row in kept if _MARK in "".join(row) or is_value(row[0])]
    records = [dict(zip(layout.headers, map(_items, row), strict=False)) for row in kept]
    columns, joints = record_columns(records)
    return [memory_columns(str(file.path), columns, "text with lists in its cells", joints)]


def _marked(text: str) -> list[str]:
    def marked(match: re.Match[str]) -> str:
        items = re.findall(_ITEM, match[2] or match[3] or "", re.I) or [""]
        return "".join(_MARK + item.strip("'\"") for item in items)

    return _LIST.sub(marked, _NUMPY_SCALAR.sub(r"\1", text)).split("\n")


def _items(cell: str) -> list[str] | str:
    return [each for each in cell.strip(' "').split(_MARK) if each] if _MARK in cell else cell
