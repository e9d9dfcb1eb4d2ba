"""The equations of a robot on its feet, and what is left of them whatever the contact forces are.

The imbalance e = Sᵀ τ − M q̈ − h equals −Σ Jᵀ f, plus noise of the variance D. Unknown forces are
taken as further noise, of a variance F that is far larger. With Σ = D + Jᵀ F J,

    r = D Σ⁻¹ e   is the residual, and   f = −F J Σ⁻¹ e   the forces.

That is the projection onto the motions which the feet leave free, weighted, and with no rank to
decide. As r is noise at every instant, it can be averaged across impacts and changes of contact.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import ndimage, sparse

from torquefit.codegen import native
from torquefit.errors import InputError
from torquefit.estimation.parameters import Parameter, ParameterSet
from torquefit.identify.legged.walks import Walk, on_planted_feet, walk_of
from torquefit.logs.base import BaseLog
from torquefit.mechanics.joints import FREE_VELOCITIES
from torquefit.mechanics.terms import Declaration
from torquefit.models.legged import SENSORS, JointResidual, LeggedModel
from torquefit.numerics.arrays import Array, Bool, Float

WINDOW = 0.1
"""s. The equations are averaged over Hann windows of this length, which overlap by half."""
FITTED = ("inertia", "payload", "rotor", "viscous", "coulomb", "memory", "pins")
"""The groups and keys of the physical model that can change. The imbalance is linear in them."""
_UNKNOWN = 10.0
"""The standard deviation of an unknown force, in multiples of the robot's weight."""
_STANDING, _CLEARLY = 0.08, 6.0
"""A foot is down if it carries this share of the weight, or so many times the noise. It stays down
while it carries a quarter of that."""
_MARGIN = 0.03
"""s. A contact is taken to begin so much earlier and end so much later: to assume one is safe."""
_LOOSE = 10.0
"""To find contacts, the legs' equations count so much more than the trunk's."""
_CARRIED = 0.3
"""If the feet carry less of the robot's weight than this, something else holds the trunk."""
_CREEP = 0.1
"""Below about this share of its usual speed, a joint's dry friction may take any value."""
_CHUNK, _STEP = 512, 1e-5


@dataclass(frozen=True)
class WalkEquations:
    """A walk's equations at one set of values: e, (rows, k), and J, (rows, feet, 6, k)."""

    walk: Walk
    imbalance: Float[Array, "rows k"]
    torque: Float[Array, "rows k"]
    jacobians: Float[Array, "rows feet 6 k"]


class Balance:
    """Compiled passes over walks, for any values of one model's parameters and then its sensors."""

    def __init__(self, model: LeggedModel) -> None:
        self.model, self._own = model, ParameterSet.of(model.physical)
        sensors = [
            Parameter(owner, key, "sensors", 0, unit, Declaration(unit, signed=True))
            for name, unit in SENSORS.items()
            for owner, key in [name.split(".")]
        ]
        self.parameters = ParameterSet(
            (*self._own.entries, *sensors), np.append(self._own.values, model.sensors)
        )
        self.linear = np.flatnonzero(self._own.having(*FITTED))
        self.sensors = len(self._own.values) + np.arange(len(SENSORS))
        others = np.where(self._own.having(*FITTED), 0.0, self._own.values)
        choice = np.full(len(others), len(self.linear))
        choice[self.linear] = np.arange(len(self.linear))

        def force(linear: Array, sensors: Array, row: Any) -> Array:
            physical = self._own.apply(model.physical, others + jnp.append(linear, 0.0)[choice])
            return replace(model, physical=physical, sensors=sensors).force(*row)

        self._force = native.map_rows(lambda given, row: force(given[0], given[1], row))
        self._regressor = native.map_rows(lambda given, row: jax.jacrev(force)(*given, row))
        self._contacts = native.map_rows(lambda x, row: replace(model, sensors=x).contacts(*row))
        self.learned = model.learned
        tree = model.physical.tree
        self.leg = max(tree.length(foot.link) + np.linalg.norm(foot.centre) for foot in model.feet)
        self.weight = float(model.physical.loaded_inertia[:, 0].sum() * self.gravity)

    @property
    def gravity(self) -> float:
        """In m/s²."""
        return float(np.linalg.norm(self.model.physical.gravity))

    @cached_property
    def size(self) -> Float[Array, " k"]:
        """The robot's weight, as a force or at half a leg's length, for each equation."""
        sliding = np.r_[[True] * 3, [False] * 3, self.model.physical.tree.prismatic]
        return self.weight * np.where(sliding, 1.0, self.leg / 2)

    def variance(self, base: float = 1.0) -> Float[Array, " k"]:
        """A D for want of a fitted one, with the trunk's equations `base` times as uncertain."""
        return np.square(self.size / 100 * np.where(np.arange(len(self.size)) < 6, base, 1.0))

    def with_learned(self, learned: JointResidual | None) -> "Balance":
        """The same kernels for the model with another learned part."""
        other = copy(self)
        other.learned = learned
        return other

    def model_at(self, values: np.ndarray) -> LeggedModel:
        """The model with these values."""
        physical = self._own.apply(self.model.physical, values)
        return replace(
            self.model, physical=physical, sensors=values[self.sensors], learned=self.learned
        )

    def walk(
        self, log: BaseLog, cutoff: float | None, upright: np.ndarray, thinned: bool = True
    ) -> Walk:
        """The filtered log. Its torques tell whether the robot stands, or is held."""
        walk, values = walk_of(log, self.model, cutoff, upright, thinned), self.parameters.values
        if walk.use.sum() < 4 * walk.rows_in(WINDOW):
            raise InputError(f"{walk.source}: too few rows have every signal. Record for longer.")
        rows = self.rows(values, replace(walk, held=True))
        everywhere = np.ones(rows.jacobians.shape[:2], bool)
        forces = self.solved(rows, everywhere, self.variance(_LOOSE))[1][walk.use, :, :3]
        share = np.einsum("rfi,ri->r", forces, walk.up[walk.use]).mean() / self.weight
        if share < -_CARRIED:
            raise InputError(
                f"{walk.source}: by the torques, the floor pulls on the feet. Check the signs of "
                "the torques, and name the frame that the IMU measures in as imu under [base]."
            )
        if share < _CARRIED:
            return replace(walk, held=True)
        for _ in range(2 * (walk.moves_by == "fixture")):  # Where a ball touches depends on `up`.
            places, jacobians = self._contacts(values[self.sensors], (walk.q, walk.up))
            walk = on_planted_feet(
                replace(walk, use=rows.walk.use), places, jacobians, self.gravity
            )
        return walk

    def rows(self, values: np.ndarray, walk: Walk) -> WalkEquations:
        """The equations of every row."""
        trunk, tau = walk.motion(values[self.sensors])
        torque = np.pad(tau, ((0, 0), (FREE_VELOCITIES, 0)))
        given = values[self.linear], values[self.sensors]
        imbalance = torque - self._force(given, (trunk, walk.q, walk.qd, walk.qdd, walk.state))
        jacobians = self._contacts(values[self.sensors], (walk.q, walk.up))[1]
        if self.learned is not None:
            imbalance[:, FREE_VELOCITIES:] -= self.learned(walk.q, walk.qd, walk.qdd)
        return WalkEquations(walk, imbalance, torque, jacobians)

    def solved(
        self,
        rows: WalkEquations,
        down: Bool[Array, "rows feet"],
        variance: np.ndarray,
        more: Any = 0.0,
    ) -> tuple[Float[Array, "rows k k"], Float[Array, "rows feet 6"]]:
        """The projection D Σ⁻¹ and the feet's wrenches. `more` adds to the diagonal of Σ."""
        unknown = _UNKNOWN * self.size[:FREE_VELOCITIES]
        scaled = rows.jacobians * (down[..., None] * unknown)[..., None]
        flat = scaled.reshape(len(down), -1, len(variance))
        total, own = flat.mT @ flat, np.arange(len(variance))
        total[:, own, own] += variance + more
        total[:, own[:FREE_VELOCITIES], own[:FREE_VELOCITIES]] += rows.walk.held * unknown**2
        inverse = np.linalg.inv(total)
        pull = np.einsum("rij,rj->ri", inverse, rows.imbalance)
        return variance[:, None] * inverse, -unknown * np.einsum("rfij,rj->rfi", scaled, pull)

    def contacts(self, rows: WalkEquations) -> Bool[Array, "rows feet"]:
        """Where a foot is flagged as down, or the torques show a force under it."""
        walk, down = rows.walk, np.ones(rows.jacobians.shape[:2], bool)
        if walk.held or (walk.moves_by == "planted feet" and walk.flags is None):
            return down & (not walk.held)
        forces = self.solved(rows, down, self.variance(_LOOSE))[1][..., :3]
        lift = np.einsum("rfi,ri->rf", forces, walk.up) / self.weight
        lift = ndimage.uniform_filter1d(lift, walk.rows_in(_MARGIN), axis=0)
        # In the air the force is noise, and only there is it negative.
        noise = np.median(-lift[lift < 0]) / 0.6745 if (lift < 0).any() else np.inf
        standing = min(_STANDING, _CLEARLY * noise)
        down = ndimage.binary_propagation(lift > standing, np.ones((3, 1)), lift > standing / 4)
        return down if walk.flags is None else down | walk.flags

    def widened(self, walk: Walk, down: Bool[Array, "rows feet"]) -> Bool[Array, "rows feet"]:
        """The contacts with the time over which the filter spreads an impact."""
        margin = max(_MARGIN, 1 / walk.cutoff)
        return ndimage.maximum_filter1d(down, walk.rows_in(2 * margin), axis=0)

    def sticking(self, values: np.ndarray, walk: Walk) -> Float[Array, "rows k"]:
        """The variance of the dry friction where a joint rests or turns round."""
        creep = _CREEP * walk.qd.std(axis=0) + np.abs(walk.qdd) / (4 * walk.cutoff) + 1e-3
        coulomb = self.model_at(values).physical.friction.coulomb
        variance = np.square(coulomb) * np.exp(-np.square(walk.qd / creep))
        return np.pad(variance, ((0, 0), (FREE_VELOCITIES, 0)))

    def slopes(
        self, values: np.ndarray, rows: WalkEquations, forces: np.ndarray, sensors: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """−∂(e + Jᵀ f) / ∂values in chunks, (rows, k, linear + sensors), at these `forces`."""
        walk, by_sensors = rows.walk, np.zeros((*rows.imbalance.shape, len(sensors)))
        for column, index in enumerate(sensors):
            moved = self.rows(values + _STEP * (np.arange(len(values)) == index), walk)
            pushed = np.einsum("rfik,rfi->rk", moved.jacobians - rows.jacobians, forces)
            by_sensors[..., column] = (rows.imbalance - moved.imbalance - pushed) / _STEP
        given = values[self.linear], values[self.sensors]
        motion = (walk.motion(given[1])[0], walk.q, walk.qd, walk.qdd, walk.state)
        for part in chunks(len(walk.time)):
            regressor = self._regressor(given, tuple(x[part] for x in motion))
            yield part, np.concatenate([regressor, by_sensors[part]], axis=2)


def chunks(rows: int) -> Iterator[slice]:
    """Parts of a walk whose tables fit in the processor's cache."""
    return (slice(start, start + _CHUNK) for start in range(0, rows, _CHUNK))


def chunks_of(rows: WalkEquations) -> Iterator[tuple[slice, WalkEquations]]:
    """The equations in such parts."""
    for part in chunks(len(rows.imbalance)):
        yield (
            part,
            WalkEquations(rows.walk, rows.imbalance[part], rows.torque[part], rows.jacobians[part]),
        )


def windows(walk: Walk) -> tuple[sparse.csc_array, np.ndarray]:
    """The (windows, rows) matrix that averages the usable rows, and each window's middle row."""
    half = walk.rows_in(WINDOW) // 2 + 1
    members = np.arange(0, len(walk.time) - 2 * half + 2, half)[:, None] + np.arange(2 * half - 1)
    members = members[walk.use[members].all(axis=1)]
    shape = np.tile(np.hanning(2 * half + 1)[1:-1] / half, len(members))
    places = np.repeat(np.arange(len(members)), members.shape[1]), members.ravel()
    return sparse.csc_array((shape, places), (len(members), len(walk.time))), members[:, half - 1]
