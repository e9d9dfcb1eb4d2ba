"""Matplotlib's style and layout for a page's figures. It is imported only where one is drawn."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from matplotlib import style, ticker
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

_STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "grid.color": "#e8ebee",
    "font.size": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.1,
    # Users' names are text, even with a dollar sign in them.
    "text.parse_math": False,
}
_LETTER, _LINE = 0.085, 0.19  # The width of a digit and the height of a line, in inches.


class _PlainLogFormatter(ticker.LogFormatter):
    """Labels the ticks that Matplotlib would, as 0.06 and not as 6e-02."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}"


def _plain_log_ticks(figure: Figure) -> None:
    """Matplotlib labels logarithmic axes in its math markup, which is switched off here."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if isinstance(axis.get_major_formatter(), ticker.LogFormatter):
            axis.set_major_formatter("{x:g}")
        if axis.get_scale() == "log":
            axis.set_minor_formatter(_PlainLogFormatter())


def lay_out_plainly(figure: Figure, axes: list[Any], columns: int, legend_rows: int) -> None:
    """Set margins from the lengths of the labels, unless the panels hold something unusual.

    Matplotlib's own layout measures every label four times, which doubles a figure's time.
    """
    if figure.axes != axes or any(panel.get_yscale() != "linear" for panel in axes):
        return
    letters = 0
    for panel in axes:
        for axis in (panel.xaxis, panel.yaxis):
            formatter = axis.get_major_formatter()
            labels = formatter.format_ticks(axis.get_majorticklocs())
            if not isinstance(formatter, ticker.ScalarFormatter) or formatter.get_offset():
                return
        letters = max([letters, *map(len, labels)])
    (width, height), rows = figure.get_size_inches(), math.ceil(len(axes) / columns)
    named = [any(getattr(panel, f"get_{x}label")() for panel in axes) for x in "xy"]
    left, right = _LINE * (1 + named[1]) + _LETTER * letters, 2 * _LETTER
    top, bottom, foot = 1.4 * _LINE, 1.5 * _LINE, _LINE * named[0]
    across, down = width / columns, (height - foot - 1.4 * _LINE * legend_rows) / rows
    figure.set_layout_engine(None)
    for index, panel in enumerate(axes):
        row, column = divmod(index, columns)
        x, y = column * across + left, foot + (rows - 1 - row) * down + bottom
        size = (across - left - right) / width, (down - top - bottom) / height
        panel.set_position((x / width, y / height, *size))
        panel.set_title(panel.get_title("left"), y=1.0)  # Stated, these need no measuring either.
        for axis in (panel.xaxis, panel.yaxis):
            if not axis.get_label_text():
                axis.set_label_coords(0, 0)


@contextmanager
def drawn(png: io.BytesIO, height: float, colours: Sequence[str]) -> Iterator[Figure]:
    """Yield an empty figure of the page's width and `height` inches, and then write it to `png`."""
    with style.context(["default", _STYLE, {"axes.prop_cycle": cycler(color=colours)}]):
        figure = Figure(figsize=(10, height), dpi=130, layout="constrained")
        yield figure
        _plain_log_ticks(figure)
        figure.savefig(png, format="png", metadata={"Software": None})
