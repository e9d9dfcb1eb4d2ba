"""What Adam minimises for a state-space network: the truncated simulation error (5.19).

The barriers of thesis sec. 3.5.2 and 3.5.3 keep its constraints.
"""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from torquefit.errors import InputError
from torquefit.numerics.arrays import (
    Array,
    Bool,
    Float,
    Scalar,
)
from torquefit.numerics.metrics import metric
from torquefit.statespace.models import conditions
from torquefit.statespace.models.certificate import proves
from torquefit.statespace.models.conditions import Witness
from torquefit.statespace.models.core import AffineNetwork, StateSpace
from torquefit.statespace.models.system import Channels
from torquefit.statespace.training.shooting import counts

MARGIN = 0.01
"""−λ₂: how far inside the constraint a penalty begins."""
STRENGTH = 1e3
"""λ₁ of the penalties."""
WALL = 1e2
"""The slope that stands for ∞ outside a progressive barrier; a constant would have no gradient."""


def barrier(kind: str, values: Float[Array, " constraints"]) -> Scalar:
    """What thesis (3.18) to (3.21) add to the loss, for the constraints `values` ≤ 0."""
    worst = jnp.max(values)
    if kind == "extreme":
        return jnp.where(worst < 0, 0.0, jnp.inf)
    if kind == "log":
        return jnp.where(worst < 0, -MARGIN * jnp.mean(jnp.log(jnp.abs(values))), jnp.inf)
    penalty = STRENGTH * jnp.sum(jax.nn.relu(values + MARGIN) ** 2)
    return penalty if kind == "penalty" else penalty + WALL * jax.nn.relu(worst)


def equality_barrier(values: Float[Array, "..."]) -> Scalar:
    """Thesis (3.24), for the constraints `values` = 0."""
    return jnp.mean(values**2)


class TrainableWitness(eqx.Module):
    """A `Witness` in a form that training cannot make invalid: P ∝ root·rootᵀ, λ = exp(logs)."""

    condition: str = eqx.field(static=True)
    root: Float[Array, "states states"]
    logs: Float[Array, " neurons"]

    def witness(self) -> Witness:
        lyapunov = self.root @ self.root.T
        lyapunov = (lyapunov + lyapunov.T) / 2 + 1e-6 * jnp.eye(len(lyapunov), dtype=lyapunov.dtype)
        lyapunov = lyapunov * len(lyapunov) / jnp.trace(lyapunov)
        return Witness(self.condition, lyapunov, jnp.exp(self.logs))


def constraints(
    model: StateSpace, unknowns: TrainableWitness | None, step: float
) -> Float[Array, " constraints"]:
    """Numbers near 1 that must stay negative: those of a condition, or of the weak barrier."""
    if unknowns is None:
        return jnp.atleast_1d(conditions.largest_real_part(model) * conditions.time_unit(model))
    return conditions.eigenvalues(model, unknowns.witness(), step / model.substeps).ravel()


def feasible_start(
    model: StateSpace, stability: str, step: float
) -> tuple[StateSpace, TrainableWitness | None]:
    """`model` with as little added damping as brings it inside the constraint."""
    choices = ["sector", "staged"] if stability == "sector" else [stability]
    if stability != "weak":
        reasons = [conditions.obstacle(model, choice) for choice in choices]
        if all(reasons):
            raise InputError(
                f"--stability {stability} cannot be kept: {reasons[0]}. Change that option, or "
                "use another condition."
            )
        choices = [c for c, reason in zip(choices, reasons, strict=True) if reason is None]
    matrix, seen = np.asarray(model.dynamics.matrix), model.states - model.unseen
    calm = matrix.copy()
    calm[:, :seen] = -np.eye(len(matrix), seen, seen - len(matrix))
    calm[:, : seen - len(matrix)] = -0.25 * np.eye(len(matrix), seen - len(matrix))
    calm[:, :seen] *= min(1.0, 0.25 * float(np.exp(model.log_time_scale).min()) / step)
    for share in (0.0, *np.geomspace(1e-3, 1, 16)):
        dynamics = replace(model.dynamics, matrix=matrix + share * (calm - matrix))
        damped = replace(model, dynamics=dynamics)
        if float(constraints(damped, None, step)[0]) > -1e-4:
            continue
        if stability == "weak":
            return damped, None
        for choice in choices:
            if (unknowns := _first_unknowns(damped, choice, step)) is not None:
                return damped, unknowns
    raise InputError(
        f"--stability {stability}: no stable start was found for this model. Use fewer or "
        "narrower layers, or --stability weak."
    )


def _first_unknowns(model: StateSpace, condition: str, step: float) -> TrainableWitness | None:
    """P from the discrete Lyapunov equation of the core; the network's last layer is still ~0."""
    core, step = np.asarray(model.core()[0]), step / model.substeps
    if condition == "staged":
        moved = scipy.linalg.expm(step * core)
    else:
        moved = np.eye(len(core)) + step * core * (1 if condition == "sector" else 2)
    if np.abs(np.linalg.eigvals(moved)).max() >= 1:
        return None
    lyapunov = scipy.linalg.solve_discrete_lyapunov(moved.T, np.eye(len(core)))
    root = np.linalg.cholesky(lyapunov * len(core) / np.trace(lyapunov))
    for size in np.geomspace(1, 1e-5, 11):
        logs = np.full(conditions.neurons(model, condition), np.log(size))
        if proves(model, TrainableWitness(condition, root, logs).witness(), step * model.substeps):
            return TrainableWitness(condition, root, logs)
    return None


class Trainable(eqx.Module):
    """All that is trained together. `encoder` gives a window's first state from its features."""

    system: StateSpace
    encoder: AffineNetwork
    unknowns: TrainableWitness | None = None


class OutputLoss(eqx.Module):
    """The loss `name` of z-scored outputs, as a mean over the outputs.

    With `relative` it is the logarithm, which keeps the gradient's size and the balance with the
    barriers the same at any accuracy.
    """

    outputs: Channels
    relative: bool = eqx.field(static=True)
    name: str = eqx.field(static=True, default="mse")
    quantile: float = eqx.field(static=True, default=0.5)

    def __call__(
        self, predicted: Float[Array, "*batch outputs"], measured: Float[Array, "*batch outputs"]
    ) -> Scalar:
        limits = self.outputs.scaled(self.outputs.limits)
        measured = jnp.where(counts(predicted, measured, limits), measured, jnp.nan)
        pair = [side.reshape(-1, side.shape[-1]) for side in (predicted, measured)]
        if self.name in ("mape", "smape"):  # Percentages are of the signal, not of its z-score.
            pair = [self.outputs.mean + self.outputs.scale * side for side in pair]
        value = jnp.mean(metric(self.name, pair[0], pair[1], quantile=self.quantile))
        if self.name in ("aic", "bic"):
            return value / len(pair[0])
        value = 1 - value if self.name == "r2" else value
        return jnp.log(value) if self.relative else value


class Simulation(eqx.Module):
    """`fit` along a batch of windows, with the barriers.

    A batch is (features (windows, k), inputs, measured, steps), the last three with the shape
    (rows, windows, ·).
    """

    fit: OutputLoss
    step: float
    constraint: float
    adjoint: bool = eqx.field(static=True, default=False)
    barrier: str | None = eqx.field(static=True, default=None)

    def __call__(self, trainable: Trainable, batch: tuple) -> Float[Array, ""]:
        features, inputs, measured, steps = batch
        system = trainable.system

        def advance(
            state: Float[Array, "windows states"], drive: tuple[Array, Array, Array]
        ) -> tuple[Array, Array]:
            return (system.advance(state, *drive, self.adjoint),) * 2

        network = system.dynamics.network
        if network is not None and len(network.weights) > 2:
            advance = jax.checkpoint(advance)  # Recomputing deep layers beats storing them.
        first = trainable.encoder(features)
        later: Array = jax.lax.scan(advance, first, (inputs[:-1], inputs[1:], steps[:-1]))[1]
        states = jnp.concatenate([first[None], later])
        loss = self.fit(system.output(states, inputs), measured)
        if system.constraint is not None:
            loss += self.constraint * equality_barrier(system.violation(states, inputs))
        if self.barrier is not None:
            loss += barrier(self.barrier, constraints(system, trainable.unknowns, self.step))
        return loss

    def admits(self, trainable: Trainable) -> Bool[Array, ""] | bool:
        if self.barrier not in ("extreme", "log"):
            return True
        return jnp.max(constraints(trainable.system, trainable.unknowns, self.step)) < 0
