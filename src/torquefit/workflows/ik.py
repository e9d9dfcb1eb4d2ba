"""`ik`: the joint angles that put a link at given poses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from torquefit.errors import InputError, notice, unknown
from torquefit.files import PathLike
from torquefit.guard import claim_file, guarded
from torquefit.logs.write import joint_columns, write_table
from torquefit.motion import backlash, recurrent, solver
from torquefit.motion.chain import Chain, Posture, Target
from torquefit.motion.network_sweep import networks, sweep_networks
from torquefit.motion.restrictions import Restrictions
from torquefit.motion.solver import Answers
from torquefit.motion.targets import read_directions, read_targets
from torquefit.numerics.precision import float64
from torquefit.progress import Progress, overall, silent
from torquefit.robot.load import RobotSource
from torquefit.robot.setup.root import SetupSource
from torquefit.storage.model_file import ModelSource
from torquefit.tables import Table
from torquefit.workflows.arguments import check_ranges
from torquefit.workflows.sources import (
    calibrated_chain,
    is_model,
    load_geometry,
    load_source,
    of_postures,
)

METHODS = ("numerical", "recurrent")
MAX_RESTARTS = 10_000
_BATCH, _TRACED = 2000, 12
_BRANCHES = 48  # Further starts for a target whose first answer is not allowed.
_ROUNDING = 1e-12
"""In m and rad: forward kinematics in double precision is not exact enough for less."""
_WRONG_UNIT = 20
"""Targets this many times beyond the reach are more likely in mm than out of reach."""


@dataclass(frozen=True)
class IkResult:
    """One row per target. The errors are those of `q` itself, which is inside the limits.

    Attributes:
        q: (rows, n) in rad or m; for a target that is not solved, the nearest posture found.
        solved: (rows,) whether both errors are within the tolerance.
        position_error: (rows,) in m.
        orientation_error: (rows,) in rad; 0 where the orientation is free.
        iterations: (rows,) evaluations of the forward kinematics.
        tables: The errors in summary, then the sweep if there was one.
        direction: (rows, n) with a calibrated backlash, the way in which each joint must arrive.
    """

    joints: tuple[str, ...]
    q: np.ndarray
    solved: np.ndarray
    position_error: np.ndarray
    orientation_error: np.ndarray
    iterations: np.ndarray
    tables: tuple[Table, ...]
    direction: np.ndarray | None = None

    def columns(self) -> dict[str, np.ndarray]:
        """The columns of the output file, by name; any data frame can be made from them."""
        angles = joint_columns({"q": self.q}, self.joints)
        if self.direction is not None:
            angles |= joint_columns({"direction": self.direction}, self.joints)
        others = ("solved", "position_error", "orientation_error", "iterations")
        return angles | {name: getattr(self, name) for name in others}


@guarded
@float64
def ik(
    robot: ModelSource | RobotSource,
    targets: Any,
    *,
    frame: str | None = None,
    setup: SetupSource = None,
    method: str = "numerical",
    start: Posture | None = None,
    follow: bool = False,
    tolerance: float = solver.TOLERANCE,
    restarts: int | None = None,
    network: Mapping[str, Any] | None = None,
    sweep: bool = False,
    finish: bool = False,
    seed: int = 0,
    out: PathLike | None = None,
    report: PathLike | None = None,
    progress: Progress = silent,
) -> IkResult:
    """Solve the inverse kinematics for each target. An unreachable one gets the nearest pose.

    Args:
        robot: A URDF, xacro, MJCF or DH file, "kr300", or a model with its own geometry and sag.
        targets: A file, data frame or array of x, y, z and optionally qx, qy, qz, qw.
        frame: The link to place; by default the one that was calibrated, or else the tip.
        setup: A setup file or mapping, for limits and locked joints.
        method: "numerical", or "recurrent" for the network of Olaru et al.
        start: Joint values in order, or some by name; by default the middle of each range.
        follow: Start each target from the last solved one, so that a curve stays on one branch.
        tolerance: In m and in rad.
        restarts: The most further starts per target; 200 for "numerical", 8 for "recurrent".
        network: The network's settings by name. Lists of values are swept.
        sweep: Try a grid of the network's settings, and use the best.
        finish: Run the numerical solver from the network's answers.
        seed: Of the postures for the restarts.
        out: The CSV file to write.
        report: The HTML page to write.
        progress: Called with the stage and the fraction of the work that is done.
    """
    _check_options(method, tolerance, restarts, follow, bool(network) or sweep or finish)
    claim_file(out)
    claim_file(report, "--report")
    stored = load_source(robot, setup) if is_model(robot) else None
    description, settings = load_geometry(stored or robot, None if stored else setup)
    chain = calibrated_chain(description, settings, frame, "", robot)
    restrictions = of_postures(description, settings, chain.joints, stored)
    wanted, source = read_targets(targets, settings)
    first = chain.middle if start is None else chain.posture(start, chain.middle, "--start")
    starts = np.tile(first, (len(wanted.position), 1))
    tries = {} if restarts is None else {"restarts": restarts}
    numerical = solver.Solver(chain, tolerance, seed=seed, **tries)

    stages: dict[str, tuple[Callable[..., Answers], Callable[..., np.ndarray]]] = {}
    swept, progress = [], overall(progress, {"Solving": 0.6 if finish else 0.95})
    if method == "recurrent":
        chosen, *others = candidates = networks(network or {}, sweep)
        if others:
            chosen, table = sweep_networks(chain, candidates, wanted, first, tolerance, progress)
            swept.append(table)
        runner = recurrent.Recurrent(chain, tolerance, seed=seed, **tries)
        stages["network"] = (partial(runner.solve, chosen), partial(runner.history, chosen))
    if method == "numerical" or finish:
        stages["solver"] = (partial(numerical.solve, follow=follow), numerical.history)

    traced = np.unique(np.linspace(0, len(starts) - 1, _TRACED).astype(int))
    histories, summaries, iterations = {}, {}, np.zeros(len(starts), int)
    for name, (solve, history) in stages.items():
        answers = _in_batches(solve, wanted, starts, follow, tolerance, progress)
        if report is not None:
            histories[name] = history(wanted.rows(traced), answers.start[traced])
        summaries[name] = _summary(name, answers, wanted)
        starts, iterations = answers.q, iterations + answers.iterations

    reached = answers.misses.max(axis=1) <= tolerance
    _remark(chain, wanted, reached, source)
    if not (allowed := restrictions.allows(answers.q)).all():
        answers = _within(restrictions, numerical, chain, wanted, answers, ~allowed, seed)
        summaries[name] = _summary(name, answers, wanted)
    q, direction = answers.q, None
    if chain.backlash is not None:
        direction = backlash.directions(
            np.diff(q, axis=0, prepend=q[:1] if start is None else [first])
        )
        direction = read_directions(targets, settings, chain.joints, direction)
        q = q + chain.backlash * direction
    solved = (answers.misses.max(axis=1) <= tolerance) & restrictions.allows(q)
    if lost := int(np.sum(reached & ~solved)):
        notice(
            f"{source}: {lost} of the targets are reached only beyond the range of a drive or the "
            "torque that holds the robot, so they count as not solved."
        )
    header = ("method", "error in", "median", "95%", "worst", "iterations")
    summary = [row for rows in summaries.values() for row in rows]
    tables = (Table("Remaining errors, and mean iterations", header, summary), *swept)
    distance, angle = answers.misses.T
    result = IkResult(
        chain.joints,
        q.clip(chain.lower, chain.upper),
        solved,
        distance,
        angle,
        iterations,
        tables,
        direction,
    )
    if out is not None:
        write_table(out, result.columns())
    if report is not None:
        from torquefit.report.ik import ik_page

        page = ik_page(
            description.name, chain, wanted, answers, solved, tolerance, histories, tables
        )
        page.write(report)
    return result


def _check_options(
    method: str, tolerance: float, restarts: int | None, follow: bool, for_network: bool
) -> None:
    if method not in METHODS:
        raise unknown("method", method, METHODS, "--method")
    check_ranges(tolerance=(tolerance, _ROUNDING, 1e300), restarts=(restarts, 0, MAX_RESTARTS))
    if method == "numerical" and for_network:
        raise InputError("--network, --sweep and --finish need --method recurrent. Add that.")
    if method == "recurrent" and follow:
        raise InputError("--follow needs the numerical method: the network always starts afresh.")


def _in_batches(
    solve: Callable[..., Answers],
    targets: Target,
    starts: np.ndarray,
    follow: bool,
    tolerance: float,
    progress: Progress,
) -> Answers:
    """Batches let the progress show and an interrupt through; they change no result."""
    parts: list[Answers] = []
    for begin in range(0, len(starts), _BATCH):
        progress("Solving", begin / len(starts))
        rows = slice(begin, begin + _BATCH)
        own = starts[rows]
        if follow and parts:
            last = parts[-1]
            reached = last.q if last.misses[-1].max() <= tolerance else last.start
            own = np.tile(reached[-1], (len(own), 1))
        parts.append(solve(targets.rows(rows), own))
    return Answers(*(np.concatenate(field) for field in zip(*parts, strict=True)))


def _within(
    restrictions: Restrictions,
    numerical: solver.Solver,
    chain: Chain,
    targets: Target,
    answers: Answers,
    refused: np.ndarray,
    seed: int,
) -> Answers:
    """`answers` with the `refused` rows at the best allowed posture that further starts give.

    The solver knows only the joints' ranges. Of equally good postures the nearest one is taken.
    """
    q, misses, rows = answers.q.copy(), answers.misses.copy(), np.flatnonzero(refused)
    best, own = np.full(len(rows), np.inf), targets.rows(rows)
    for posture in chain.random(_BRANCHES, seed):
        found = numerical.solve(own, np.where(chain.moves, posture, answers.start[rows]))
        moved = np.linalg.norm((found.q - answers.start[rows]) / chain.unit, axis=1)
        cost = np.where(
            restrictions.allows(found.q), 1e6 * found.misses.sum(axis=1) + moved, np.inf
        )
        better, best = cost < best, np.minimum(cost, best)
        q[rows[better]], misses[rows[better]] = found.q[better], found.misses[better]
    if (stuck := rows[np.isinf(best)]).size:  # Any allowed posture is safer than one that is not.
        spare = np.vstack([q, chain.random(1000, seed)])
        if not (spare := spare[restrictions.allows(spare)][:1000]).size:
            raise InputError("No posture keeps the drives' ranges and torques. Check those limits.")
        reached = chain.kinematics(spare)
        nearest = KDTree(reached.position).query(targets.position[stuck])[1]
        q[stuck], misses[stuck] = spare[nearest], chain.errors(spare[nearest], targets.rows(stuck))
    return answers._replace(q=q, misses=misses)


def _summary(name: str, answers: Answers, targets: Target) -> list[list[Any]]:
    errors = {"position [mm]": 1e3 * answers.misses[:, 0]}
    if targets.rotation is not None:
        errors["orientation [deg]"] = np.degrees(answers.misses[:, 1])
    return [
        [name, kind, *np.percentile(values, [50, 95, 100]), answers.iterations.mean()]
        for kind, values in errors.items()
    ]


def _remark(chain: Chain, targets: Target, solved: np.ndarray, source: str) -> None:
    """Name the likely cause where nothing was solved."""
    if solved.any():
        return
    if np.median(np.linalg.norm(targets.position, axis=1)) > _WRONG_UNIT * chain.reach:
        notice(f"{source}: the targets are far beyond reach. If they are in mm, write `x [mm]`.")
    elif targets.rotation is not None and (freedoms := chain.freedoms(6)) < 6:
        notice(
            f"{chain.frame!r} has {freedoms} degrees of freedom, too few for most full poses. "
            "Leave out the quaternions to solve for the position alone."
        )
