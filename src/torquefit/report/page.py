"""One self-contained HTML page, built from blocks. All text is escaped."""

import base64
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import jinja2

from torquefit.files import PathLike, write_text
from torquefit.logs.recording import Finding
from torquefit.tables import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Tone = Literal["good", "fair", "poor"]

MEASURED = "#9aa3ad"
COLOURS = ("#1f6fb5", "#d9661f", "#2e9460", "#8a56b0", "#c23b55", "#8a6d3b", "#1a9aa8", "#555555")


class Page:
    """Blocks appear in the order in which they are added."""

    def __init__(self, title: str, subtitle: str = "") -> None:
        self._title, self._subtitle = title, subtitle
        self._blocks: list[dict[str, Any]] = []

    def verdict(self, headline: str, detail: str, tone: Tone) -> None:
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
    def figure(self, caption: str, height: float = 3.0) -> Iterator["Figure"]:
        """Yield an empty figure of the page's width and `height` inches to draw on."""
        from torquefit.report.canvas import drawn

        buffer = io.BytesIO()
        with drawn(buffer, height, COLOURS) as figure:
            yield figure
        self._add("figure", caption=caption, png=base64.b64encode(buffer.getvalue()).decode())

    @contextmanager
    def panels(
        self, caption: str, titles: Sequence[str], columns: int = 3, xlabel: str = ""
    ) -> Iterator[list[Any]]:
        """Yield one titled axes per title. Labelled lines of the first make one shared legend."""
        from torquefit.report.canvas import lay_out_plainly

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
            lay_out_plainly(figure, axes, columns, math.ceil(len(labels) / 5))

    def include(self, part: "Page") -> None:
        """The blocks of another page."""
        for block in part._blocks:
            self._add(**block)

    def write(self, path: PathLike) -> None:
        """Write the page atomically."""
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        template = (Path(__file__).parent / "page.html").read_text(encoding="utf-8")
        html = environment.from_string(template).render(
            title=self._title, subtitle=self._subtitle, blocks=self._blocks
        )
        write_text(path, html)

    def _add(self, kind: str, **content: Any) -> None:
        self._blocks.append({**content, "kind": kind, "id": f"block-{len(self._blocks)}"})
