"""Drawing an arm and the curves of its tool."""

import numpy as np

from torquefit.report.page import Page
from torquefit.report.plots import COLOURS, MEASURED, Plot

_VIEWS = {"From above": (0, 1), "From the side": (0, 2), "From the front": (1, 2)}


def views(page: Page, caption: str) -> list[tuple[Plot, int, int]]:
    """Three plots to scale, each with the coordinates that it shows across and upward."""
    plots = page.figure(caption, list(_VIEWS), height=320, linked=False)
    for plot, (across, up) in zip(plots, _VIEWS.values(), strict=True):
        plot.axis("x", f"{'xyz'[across]} [m]")
        plot.axis("y", f"{'xyz'[up]} [m]", scaleanchor="x")
    return [(plot, *axes) for plot, axes in zip(plots, _VIEWS.values(), strict=True)]


def arm_figure(
    page: Page,
    caption: str,
    skeletons: np.ndarray,
    wanted: np.ndarray,
    obtained: np.ndarray,
    joined: bool,
) -> None:
    """The arm in a few postures, (postures, k, 3), and the tool.

    `wanted` and `obtained` are (rows, 3), drawn as curves if `joined` and else as points. NaN
    breaks a curve.
    """
    size = 9 if len(obtained) < 50 else 5
    for plot, x, y in views(page, caption):
        for index, points in enumerate(skeletons):
            name, colour = ("later", "#c3cad1") if index else ("arm", "#39424c")
            plot.line(points[:, x], points[:, y], name, colour, width=3)
            plot.dots(points[:, x], points[:, y], name, colour, size=6)
        if joined:
            plot.line(wanted[:, x], wanted[:, y], "target", MEASURED, width=5)
            plot.line(obtained[:, x], obtained[:, y], "obtained", COLOURS[1])
        else:
            plot.dots(wanted[:, x], wanted[:, y], "target", size=size, symbol="circle-open")
            plot.dots(obtained[:, x], obtained[:, y], "obtained", COLOURS[1], size=size / 2)
