"""Plants that differ from a model as much as the real robot may."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import equinox as eqx
import numpy as np

from torquefit.estimation.parameters import ParameterSet
from torquefit.identify.intervals import USUAL_MISMATCH
from torquefit.identify.structured.sampling import draw_models
from torquefit.mechanics.stiffness import Elasticity
from torquefit.models.physical import PhysicalModel
from torquefit.simulation.loop import ClosedLoop, Disturbance
from torquefit.storage.model_file import ModelFile


@dataclass(frozen=True)
class Mismatch:
    """The `nominal` loop, `others` with the same structure, and in words how they `differ`."""

    nominal: ClosedLoop
    others: tuple[ClosedLoop, ...] = ()
    differ: str = ""


def mismatched(loop: ClosedLoop, stored: ModelFile, seed: int, new_payload: bool) -> Mismatch:
    """`[simulation] plants` variants of the loop around the model `stored`.

    A fitted model varies by its parameters' covariance and gets its held-out torque error as a
    disturbance. An unfitted one varies by the relative `[simulation] mismatch`, and so does a
    fitted one if that is stated. A `new_payload`, which no fit has seen, always does.
    """
    settings, about, rng = stored.setup.simulation, stored.about, np.random.default_rng(seed)
    dynamics, physical = loop.plant.dynamics, stored.model.physical
    joints, posterior = stored.model.joints, stored.posterior
    residual = np.array([about.get("rmse", {}).get(joint) or 0.0 for joint in joints])
    usual = USUAL_MISMATCH if settings.mismatch is None else settings.mismatch
    size = (settings.mismatch or 0.0) if residual.any() else usual

    causes: list[str] = []
    draws: Iterator[Any] = repeat(physical)
    if physical and posterior:
        draws = draw_models(physical, posterior, rng)
        causes.append("the uncertainty of the fitted parameters")
    if physical and size:
        causes.append(f"{size:.0%} in each mass, rotor and friction coefficient")
    payload = usual if new_payload else size
    if payload and not size:
        causes.append(f"{payload:.0%} in the new payload")
    if dynamics.elasticity and usual:
        causes.append(f"{usual:.0%} in each gearbox's play, and in a stiffness that is not fitted")
    if residual.any():
        causes.append("a slow random torque as large as the fit's held-out error")
    if not causes or not settings.plants:
        return Mismatch(loop)

    def variant() -> ClosedLoop:
        model, gears = stored.model, dynamics.elasticity
        if physical:
            drawn = _scaled(next(draws), size, payload, rng)
            model = drawn if physical is model else eqx.tree_at(lambda m: m.physical, model, drawn)
        gears = gears and _loosened(gears, _stiffness_errors(stored, usual), usual, rng)
        plant = replace(loop.plant, dynamics=replace(dynamics, model=model, elasticity=gears))
        disturbance = Disturbance.drawn(residual, rng) if residual.any() else None
        return replace(loop, plant=plant, disturbance=disturbance)

    others = tuple(variant() for _ in range(settings.plants))
    if first := others[0].disturbance:
        loop = replace(loop, disturbance=first._replace(amplitude=0 * first.amplitude))
    return Mismatch(loop, others, "; ".join(causes))


def _scaled(
    model: PhysicalModel, size: float, payload: float, rng: np.random.Generator
) -> PhysicalModel:
    """With log-normal factors. A body's ten parameters share one, which keeps it physical."""
    parameters = ParameterSet.of(model)
    values = parameters.values.copy()
    factors: dict[tuple[str, str], float] = {}
    for index, entry in enumerate(parameters.entries):
        body = entry.group in ("inertia", "payload")
        if body or (entry.group in ("rotor", "friction") and entry.declaration.linear):
            key = (entry.owner, entry.group if body else entry.key)
            spread = payload if entry.group == "payload" else size
            values[index] *= factors.setdefault(key, rng.lognormal(0.0, spread))
    return parameters.apply(model, values)


def _stiffness_errors(stored: ModelFile, usual: float) -> np.ndarray:
    """(n,) relative: the standard error where the stiffness was fitted, else `usual`."""
    fits = (stored.about.get("elasticity", {}).get(joint, {}) for joint in stored.model.joints)
    return np.array(
        [f["stiffness_error"] / f["stiffness"] if f.get("stiffness_known") else usual for f in fits]
    )


def _loosened(
    gears: Elasticity, stiffness: np.ndarray, play: float, rng: np.random.Generator
) -> Elasticity:
    wider = rng.lognormal(0.0, play, len(stiffness))
    return replace(
        gears,
        stiffness=gears.stiffness * rng.lognormal(0.0, stiffness),
        backlash=gears.backlash * wider,
        lost_motion=gears.lost_motion * wider,
    )
