"""Changes to a physical model that keep it physical, for training it along with a network."""

from dataclasses import fields, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from torquefit.mechanics.friction import DEFAULT_SHAPES, Friction
from torquefit.models.physical import PhysicalModel
from torquefit.robot.inertia import from_pseudo_inertia, pseudo_inertia

PACE = 0.02
"""The relative change per unit of a parameter: physics moves far more slowly than a network."""

_COEFFICIENTS = [field.name for field in fields(Friction) if field.name not in DEFAULT_SHAPES]


def no_change(physical: PhysicalModel) -> dict[str, np.ndarray]:
    """The parameters at which `adjusted` returns the same model."""
    each = dict.fromkeys([*_COEFFICIENTS, "rotor", "spring"], np.zeros(len(physical.joints)))
    return each | {"inertia": np.zeros((len(physical.inertia), 4, 4))}


def adjusted(physical: PhysicalModel, change: dict[str, Any]) -> PhysicalModel:
    """Coefficients keep their signs, and J ↦ A J Aᵀ keeps each pseudo-inertia positive."""

    def scaled(owner: Any, names: list[str]) -> dict[str, Any]:
        return {name: getattr(owner, name) * jnp.exp(PACE * change[name]) for name in names}

    factor = jnp.eye(4, dtype=change["inertia"].dtype) + PACE * change["inertia"]
    pseudo = factor @ pseudo_inertia(physical.inertia) @ jnp.swapaxes(factor, 1, 2)
    return replace(
        physical,
        inertia=from_pseudo_inertia(pseudo).astype(factor.dtype),
        friction=replace(physical.friction, **scaled(physical.friction, _COEFFICIENTS)),
        **scaled(physical, ["rotor", "spring"]),
    )
