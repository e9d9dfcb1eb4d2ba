"""What differs between two physical models by more than their error bars."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from torquefit.estimation.changes import SIGNIFICANT, Change, parameter_changes
from torquefit.estimation.parameters import ParameterSet
from torquefit.estimation.posterior import Posterior
from torquefit.identify.physical.base_parameters import regroupings
from torquefit.identify.physical.linearise import Linearisation
from torquefit.mechanics import friction
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.arrays import Array, Float, JointVector

_SPEEDS = (0.4, 1.2)
"""Of a joint's typical speed: friction is compared at both, as its terms may be other ones."""
_PAYLOAD_SPREAD = np.array([1e3, *[0.3] * 3, *[0.05] * 6])
"""Per kg of a new payload, within some 0.3 m of its link: what is known of it beforehand."""


class Identified(NamedTuple):
    """A model with its parameters' values and their covariance, which is zero where not fitted."""

    model: PhysicalModel
    parameters: ParameterSet
    covariance: Float[Array, "p p"]

    @classmethod
    def of(cls, model: PhysicalModel, posterior: Posterior | None) -> "Identified":
        """`posterior` is None for a model that was not fitted."""
        names = (parameters := ParameterSet.of(model)).names
        nothing = np.zeros((len(names), len(names)))
        return cls(model, parameters, posterior.covariance_of(names) if posterior else nothing)


def changes(
    models: Sequence[PhysicalModel],
    posteriors: Sequence[Posterior | None],
    speed: JointVector,
    load: JointVector,
) -> list[Change]:
    """All that is compared from the first model to the second, changed or not.

    Friction is compared at a typical `speed` and `load`.
    """
    old, new = map(Identified.of, models, posteriors)
    values = [dict(zip(x.parameters.names, x.parameters.values, strict=True)) for x in (old, new)]
    pairs = {
        entry.name: (values[0].get(entry.name, 0.0), values[1].get(entry.name, 0.0), entry.unit)
        for entry in (*old.parameters.entries, *new.parameters.entries)
        if entry.group in ("spring", "ripple", "counterbalance", "pins") or entry.key == "offset"
    }
    others = parameter_changes(pairs, *posteriors)
    return [*_inertial(old, new), *_friction(old, new, speed, load), *others]


def _inertial(old: Identified, new: Identified) -> list[Change]:
    """The payload that explains most of the change in the base parameters, and what it leaves.

    Torques reveal only the base parameters, and a fit may have put a payload into any link. So
    their difference d, with the covariance Σ of both fits, is regressed on what a payload p adds
    to them: p minimises (d − A p)ᵀ Σ⁻¹ (d − A p).
    """
    groups, size = regroupings(Linearisation(old.model)), old.model.inertia.size
    rotors = old.parameters.having("rotor")
    on_bodies = np.array([group.combination[:size] for group in groups])
    on_rotors = np.array([group.combination[: len(rotors)][rotors] for group in groups])

    def on_payload(model: PhysicalModel) -> np.ndarray:
        return on_bodies @ model.payload_map.reshape(size, -1)

    values, covariance = [], np.zeros((len(groups), len(groups)))
    for model, parameters, own in (old, new):
        rows = np.zeros((len(groups), len(own)))
        parts = {"inertia": on_bodies, "payload": on_payload(model), "rotor": on_rotors}
        for group, part in parts.items():
            rows[:, [entry.group == group for entry in parameters.entries]] = part
        values.append(rows @ parameters.values)
        covariance += rows @ own @ rows.T
    before, after = values
    # The floor keeps Σ invertible where values were stated or held fixed.
    covariance += np.diag(np.square(1e-3 * (np.abs(before) + 1e-3 * np.abs(before).max())))

    link, effect = new.model.payload_link, on_payload(new.model)
    payload, known, misfit = _regressed(after - before, covariance, effect)
    # What the payload leaves unexplained shows how far the error bars may be trusted for it.
    error = float(np.sqrt(known[0, 0] * max(1.0, misfit)))
    found = [Change("payload", "payload mass", 0.0, float(payload[0]), error, "kg", link)]
    if found[0].significance > SIGNIFICANT:
        after = after - effect @ payload
        covariance = max(1.0, misfit) * (covariance + effect @ known @ effect.T)
    errors = np.sqrt(covariance.diagonal())
    return found + [
        Change("inertia", group.formula, float(a), float(b), float(bar), group.unit)
        for group, a, b, bar in zip(groups, before, after, errors, strict=True)
    ]


def _regressed(
    difference: np.ndarray, covariance: np.ndarray, effect: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The payload, its covariance, and the χ² that it leaves for each degree of freedom."""
    scale = np.sqrt(covariance.diagonal())
    sizes, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    whiten = (axes / np.sqrt(np.maximum(sizes, 1e-9))).T / scale
    design, target, mass = whiten @ effect, whiten @ difference, 1.0
    for _ in range(3):  # The prior on the moments grows with the mass.
        known = np.linalg.inv(design.T @ design + np.diag((mass * _PAYLOAD_SPREAD) ** -2))
        payload = known @ design.T @ target
        mass = max(abs(payload[0]), np.sqrt(known[0, 0]))
    freedom = max(len(target) - np.trace(design @ known @ design.T), 1.0)
    return payload, known, float(np.square(target - design @ payload).sum() / freedom)


@jax.jit
def _sliding(drives: friction.Friction, speeds: Array, load: Array) -> tuple[Array, Any]:
    """Half the difference of steady friction ahead and back, (speeds, n), and its derivatives."""

    def level(each: friction.Friction) -> Array:
        ahead, back = (each.torque(v, load, each.steady_state(v)) for v in (speeds, -speeds))
        return (ahead - back) / 2

    return level(drives), jax.jacfwd(level)(drives)


def _friction(
    old: Identified, new: Identified, speed: JointVector, load: JointVector
) -> list[Change]:
    speeds, levels, variance = np.outer(_SPEEDS, speed), [], np.zeros((len(_SPEEDS), len(speed)))
    for model, parameters, covariance in (old, new):
        level, slopes = _sliding(jax.tree.map(np.float64, model.friction), speeds, load)
        rows = np.concatenate([getattr(slopes, key) for key in friction.FIELDS], axis=-1)
        own = np.flatnonzero([entry.group == "friction" for entry in parameters.entries])
        variance += np.einsum("sjp,pq,sjq->sj", rows, covariance[np.ix_(own, own)], rows)
        levels.append(np.asarray(level))
    found = []
    for j, (joint, sliding) in enumerate(
        zip(old.model.joints, old.model.tree.prismatic, strict=True)
    ):
        unit, rate = ("N", "m/s") if sliding else ("Nm", "rad/s")
        numbers = np.transpose([levels[0][:, j], levels[1][:, j], np.sqrt(variance[:, j].clip(0))])
        each = [Change("friction", joint, a, b, bar, unit) for a, b, bar in numbers.tolist()]
        best = int(np.argmax([change.significance for change in each]))
        found.append(replace(each[best], detail=f"{speeds[best, j]:.2g} {rate}"))
    return found
