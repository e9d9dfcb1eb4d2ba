"""Drawing an arm and the curves of its tool in three dimensions."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from torquefit.report.page import COLOURS, MEASURED

_ARM = "#39424c"


def draw_arm(
    figure: Figure, skeletons: np.ndarray, wanted: np.ndarray, obtained: np.ndarray, joined: bool
) -> None:
    """A perspective and a top view of the arm in a few postures, (postures, k, 3), and the tool.

    `wanted` and `obtained` are (rows, 3), drawn as curves if `joined` and else as points. NaN
    breaks a curve.
    """
    space: Any = figure.add_subplot(1, 2, 1, projection="3d", computed_zorder=False)
    top = figure.add_subplot(1, 2, 2, title="From above")
    size = 7.0 if len(obtained) < 50 else 3.5
    looks: list[dict[str, Any]] = (
        [{"color": MEASURED, "linewidth": 4}, {"color": COLOURS[1], "linewidth": 1.2}]
        if joined
        else [
            {"color": COLOURS[0], "linestyle": "", "marker": "o", "mfc": "none", "ms": size},
            {"color": COLOURS[1], "linestyle": "", "marker": ".", "ms": size},
        ]
    )
    for axes, dimensions in ((space, 3), (top, 2)):
        for index, points in enumerate(skeletons):
            look = {"alpha": 0.3} if index else {"label": "arm"}
            axes.plot(*points.T[:dimensions], "o-", color=_ARM, lw=2.5, ms=4, zorder=3, **look)
        for points, label, look in zip(
            (wanted, obtained), ("target", "obtained"), looks, strict=True
        ):
            axes.plot(*points.T[:dimensions], label=label, zorder=2 if size < 7 else 4, **look)
        axes.set(xlabel="x [m]", ylabel="y [m]")
        axes.locator_params(nbins=5)
    everything = np.vstack([skeletons.reshape(-1, 3), wanted, obtained])
    low, high = np.nanmin(everything, axis=0), np.nanmax(everything, axis=0)
    half = max((high - low).max(), 1e-3) * 0.52
    x, y, z = ((centre - half, centre + half) for centre in (low + high) / 2)
    space.set(xlim=x, ylim=y, zlim=z, zlabel="z [m]")
    space.set_box_aspect((1, 1, 1), zoom=0.9)
    top.set(xlim=x, ylim=y, aspect="equal")
    figure.legend(*top.get_legend_handles_labels(), loc="outside upper right", ncols=3)
