"""The errors of positions that are simulated from the commands alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np

from torquefit.logs.recording import Recording
from torquefit.numerics.arrays import Array, Float, JointRows
from torquefit.tables import Table

COMMAND, DESCRIBED, FITTED = "the command", "as described", "fitted"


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
