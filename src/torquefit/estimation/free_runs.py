"""What any model that is fitted to simulated runs has to show: its errors and its error bars."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np

from torquefit.estimation.linear import solve_positive
from torquefit.estimation.parameters import Parameter
from torquefit.estimation.uncertainty import inverse, jackknife
from torquefit.logs.recording import Recording
from torquefit.numerics.arrays import Array, Float, JointRows, RowMask
from torquefit.tables import Table

COMMAND, DESCRIBED, FITTED = "the command", "as described", "fitted"
_BLOCKS = (8, 24)
"""Fewer stretches would make the error bars noisy, and shorter ones would not be independent."""
MEMORY = 0.5
"""In s: a free run's errors this far apart count as independent, when weighed against a prior."""
_NAMED = 6
_UNDETERMINED = 0.25
"""The share of the prior's standard deviation above which a value mostly repeats the prior."""


@dataclass(frozen=True)
class Estimate:
    """One fitted value. It has no `standard_error` if the logs do not determine it."""

    parameter: Parameter
    stated: float
    value: float
    standard_error: float | None

    @classmethod
    def of(
        cls, parameter: Parameter, stated: float, value: float, before: float, after: float
    ) -> "Estimate":
        """From the value's variance `before` and `after` the fit."""
        share = _UNDETERMINED if not parameter.declaration.signed else 2 * _UNDETERMINED
        known = after <= share**2 * before
        return cls(parameter, stated, value, float(np.sqrt(after)) if known else None)


@dataclass(frozen=True)
class FreeRuns:
    """Positions simulated from the commands alone, by model, each with one array for each run.

    Only a run's usable rows are scored.
    """

    runs: Sequence[Recording]
    positions: Mapping[str, Sequence[JointRows]]

    @property
    def names(self) -> list[str]:
        """Of the runs, without their folders."""
        return [PurePath(run.source).name for run in self.runs]

    def by_run(self, model: str) -> Float[Array, "runs n"]:
        """The mean absolute error of each run and joint."""
        errors = (
            np.ma.masked_array(np.abs(q - run.q), np.isnan(run.q) | ~run.usable[:, None])
            for q, run in zip(self.positions[model], self.runs, strict=True)
        )
        return np.array([error.mean(axis=0).filled(np.nan) for error in errors])

    def by_joint(self, model: str) -> Float[Array, " n"]:
        """The mean of `by_run` over the runs."""
        return np.ma.masked_invalid(self.by_run(model)).mean(axis=0).filled(np.nan)

    def error(self, model: str) -> float:
        """The mean over the runs and the joints."""
        return float(self.by_joint(model).mean())

    @property
    def before(self) -> str:
        """What the fit is compared with: the description if it could be simulated."""
        return DESCRIBED if DESCRIBED in self.positions else COMMAND

    def table(self, title: str, models: Sequence[str] = ()) -> Table:
        """The errors by joint, with a column for each of `models`; by default for all."""
        models, joints = models or list(self.positions), self.runs[0].joints
        errors = 1e3 * np.array([self.by_joint(model) for model in models])
        rows = [*zip(joints, *errors, strict=True), ("mean", *errors.mean(axis=1))]
        note = (
            "The mean absolute error of the position, in mrad (or mm), when each log is simulated "
            "from its commands and its first position."
        )
        return Table(title, ("joint", *models), rows, note)

    def facts(self, model: str) -> dict[str, Any]:
        """For metrics.json, in rad or m."""
        return {
            "mean_position_error": self.error(model),
            "position_error": dict(zip(self.runs[0].joints, self.by_joint(model), strict=True)),
        }


def block_edges(scored: RowMask, independent: float) -> np.ndarray:
    """The first rows of stretches with equally many `scored` rows, and the end of the last."""
    count = int(np.clip(independent / 4, *_BLOCKS))
    inner = np.searchsorted(np.cumsum(scored), scored.sum() * np.arange(1, count) / count)
    return np.array([0, *inner, len(scored)])


def block_covariance(
    grams: Float[Array, "blocks p p"],
    gradients: Float[Array, "blocks p"],
    prior: Float[Array, "p p"],
) -> Float[Array, "p p"]:
    """The covariance at a minimum, from each stretch's share of the Hessian and of the gradient.

    Errors of a free run are slow, and mostly the model's. Their part is therefore what the fits
    without one stretch each differ by; the precision `prior` adds H⁻¹ Λ H⁻¹.
    """
    hessian, pulls = grams.sum(axis=0) + prior, gradients - gradients.mean(axis=0)
    moves = [solve_positive(hessian - gram, pull) for gram, pull in zip(grams, pulls, strict=True)]
    gain = inverse(hessian)
    # Student's t: the spread of so few fits is itself uncertain.
    widening = (len(grams) - 1) / (len(grams) - 3)
    return widening * jackknife(np.array(moves)) + gain @ prior @ gain


def estimate_table(estimates: Sequence[Estimate]) -> Table:
    """One row for each value."""
    rows = [
        (e.parameter.name, e.parameter.unit, e.stated, e.value, e.standard_error, remark)
        for e in estimates
        for remark in ["not determined" if e.standard_error is None else ""]
    ]
    note = (
        "The standard error is what fits to different stretches of the logs differ by, with what "
        "was assumed. A value that is not determined hardly changes the motion in these logs."
    )
    return Table("Fitted values", ("name", "unit", "stated", "fitted", "±", ""), rows, note)


def undetermined(estimates: Iterable[Estimate]) -> list[str]:
    """A sentence that names those without a standard error, if there are any."""
    names = [each.parameter.name for each in estimates if each.standard_error is None]
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return [f"The logs do not determine {', '.join(names[:_NAMED])}{more}."] if names else []


def estimate_facts(estimates: Sequence[Estimate]) -> dict[str, dict[str, Any]]:
    """For metrics.json."""
    return {
        e.parameter.name: {
            "value": e.value,
            "standard_error": e.standard_error,
            "unit": e.parameter.unit,
        }
        for e in estimates
    }
