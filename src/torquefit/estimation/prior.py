"""What is believed about the parameters before the torques are fitted."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from torquefit.errors import InputError
from torquefit.estimation.convex import Prior
from torquefit.estimation.linear import inverse
from torquefit.estimation.parameters import Parameter, ParameterSet
from torquefit.estimation.runs import Run
from torquefit.models.physical import PhysicalModel
from torquefit.robot import inertia

START_STRENGTH = 0.1
"""The prior's strength until one is chosen: so weak that a wrong description does no harm."""

DESCRIBED_TO = 0.2
"""The relative standard error of a described mass: one that is a third off is no surprise."""
_SEEN = 4
"""About so many of a body's ten parameters show in the torques."""
_THINNEST = 0.3
"""For its error bars, a body has at least this share of its largest extent in every direction."""
_UNDESCRIBED = 1e-2
"""The strength, relative to a described body's, that holds a body of which nothing is known."""


@dataclass(frozen=True)
class Sizes:
    """(n,) typical magnitudes in the logs. They make every default independent of the robot."""

    torque: np.ndarray
    travel: np.ndarray
    speed: np.ndarray
    acceleration: np.ndarray

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "Sizes":
        """The standard deviations over the usable rows."""
        signals = [(run.tau, *run.motion[:3]) for run in runs]
        sizes = [
            np.concatenate([x[run.use] for x, run in zip(signal, runs, strict=True)]).std(axis=0)
            for signal in zip(*signals, strict=True)
        ]
        return cls._floored(sizes)

    @classmethod
    def among(cls, *signals: np.ndarray) -> "Sizes":
        """From torque, position, speed and acceleration, (rows, n) each, which may hold NaN."""
        return cls._floored([np.ma.masked_invalid(x).std(axis=0).filled(0.0) for x in signals])

    @classmethod
    def _floored(cls, sizes: Sequence[np.ndarray]) -> "Sizes":
        """A joint that stands still still needs a scale."""
        return cls(*(np.maximum(size, max(1e-3 * size.max(), 1e-9)) for size in sizes))

    def typical(self, entry: Parameter, value: float) -> float:
        """The size of a quantity in the unit of `entry`, at its joint.

        The logs suggest no pressure or volume, so there the stated `value` stands in.
        """
        if entry.group == "counterbalance":
            return abs(value)
        travel, speed = self.travel[entry.index], self.speed[entry.index]
        if entry.declaration.unit == "kg m²":
            return float(self.torque[entry.index] / self.acceleration[entry.index])
        base = {"Nm": self.torque[entry.index], "rad": travel, "s": travel / speed, "K": 1.0}
        parts = re.findall("(/?)(Nm|rad|s|K)(²?)", entry.declaration.unit)
        powers = [(name, (-1 if per else 1) * (2 if square else 1)) for per, name, square in parts]
        return math.prod(base[name] ** power for name, power in powers)


def _declared(parameters: ParameterSet, sizes: Sizes, field: str) -> Any:
    """The index, declaration, and `field` in SI units, of each parameter that declares one."""
    for index, (entry, value) in enumerate(zip(parameters.entries, parameters.values, strict=True)):
        kind, stated = entry.declaration, getattr(entry.declaration, field)
        if stated is not None and np.isfinite(stated).all():
            absolute = kind.absolute and field != "start"
            yield index, kind, np.multiply(stated, 1 if absolute else sizes.typical(entry, value))


def starting_shapes(parameters: ParameterSet, sizes: Sizes) -> np.ndarray:
    """The values, with friction shapes that suit the speeds in the logs."""
    values = parameters.values.copy()
    for index, _, start in _declared(parameters, sizes, "start"):
        values[index] = start
    return values


def shape_limits(parameters: ParameterSet, sizes: Sizes) -> tuple[np.ndarray, np.ndarray]:
    """(P,) the lower and upper bounds that hold unless the user states others."""
    lower, upper = parameters.lower, parameters.upper
    for index, kind, limits in _declared(parameters, sizes, "limits"):
        lower[index], upper[index] = limits + kind.centred * parameters.values[index]
    return lower, upper


def spreads(parameters: ParameterSet, sizes: Sizes) -> np.ndarray:
    """(P,) how far each parameter may stray from its start; ∞ for bodies and shapes."""
    spread = np.full(len(parameters.values), np.inf)
    for index, _, value in _declared(parameters, sizes, "spread"):
        spread[index] = value
    return spread


def make_prior(
    model: PhysicalModel,
    parameters: ParameterSet,
    sizes: Sizes,
    free: np.ndarray,
    limits: tuple[np.ndarray, np.ndarray],
) -> tuple[Prior, np.ndarray]:
    """The weak prior, centred on the parameters' values, and a feasible start."""
    lower, upper = limits
    bodies = np.flatnonzero(parameters.having("inertia", "payload")).reshape(-1, 10)
    values = parameters.values.copy()
    # A body that was given another mass keeps its centre and its shape, not its moments.
    own_masses = np.append(model.inertia[:, 0], model.payload[0])
    for body, own_mass in zip(bodies, own_masses, strict=True):
        if own_mass > 0:
            moments = body[1:][free[body[1:]]]
            values[moments] *= values[body[0]] / own_mass
    start = np.where(free, np.clip(values, lower, upper), values)
    length, mass = _typical_body(model, sizes)
    described = values[bodies[:, 0]] > 1e-4 * mass
    strength = np.where(described, 1.0, _UNDESCRIBED)
    strength[-1] = _UNDESCRIBED
    strength *= START_STRENGTH
    changing = free[bodies].any(axis=1)
    bodies, strength = bodies[changing], strength[changing]

    reference = np.array([_solid(values[body], length, mass) for body in bodies]).reshape(-1, 10)
    slack = np.zeros_like(reference)
    for body, solid, spare in zip(bodies, reference, slack, strict=True):
        own, mass_index = free[body], body[0]
        if own.all():
            solid = solid * np.clip(solid[0], lower[mass_index], upper[mass_index]) / solid[0]
        start[body] = np.where(own, np.clip(solid, lower[body], upper[body]), values[body])
        spare[:] = np.where(own, 0.0, solid - values[body])
        if np.linalg.eigvalsh(inertia.pseudo_inertia(start[body] + spare))[0] <= 0:
            raise InputError(
                f"setup, at fit.bounds: no real body {parameters.entries[body[0]].owner!r} is "
                "near these bounds. Widen them, or start from values within them."
            )
    spread = spreads(parameters, sizes)
    return Prior(free, values, spread, lower, upper, bodies, reference, slack, strength), start


def known_covariance(prior: Prior, values: np.ndarray) -> np.ndarray:
    """(P, P) how wrong the prior's centre may really be, whatever strength predicts best.

    A body's share is the inverse Hessian of the log-determinant divergence, for a body halfway
    to its fitted `values` and not too thin. It is wider where the fit shows a larger error.
    """
    fitted = values[prior.bodies] + prior.slack
    halfway = [_thickened(body) for body in (fitted + prior.reference) / 2]
    at = values.copy()
    at[prior.bodies] = np.reshape(halfway, prior.slack.shape) - prior.slack
    precision = replace(prior, strength=np.ones(len(fitted))).derivatives(at)[1]
    covariance = np.diag(np.where(np.isfinite(prior.spread), prior.spread**2, 0.0))
    for body, change in zip(prior.bodies, fitted - prior.reference, strict=True):
        own = prior.free[body]
        block = np.ix_(body[own], body[own])
        error = DESCRIBED_TO if prior.centre[body[0]] > 0 else 1.0
        seen = change[own] @ precision[block] @ change[own]
        covariance[block] = inverse(precision[block]) * max(error**2, seen / _SEEN)
    return covariance


def _thickened(parameters: np.ndarray) -> np.ndarray:
    """The body with no extent under `_THINNEST` of its largest: a rod's centre may be off too."""
    mass, centre, tensor = inertia.to_central(parameters)
    extents, axes = np.linalg.eigh(np.trace(tensor) / 2 * np.eye(3) - tensor)
    second_moment = axes * np.maximum(extents, _THINNEST**2 * extents.max()) @ axes.T
    return inertia.from_central(mass, centre, np.trace(second_moment) * np.eye(3) - second_moment)


def _typical_body(model: PhysicalModel, sizes: Sizes) -> tuple[float, float]:
    """A length and a mass in keeping with the robot, for bodies that the description lacks."""
    levers = np.linalg.norm(model.tree.placement[1:, :3, 3], axis=1)
    length = float(levers[levers > 0].mean()) if levers.any() else 0.3
    masses = model.inertia[:, 0]
    if masses.max() > 1e-3:
        return length, float(masses[masses > 1e-2 * masses.max()].min())
    return length, float(np.median(sizes.torque) / (9.81 * length))


def _solid(parameters: np.ndarray, length: float, typical_mass: float) -> np.ndarray:
    """The nearest body with some thickness in every direction; a typical one for none."""
    mass, centre, tensor = inertia.to_central(parameters)
    extents, axes = np.linalg.eigh(np.trace(tensor) / 2 * np.eye(3) - tensor)
    if mass <= 1e-4 * typical_mass:
        mass, centre, extents = typical_mass, np.zeros(3), np.zeros(3)
    thinnest = 0.01 if extents.max() > 1e-4 * mass * length**2 else 0.2
    second_moment = axes * np.maximum(extents, mass * (thinnest * length) ** 2) @ axes.T
    return inertia.from_central(mass, centre, np.trace(second_moment) * np.eye(3) - second_moment)
