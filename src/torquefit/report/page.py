"""One self-contained HTML page, built from blocks. All text is escaped."""

import base64
import functools
import gzip
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from torquefit.estimation.verdict import Grade, Step, Verdict
from torquefit.files import PathLike, write_text
from torquefit.logs.recording import Finding
from torquefit.report.plots import Plot, legend, packed
from torquefit.tables import Table

_HEIGHTS = {1: 170, 2: 210, 3: 210}
"""Of a plot, in pixels, by how many stand side by side."""


class Page:
    """Blocks appear in the order in which they are added."""

    def __init__(self, title: str, subtitle: str = "") -> None:
        self._title, self._subtitle = title, subtitle
        self._blocks: list[dict[str, Any]] = []
        self._plots: list[Plot] = []

    def verdict(self, headline: str, detail: str | Sequence[str], tone: Grade) -> None:
        """The conclusion, in a coloured box, with one paragraph or several."""
        lines = [detail] if isinstance(detail, str) else detail
        self._add("verdict", headline=headline, lines=lines, tone=tone)

    def conclusion(self, verdict: Verdict, findings: Sequence[Finding] = ()) -> None:
        """A fit's verdict, what to do next, and what is wrong with the input."""
        self.verdict(verdict.headline, verdict.paragraphs, verdict.tone)
        self.steps(verdict.steps)
        self.findings(findings)

    def steps(self, steps: Sequence[Step]) -> None:
        """A section on what to do next, if there is anything."""
        if steps:
            self.section("What to do next")
            self._add("steps", steps=steps)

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
        """A section on what is wrong with the input, warnings first, if there is any."""
        order = ("warning", "repaired", "note")
        if findings:
            self.section("Findings")
            self._add("findings", findings=sorted(findings, key=lambda f: order.index(f.level)))

    def table(self, table: Table) -> None:
        """A table; a long one starts folded."""
        self._add("table", table=table, folded=len(table.rows) > 24)

    def files(self, lines: Mapping[str, tuple[str, str]]) -> None:
        """A section with each written file's purpose, and the code that loads it."""
        self.section("The written files")
        self._add("files", files=lines)

    def figure(
        self,
        caption: str,
        titles: Sequence[str],
        x: str = "",
        columns: int = 3,
        height: int = 0,
        linked: bool = True,
    ) -> list[Plot]:
        """One plot for each title, to draw on. If `linked`, they zoom together along `x`."""
        plots, columns = [Plot(title) for title in titles], max(min(columns, len(titles)), 1)
        for plot in plots:
            plot.axis("x", x)
            plot.layout["height"] = height or _HEIGHTS[columns]
        look = {"caption": caption, "columns": columns, "linked": linked}
        self._add("figure", plots=plots, first=len(self._plots), **look)
        self._plots += plots
        return plots

    def choice(self, label: str, names: Sequence[str]) -> list["Page"]:
        """A part of the page for each name, of which the reader sees one at a time."""
        parts = [Page(name) for name in names]
        for part in parts:
            part._plots = self._plots
        self._add("choice", label=label, parts=[(part._title, part._blocks) for part in parts])
        return parts

    def write(self, path: PathLike) -> None:
        """Write the page atomically."""
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters["prose"] = _prose
        template, script = (
            Path(__file__).with_name(name).read_text("utf-8") for name in ("page.html", "page.js")
        )
        data, thinned = packed(self._plots)
        library, digest = _library() if self._plots else ("", "")
        html = environment.from_string(template).render(
            title=self._title,
            subtitle=self._subtitle,
            blocks=self._blocks,
            legend=legend,
            thinned=thinned,
            script=script,
            allowed=f"{_digest(script.encode())} {digest}",
            library=library,
            data=_compressed(data),
        )
        write_text(path, html)

    def _add(self, kind: str, **content: Any) -> None:
        self._blocks.append({**content, "kind": kind, "id": f"block-{len(self._blocks)}"})


def _prose(text: str) -> Markup:
    """Escaped, with what stands between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


@functools.cache
def _library() -> tuple[str, str]:
    """plotly.js, from the package of its makers, which itself need not be imported."""
    code = distribution("plotly").locate_file("plotly/package_data/plotly.min.js").read_bytes()  # type: ignore[attr-defined]
    return _compressed(code), _digest(code)


def _compressed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, compresslevel=1, mtime=0)).decode()


def _digest(script: bytes) -> str:
    """The browser runs no script but those with such a digest."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}'"
