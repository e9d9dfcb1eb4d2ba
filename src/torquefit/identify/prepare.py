"""From recordings to a `Problem`, with the conditioning chosen from the data."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from torquefit.errors import InputError, notice
from torquefit.identify.folds import FOLDS
from torquefit.identify.physical.coupling import coupling_notes, find_coupling
from torquefit.identify.physical.start import first_estimate
from torquefit.identify.problem import Problem
from torquefit.identify.runs import has_motion_and_torque, make_runs, usable_rows
from torquefit.logs.conditioning import PLAIN, Conditioning, logged_order
from torquefit.logs.recording import Recording
from torquefit.models.base import TorqueModel
from torquefit.progress import Progress, silent
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import FitSetup, Setup

_FEWEST_ROWS = 6 * FOLDS
_STILL = 5e-3
"""A joint that stays within this range, in rad or m, is standing still."""
_SEARCH_ROWS = 60_000
_TIE = 1.03
"""A cutoff whose error is within this factor of the least does as well."""
_CUTOFFS = (64.0, 45.0, 32.0, 22.0, 16.0, 11.0, 8.0, 5.6, 4.0, 2.8, 2.0, 1.4, 1.0)
"""In Hz, half an octave apart, as motion and a resonance can lie closer than one. A lower
cutoff may suit a slow log, but would remove real motion from the next."""


def prepare(
    robot: Robot | None,
    setup: Setup,
    recordings: Sequence[Recording],
    seed: int = 0,
    progress: Progress = silent,
    start: TorqueModel | None = None,
) -> Problem:
    """Check that the logs can be fitted, choose their conditioning, and split them into folds."""
    problem = Problem(robot, setup, tuple(recordings), (), Conditioning(), seed, progress, start)
    if not all(map(has_motion_and_torque, recordings)):
        return problem
    check_fittable(recordings)
    sample = replace(problem, recordings=_excerpts(recordings))
    conditioning = _choose_conditioning(sample)
    if robot is not None and start is None and setup.coupling is None:
        sample = replace(sample, coupling=find_coupling(_trial(sample, conditioning)))
    if sample.coupling is not None:
        notice(*coupling_notes(sample))
        conditioning = _choose_conditioning(sample)
    runs = make_runs(recordings, conditioning)
    return replace(problem, runs=runs, conditioning=conditioning, coupling=sample.coupling)


def check_fittable(recordings: Sequence[Recording]) -> None:
    """Refuse logs that are too short, or of a robot that stands still."""
    names = ", ".join(recording.source for recording in recordings)
    uses = [usable_rows(recording) for recording in recordings]
    rows = sum(int(use.sum()) for use in uses)
    if rows < _FEWEST_ROWS:
        raise InputError(
            f"{names}: {rows} rows have every position and torque, but a fit needs at least "
            f"{_FEWEST_ROWS}. Record for longer, or leave out less."
        )
    travel = max(
        np.ptp(r.q[use], axis=0).max() for r, use in zip(recordings, uses, strict=True) if use.any()
    )
    if travel < _STILL:
        raise InputError(
            f"{names}: the robot stands still; no joint travels more than {travel:.2g} rad. "
            "Record it moving: `torquefit excite` designs a motion."
        )


def _choose_conditioning(problem: Problem) -> Conditioning:
    """The conditioning under which a least-squares model explains the unfiltered torque best.

    Too high a cutoff lets noise into the accelerations, and too low a one removes motion. Every
    candidate has the same parameters, so their training errors compare fairly.
    """

    def error(conditioning: Conditioning) -> np.ndarray:
        trial = _trial(problem, conditioning)
        if problem.robot is None:
            return _generic_error(trial)
        estimate = first_estimate(trial)[1]
        return np.sqrt(estimate.normal.variance(estimate.values)) / trial.scale

    if problem.setup.fit.cutoff is not None:
        return Conditioning(problem.setup.fit.cutoff, logged=False)
    best, lowest = _best_cutoff(problem, error)
    if all(logged_order(recording) for recording in problem.recordings):
        return replace(best, logged=bool(error(replace(best, logged=True)).mean() <= lowest))
    return replace(best, logged=True)


def _trial(problem: Problem, conditioning: Conditioning) -> Problem:
    """`problem` under this conditioning, with every parameter free."""
    runs = make_runs(problem.recordings, conditioning, (*PLAIN, "temperature"))
    return replace(problem, setup=problem.setup.model_copy(update={"fit": FitSetup()}), runs=runs)


def _best_cutoff(
    problem: Problem, error: Callable[[Conditioning], np.ndarray]
) -> tuple[Conditioning, float]:
    rate = min(recording.rate for recording in problem.recordings)
    # Half the rate filters nothing in these logs, yet keeps a faster log's noise out later.
    candidates = [round(rate / 2, 3)] if rate < 4 * _CUTOFFS[0] else []
    candidates += [cutoff for cutoff in _CUTOFFS if cutoff < 0.4 * rate]
    errors: list[np.ndarray] = []
    for count, cutoff in enumerate(candidates):
        problem.progress("Choosing the filter", count / len(candidates))
        errors.append(error(Conditioning(cutoff, logged=False)))
        if (errors[-1] > _TIE * np.min(errors, axis=0)).mean() > 0.8:
            break
    table = np.array(errors)
    # The highest cutoff that does about as well leaves room for faster motions than the logs'.
    common = int(np.argmax(table.mean(axis=1) <= _TIE * table.mean(axis=1).min()))
    best = Conditioning(candidates[common], logged=False), float(table[common].mean())
    # Encoders and vibrations differ between joints, so one that clearly gains gets its own.
    near = table <= _TIE * table.min(axis=0)
    own = np.where(near[common], common, near.argmax(axis=0))
    if (own != common).any():
        mixed = Conditioning(tuple(candidates[index] for index in own), logged=False)
        best = min(best, (mixed, float(error(mixed).mean())), key=lambda pair: pair[1])
    return best


def _excerpts(recordings: Sequence[Recording]) -> tuple[Recording, ...]:
    """The logs, or the liveliest stretch of each if they are long."""
    share = _SEARCH_ROWS / sum(map(len, recordings))
    if share >= 1:
        return tuple(recordings)
    excerpts = []
    for recording in recordings:
        length = max(int(share * len(recording)), 1000)
        parts = [
            slice(start, start + length)
            for start in range(0, max(len(recording) - length, 0) + 1, length)
        ]
        travel = [
            np.nansum(np.abs(np.diff(recording.q[p][recording.usable[p]][::50], axis=0)))
            for p in parts
        ]
        excerpts.append(recording.rows(parts[int(np.argmax(travel))]))
    return tuple(excerpts)


def _generic_error(problem: Problem) -> np.ndarray:
    """(n,) the NRMSE of a linear fit on terms that any arm's torque has, for want of a robot."""
    q, qd, qdd = (problem.stack([run.motion[order] for run in problem.runs]) for order in range(3))
    tau = problem.stack([run.tau for run in problem.runs])
    direction = np.tanh(50 * qd / (qd.std(axis=0) + 1e-12))
    angles = np.hstack([q, q[:, 1:] + q[:, :-1]])
    terms = np.hstack([np.ones((len(q), 1)), np.sin(angles), np.cos(angles), qd, direction, qdd])
    return (tau - terms @ np.linalg.lstsq(terms, tau)[0]).std(axis=0) / problem.scale
