"""Plots as the data that Plotly draws in the browser. Nothing is drawn in Python."""

import base64
import html
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

Axis = Literal["x", "y"]

MEASURED = "#9aa3ad"
COLOURS = ("#1f6fb5", "#d9661f", "#2e9460", "#8a56b0", "#c23b55", "#8a6d3b", "#1a9aa8", "#555555")

_PAGE_POINTS, _LINE_POINTS = 900_000, 40_000
"""The most points of a page, which so stays under 10 MB, and of a line, which so stays quick."""
_LONGEST_LABEL = 36


@dataclass
class Plot:
    """One pair of axes. What has a `name` appears in its figure's legend."""

    title: str
    traces: list[dict[str, Any]] = field(default_factory=list)
    layout: dict[str, Any] = field(default_factory=lambda: {"xaxis": {}, "yaxis": {}, "shapes": []})

    def line(
        self, x: ArrayLike, y: ArrayLike, name: str = "", colour: str = COLOURS[0], **look: Any
    ) -> None:
        """A curve, which NaN breaks. `look` takes Plotly's `width` and `dash`."""
        self._add(x, y, name, colour, mode="lines", line={"color": colour, "width": 1.2, **look})

    def dots(
        self, x: ArrayLike, y: ArrayLike, name: str = "", colour: str = COLOURS[0], **look: Any
    ) -> None:
        """Points. `look` takes the attributes of Plotly's markers, such as `size` and `symbol`."""
        self._add(x, y, name, colour, mode="markers", marker={"color": colour, "size": 3, **look})

    def band(
        self, x: ArrayLike, low: ArrayLike, high: ArrayLike, name: str = "", colour: str = MEASURED
    ) -> None:
        """The area between two curves."""
        look = {"mode": "lines", "line": {"width": 0}, "hoverinfo": "skip"}
        self._add(x, low, name, colour, **look)
        self._add(x, high, name, colour, fill="tonexty", fillcolor=f"{colour}44", **look)

    def bars(self, sizes: ArrayLike, colours: Sequence[str]) -> None:
        """One bar along x in each of the `rows`."""
        look = {"type": "bar", "orientation": "h", "marker": {"color": list(colours)}}
        self._add(sizes, np.arange(len(colours)), "", colours[0], **look)

    def rule(self, axis: Axis, at: float, colour: str = MEASURED, dash: str = "dash") -> None:
        """A line across the plot at this value of `axis`."""
        if np.isfinite(at):
            line = {"color": colour, "dash": dash, "width": 1}
            self._shape(axis, at, at, type="line", line=line)

    def spans(self, spans: Iterable[tuple[float, float]], colour: str = MEASURED) -> None:
        """Shaded stretches of x."""
        for first, last in spans:
            self._shape("x", first, last, fillcolor=f"{colour}44", line={"width": 0}, layer="below")

    def rows(self, labels: Sequence[str]) -> None:
        """Name the places 0, 1, … along y, from the top."""
        short = [x if len(x) <= _LONGEST_LABEL else f"{x[:_LONGEST_LABEL]}…" for x in labels]
        self.axis("y", tickvals=list(range(len(labels))), ticktext=list(map(_as_text, short)))
        self.axis("y", range=[len(labels) - 0.5, -0.5], automargin=True, zeroline=False)

    def axis(self, axis: Axis, label: str = "", **settings: Any) -> None:
        """Its `label`, and Plotly's settings, such as `type="log"` or `range`."""
        self.layout[f"{axis}axis"] |= settings | ({"title": {"text": label}} if label else {})

    def _add(self, x: ArrayLike, y: ArrayLike, name: str, colour: str, **look: Any) -> None:
        points = {"x": np.asarray(x, float), "y": np.asarray(y, float)}
        self.traces.append({**points, **look, "name": _as_text(name), "meta": [name, colour]})

    def _shape(self, axis: Axis, first: float, last: float, **look: Any) -> None:
        across = "y" if axis == "x" else "x"
        ends = {f"{axis}0": float(first), f"{axis}1": float(last), f"{across}0": 0, f"{across}1": 1}
        self.layout["shapes"].append({**ends, f"{across}ref": "paper", **look})


def _as_text(text: str) -> str:
    """Plotly reads tags in its labels."""
    return html.escape(text, quote=False)


def legend(plots: Iterable[Plot]) -> dict[str, str]:
    """The colour of each name."""
    return dict(trace["meta"] for plot in plots for trace in plot.traces if trace["name"])


def packed(plots: Sequence[Plot]) -> tuple[bytes, bool]:
    """Two lines of JSON for page.js, the arrays and the plots; and whether any was thinned."""
    lengths = np.array([len(trace["x"]) for plot in plots for trace in plot.traces], int)
    most = _LINE_POINTS
    while most > 100 and np.minimum(lengths, most).sum() > _PAGE_POINTS:
        most = most * 9 // 10
    arrays: dict[tuple[str, bytes], int] = {}

    def stored(values: np.ndarray) -> dict[str, int]:
        # Single precision would blur values that lie far from zero, such as a clock's.
        finite = values[np.isfinite(values)]
        kind = "f8" if finite.size and abs(finite[0]) > 10 * np.ptp(finite) else "f4"
        with np.errstate(over="ignore"):
            return {"array": arrays.setdefault((kind, values.astype(kind).tobytes()), len(arrays))}

    specs = [
        {
            "data": [each | _thinned(each["x"], each["y"], most) for each in plot.traces],
            "layout": plot.layout,
        }
        for plot in plots
    ]
    text = json.dumps(specs, default=stored)
    pool = [{"dtype": kind, "bdata": base64.b64encode(data).decode()} for kind, data in arrays]
    return f"{json.dumps(pool)}\n{text}".encode(), bool((lengths > most).any())


def _thinned(x: np.ndarray, y: np.ndarray, most: int) -> dict[str, np.ndarray]:
    """At most so many points. A signal keeps each stretch's extremes, so that no peak is lost."""
    if len(x) <= most:
        return {}
    step = 2 * (1 + len(x) // most)
    if not (x[1:] >= x[:-1]).all():
        return {"x": x[:: step // 2], "y": y[:: step // 2]}
    first = np.arange(0, len(x), step)
    last = np.minimum(first + step, len(x)) - 1
    ends = np.column_stack([np.fmin.reduceat(y, first), np.fmax.reduceat(y, first)])
    ends = np.where((y[last] < y[first])[:, None], ends[:, ::-1], ends)
    return {"x": np.column_stack([x[first], x[last]]).ravel(), "y": ends.ravel()}
