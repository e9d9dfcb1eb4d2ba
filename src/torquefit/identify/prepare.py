"""From recordings to a `Problem`, with the conditioning chosen from the data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from torquefit.errors import InputError, notice
from torquefit.estimation.folds import FOLDS
from torquefit.estimation.parameters import ParameterSet
from torquefit.estimation.runs import (
    folds_of,
    has_motion_and_torque,
    make_runs,
    sampled,
    usable_rows,
)
from torquefit.identify.physical.coupling import coupling_notes, find_coupling
from torquefit.identify.physical.outlying_joints import without_bad_joints
from torquefit.identify.physical.resonance import find_gears
from torquefit.identify.physical.start import first_estimate, starting_model
from torquefit.identify.physical.stiffness import why_unsought
from torquefit.identify.problem import Problem
from torquefit.logs.conditioning import PLAIN, Conditioning, logged_order
from torquefit.logs.recording import Recording
from torquefit.models.base import TorqueModel
from torquefit.numerics.metrics import varies
from torquefit.progress import Progress, silent
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import FitSetup, Setup, load_setup

_FEWEST_ROWS = 6 * FOLDS
"""Enough to difference twice within each fold."""
_STILL = 5e-3
"""A joint that stays within this range, in rad or m, is standing still."""
_WIDEST_NOISE = 0.05
"""So is one within this range, if its positions are mere noise."""
_SEARCH_ROWS, _SHORTEST_EXCERPT = 60_000, 1000
"""The filter is chosen on about so many rows in all, and at least so many of each log."""
_PAST_BEST = 0.8
"""No lower cutoff is tried once this share of the joints does clearly worse than before."""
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
    """Choose the conditioning of logs that pass `check_fittable`, and split them into folds."""
    problem = Problem(robot, setup, tuple(recordings), (), Conditioning(), seed, progress, start)
    if not all(map(has_motion_and_torque, recordings)):
        return problem
    sample = replace(problem, recordings=_excerpts(recordings))
    if geared := _with_gears(problem):
        return replace(
            geared, runs=make_runs(recordings, geared.conditioning, folds=folds_of(recordings))
        )
    conditioning = _choose_conditioning(sample)
    if robot is not None and (sound := _without_bad_joints(sample, conditioning)):
        sample, conditioning = sound, _choose_conditioning(sound)
    if robot is not None and start is None and setup.coupling is None:
        sample = replace(sample, coupling=find_coupling(_trial(sample, conditioning)))
    if sample.coupling is not None:
        notice(*coupling_notes(sample))
        conditioning = _choose_conditioning(sample)
    runs = make_runs(recordings, conditioning, folds=folds_of(recordings))
    return replace(problem, runs=runs, conditioning=conditioning, coupling=sample.coupling)


def _with_gears(problem: Problem) -> Problem | None:
    """`problem` with the elastic gears that logs of motor encoders show, if they show any.

    A rigid fit cannot part rotors from links, so the rotors stay as the resonances give them.
    """
    setup, logs = problem.setup, problem.recordings
    if problem.robot is None or setup.fit.only or why_unsought(problem):
        return None
    if not (found := find_gears(model := starting_model(problem), logs)):
        return None
    gears, cutoff = found
    parameters = ParameterSet.of(model)
    free = {*compress(parameters.names, ~parameters.select(setup.fit.fixed))}
    known = [
        j for j in problem.joints if gears.facts[j]["stiffness_known"] and f"{j}.rotor" in free
    ]
    rotors = gears.rotor / setup.gears(problem.joints) ** 2
    stated = {name: {"rotor_inertia": float(rotors[problem.joints.index(name)])} for name in known}
    fixed = (*setup.fit.fixed, *(f"{name}.rotor" for name in known))
    if problem.start is None:
        setup = load_setup({"joints": stated, "fit": {"fixed": fixed}}, setup)
    return replace(problem, setup=setup, conditioning=Conditioning(cutoff, True, gears))


def check_fittable(recordings: Sequence[Recording]) -> None:
    """Refuse logs that are too short, of a robot that stands still, or without real torques."""
    names = ", ".join(recording.source for recording in recordings)
    uses = [usable_rows(recording) for recording in recordings]
    rows = sum(int(use.sum()) for use in uses)
    if rows < _FEWEST_ROWS:
        raise InputError(
            f"{names}: {rows} rows have every position and torque, but a fit needs at least "
            f"{_FEWEST_ROWS}. Record for longer, or leave out less."
        )
    filled = [(r, use) for r, use in zip(recordings, uses, strict=True) if use.sum() > 1]
    if not any(_moves(column[use]) for r, use in filled for column in r.q.T):
        travel = max((np.ptp(r.q[use], axis=0).max() for r, use in filled), default=0.0)
        raise InputError(
            f"{names}: the robot stands still; no joint travels more than {travel:.2g} rad or m. "
            "Record it moving: `torquefit excite` designs a motion."
        )
    measured = np.any([varies(r.tau[use]) for r, use in filled], axis=0)
    if not measured.any():
        raise InputError(
            f"{names}: every torque is constant while the robot moves. Log the measured torques "
            "or motor currents; some drivers publish only zeros."
        )
    if constant := [j for j, real in zip(recordings[0].joints, measured, strict=True) if not real]:
        notice(f"The physical fit ignores the constant torque of {', '.join(constant)}.")


def _moves(q: np.ndarray) -> bool:
    """Whether one joint's positions show motion. Noise changes by its whole spread in each row."""
    travel = np.ptp(q)
    return bool(travel >= _WIDEST_NOISE or (travel >= _STILL and np.diff(q).std() < q.std()))


def _choose_conditioning(problem: Problem) -> Conditioning:
    """The conditioning under which a least-squares model explains the unfiltered torque best.

    Too high a cutoff lets noise into the accelerations, and too low a one removes motion. Every
    candidate has the same parameters, so their training errors compare fairly.
    """

    def error(conditioning: Conditioning) -> np.ndarray:
        trial = _trial(problem, conditioning)
        if problem.robot is None:
            return _generic_error(trial)
        estimate = first_estimate(replace(trial, runs=tuple(sampled(trial.runs))))[1]
        return np.sqrt(estimate.normal.variance(estimate.values)) / trial.scale

    if problem.setup.fit.cutoff is not None:
        return Conditioning(problem.setup.fit.cutoff, logged=False)
    best, lowest = _best_cutoff(problem, error)
    if all(logged_order(recording) for recording in problem.recordings):
        return replace(best, logged=bool(error(replace(best, logged=True)).mean() <= lowest))
    return replace(best, logged=True)


def _without_bad_joints(problem: Problem, conditioning: Conditioning) -> Problem | None:
    """`problem` with no torque at joints that would ruin the others' filters too; None for none."""
    trial = _trial(problem, conditioning)
    trial = replace(trial, runs=tuple(sampled(trial.runs)))
    bad = without_bad_joints(*first_estimate(trial), trial.runs)[2]
    if not bad.any():
        return None
    logs = (replace(r, channels={**r.channels, "tau": r.tau * ~bad}) for r in problem.recordings)
    return replace(problem, recordings=tuple(logs))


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
        if (errors[-1] > _TIE * np.min(errors, axis=0)).mean() > _PAST_BEST:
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
        length, use = max(int(share * len(recording)), _SHORTEST_EXCERPT), usable_rows(recording)
        latest = max(len(recording) - length, 0)
        parts = [slice(start, start + length) for start in range(0, latest + 1, length)]
        if not any(use[part].any() for part in parts):
            parts = [slice(latest, None)]
        merits = [
            (np.abs(np.diff(recording.q[p][use[p]][::50], axis=0)).sum(), use[p].sum())
            for p in parts
        ]
        excerpts.append(recording.rows(parts[merits.index(max(merits))]))
    return tuple(excerpts)


def _generic_error(problem: Problem) -> np.ndarray:
    """(n,) the NRMSE of a linear fit on terms that any arm's torque has, for want of a robot."""
    q, qd, qdd = (problem.stack([run.motion[order] for run in problem.runs]) for order in range(3))
    tau = problem.stack([run.tau for run in problem.runs])
    direction = np.tanh(50 * qd / (qd.std(axis=0) + 1e-12))
    angles = np.hstack([q, q[:, 1:] + q[:, :-1]])
    terms = np.hstack([np.ones((len(q), 1)), np.sin(angles), np.cos(angles), qd, direction, qdd])
    return (tau - terms @ np.linalg.lstsq(terms, tau)[0]).std(axis=0) / problem.scale
