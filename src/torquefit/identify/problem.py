"""What every family is fitted to, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from torquefit.errors import InputError
from torquefit.estimation.free_runs import FreeRuns
from torquefit.estimation.runs import Run
from torquefit.logs.conditioning import Conditioning
from torquefit.logs.recording import Finding, Recording
from torquefit.models.base import TorqueModel
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.metrics import rmse, varies
from torquefit.progress import Progress, silent
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup
from torquefit.tables import Table

T = TypeVar("T")


class OwnTest(NamedTuple):
    """A family's own figures, and its `replays` if it simulates positions that were measured."""

    table: Table
    figures: Mapping[str, Any]
    replays: FreeRuns | None


@dataclass(frozen=True)
class Fitted:
    """A fitted model with the evidence for it.

    Attributes:
        model: Fitted to all the training rows.
        out_of_fold: For each run, (rows, n) torques predicted by a fit that did not see the row's
            fold. A costly family fills only `Problem.check_fold` and leaves NaN elsewhere.
        notes: Sentences for the user: what was chosen, assumed or fallen back to.
        tables: Shown in the report.
        details: Written to metrics.json and kept in the model file.
        ladder: The same physical model with fewer terms, simplest first, to show what each buys.
        setup: The setup to keep with the model, if the fit changed it.
        score: A family's own test on any logs, beside the torque error.
        assumptions: Sentences on what the result rests on, and the logs cannot confirm.
        findings: What speaks for and against the values. They go into the verdict.
    """

    model: TorqueModel
    out_of_fold: Sequence[np.ndarray]
    notes: tuple[str, ...] = ()
    tables: tuple[Table, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    ladder: Mapping[str, PhysicalModel] = field(default_factory=dict)
    setup: Setup | None = None
    score: Callable[[Sequence[Recording]], OwnTest] | None = None
    assumptions: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Problem:
    """The training logs. Validation logs never get here, so they can choose nothing.

    Attributes:
        recordings: The logs as read; `runs` holds the same, conditioned by `conditioning`.
        start: An earlier model to start from and stay near, in place of the description.
        earlier: The facts that the earlier model's file keeps about its fit.
        coupling: K, (n, n), if the logs show coupled drives that the setup does not state.
    """

    robot: Robot | None
    setup: Setup
    recordings: tuple[Recording, ...]
    runs: tuple[Run, ...]
    conditioning: Conditioning
    seed: int = 0
    progress: Progress = silent
    start: TorqueModel | None = None
    earlier: Mapping[str, Any] = field(default_factory=dict)
    coupling: np.ndarray | None = None

    @property
    def joints(self) -> tuple[str, ...]:
        """The joints, in the order of every array."""
        return self.recordings[0].joints

    @property
    def description(self) -> Robot:
        """The robot, for a family that cannot do without one."""
        if self.robot is None:
            raise InputError(
                "This model needs a robot description. Give a URDF, xacro, MJCF or DH file as "
                "ROBOT, or choose one that needs none, such as --model neural."
            )
        return self.robot

    @cached_property
    def folds(self) -> int:
        """The number of folds."""
        return 1 + max(int(run.fold.max()) for run in self.runs)

    @property
    def check_fold(self) -> int:
        """The fold on which all families are compared: a middle one, as logs end at rest."""
        return self.folds // 2

    @property
    def tuning_fold(self) -> int:
        """The fold for a family's own choices, which would flatter it on the check fold."""
        return self.check_fold - 1

    @cached_property
    def scale(self) -> np.ndarray:
        """(n,) the standard deviation of the measured torque, which NRMSE divides by."""
        tau = self.stack([run.tau for run in self.runs])
        return np.where(varies(tau), tau.std(axis=0), 1.0)

    @cached_property
    def shared_fits(self) -> dict[Callable[["Problem"], Any], Any]:
        """What `once` has fitted so far."""
        return {}

    @cached_property
    def asked_for(self) -> set[Callable[["Problem"], Any]]:
        """What `once` was called with. Cleared before a family's fit, it is what that builds on."""
        return set()

    def once(self, fit: Callable[["Problem"], T]) -> T:
        """`fit(self)`, computed once for all the families that build on it."""
        self.asked_for.add(fit)
        if fit not in self.shared_fits:
            self.shared_fits[fit] = fit(self)
        return self.shared_fits[fit]

    def stack(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """The usable rows of one array per run, joined."""
        return np.concatenate([a[run.use] for a, run in zip(arrays, self.runs, strict=True)])

    def error(self, predicted: Sequence[np.ndarray], fold: int | None = None) -> np.ndarray:
        """(n,) the NRMSE of one prediction per run, on one fold or on all."""
        rows = slice(None) if fold is None else self.stack([r.fold for r in self.runs]) == fold
        measured = self.stack([run.tau for run in self.runs])
        return rmse(self.stack(predicted)[rows], measured[rows]) / self.scale
