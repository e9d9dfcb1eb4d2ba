"""The page that shows a designed motion beside its limits."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from torquefit.files import PathLike
from torquefit.motion.trajectory import Trajectory
from torquefit.report.loading import table_lines
from torquefit.report.page import Page
from torquefit.report.plots import COLOURS
from torquefit.robot.limits import Limits
from torquefit.tables import Table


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
    time, joints = trajectory.time, trajectory.joints
    caption = "Positions in rad or m, between their limits."
    for index, plot in enumerate(page.figure(caption, joints, "time [s]")):
        plot.line(time, trajectory.motion.q[:, index])
        for limit in (limits.lower[index], limits.upper[index]):
            plot.rule("y", limit)
    for index, plot in enumerate(page.figure("Each as a share of its limit.", joints, "time [s]")):
        for colour, (name, series) in zip(COLOURS, shares.items(), strict=False):
            plot.line(time, series[:, index], name, colour, width=0.9)
        plot.axis("y", range=[-1.08, 1.08])
    page.section("Limits")
    for table in tables:
        page.table(table)
    page.files(table_lines(Path(path).with_suffix(".csv").name, "has the motion, row by row."))
    page.write(path)
