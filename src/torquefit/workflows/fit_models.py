"""The order of `fit`'s work on torque models, and which of it goes to a second process."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torquefit.diagnosis.run import diagnose
from torquefit.errors import notice
from torquefit.estimation.folds import hold_out
from torquefit.estimation.runs import folds_of, has_motion_and_torque
from torquefit.exports.fitted import Exports, offer_exports, with_exports
from torquefit.identify.comparison import Comparison, Entry, fit_all, scored
from torquefit.identify.families import FamilyChoice, recipes
from torquefit.identify.physical.calibration import calibrate
from torquefit.identify.prepare import check_fittable, prepare
from torquefit.identify.problem import Problem
from torquefit.identify.scoring import HeldOut, Score
from torquefit.logs.recording import Finding, Recording
from torquefit.models.base import TorqueModel
from torquefit.monitoring.thresholds import measure
from torquefit.numerics.precision import float64
from torquefit.numerics.threads import in_background
from torquefit.numerics.workers import MOST_SHARED_CELLS, Workers
from torquefit.progress import Progress, silent
from torquefit.report.fit_tables import Outcome
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup

_SETTLING = 10.0
"""The seconds on either side of a held-out stretch that settle the filter and the model's state."""

Trial = tuple[Sequence[Entry], HeldOut | None, dict[str, Score]]
"""The entries, the held-out rows and the baselines of a fit to part of the logs."""


@dataclass(frozen=True)
class Fitter:
    """What a fit knows besides its logs. `start` is an earlier model, and `about` its facts."""

    robot: Robot | None
    setup: Setup
    seed: int
    start: TorqueModel | None = None
    about: Mapping[str, Any] = field(default_factory=dict)
    progress: Progress = silent

    def problem(self, recordings: Sequence[Recording]) -> Problem:
        """The conditioned logs."""
        problem = prepare(self.robot, self.setup, recordings, self.seed, self.progress, self.start)
        return replace(problem, earlier=self.about)

    @float64
    def trial(
        self, rest: Sequence[Recording], held: Sequence[Recording], chosen: Sequence[FamilyChoice]
    ) -> Trial:
        """Fit `rest` and score on `held`. The conditioned logs, which can be large, are dropped."""
        trial = fit_all(self.problem(rest), chosen)
        trial = with_exports(scored(trial, HeldOut(held, trial.problem.conditioning)))
        return trial.entries, trial.held, trial.baselines

    def physical_trial(self, rest: Sequence[Recording], held: Sequence[Recording]) -> Trial:
        """`trial` of the default family, in a form that a worker can be sent."""
        return self.trial(rest, held, recipes(["physical"], {}))


@dataclass(frozen=True)
class Draft:
    """An outcome with all that the C code needs, so that its compiler can start before the rest.

    `findings` waits for the diagnosis, and `exports` for the models' URDF and MJCF.
    """

    outcome: Outcome
    findings: Callable[[], tuple[Finding, ...]]
    exports: Callable[[], list[Exports]]

    def finished(self) -> Outcome:
        """With the findings, and with each model's URDF and MJCF."""
        comparison = with_exports(self.outcome.comparison, self.exports())
        return replace(self.outcome, comparison=comparison, findings=self.findings())


def _spare(pool: Workers, logs: Sequence[Recording]) -> Workers:
    """`pool`, or no workers if the logs are too large to be copied to one."""
    cells = sum(len(each) * len(each.joints) for each in logs)
    return pool if cells <= MOST_SHARED_CELLS else Workers()


def _needs_trial(training: Sequence[Recording], validation: Sequence[Recording]) -> bool:
    """Whether the score must come from another fit, to part of the training logs."""
    return not validation and all(map(has_motion_and_torque, training))


def waits_for_trial(read: Sequence[Sequence[Recording]], pool: Workers, default: bool) -> bool:
    """Whether `draft_of` makes two fits in this process, one after the other."""
    return _needs_trial(read[0], read[1]) and not (default and _spare(pool, read[0]).count)


def draft_of(
    fitter: Fitter,
    chosen: Sequence[FamilyChoice],
    read: Sequence[Sequence[Recording]],
    pool: Workers,
    default: bool,
) -> Draft:
    """The fits on all training logs with their scores.

    `read` has the training logs, the validation logs and those with a payload. With `default`,
    `chosen` is `physical` as it comes.
    """
    training, validation, carrying = read
    logs = (*training, *validation)
    open_loop = all(map(has_motion_and_torque, logs))
    two_fits = _needs_trial(training, validation)
    if all(map(has_motion_and_torque, training)):
        check_fittable(training)
    spare = _spare(pool, logs)
    diagnosis = partial(_findings, fitter.robot, fitter.setup, training, validation)

    def diagnosed() -> Callable[[], tuple[Finding, ...]]:
        return spare.offer(diagnosis) if spare.count else in_background(diagnosis)

    calibration = None
    if carrying:
        calibration = calibrate(fitter.problem([*training, *carrying]), len(training))
        fitter = replace(fitter, setup=calibration.setup)
        training, validation = map(calibration.corrected, (training, validation))

    if not two_fits:
        findings = diagnosed()
        final = _validated(fit_all(fitter.problem(training), chosen), validation, open_loop)
        exports = offer_exports(final, spare)
        final = _with_thresholds(final)
        words = ", ".join(os.path.basename(recording.source) for recording in validation)
    else:
        rest, held, words = hold_out(training, folds_of(training), _SETTLING)
        notice(f"No --validate log was given, so {words} is held out for the score.")
        trial = _start_trial(fitter, chosen, rest, held, spare if default else Workers())
        findings = diagnosed()
        final = fit_all(fitter.problem(training), chosen)
        unscored, final = offer_exports(final, spare), _with_thresholds(final)
        tried, held_out, baselines = trial()
        entries = [replace(x, score=y.score) for x, y in zip(final.entries, tried, strict=True)]
        final = Comparison(final.problem, entries, held_out, baselines)
        exports = partial(_scored_as, unscored, tried)
    outcome = Outcome(final, words, bool(validation), (), calibration, "")
    return Draft(outcome, findings, exports)


def _scored_as(found: Callable[[], list[Exports]], tried: Sequence[Entry]) -> list[Exports]:
    """Each family's files, with the scores of those from its fit to fewer rows."""
    return [
        {format: replace(trial.exports[format], model=x.model) for format, x in files.items()}
        for files, trial in zip(found(), tried, strict=True)
    ]


def _start_trial(
    fitter: Fitter,
    chosen: Sequence[FamilyChoice],
    rest: Sequence[Recording],
    held: Sequence[Recording],
    pool: Workers,
) -> Callable[[], Trial]:
    """Without a worker the trial runs first, so that two fits never hold their logs at once."""
    if pool.count:
        return pool.offer(replace(fitter, progress=silent).physical_trial, rest, held)
    trial = fitter.trial(rest, held, chosen)
    return lambda: trial


@float64
def _findings(
    robot: Robot | None, setup: Setup, training: Sequence[Recording], others: Sequence[Recording]
) -> tuple[Finding, ...]:
    return tuple(diagnose(robot, setup, training, others))


def _validated(final: Comparison, validation: Sequence[Recording], open_loop: bool) -> Comparison:
    if open_loop:
        final = scored(final, HeldOut(validation, final.problem.conditioning))
    entries = [
        replace(e, own_test=e.fitted.score(validation)) if e.fitted.score and validation else e
        for e in final.entries
    ]
    return replace(final, entries=entries)


def _with_thresholds(comparison: Comparison) -> Comparison:
    problem = comparison.problem
    if not problem.runs:
        return comparison
    entries = [
        replace(
            e,
            contact=measure(e.fitted.model, problem.recordings, problem.runs, e.fitted.out_of_fold),
        )
        for e in comparison.entries
    ]
    return replace(comparison, entries=entries)
