"""Joint training of a composed model's analytical and learned terms, survey section 4."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import jax
import numpy as np

from torquefit.codegen import native
from torquefit.errors import InputError, JobError, unknown
from torquefit.estimation.descent import descend
from torquefit.estimation.training import cast
from torquefit.identify.adjustable import Adjustable
from torquefit.identify.problem import Fitted, Problem
from torquefit.identify.rows import Rows
from torquefit.identify.structured import objectives
from torquefit.identify.structured.decoupled import described_model
from torquefit.identify.structured.terms import CHOICES, Terms, untrained
from torquefit.models.physical import PhysicalModel
from torquefit.models.structured.composed import ComposedModel
from torquefit.numerics.precision import float64
from torquefit.tables import Table

Start = Literal["physical", "description"]
Target = Literal["torque", "trajectory"]

HIDDEN, ITERATIONS = (48, 48), 2000
_PACE = {"physical": 0.05, "description": 1.0}
"""How far a step moves analytical parameters: a fitted start needs only fine changes."""
_RATE_THROUGH_INERTIA = 3e-3
"""A trajectory divides by the inertia, so a network for it must learn more slowly there."""


@dataclass(frozen=True)
class Composition:
    """A choice of terms and of how to train them. `torquefit.parts.compose` explains the fields."""

    terms: Terms
    hidden: tuple[int, ...] = HIDDEN
    iterations: int = ITERATIONS
    objective: Target = "torque"
    horizon: float = 0.2
    start: Start | None = None
    kinematics: bool = False
    periodic: bool = True

    def __post_init__(self) -> None:
        if self.objective not in ("torque", "trajectory"):
            raise unknown("objective", self.objective, ("torque", "trajectory"))
        if self.start not in (None, *_PACE):
            raise unknown("start", str(self.start), _PACE)
        if self.terms.inertia == "none" and self.objective == "trajectory":
            raise InputError("A model with no inertia has no trajectories. Choose an inertia.")
        if self.kinematics and not {"inertia", "potential"} & {*self.terms.analytical}:
            raise InputError("kinematics needs an analytical inertia or potential. Leave it off.")
        if self.terms == Terms("none", "none", "none", self.terms.actuation):
            raise InputError("Every term is 'none'. Choose at least one.")

    @float64
    def __call__(self, problem: Problem) -> Fitted:
        """Fit the model."""
        rows = Rows.of(problem, self.periodic)
        start = self.start or ("physical" if self.objective == "torque" else "description")
        rigid, unseen = self._rigid(rows, start)
        model = untrained(self.terms, rows, rigid, self.hidden)
        adjustable = Adjustable.of(model.rigid, problem, _PACE[start]) if model.rigid else None
        parameters, frozen = objectives.split(model, adjustable, self.kinematics)
        states, optimism = self._observe(rows, model, unseen)
        if self.objective == "torque":
            objective = objectives.on_torque(rows, states, optimism)
        else:
            objective = objectives.on_trajectories(rows, states, self.horizon)
            if "inertia" not in self.terms.analytical:
                objective = replace(objective, rate=_RATE_THROUGH_INERTIA)
        options: dict[str, Any] = {
            "steps": self.iterations,
            "seed": problem.seed,
            "progress": problem.progress,
        }
        folds = problem.tuning_fold, problem.check_fold
        descent = descend(objective, parameters, frozen, *folds, **options)
        checked, final = (
            cast(jax.jit(objectives.join)(trained, frozen), float)
            for trained in (descent.checked, descent.final)
        )
        predicted = np.full(rows.tau.shape, np.nan)
        torques = native.map_rows(lambda _, row: objectives.held_torque(checked, *row))
        held = (states[rows.held], rows.motion.rows(rows.held))
        predicted[rows.held] = torques(None, held) + optimism[rows.held]
        if not np.isfinite(predicted[rows.held]).all():
            raise JobError("Training gave a torque that is not finite. Choose simpler terms.")
        table = Table("Terms", ("Term", "Is"), [(k, getattr(self.terms, k)) for k in CHOICES])
        return Fitted(final, rows.by_run(predicted), (descent.note,), (table,))

    def _rigid(self, rows: Rows, start: str) -> tuple[PhysicalModel | None, np.ndarray | None]:
        """The analytical terms' start, and its out-of-fold torque if it was fitted."""
        if not self.terms.analytical:
            return None, None
        return rows.physical() if start == "physical" else (described_model(rows), None)

    def _observe(self, rows: Rows, model: ComposedModel, unseen: Any) -> tuple[Any, np.ndarray]:
        """The state at each row, and what a fitted start would predict differently out of fold.

        The start has seen the check fold. Adding the difference back keeps it from looking
        better there than the families that have not.
        """
        if unseen is not None:
            rigid = rows.physical()[0]

            def observe(state: Any, motion: Any, dt: Any) -> tuple[Any, Any]:
                state, torque = rigid.step(state, motion, dt)
                return state, (state, torque)

            states, torque = rows.scan(observe, rigid.initial_state())
            return states[:, : len(model.initial_state())], unseen - torque
        states = rows.scan(
            lambda state, motion, dt: (model.advance(state, motion.qd, dt),) * 2,
            model.initial_state(),
        )
        return states, np.zeros(rows.tau.shape)
