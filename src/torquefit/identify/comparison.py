"""Fitting several families on one split, and recommending one."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from torquefit.errors import JobError
from torquefit.estimation.posterior import Posterior
from torquefit.estimation.verdict import some_of
from torquefit.identify.families import FamilyChoice
from torquefit.identify.intervals import fold_interval
from torquefit.identify.physical.errors import prediction_misfit
from torquefit.identify.physical.fit import fit_physical
from torquefit.identify.problem import Fitted, OwnTest, Problem
from torquefit.identify.scoring import HeldOut, Score, joint_mean
from torquefit.models.hybrid.interval import Interval
from torquefit.models.nominal import nominal_model
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.metrics import varies
from torquefit.robot.description import Format

_TIE = 0.02
"""Errors within this share of each other tie, as another fold would order them otherwise."""
_BLACK_BOX_HANDICAP = 1.25
"""Folds resemble each other more than a new motion will, which flatters a model without physics."""


@dataclass(frozen=True)
class Export:
    """What goes into a file of one format, that file's held-out score, and the description's."""

    model: PhysicalModel
    score: Score | None = None
    stated: Score | None = None


@dataclass(frozen=True)
class Entry:
    """One family's result.

    Attributes:
        fold_error: The mean NRMSE on the training logs' check fold, which alone decides.
        score: On the held-out rows, which decide nothing.
        seconds_per_call: Of the exported C, once it is known.
        exports: By format, for a model with a physical part.
        contact: The thresholds of `detect`, from the folds of the training logs.
        interval: From the same folds.
    """

    name: str
    summary: str
    fitted: Fitted
    fit_seconds: float
    fold_error: float
    score: Score | None = None
    own_test: OwnTest | None = None
    seconds_per_call: float | None = None
    exports: Mapping[Format, Export] = field(default_factory=dict)
    contact: Mapping[str, Any] = field(default_factory=dict)
    interval: Interval | None = None

    @property
    def size(self) -> int:
        """How many numbers the model holds, zeros aside."""
        return sum(int(np.count_nonzero(leaf)) for leaf in jax.tree.leaves(self.fitted.model))


@dataclass(frozen=True)
class Comparison:
    """All families on one split.

    Attributes:
        held: The held-out rows; None if the logs lack positions or torques.
        baselines: The unfitted description and the physical model with fewer terms, and
            under "start" the model that a refit began from.
    """

    problem: Problem
    entries: Sequence[Entry]
    held: HeldOut | None = None
    baselines: dict[str, Score] = field(default_factory=dict)

    @property
    def recommended(self) -> Entry:
        """The smallest of the models that tie for the least error on the check fold."""

        def merit(entry: Entry) -> float:
            handicap = _BLACK_BOX_HANDICAP if entry.fitted.model.physical is None else 1.0
            return float(np.nan_to_num(entry.fold_error * handicap, nan=np.inf, posinf=np.inf))

        least = min(map(merit, self.entries))
        return min(
            (e for e in self.entries if merit(e) <= least * (1 + _TIE)), key=lambda e: e.size
        )


def fit_all(problem: Problem, recipes: Sequence[FamilyChoice]) -> Comparison:
    """Fit each recipe. The time of the shared physical fit counts for all that build on it."""
    entries, shared_seconds = [], 0.0
    for recipe in sorted(recipes, key=lambda recipe: recipe.name != "physical"):
        problem.asked_for.clear()
        started = time.perf_counter()
        fitted = recipe.fit(problem)
        seconds = time.perf_counter() - started
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(fitted.model.physical)):
            raise JobError(
                f"The {recipe.name} fit diverged. Check the logs with torquefit inspect."
            )
        if recipe.name == "physical":
            shared_seconds = seconds
        elif fitted.model.physical is not None and fit_physical in problem.asked_for:
            seconds += shared_seconds
            fitted = _inheriting(fitted, problem.shared_fits[fit_physical])
            fitted = _with_own_misfit(problem, fitted)
        error = np.nan
        if len(fitted.out_of_fold):
            errors = problem.error(fitted.out_of_fold, problem.check_fold)
            error = joint_mean(errors[varies(problem.stack([run.tau for run in problem.runs]))])
        interval = fold_interval(problem, fitted)
        entries.append(
            Entry(recipe.name, recipe.summary, fitted, seconds, error, interval=interval)
        )
    return Comparison(problem, entries)


def _inheriting(fitted: Fitted, physical: Fitted) -> Fitted:
    """`fitted` with the assumptions and findings of the physical fit that it builds on.

    If that fit's model is kept as it is, its parameters and their error bars hold too.
    """
    if fitted.model.physical is physical.model:
        fitted = replace(
            fitted,
            notes=(*fitted.notes, *physical.notes),
            tables=(*fitted.tables, *physical.tables),
            details={**physical.details, **fitted.details},
        )
    return replace(
        fitted,
        assumptions=tuple(dict.fromkeys(fitted.assumptions + physical.assumptions)),
        findings=tuple(dict.fromkeys(fitted.findings + physical.findings)),
    )


def _with_own_misfit(problem: Problem, fitted: Fitted) -> Fitted:
    """What the physical part leaves is no reason for doubt once a learned part has taken it up."""
    doubts = [x for x in fitted.findings if (x.kind, x.level) == ("misfit", "warning")]
    if not doubts or not len(fitted.out_of_fold):
        return fitted
    own = prediction_misfit(problem.joints, fitted.out_of_fold, problem.runs, problem.scale)
    if any(each.level == "warning" for each in own.findings("", "")):
        return fitted
    evidence = (
        f"The learned part takes up a systematic error of {some_of(doubts[0].joints)}. The "
        "physical values lack that effect, and their error bars are wider for it."
    )
    note = replace(doubts[0], level="note", evidence=evidence)
    return replace(fitted, findings=tuple(note if x in doubts else x for x in fitted.findings))


def scored(comparison: Comparison, held: HeldOut) -> Comparison:
    """The comparison with every model's error on `held`."""
    problem, entries = comparison.problem, []
    for count, entry in enumerate(comparison.entries):
        problem.progress("Scoring", count / len(comparison.entries))
        known = entry.interval, Posterior.from_facts(entry.fitted.details)
        entries.append(replace(entry, score=held.score(entry.fitted.model, *known)))
    baselines = {}
    if problem.robot is not None:
        baselines["unfitted"] = nominal_model(problem.robot, problem.setup, problem.joints)
    if shared := problem.shared_fits.get(fit_physical):
        baselines |= shared.ladder
    scores = held.score_physical(baselines)
    if problem.start is not None:
        scores["start"] = held.score(problem.start).without_rows()
    return Comparison(problem, entries, held, scores)
