"""One self-contained HTML page, built from blocks. All text is escaped."""

import base64
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import jinja2
import matplotlib
from matplotlib import ticker
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from torquefit.files import PathLike, write_text
from torquefit.logs.recording import Finding
from torquefit.tables import Table

MEASURED = "#9aa3ad"
COLOURS = ("#1f6fb5", "#d9661f", "#2e9460", "#8a56b0", "#c23b55", "#8a6d3b", "#1a9aa8", "#555555")
_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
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


def _plain_log_ticks(figure: Figure) -> None:
    """Matplotlib labels logarithmic axes in its math markup, which is switched off here."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if isinstance(axis.get_major_formatter(), ticker.LogFormatter):
            axis.set_major_formatter("{x:g}")
        if axis.get_scale() == "log":
            axis.set_minor_formatter(ticker.LogFormatter())


def _lay_out_plainly(figure: Figure, axes: list[Any], columns: int, legend_rows: int) -> None:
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


class Page:
    """Blocks appear in the order in which they are added."""

    def __init__(self, title: str, subtitle: str = "") -> None:
        self._title, self._subtitle = title, subtitle
        self._blocks: list[dict[str, Any]] = []

    def verdict(self, headline: str, detail: str, tone: Literal["good", "fair", "poor"]) -> None:
        """The conclusion, in a coloured box."""
        self._add("verdict", headline=headline, detail=detail, tone=tone)

    def section(self, title: str) -> None:
        """A heading, which the page's contents line links to."""
        self._add("section", title=title)

    def text(self, text: str) -> None:
        """A paragraph."""
        self._add("text", text=text)

    def bullets(self, items: Iterable[str]) -> None:
        """A list."""
        self._add("bullets", lines=list(items))

    def findings(self, findings: Sequence[Finding]) -> None:
        """What is wrong with the input, warnings first."""
        order = ("warning", "repaired", "note")
        self._add("findings", findings=sorted(findings, key=lambda f: order.index(f.level)))

    def table(self, table: Table) -> None:
        """A table; a long one starts folded."""
        self._add("table", table=table, folded=len(table.rows) > 24)

    @contextmanager
    def figure(self, caption: str, height: float = 3.0) -> Iterator[Figure]:
        """Yield an empty figure of the page's width and `height` inches to draw on."""
        with matplotlib.rc_context(_STYLE):
            figure = Figure(figsize=(10, height), dpi=130, layout="constrained")
            yield figure
            _plain_log_ticks(figure)
            buffer = io.BytesIO()
            figure.savefig(buffer, format="png", metadata={"Software": None})
        self._add("figure", caption=caption, png=base64.b64encode(buffer.getvalue()).decode())

    @contextmanager
    def panels(
        self, caption: str, titles: Sequence[str], columns: int = 3, xlabel: str = ""
    ) -> Iterator[list[Any]]:
        """Yield one titled axes per title. Labelled lines of the first make one shared legend."""
        columns = min(columns, len(titles))
        rows = math.ceil(len(titles) / columns)
        with self.figure(caption, 0.7 + rows * (1.35 if columns == 1 else 2.0)) as figure:
            axes = [figure.add_subplot(rows, columns, i + 1, title=t) for i, t in enumerate(titles)]
            for panel in axes:
                panel.locator_params(nbins=5)  # Laying out tick labels is most of a report's time.
            yield axes
            for panel in axes[-columns:]:
                panel.set_xlabel(xlabel)
            handles, labels = axes[0].get_legend_handles_labels()
            if handles:
                figure.legend(handles, labels, loc="outside upper right", ncols=min(len(labels), 5))
            _lay_out_plainly(figure, axes, columns, math.ceil(len(labels) / 5))

    def write(self, path: PathLike) -> None:
        """Write the page atomically."""
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        template = (Path(__file__).parent / "page.html").read_text(encoding="utf-8")
        html = environment.from_string(template).render(
            title=self._title, subtitle=self._subtitle, blocks=self._blocks
        )
        write_text(path, html)

    def _add(self, kind: str, **content: Any) -> None:
        self._blocks.append({"kind": kind, "id": f"block-{len(self._blocks)}", **content})
