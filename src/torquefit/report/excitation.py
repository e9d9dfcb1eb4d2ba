"""The page that shows a designed motion beside its limits."""

from collections.abc import Mapping, Sequence

import numpy as np

from torquefit.files import PathLike
from torquefit.motion.trajectory import Trajectory
from torquefit.report.page import COLOURS, MEASURED, Page
from torquefit.robot.limits import Limits
from torquefit.tables import Table, thinned

_POINTS = 3000


def write_excitation_page(
    path: PathLike,
    title: str,
    trajectory: Trajectory,
    limits: Limits,
    shares: Mapping[str, np.ndarray],
    summary: str,
    tables: Sequence[Table],
    unchecked: Sequence[str],
) -> None:
    """`shares` are as `Restrictions.shares` gives them."""
    page = Page(title, f"{trajectory.duration:g} s, {len(trajectory)} rows")
    page.verdict("Every row meets the limits that could be checked", summary, "good")
    page.section("Not checked")
    page.bullets(unchecked)
    page.text("Run the slowed copy first, with a hand on the stop button.")
    page.section("Motion")
    rows = thinned(len(trajectory), _POINTS)
    time = trajectory.time[rows]
    caption = "Positions in rad or m, between their limits."
    with page.panels(caption, trajectory.joints, xlabel="time [s]") as axes:
        for index, panel in enumerate(axes):
            panel.plot(time, trajectory.motion.q[rows, index])
            for limit in (limits.lower[index], limits.upper[index]):
                panel.axhline(limit, color=MEASURED, linestyle="--")
    caption = "Each quantity as a share of its limit."
    with page.panels(caption, trajectory.joints, xlabel="time [s]") as axes:
        for index, panel in enumerate(axes):
            for colour, (name, series) in zip(COLOURS, shares.items(), strict=False):
                panel.plot(time, series[rows, index], color=colour, label=name, linewidth=0.8)
            panel.set_ylim(-1.08, 1.08)
    page.section("Limits")
    for table in tables:
        page.table(table)
    page.write(path)
