"""What is believed about the parameters before the torques are fitted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from torquefit.errors import InputError
from torquefit.estimation.parameters import RIPPLE, ParameterSet
from torquefit.estimation.runs import Run
from torquefit.identify.physical.convex import Prior
from torquefit.mechanics.friction import DEFAULT_SHAPES
from torquefit.models.physical import PhysicalModel
from torquefit.robot import inertia

SHAPES = (*DEFAULT_SHAPES, "gas_volume", "dead_centre")
"""The parameters that the torque is not linear in."""

START_STRENGTH = 0.1
"""The prior's strength until one is chosen: so weak that a wrong description does no harm."""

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
        # A joint that stands still still needs a scale.
        return cls(*(np.maximum(size, max(1e-3 * size.max(), 1e-9)) for size in sizes))


def starting_shapes(parameters: ParameterSet, sizes: Sizes) -> np.ndarray:
    """The values, with friction shapes that suit the speeds in the logs."""
    values = parameters.values.copy()
    for key, value in {
        "sharpness": 50 / sizes.speed,
        "degressive_sharpness": 1.5 / sizes.speed,
        "stribeck_speed": 0.2 * sizes.speed,
        "presliding": 3e-4 * sizes.travel,
        "windup_travel": 1e-2 * sizes.travel,
        "film_speed": 0.05 * sizes.speed,
        "film_time": 0.3 * sizes.travel / sizes.speed,
    }.items():
        values[parameters.having(key)] = value
    return values


def shape_limits(parameters: ParameterSet, sizes: Sizes) -> tuple[np.ndarray, np.ndarray]:
    """(P,) bounds that keep each friction term distinct from the others, and the gas sound."""
    lower, upper = parameters.lower, parameters.upper
    volume = parameters.values[parameters.having("gas_volume")]
    centre = parameters.values[parameters.having("dead_centre")]
    for key, (lowest, highest) in {
        "sharpness": (8 / sizes.speed, 2000 / sizes.speed),
        "degressive_sharpness": (0.3 / sizes.speed, 8 / sizes.speed),
        "stribeck_speed": (0.02 * sizes.speed, 1.5 * sizes.speed),
        "presliding": (1e-6 * sizes.travel, 0.02 * sizes.travel),
        "windup_travel": (1e-4 * sizes.travel, 0.2 * sizes.travel),
        "film_speed": (1e-3 * sizes.speed, sizes.speed),
        "film_time": (0.02, 10.0),
        "gas_volume": (0.8 * volume, 5 * volume),
        "dead_centre": (centre - 0.2, centre + 0.2),
    }.items():
        lower[parameters.having(key)], upper[parameters.having(key)] = lowest, highest
    # Friction that outgrows its load would make the drive self-locking.
    upper[parameters.having("load", "memory_load", "adhesion_load")] = 0.4
    return lower, upper


def make_prior(
    model: PhysicalModel,
    parameters: ParameterSet,
    sizes: Sizes,
    free: np.ndarray,
    limits: tuple[np.ndarray, np.ndarray],
) -> tuple[Prior, np.ndarray]:
    """The weak prior, centred on the parameters' values, and a feasible start."""
    lower, upper = limits
    values = parameters.values
    start = np.where(free, np.clip(values, lower, upper), values)
    bodies = np.flatnonzero(parameters.having("inertia", "payload")).reshape(-1, 10)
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


def spreads(parameters: ParameterSet, sizes: Sizes) -> np.ndarray:
    """(P,) how far each coefficient may stray from its start.

    A main term may be the whole torque; one that only refines the friction curve, a part of it.
    """
    spread = np.full(len(parameters.values), np.inf)
    torque, size = sizes.torque, np.abs(parameters.values)
    for keys, value in {
        ("offset", "coulomb", "memory"): torque,
        ("degressive", "stribeck", "adhesion", "windup", "windup_adhesion"): torque / 5,
        RIPPLE: torque / 3,
        ("viscous",): torque / sizes.speed,
        ("rotor",): torque / sizes.acceleration,
        ("spring",): torque / sizes.travel,
        ("coulomb_temperature",): torque / 20,
        ("viscous_temperature",): torque / sizes.speed / 20,
        ("load", "memory_load", "adhesion_load"): 0.1,
        ("gain",): 0.5,
        ("pressure",): 0.3 * size[parameters.having("pressure")],
        ("gas_volume",): 0.3 * size[parameters.having("gas_volume")],
        ("dead_centre",): 0.03,
    }.items():
        for key in keys:
            spread[parameters.having(key)] = value
    return spread
