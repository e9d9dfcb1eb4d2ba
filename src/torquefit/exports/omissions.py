"""What robot description formats can hold of a model's drives, and what they leave out."""

from collections.abc import Iterable

import numpy as np

from torquefit.mechanics.friction import Friction
from torquefit.models.physical import PhysicalModel


def plain_friction(model: PhysicalModel) -> tuple[np.ndarray, np.ndarray]:
    """Each drive's viscous coefficient, and its dry friction in steady sliding without load."""
    return np.maximum(model.friction.viscous, 0), np.maximum(_dry(model.friction), 0)


def _dry(friction: Friction) -> np.ndarray:
    return friction.coulomb + friction.memory + friction.windup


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
    f = model.friction
    cylinders = [any(c.joint == i for c in model.counterbalances) for i in range(len(model.joints))]
    warming = model.thermal * (abs(f.viscous_temperature) + abs(f.coulomb_temperature))
    return [
        *listed("torque offset", model, f.offset, "Nm"),
        *listed("degressive friction", model, f.degressive, "Nm"),
        *listed("Stribeck friction", model, f.stribeck, "Nm"),
        *listed("load-dependent friction", model, f.load + f.memory_load, "Nm per Nm"),
        *listed(
            "presliding (its sliding level is in the dry friction)", model, f.memory + f.windup
        ),
        *listed(
            "adhesion at low speed",
            model,
            abs(f.adhesion) + abs(f.adhesion_load) + abs(f.windup_adhesion),
        ),
        *listed("friction's change with temperature", model, warming),
        *listed("negative viscous friction, written as 0", model, f.viscous < 0),
        *listed("negative dry friction, written as 0", model, _dry(f) < 0),
        *listed("torque ripple with the angle", model, np.any(model.ripple, axis=1)),
        *listed("hydraulic counterbalance", model, cylinders),
        *(["joint elasticity"] if model.elasticity is not None else []),
    ]
