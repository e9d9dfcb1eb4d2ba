"""Text whose cells hold lists, as in `0.02,"[0.1, 0.2, 0.3]"`. A column of lists is a matrix."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from torquefit.logs.formats.block import rows_table
from torquefit.logs.formats.cells import is_missing
from torquefit.logs.formats.layout import split_line
from torquefit.logs.formats.records import JOINT_NAMES, with_labels
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.table import Table
from torquefit.logs.units import dimension, split_header, with_unit

_ITEM = r"""(?:[-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|\.\d+|nan|inf)|None|null|'[^'\n]*'|""[^"\n]*"")"""
_ITEMS = rf"\s*{_ITEM}(?:(?:\s*[,;]\s*|\s+){_ITEM})*+[\s,]*"
_LIST = re.compile(
    r"""(?<![\w\])])(")?(?:\w+\((?:'\w', )?(?=\[))?"""  # As in "array('d', [
    rf"""(?:\[({_ITEMS}|)\]|\((?=[^()]*\s)({_ITEMS})\))"""
    r"""(?(1)(?:, dtype=[\w.]+)?\)?"|(?:(?:, dtype=[\w.]+)?\))?)""",
    re.I,
)
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")  # How NumPy 2 prints the numbers in a list.
_MARK = "\x1f"  # Stands before each item, so that a list is one cell under any delimiter.


def open_tables(file: LogFile) -> list[Table]:
    """The file's one table."""
    head = [line for line in _marked("\n".join(file.head[:100])) if line.strip()]
    listed = [line for line in head if re.search(f"{_MARK}[^\t,;| ]*{_MARK}", line)]
    if 2 * len(listed) < len(head[1:]) or not listed:
        return []
    delimiter = next((each for each in "\t;|, " if each in listed[-1]), "\t")
    lines = _marked("\n".join(file.lines()))
    if delimiter == " ":  # Python counts the mark as white space.
        rows = [
            [cell.replace("\0", _MARK) for cell in split_line(line.replace(_MARK, "\0"), " ")]
            for line in lines
        ]
    else:
        rows = [split_line(line, delimiter) for line in lines]
    rows, joints = _expanded(rows)
    table = rows_table(str(file.path), rows, delimiter, file.settings.decimal, "line")
    return [with_labels(replace(table, form="text with lists in its cells"), joints)]


def _marked(text: str) -> list[str]:
    def marked(match: re.Match[str]) -> str:
        items = re.findall(_ITEM, match[2] or match[3] or "", re.I)
        return "".join(_MARK + item.strip("'\"") for item in items)

    return _LIST.sub(marked, _NUMPY_SCALAR.sub(r"\1", text)).split("\n")


def _items(cell: str) -> list[str] | None:
    return cell.strip(' "').split(_MARK)[1:] if _MARK in cell else None


def _expanded(rows: Sequence[Sequence[str]]) -> tuple[list[list[str]], list[str]]:
    """One cell for each item, and the joints that a column of names lists, if there is one."""
    sizes: dict[int, Counter[int]] = {}
    for row in rows:
        for column, cell in enumerate(row):
            if _MARK in cell:
                sizes.setdefault(column, Counter())[cell.count(_MARK)] += 1
    widths = {column: each.most_common(1)[0][0] for column, each in sizes.items()}
    first = next(number for number, row in enumerate(rows) if any(_MARK in cell for cell in row))
    named = next(
        (
            c
            for row in rows[:first]
            for c in widths
            if row[c : c + 1] and row[c].strip().rpartition(".")[2] in JOINT_NAMES
        ),
        None,
    )
    listed = [
        (_items(row[named]) or []) if named is not None and named < len(row) else [] for row in rows
    ]
    joints = list(Counter(map(tuple, listed[first:])).most_common(1)[0][0])
    result = []
    for row, names in zip(rows, listed, strict=True):
        cells: list[str] = []
        for column, cell in enumerate(row):
            width, items = widths.get(column), _items(cell)
            if width is None or column == named:
                cells.append("" if items else cell)
            elif items is None:
                cells += _spread(cell.strip(), width)
            elif len(items) != width or (width == len(joints) and sorted(names) != sorted(joints)):
                cells += [""] * width
            else:
                cells += [items[names.index(j)] for j in joints] if width == len(joints) else items
        result.append(cells)
    return result, joints


def _spread(cell: str, width: int) -> list[str]:
    """A cell that is no list, in a column of lists: a name is numbered, and a unit repeated."""
    if is_missing(cell) or (dimension(cell) and cell not in ("A", "a")):
        return [cell] * width
    name, unit = split_header(cell)
    return [with_unit(f"{name}[{number + 1}]", unit) for number in range(width)]
