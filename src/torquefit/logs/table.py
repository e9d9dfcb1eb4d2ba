"""What every format is opened as: headers at once, and numbers only for the columns asked for."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from torquefit.logs.limits import check_limit
from torquefit.logs.recording import Finding
from torquefit.logs.units import split_header

STEP_NAMES = ("Ts", "dt")
"""Single values that state the sampling step in s, where there is no time column."""

IN_MEMORY = "arrays in memory"  # The form of a table that is no file.

_NUMBERED = re.compile(r"(.*?\D)[\s_.\-/]*[\[(]?(\d+)[\])]?")


def fold(name: str) -> str:
    """A name with its letter case and its choice of separators taken out."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")


@dataclass(frozen=True)
class Places:
    """Where the data rows stand in their source, for messages.

    `skipped` holds, for each line that was not data, the number of data rows before it.
    """

    noun: str = "row"
    first: int = 1
    skipped: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    def numbers(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """The numbers in the source of rows that are counted from 0."""
        return self.first + np.asarray(rows) + np.searchsorted(self.skipped, rows, "right")

    def __call__(self, rows: Sequence[int] | np.ndarray) -> str:
        """Name ascending rows, counted from 0: `line 7`, or `lines 7, 20-25 and 3 more`."""
        numbers = self.numbers(rows)
        starts = np.flatnonzero(np.diff(numbers, prepend=-9) != 1)
        ends = np.append(starts[1:], len(numbers)) - 1
        spans = [
            f"{numbers[a]}" if a == b else f"{numbers[a]}-{numbers[b]}"
            for a, b in zip(starts[:6], ends, strict=False)
        ]
        more = f" and {len(numbers) - starts[6]} more" if len(starts) > 6 else ""
        return f"{self.noun}{'s' if len(numbers) > 1 else ''} {', '.join(spans)}{more}"


@dataclass(frozen=True)
class Cells:
    """Loaded columns.

    Attributes:
        values: (rows, k) float64, each column contiguous, NaN where a cell holds no number. The
            caller owns the array.
        dated: The table's indices of the columns that held dates; they are now in s.
        starts: The rows at which the file says that a new run begins, the first run apart.
    """

    values: np.ndarray
    places: Places = field(default_factory=Places)
    dated: frozenset[int] = frozenset()
    findings: tuple[Finding, ...] = ()
    starts: tuple[int, ...] = ()


@dataclass(frozen=True)
class LogTable:
    """Columns that share their rows.

    Attributes:
        headers: As in the file, with their units. A file without a header has "1", "2", ...
        load: From indices into `headers` to their cells, in that order.
        form: The format in words, for `inspect`.
        topic: The ROS topic, or the group of channels on one clock, if a file may have several.
            Some of these may hold nothing that is needed.
        labels: By index, the names that a data frame or a message gives to numbered columns.
        facts: What the file states of the whole recording, in SI units.
        findings: What was repaired or assumed in opening the file.
        held: Whether a row stays in force until the next one, as a command does.
        text: From a column's index and loaded cells to its text in the same rows.
        episodes: The file's own number for each run that `Cells.starts` marks off.
        advice: What else the file holds, for the end of a message about a missing column.
    """

    source: str
    headers: tuple[str, ...]
    load: Callable[[Sequence[int]], Cells]
    form: str
    topic: str = ""
    labels: Mapping[int, str] = field(default_factory=dict)
    facts: Mapping[str, float] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    held: bool = False
    text: Callable[[int, Cells], list[str]] | None = None
    episodes: tuple[int, ...] = ()
    advice: str = ""

    def __post_init__(self) -> None:
        check_limit(self.source, len(self.headers), "columns")

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The headers without their units."""
        return tuple(split_header(header)[0] for header in self.headers)

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """The names, folded."""
        return tuple(fold(name) for name in self.names)

    @property
    def unnamed(self) -> bool:
        """Whether the file has no header."""
        return all(name.isdigit() for name in self.names)

    def unit(self, index: int) -> str:
        """The unit in a column's header, or an empty string."""
        return split_header(self.headers[index])[1]

    @cached_property
    def groups(self) -> dict[str, list[int]]:
        """Numbered columns (`pos0`, `pos_1`, `pos[2]`) by their stem, in order of their number."""
        found: dict[str, list[tuple[int, int]]] = {}
        for index, name in enumerate(self.names):
            if match := _NUMBERED.fullmatch(name):
                stem = match[1].rstrip("_ .-/[(")
                found.setdefault(stem.casefold(), []).append((int(match[2]), index))
        return {stem: [index for _, index in sorted(each)] for stem, each in found.items()}

    def summary(self) -> str:
        """The headers for a message, with each numbered group on one short entry."""
        grouped = {each[0]: each for each in self.groups.values() if len(each) > 2}
        hidden = {index for each in grouped.values() for index in each[1:]}
        entries = [
            f"{name} .. {self.names[grouped[i][-1]]}" if i in grouped else name
            for i, name in enumerate(self.names)
            if i not in hidden
        ]
        if self.unnamed:
            return f"{len(self.names)} columns without names" if self.names[1:] else "one column"
        return ", ".join(entry[:80] for entry in entries[:70]) + (", ..." * (len(entries) > 70))
