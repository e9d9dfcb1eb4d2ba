"""Logs as runs: cut at their gaps, with a part held out, and replayed by the plain alternatives."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torquefit.estimation.folds import hold_out, split
from torquefit.estimation.free_runs import COMMAND, DESCRIBED
from torquefit.logs.conditioning import stretches
from torquefit.logs.recording import Recording
from torquefit.models.servo import ServoModel
from torquefit.servo.replay import Replay
from torquefit.servo.steps import Steps, held

_FINE_STEP = 0.002
"""In s, for a description's own gains, which may be far stiffer than the real ones."""


def runs_of(logs: Sequence[Recording]) -> list[Recording]:
    """The logs to fit to, cut at each gap."""
    return [run for log in logs for run in _cut(log, _after_gaps(log))]


def free_runs_of(logs: Sequence[Recording]) -> list[Recording]:
    """The logs to predict, cut at each episode and new clock. A mere gap is run through."""
    runs = []
    for log in logs:
        stamps = log.time if log.stamps is None else log.stamps
        restarts = [row for row in _after_gaps(log) if stamps[row] < stamps[row - 1]]
        runs += _cut(log, sorted({*log.starts, *restarts}))
    return runs


def _after_gaps(log: Recording) -> list[int]:
    return [part.start for part in stretches(log.time)[1:]] if len(log) > 2 else []


def _cut(log: Recording, rows: Sequence[int]) -> list[Recording]:
    """Before each of `rows` at which the position is known."""
    starts = [row for row in rows if np.isfinite(log.q[row]).all()]
    return [log.rows(part) for part in map(slice, [0, *starts], [*starts, None])]


def held_out(runs: Sequence[Recording]) -> tuple[list[Recording], list[Recording], str]:
    """The runs without one fold of the motion, those with it alone, and words for that fold."""
    commands = [held(run.channels["ref"]) for run in runs]
    return hold_out(runs, split([r.time for r in runs], commands, [r.usable for r in runs]).folds)


def baselines(
    replay: Replay, stated: ServoModel, runs: Sequence[Recording]
) -> dict[str, list[np.ndarray]]:
    """The commands themselves, and the description's own motion if all its gains are known."""
    found = {COMMAND: [held(run.channels["ref"]) for run in runs]}
    if (stated.servos.kp > 0).all():
        steps = Steps.of(runs, stated, _FINE_STEP)
        servos = replace(stated.servos, creep=np.ones(len(stated.joints)))
        found[DESCRIBED] = steps.at_rows(replay.signals(servos.values[None], steps)[0][0])
    return found
