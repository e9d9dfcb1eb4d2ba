"""Fitting an `EnsembleModel`: its mechanics, its members fold by fold, and its interval."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np

from torquefit.estimation.adam import Loss
from torquefit.estimation.training import cast, train
from torquefit.identify.hybrid import schedule
from torquefit.identify.hybrid.region import fit_region
from torquefit.identify.problem import Fitted, Problem
from torquefit.identify.rows import Rows
from torquefit.identify.structured.lagrangian_gp import lagrangian_gp
from torquefit.models.hybrid.ensemble import EnsembleModel
from torquefit.models.hybrid.history import History
from torquefit.models.hybrid.interval import Interval
from torquefit.models.hybrid.network import JointNetwork
from torquefit.models.hybrid.region import operating_point
from torquefit.models.structured.composed import ComposedModel
from torquefit.models.structured.kernel_lagrangian import LagrangianGP
from torquefit.numerics.arrays import Array, Float, JointRows, JointVector, Scalar
from torquefit.tables import Table

SHORT_LOG = 600.0
"""s. With less motion than this, a plain network cannot find out that it is fitting a mechanism."""
ONE_STEP_WEIGHT = 0.2
"""The weight of the one-step mode in the loss. The free run is what a controller uses."""
SPARSITY = 0.01
"""The weight of the group lasso. On a short log, most inputs explain the torque only by chance."""
TYPICAL_ERROR = 0.2
"""The unit of `robust`, as a share of the torque's spread."""
HEDGE = 0.2
"""The weight of the squared error. Where friction may stand either way, it picks the middle."""


@dataclass(frozen=True)
class EnsembleFit:
    """The rows, and what the `mechanics` leave of their torque for the networks.

    Attributes:
        target: That remainder, in units of the torque's spread about `mean`.
        unseen: The torque at an output of 0, with mechanics that did not see the row's fold.
    """

    rows: Rows
    mechanics: ComposedModel | None
    mean: JointVector
    target: JointRows
    unseen: JointRows

    @classmethod
    def of(cls, problem: Problem, mechanics: bool | None) -> "EnsembleFit":
        """With `mechanics` None, a short log gets them."""
        rows, base = Rows.of(problem), None
        seen = unseen = np.zeros(rows.tau.shape)
        if rows.dt.sum() < SHORT_LOG if mechanics is None else mechanics:
            fitted = lagrangian_gp(problem)
            assert isinstance(fitted.model, LagrangianGP)
            base, unseen = fitted.model.base, problem.stack(fitted.out_of_fold)
            seen = rows.scan(base.step, base.initial_state())
        mean = (rows.tau - seen).mean(axis=0)
        return cls(rows, base, mean, (rows.tau - seen - mean) / problem.scale, unseen + mean)

    @cached_property
    def history(self) -> History:
        return History.of(self.rows.motion.qd, self.rows.motion.qdd)

    @cached_property
    def higher(self) -> Float[Array, "2 n"]:
        """Typical third and fourth derivatives."""
        motion = self.rows.motion
        return np.maximum([motion.qddd.std(0), motion.qdddd.std(0)], self.history.acceleration / 10)

    @cached_property
    def step(self) -> float:
        """The usual time between rows, in s."""
        return float(np.median(self.rows.dt[self.rows.dt > 0]))

    @property
    def ends(self) -> Array:
        """For each row, the row after the last that a window from it may reach."""
        return np.searchsorted(self.rows.stretch, self.rows.stretch, side="right")

    def members(
        self,
        count: int,
        random: Callable[[np.random.Generator], Any],
        loss: Loss,
        free_run: Callable[[Any], JointRows],
        **options: Any,
    ) -> tuple[tuple[Any, ...], JointRows]:
        """`count` networks, and the torque of each in the fold that it was trained without.

        That fold stops a member early. The check fold stops nothing: its members train for as long
        as the others did. `loss` gets the first rows of windows, and `options` go to `train`.
        """
        rows, problem = self.rows, self.rows.problem
        check = problem.check_fold
        folds = np.resize(sorted(rows.folds, key=lambda fold: fold != check), count)
        total, covered = np.zeros(rows.tau.shape), np.zeros((len(rows.dt), 1))
        networks, stops = list[Any](), list[int]()
        for number, fold in sorted(enumerate(folds), key=lambda pair: pair[1] == check):
            rng = np.random.default_rng([problem.seed, number])
            trained = train(
                loss,
                cast(random(rng), np.float32),
                np.arange(len(rows.dt)),
                rows=rows.outside(fold),
                held_out=None if fold == check else rows.inside(fold),
                stop=int(np.median(stops)) if fold == check and stops else None,
                seed=int(rng.integers(2**31)),
                progress=schedule.progress_of(problem, len(networks), count),
                **schedule.OPTIMISER | options,
            )
            stops += [] if fold == check else [trained.steps]
            networks.append(cast(trained.parameters, float))
            held = rows.fold == fold
            total[held] += np.asarray(free_run(trained.parameters))[held]
            covered[held] += 1
        outputs = total / np.where(covered > 0, covered, np.nan)
        return tuple(networks), self.unseen + problem.scale * outputs

    def fitted(
        self, kind: Callable[..., EnsembleModel], predicted: JointRows, **own: Any
    ) -> Fitted:
        """The model of that `kind` with its `own` fields, given the torque out of fold."""
        rows, problem = self.rows, self.rows.problem
        checked = np.isfinite(predicted).all(axis=1)
        error, qd = (predicted - rows.tau)[checked], rows.motion.qd[checked]
        interval = Interval.calibrated(error, qd, self.history.speed)
        model = kind(
            names=problem.joints,
            higher=self.higher,
            mean=self.mean,
            spread=problem.scale,
            region=cast(fit_region(np.asarray(operating_point(rows.motion)), rows)[0], float),
            interval=interval,
            mechanics=self.mechanics,
            **own,
        )
        widths = {"interval_at_rest": interval.resting, "interval_in_motion": interval.moving}
        table = Table(
            "Half-width of the 90% interval",
            ("Joint", "At rest [Nm]", "In motion [Nm]"),
            list(zip(model.joints, *widths.values(), strict=True)),
            "From the errors of single members on the folds that they did not train on.",
        )
        details = {k: dict(zip(model.joints, w.tolist(), strict=True)) for k, w in widths.items()}
        notes = (_UNGUARDED, *([_MECHANICS] if self.mechanics else []))
        return Fitted(model, rows.by_run(predicted), notes, (table,), details)


_UNGUARDED = "It has no physical part to fade to: do not use it beyond the poses and speeds logged."
_MECHANICS = (
    "The networks add to a learned Lagrangian, that of `lagrangian-gp`, which makes the most of a "
    "short log. `--set mechanics=false` leaves it out."
)


def cost(error: Float[Array, "*batch n"], valid: Array) -> Scalar:
    """The mean robust cost of the scaled errors in the rows that are `valid`."""
    size = error / TYPICAL_ERROR
    return jnp.mean(valid[..., None] * (schedule.robust(size) + HEDGE * size**2))


def input_penalty(network: JointNetwork) -> Scalar:
    """The group lasso: the sum over the inputs of the length of their weights, per joint."""
    first = [each.weights[0] for each in (network.own, network.shared) if each]
    lengths = sum(jnp.sqrt(jnp.sum(weights**2, axis=-2) + 1e-8).sum() for weights in first)
    return SPARSITY * (lengths + jnp.abs(network.linear).sum()) / len(network.linear)
