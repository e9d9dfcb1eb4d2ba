"""What robot description formats can hold of a model's drives, and what they leave out."""

from collections.abc import Iterable

import numpy as np

from torquefit.mechanics.friction import FIELDS, TERMS
from torquefit.models.physical import PhysicalModel


def plain_friction(model: PhysicalModel) -> tuple[np.ndarray, np.ndarray]:
    """Each drive's viscous coefficient, and its dry friction in steady sliding without load."""
    sliding = model.friction.sliding()
    return np.maximum(sliding.viscous, 0), np.maximum(sliding.coulomb, 0)


def is_coupled(model: PhysicalModel) -> bool:
    """Whether a motor drives anything but its own joint, one to one."""
    return not np.array_equal(model.coupling, np.eye(len(model.joints)))


def listed(what: str, model: PhysicalModel, values: Iterable[float], unit: str = "") -> list[str]:
    """One line that names the joints with a nonzero value; none if there is no such joint."""
    found = [
        f"{joint} {value:.4g}" if unit else joint
        for joint, value in zip(model.joints, values, strict=True)
        if value
    ]
    return [f"{what}{f' [{unit}]' if unit else ''}: {', '.join(found)}"] if found else []


def beyond_descriptions(model: PhysicalModel) -> list[str]:
    """The terms of `model` that neither URDF nor MJCF has a place for."""
    friction, lines = model.friction, []
    for term in reversed(TERMS):
        keys = [key for key, each in FIELDS.items() if term.name in each.terms and each.linear]
        if model.thermal or "temperature" not in FIELDS[keys[0]].uses:
            single = len(keys) == 1
            size = sum(getattr(friction, k) if single else abs(getattr(friction, k)) for k in keys)
            lines += listed(
                term.words, model, size + 0 * model.rotor, FIELDS[keys[0]].unit * single
            )
    cylinders = [any(c.joint == i for c in model.counterbalances) for i in range(len(model.joints))]
    return [
        *lines,
        *listed("negative viscous friction, written as 0", model, friction.viscous < 0),
        *listed("negative dry friction, written as 0", model, friction.sliding().coulomb < 0),
        *listed("torque ripple with the angle", model, np.any(model.ripple, axis=1)),
        *listed("hydraulic counterbalance", model, cylinders),
        *(["joint elasticity"] if model.elasticity is not None else []),
    ]
