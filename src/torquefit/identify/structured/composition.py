"""Joint training of a composed model's terms, on torques or on trajectories: survey section 4."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.codegen import native
from torquefit.control.flexible_joints import FlexibleJointModel
from torquefit.errors import InputError, JobError, unknown
from torquefit.estimation.descent import TrainingSet, descend, mean_rms
from torquefit.estimation.folds import evenly
from torquefit.estimation.training import cast
from torquefit.identify.adjustable import Adjustable
from torquefit.identify.problem import Fitted, Problem
from torquefit.identify.rows import Rows
from torquefit.identify.structured.terms import CHOICES, Terms, described_model, untrained
from torquefit.logs.motion import Motion
from torquefit.mechanics.friction import REFERENCE_TEMPERATURE
from torquefit.models.physical import PhysicalModel
from torquefit.models.structured.composed import ComposedModel
from torquefit.numerics.precision import float64
from torquefit.simulation.plant import Inputs, Plant, PlantState
from torquefit.tables import Table

Start = Literal["physical", "description"]
Target = Literal["torque", "trajectory"]

HIDDEN, ITERATIONS = (48, 48), 2000
_PACE = {"physical": 0.05, "description": 1.0}
"""How far a step moves analytical parameters: a fitted start needs only fine changes."""
_RATE_THROUGH_INERTIA = 3e-3
"""A trajectory divides by the inertia, so a network for it must learn more slowly there."""

MOST_STEPS = 12
"""Integration steps in a window. A fast log's rows are taken several to a step."""
MOST_WINDOWS = 20_000
_LEARNED_FIELDS = {"network", "own", "bias", "change"}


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
        parameters, frozen = split(model, adjustable, self.kinematics)
        states, optimism = self._observe(rows, model, unseen)
        if self.objective == "torque":
            objective = on_torque(rows, states, optimism)
        else:
            objective = on_trajectories(rows, states, self.horizon)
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
            cast(jax.jit(join)(trained, frozen), float)
            for trained in (descent.checked, descent.final)
        )
        predicted = np.full(rows.tau.shape, np.nan)
        torques = native.map_rows(lambda _, row: held_torque(checked, *row))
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


class Frozen(NamedTuple):
    """All of a model that training leaves alone."""

    model: ComposedModel
    adjustable: Adjustable | None


def split(
    model: ComposedModel, adjustable: Adjustable | None, kinematics: bool
) -> tuple[Any, Frozen]:
    """The trained parameters and the rest."""
    model = replace(model, rigid=None)
    learned = jax.tree.map_with_path(
        lambda path, _: any(getattr(key, "name", "") in _LEARNED_FIELDS for key in path), model
    )
    trained, rest = eqx.partition(model, learned)
    return (trained, adjustable and adjustable.no_change(kinematics)), Frozen(rest, adjustable)


def join(parameters: Any, frozen: Frozen) -> ComposedModel:
    """The inverse of `split`."""
    model = eqx.combine(parameters[0], frozen.model)
    return replace(model, rigid=frozen.adjustable and frozen.adjustable.model(parameters[1]))


def on_torque(rows: Rows, states: np.ndarray, optimism: np.ndarray) -> TrainingSet:
    """The mean NRMSE of the torque, given the model's state at each row.

    `optimism`, (rows, n), is added to the prediction in the fold that stops the training.
    """
    motion = rows.motion.only(("q", "qd", "qdd", "temperature"))
    unseen = (states, motion, rows.tau - optimism)
    return TrainingSet(_torque_loss, (states, motion, rows.tau), rows.fold, unseen=unseen)


def on_trajectories(rows: Rows, states: np.ndarray, horizon: float) -> TrainingSet:
    """The error in q and q̇ along simulated windows of about `horizon` seconds."""
    length = max(2, round(horizon / np.median(rows.dt[rows.dt > 0])))
    stride = -(-length // MOST_STEPS)
    length = length // stride * stride
    first = np.flatnonzero(rows.stretch[length:] == rows.stretch[:-length])
    if not np.isin([rows.problem.tuning_fold, rows.problem.check_fold], rows.fold[first]).all():
        raise InputError(f"The logs are too short for windows of {horizon} s. Lower the horizon.")
    first = evenly(first, MOST_WINDOWS)
    index = first[:, None] + np.arange(0, length + 1, stride)
    slices = rows.dt[1:, None] * (rows.tau[1:] + rows.tau[:-1]) / 2
    impulse = np.cumsum(np.vstack([np.zeros(rows.tau.shape[1]), slices]), axis=0)
    dt = np.diff(np.cumsum(rows.dt)[index])
    tau = np.diff(impulse[index], axis=1) / dt[..., None]
    path = np.stack([rows.motion.q, rows.motion.qd], axis=1)[index[:, 1:]]
    start = rows.motion.only(("q", "qd", "temperature")).rows(first)
    return TrainingSet(_path_loss, (states[first], start, tau, dt, path), rows.fold[first], 24)


def held_torque(model: ComposedModel, state: Any, motion: Motion) -> Array:
    """The torque at a state that has already been advanced."""
    return model.step(state, motion, 0.0)[1]


def roll_out(model: ComposedModel, memory: Any, start: Motion, tau: Array, dt: Array) -> Array:
    """q and q̇, (steps, 2, n), after each step of `dt`, (steps,), under `tau`, (steps, n)."""
    warmth = REFERENCE_TEMPERATURE if start.temperature is None else start.temperature
    # The plant is given the delivered force, which spares it inverting the actuation.
    dynamics = FlexibleJointModel(replace(model, actuation=None), None, warmth, whole=True)
    plant = Plant(dynamics, "linearly-implicit")

    def advance(state: PlantState, row: tuple[Array, Array]) -> tuple[PlantState, Array]:
        (torque, h), (q, qd, qdd) = row, state[:3]
        force = model.delivered(q + h / 2 * qd, qd + h / 2 * qdd, torque)
        state = plant.step(state, Inputs(force), h)
        return state, jnp.stack(state[:2])

    first = plant.start(start.q, start.qd)._replace(link_memory=memory)
    return jax.lax.scan(advance, first, (tau, dt))[1]


def _torque_loss(parameters: Any, frozen: Frozen, batch: Any) -> Array:
    model, (states, motion, tau) = join(parameters, frozen), batch
    predicted = jax.vmap(held_torque, (None, 0, 0))(model, states, motion)
    return mean_rms((predicted - tau) / model.scales.torque)


def _path_loss(parameters: Any, frozen: Frozen, batch: Any) -> Array:
    model, (states, start, tau, dt, path) = join(parameters, frozen), batch
    simulated = jax.vmap(roll_out, (None, 0, 0, 0, 0))(model, states, start, tau, dt)
    # Errors are in units of what a typical acceleration does over the window.
    span = dt.sum(axis=1).mean()
    units = jnp.stack([span**2 / 2, span])[:, None] * model.scales.acceleration
    return mean_rms((simulated - path) / units)
