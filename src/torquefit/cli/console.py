"""All printing: results to standard output; notices, progress and errors to standard error."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import rich.progress
import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console

from torquefit.errors import LOGGER
from torquefit.progress import Progress
from torquefit.tables import Table

if TYPE_CHECKING:
    from torquefit.estimation.verdict import Step
    from torquefit.logs.recording import Finding

Result = TypeVar("Result")

# Markup is off because users' names hold brackets, as in "q_a1 [deg]".
_OUT = Console(markup=False, highlight=False, emoji=False)
_ERR = Console(markup=False, highlight=False, emoji=False, stderr=True)
_QUIET_SECONDS = 10.0
_GAP = 3  # The characters between two columns of a table.
_LONG_WORD = 20  # A longer word, such as a path, may be broken over lines.


def say(text: str) -> None:
    """Print a line of the result."""
    _OUT.print(text, soft_wrap=True)


def name_report(path: Path | None) -> None:
    """The last line of a command that wrote a page, with nothing after the path to spoil a link."""
    if path is not None:
        say(f"Report: {path}")


def error(text: str) -> None:
    """Print why the command failed."""
    _ERR.print(f"error: {text}", style="red", soft_wrap=True)


def show(*tables: Table) -> None:
    """Print tables."""
    for table in tables:
        _OUT.print(f"\n{table.title}", style="bold", soft_wrap=True)
        _OUT.print(_grid(table), crop=False)
        if table.note:
            say(table.note)


def _grid(table: Table) -> rich.table.Table:
    """The table, wrapped between words to the terminal's width, or as near to that as it goes."""
    cells, numeric = table.cells(), table.numeric()
    columns = list(zip(table.header, *cells, strict=True))
    widths = [max(map(cell_len, column)) for column in columns]
    # Left to itself, rich narrows all columns alike, and so cuts words and numbers in two.
    least = [
        min(max(map(cell_len, " ".join(column).split()), default=0), _LONG_WORD)
        for column in columns
    ]
    gaps = _GAP * len(columns) - 1
    while sum(widths) + gaps > _OUT.width and widths != least:
        # A column of numbers wraps only its header, so it gives way first.
        narrowable = [index for index, width in enumerate(widths) if width > least[index]]
        widths[max(narrowable, key=lambda index: (numeric[index], widths[index]))] -= 1
    # The last column is padded too, as versions of rich count an unpadded edge differently.
    grid = rich.table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, padding=(0, _GAP - 1, 0, 0), width=sum(widths) + gaps
    )
    for name, width, number in zip(table.header, widths, numeric, strict=True):
        grid.add_column(name, justify="right" if number else "left", overflow="fold", width=width)
    for row in cells:
        grid.add_row(*row)
    return grid


def show_findings(findings: Iterable["Finding"]) -> None:
    """Print what is wrong with the input, each with its evidence and its fix."""
    for finding in findings:
        joints = f" ({', '.join(finding.joints)})" if finding.joints else ""
        style = "yellow" if finding.level == "warning" else None
        heading = f"{finding.level}: {finding.kind}{joints} in {finding.source}"
        _OUT.print(heading, style=style, soft_wrap=True)
        say(f"  {finding.evidence}. {finding.fix}")


def show_steps(steps: Sequence["Step"]) -> None:
    """Print what to do next, with each step's commands."""
    if steps:
        _OUT.print("\nWhat to do next", style="bold")
    for number, step in enumerate(steps, 1):
        say("\n     ".join([f"{number}. {step.action} {step.reason}", *step.commands]))


class _Notices(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message not in self._seen:
            self._seen.add(message)
            _ERR.print(f"note: {message}", soft_wrap=True)


@contextmanager
def notices() -> Iterator[None]:
    """Print each of the library's notices once while the block runs."""
    handler = _Notices()
    LOGGER.addHandler(handler)
    try:
        yield
    finally:
        LOGGER.removeHandler(handler)


def run(verb: Callable[..., Result], arguments: Mapping[str, Any]) -> Result:
    """Call `verb` with a command's `arguments`, which have the same names, and show progress."""
    with _progress() as progress:
        return verb(**arguments, progress=progress)


@contextmanager
def _progress() -> Iterator[Progress]:
    """Yield a listener that draws a bar on a terminal, and prints a line now and then elsewhere."""
    if _ERR.is_terminal:
        columns = (
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TimeElapsedColumn(),
        )
        with rich.progress.Progress(*columns, console=_ERR, transient=True) as bar:
            task = bar.add_task("Starting", total=1.0)
            yield lambda stage, part: bar.update(task, description=stage, completed=part * 0.999)
        return
    last = time.monotonic()

    def line(stage: str, fraction: float) -> None:
        nonlocal last
        if time.monotonic() - last >= _QUIET_SECONDS:
            last = time.monotonic()
            _ERR.print(f"{stage}: {fraction:.0%}", soft_wrap=True)

    yield line
