"""The page of `path`: the arm on its curve, and each joint's motion against its limits."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from torquefit.motion.chain import Chain
from torquefit.motion.planner import Plan
from torquefit.motion.restrictions import Restrictions
from torquefit.report.arm import arm_figure
from torquefit.report.page import Page
from torquefit.report.plots import COLOURS
from torquefit.tables import Table, thinned

_DRAWN = 6000


def path_page(
    name: str,
    chain: Chain,
    plan: Plan,
    restrictions: Restrictions,
    tables: Sequence[Table],
    unchecked: Sequence[str],
) -> Page:
    """The page of a planned path: the verdict, the plots, and `tables`."""
    trajectory = plan.trajectory
    page = Page(f"Path of {name}", f"Link {chain.frame}, {len(trajectory)} rows")
    checked = (
        "acceleration, jerk and known torque" if restrictions.torque else "acceleration and jerk"
    )
    page.verdict(
        f"{trajectory.duration:g} s from rest to rest",
        f"Every row keeps the position, velocity, {checked} limits, and the clearances that "
        "could be checked.",
        "good",
    )

    every = thinned(len(trajectory), _DRAWN)
    time, kinematics = trajectory.time[every], chain.kinematics(trajectory.motion.q[every])
    gap = np.full((1, 3), np.nan)
    curves = [leg.wanted for leg in plan.legs]
    wanted = np.vstack([gap, *(np.vstack([c[every], gap]) for c in curves if c is not None)])
    page.section("Arm and tool")
    caption = "The arm at the start and at three later times. Joint moves have no target curve."
    postures = kinematics.skeleton[np.arange(4) * len(time) // 4]
    arm_figure(page, caption, postures, wanted, kinematics.position, joined=True)

    page.section("Joints")
    series = {"position [rad or m]": trajectory.motion.q}
    for quantity, shares in restrictions.shares(trajectory.time, trajectory.motion).items():
        series[f"{quantity} [% of the limit]"] = 100 * shares
    series["snap [rad/s⁴ or m/s⁴]"] = trajectory.motion.qdddd
    caption = "Vertical lines part the moves."
    plots = page.figure(caption, list(series), "time [s]", 1)
    for plot, values in zip(plots, series.values(), strict=True):
        for joint, column, colour in zip(restrictions.axes, values.T, cycle(COLOURS)):
            plot.line(trajectory.time, column, joint, colour)
        for leg in plan.legs[1:]:
            plot.rule("x", trajectory.time[leg.rows.start], dash="dot")
    page.section("Not checked")
    page.bullets(unchecked)
    page.section("Moves and limits")
    for table in tables:
        page.table(table)
    return page
