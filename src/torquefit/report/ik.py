"""The page of `ik`: the arm with its targets, the joint angles and the error per iteration."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np

from torquefit.motion.chain import Chain, Target
from torquefit.motion.solver import Answers
from torquefit.report.arm import arm_figure
from torquefit.report.page import Page
from torquefit.report.plots import COLOURS, MEASURED
from torquefit.tables import Table, format_cell

_DRAWN, _LISTED = 1000, 10


def ik_page(
    name: str,
    chain: Chain,
    targets: Target,
    answers: Answers,
    solved: np.ndarray,
    tolerance: float,
    histories: Mapping[str, np.ndarray],
    tables: Sequence[Table],
) -> Page:
    """`histories` holds, for each method that ran, the misses (targets, iterations, 2)."""
    method = ", then the ".join(histories)
    page = Page(f"Inverse kinematics of {name}", f"Link {chain.frame}, by the {method}")
    page.verdict(
        f"{solved.sum()} of {len(solved)} targets solved",
        f"Solved means within {tolerance:g} m and rad, by the forward kinematics of the angles "
        "returned, inside the joint limits. The largest distance left is "
        f"{format_cell(1e3 * answers.misses[:, 0].max())} mm.",
        "good" if solved.all() else "fair" if solved.any() else "poor",
    )
    page.table(tables[0])
    if not solved.all():
        page.table(_missed(targets, answers, solved))

    rows = np.unique(np.linspace(0, len(solved) - 1, _DRAWN).astype(int))
    wanted, kinematics = targets.position[rows], chain.kinematics(answers.q[rows])
    gaps = np.linalg.norm(np.diff(wanted, axis=0), axis=1)
    joined = len(rows) > 10 and gaps.max() < 0.25 * np.ptp(wanted, axis=0).max()
    page.section("Arm and targets")
    part = "" if len(rows) == len(solved) else f" {len(rows)} evenly spaced targets are drawn."
    caption = f"The arm at the first, the middle and the last target.{part}"
    postures = kinematics.skeleton[np.unique([0, len(rows) // 2, len(rows) - 1])]
    arm_figure(page, caption, postures, wanted, kinematics.position, bool(joined))

    page.section("Joint angles")
    _joints(page, chain, rows + 1, answers.q[rows], solved[rows], bool(joined))
    page.section("Error per iteration")
    _iterations(page, histories, tolerance, targets.rotation is not None)
    for table in tables[1:]:
        page.section("Sweep")
        page.table(table)
    return page


def _missed(targets: Target, answers: Answers, solved: np.ndarray) -> Table:
    missed = np.flatnonzero(~solved)
    worst = missed[np.argsort(-answers.misses[missed].max(axis=1), kind="stable")[:_LISTED]]
    kinds = 1 + (targets.rotation is not None)
    errors = (answers.misses * [1e3, 180 / np.pi])[:, :kinds]
    return Table(
        "Not solved, worst first",
        ("target", "x [m]", "y [m]", "z [m]", *("distance [mm]", "angle [deg]")[:kinds]),
        [[row + 1, *targets.position[row].round(6), *errors[row]] for row in worst],
        f"{len(missed) - len(worst)} more are in the output file." if len(missed) > _LISTED else "",
    )


def _joints(
    page: Page, chain: Chain, numbers: np.ndarray, q: np.ndarray, solved: np.ndarray, joined: bool
) -> None:
    columns = np.flatnonzero(chain.moves)
    sliding = chain.tree.prismatic
    titles = [f"{chain.joints[i]} [{'m' if sliding[i] else 'deg'}]" for i in columns]
    caption = "The answer for each target. Dashed lines are the limits that come into view."
    for plot, i in zip(page.figure(caption, titles, "target"), columns, strict=True):
        factor, size = 1 if sliding[i] else 180 / np.pi, 7 if len(q) < 50 else 3
        values = np.round(factor * q[:, i], 3 + 2 * sliding[i])
        if joined:
            plot.line(numbers, values, colour=MEASURED)
        for chosen, label, colour in ((solved, "solved", 0), (~solved, "not solved", 4)):
            if chosen.any():
                plot.dots(numbers[chosen], values[chosen], label, COLOURS[colour], size=size)
        for limit in factor * np.array([chain.lower[i], chain.upper[i]]):
            if np.abs(values - limit).min() <= 0.1 * np.ptp(values) + 1e-3:
                plot.rule("y", limit)


def _iterations(
    page: Page, histories: Mapping[str, np.ndarray], tolerance: float, oriented: bool
) -> None:
    kinds = ["distance [m]", "angle [rad]"][: 1 + oriented]
    titles = [f"{name.capitalize()}: {kind}" for name in histories for kind in kinds]
    caption = (
        "One line for each of up to twelve targets; the dashed line is the tolerance. A jump up of "
        "the solver is a restart. The network is shown from its first start."
    )
    series = [misses[..., i] for misses in histories.values() for i in range(len(kinds))]
    plots = page.figure(caption, titles, "iteration", 2, linked=False)
    for plot, errors in zip(plots, series, strict=True):
        for each, colour in zip(errors, cycle(COLOURS)):
            plot.line(range(len(each)), np.maximum(each, 1e-4 * tolerance), colour=colour)
        plot.rule("y", tolerance)
        plot.axis("y", type="log", exponentformat="power")
