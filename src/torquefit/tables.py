"""A table as data, so that any layer can make one and the terminal or a page can show it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real


@dataclass(frozen=True)
class Table:
    """Rows of text and numbers under `header`. `note` says how to read them."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""

    def cells(self) -> list[list[str]]:
        """The rows as text."""
        return [[format_cell(value) for value in row] for row in self.rows]

    def numeric(self) -> list[bool]:
        """For each column, whether it holds numbers and so aligns to the right."""
        return [
            any(isinstance(row[column], Real) for row in self.rows)
            for column in range(len(self.header))
        ]


def format_cell(value: object) -> str:
    """Three significant digits for a real number, a dash for a missing one."""
    if value is None:
        return "–"
    if isinstance(value, Integral) or not isinstance(value, Real):
        return str(value)
    number = float(value)
    if not math.isfinite(number):
        return "–"
    if 100 <= abs(number) < 1e6:
        return f"{number:.0f}"
    return f"{number:#.3g}".rstrip(".") if number else "0"


def thinned(rows: int, most: int) -> slice:
    """Every k-th of `rows` rows, so that at most `most` remain."""
    return slice(None, None, 1 + rows // most)
