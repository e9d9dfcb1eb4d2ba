"""Locally weighted projection regression (Vijayakumar, D'Souza and Schaal 2005) on a residual."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from torquefit.logs.motion import Motion
from torquefit.models.base import TorqueModel
from torquefit.models.corrected import Corrected
from torquefit.models.structured.residual import joint_inputs
from torquefit.models.structured.scales import Scales
from torquefit.numerics.arrays import Array, Float, JointRows, JointVector, Scalar, State
from torquefit.numerics.stored import stored

NEW_FIELD_BELOW = 0.2
"""A sample that activates no field this much gets a field of its own."""
GROWTH = 0.98
"""With no room for a new field, the nearest one's rates shrink by this, so that it grows."""
PRIOR_WEIGHT = 0.02
"""The activation that the base model always has, so that it takes over far from all fields."""
WORTHWHILE = 0.99
"""A further projection is used if it cuts a field's squared error to this share."""
METRIC_RATE, METRIC_PENALTY, METRIC_STEP = 0.3, 1e-6, 0.02
"""A field's size adapts slowly: the learning rate, the penalty on shrinking, the largest step."""
RIDGE, TINY = 0.05, 1e-10


@stored("receptive_field")
class ReceptiveField(eqx.Module):
    """A local linear model with the activation w = exp(−½ |rates ⊙ (x − centre)|²).

    Its slope comes from incremental partial least squares on a few projections z of the inputs.
    The sums below are weighted by w and fade with time. In a model every array has two more leading
    axes, joints and fields; an unused field has `weight` 0.

    Attributes:
        weight: Σ w.
        level: The local mean of the target, taken at `mean`, the local mean of the inputs.
        directions: Σ x · residual, for the inputs left by earlier projections.
        loadings: Σ x · z.
        squares: Σ z².
        products: Σ z · residual.
        errors: Σ of the squared error on samples not yet learned, after each projection.
        traces: The sums H and R in the gradient of the leave-one-out error.
    """

    centre: Float[Array, "*fields inputs"]
    rates: Float[Array, "*fields inputs"]
    weight: Float[Array, " *fields"]
    mean: Float[Array, "*fields inputs"]
    level: Float[Array, " *fields"]
    slope: Float[Array, "*fields inputs"]
    directions: Float[Array, "*fields projections inputs"]
    loadings: Float[Array, "*fields projections inputs"]
    squares: Float[Array, "*fields projections"]
    products: Float[Array, "*fields projections"]
    errors: Float[Array, "*fields projections"]
    traces: Float[Array, "*fields 2 projections"]

    @classmethod
    def unused(
        cls, rates: Float[Array, "n inputs"], fields: int, projections: int
    ) -> "ReceptiveField":
        """Room for `fields` on each joint, which will start with that joint's `rates`."""
        count, size = rates.shape
        shapes = [(size,), (), (size,), (), (size,), *[(projections, size)] * 2]
        shapes += [*[(projections,)] * 3, (2, projections)]
        centre, *rest = (np.zeros((count, fields, *shape)) for shape in shapes)
        return cls(centre, centre + rates[:, None], *rest)

    def activation(self, x: Float[Array, "... inputs"]) -> Float[Array, "..."]:
        """w at `x`."""
        return jnp.exp(-jnp.sum(jnp.square(self.rates * (x - self.centre)), axis=-1) / 2)

    def learn(
        self, x: Float[Array, " inputs"], y: Scalar, w: Scalar, forgetting: Scalar
    ) -> "ReceptiveField":
        """One field after one sample of activation `w`. It forgets only as far as it is active."""
        keep = 1 - (1 - forgetting) * w
        weight = keep * self.weight + w
        share = w / (weight + TINY)
        mean, level = self.mean + share * (x - self.mean), self.level + share * (y - self.level)

        units = _units(self.directions)
        loadings = self.loadings / (self.squares[:, None] + TINY)
        left, scores = [x - mean], []
        for unit, loading in zip(units, loadings, strict=True):
            scores.append(left[-1] @ unit)
            left.append(left[-1] - scores[-1] * loading)
        z, inputs = jnp.stack(scores), jnp.stack(left[:-1])
        unseen = y - level - jnp.cumsum(z * self.products / self._damped_squares())
        before = jnp.concatenate([(y - level)[None], unseen[:-1]])

        sums = {
            "directions": keep * self.directions + w * inputs * before[:, None],
            "loadings": keep * self.loadings + w * inputs * z[:, None],
            "squares": keep * self.squares + w * z * z,
            "products": keep * self.products + w * z * before,
            "errors": keep * self.errors + w * unseen**2,
        }
        field = dataclasses.replace(self, weight=weight, mean=mean, level=level, **sums)
        return field._with_slope()._adapted(x, z, unseen[-1], w, keep)

    def _damped_squares(self) -> Float[Array, " projections"]:
        """Σ z², raised to keep a field flat until it has seen more samples than inputs."""
        return self.squares * (1 + len(self.mean) / (self.weight + TINY)) + RIDGE

    def _with_slope(self) -> "ReceptiveField":
        """Collapse the projections that are worth using into one slope."""
        gains = self.products / self._damped_squares()
        loadings = self.loadings / (self.squares[:, None] + TINY)
        units, slope = _units(self.directions), jnp.zeros(len(self.mean))
        for index in reversed(range(len(gains))):
            slope += (gains[index] - loadings[index] @ slope) * units[index]
            if index:
                slope *= self.errors[index] < WORTHWHILE * self.errors[index - 1]
        return dataclasses.replace(self, slope=slope)

    def _adapted(
        self,
        x: Float[Array, " inputs"],
        z: Float[Array, " projections"],
        error: Scalar,
        w: Scalar,
        keep: Scalar,
    ) -> "ReceptiveField":
        """A gradient step on log rates for the leave-one-out error plus a penalty on Σ rates⁴."""
        spread = z / self._damped_squares()
        influence = w * error * z / jnp.maximum(1 - w * z @ spread, 0.1)
        total, weight = self.errors[-1] + TINY, self.weight + TINY
        refit = error * spread @ self.traces[0] + spread**2 @ self.traces[1]
        by_weight = (error**2 - total / weight - 2 * refit) / total
        gradient = -by_weight * w * jnp.square(self.rates * (x - self.centre))
        gradient += METRIC_PENALTY * w / weight * self.rates**4
        step = jnp.clip(METRIC_RATE * gradient, -METRIC_STEP, METRIC_STEP) * (weight > len(x))
        traces = keep * self.traces + jnp.stack([influence, influence * w * error * z])
        return dataclasses.replace(self, rates=self.rates * jnp.exp(-step), traces=traces)


def _units(directions: Float[Array, "projections inputs"]) -> Float[Array, "projections inputs"]:
    return directions / jnp.sqrt(jnp.sum(directions**2, axis=1, keepdims=True) + TINY**2)


def blend(fields: ReceptiveField, inputs: Float[Array, "n inputs"]) -> JointVector:
    """The activation-weighted mean of the local models, at each joint's inputs."""
    x = inputs[:, None]
    weights = fields.activation(x) * (fields.weight > 0)
    local = fields.level + jnp.sum(fields.slope * (x - fields.mean), axis=-1)
    return jnp.sum(weights * local, axis=1) / (weights.sum(axis=1) + PRIOR_WEIGHT)


@jax.jit
def learn_rows(
    fields: ReceptiveField,
    inputs: Float[Array, "rows n inputs"],
    targets: JointRows,
    forgetting: Scalar,
) -> ReceptiveField:
    """The fields after these samples, taken one by one."""

    def learn_joint(
        fields: ReceptiveField, x: Float[Array, " inputs"], y: Scalar
    ) -> ReceptiveField:
        used = fields.weight > 0
        active = fields.activation(x) * used
        born = (jnp.cumsum(~used) == 1) & ~used & (active.max() < NEW_FIELD_BELOW)
        grows = used.all() & (active == active.max()) & (active < NEW_FIELD_BELOW)
        fields = dataclasses.replace(
            fields,
            centre=jnp.where(born[:, None], x, fields.centre),
            rates=jnp.where(grows[:, None], GROWTH * fields.rates, fields.rates),
        )
        return jax.vmap(ReceptiveField.learn, (0, None, None, 0, None))(
            fields, x, y, active + born, forgetting
        )

    def learn_row(
        fields: ReceptiveField, row: tuple[Float[Array, "n inputs"], JointVector]
    ) -> tuple[ReceptiveField, None]:
        return jax.vmap(learn_joint)(fields, *row), None

    return jax.lax.scan(learn_row, fields, (inputs, targets))[0]


@stored("lwpr")
class LocalResidual(Corrected):
    """τ = base + trust · the blend of local linear models, which work in typical torques.

    Attributes:
        trust: From 0 to 1.
        forgetting: The share of its past that a fully active field keeps at each sample.
    """

    base: TorqueModel
    scales: Scales
    fields: ReceptiveField
    trust: JointVector
    forgetting: Scalar

    @property
    def typical_pose(self) -> JointVector:
        return self.scales.centre

    def step(self, state: State, motion: Motion, dt: Scalar) -> tuple[State, JointVector]:
        state, base = self.base.step(state, motion, dt)
        local = blend(self.fields, joint_inputs(self.scales, motion, state, base))
        return state, base + self.trust * self.scales.torque * local

    def details(self, state: State, motion: Motion, dt: Scalar) -> dict[str, JointVector]:
        return {"learned": self.step(state, motion, dt)[1] - self.base.step(state, motion, dt)[1]}


@jax.jit
def updated(
    model: LocalResidual, state: State, motion: Motion, dt: Scalar, tau: JointVector
) -> tuple[State, ReceptiveField, JointVector, JointVector]:
    """The next state, the fields and trust after one sample, and the torque predicted before.

    A joint learns nothing from a sample that is not finite. `trust` moves towards 1 as the new
    samples replace the old.
    """
    after, base = model.base.step(state, motion, dt)
    inputs = joint_inputs(model.scales, motion, after, base)
    target = (tau - base) / model.scales.torque
    fields = learn_rows(model.fields, inputs[None], target[None], model.forgetting)
    good = jnp.isfinite(target) & jnp.isfinite(inputs).all(axis=1)
    fields, trust = jax.tree.map(
        lambda new, old: jnp.where(good, new.T, old.T).T,
        (fields, 1 - model.forgetting * (1 - model.trust)),
        (model.fields, model.trust),
    )
    predicted = model.step(state, motion, dt)[1]
    return jnp.where(jnp.isfinite(after), after, state), fields, trust, predicted
