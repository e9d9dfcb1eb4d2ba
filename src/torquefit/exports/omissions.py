"""What robot description formats can hold of a model's drives, and what they leave out."""

from collections.abc import Iterable

import numpy as np

from torquefit.exports.springs import has_crank
from torquefit.mechanics.friction import FIELDS, TERMS
from torquefit.models.physical import PhysicalModel
from torquefit.robot.description import GRAVITY, Format, Robot
from torquefit.robot.inertia import is_consistent

_DISTORTED = 0.1  # Of the robot's summed length: no real centre of mass is that far off.
_LOCAL_GRAVITY = 0.03  # m/s²: by about this much, gravity varies over the Earth.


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


def omissions(
    model: PhysicalModel, robot: Robot, format: Format, written: PhysicalModel | None = None
) -> list[str]:
    """What a file of `format` does not hold of `model`, a line each, if `written` goes into it."""
    cranked = np.array([format == "mjcf" and has_crank(robot, model.tree, x) for x in model.joints])
    lines = _beyond_descriptions(model, format, cranked)
    if format == "urdf":
        lines[:0] = [
            *listed("rotor inertia at the link", model, model.rotor, "kg m²"),
            *listed("spring", model, model.spring, "Nm/rad"),
        ]
        lines += ["coupling between the drives"] * is_coupled(model)
        lines += ["the closed loops, which [[loop]] in a setup file states"] * bool(model.pins)
        if not np.allclose(model.gravity, GRAVITY, atol=_LOCAL_GRAVITY):
            lines.append(f"gravity [m/s²]: {' '.join(f'{x:z.5g}' for x in model.gravity)}")
    else:
        lines += [
            f"the inertia of {name}, which no body can have; the nearest is written"
            for name, body in zip(model.tree.bodies, model.loaded_inertia, strict=True)
            if not is_consistent(np.asarray(body))
        ]
    if written is not None and written is not model and lines:
        lines.append(_made_up_for(model, written))
    if format == "mjcf" != robot.document.format and any(x.shapes for x in robot.links.values()):
        lines.append("meshes and collision shapes; thin rods that touch nothing show the links")
    if format == "urdf" != robot.document.format:
        lines.append("the MJCF's actuators, sensors and visual meshes")
    if np.any(model.payload) and format in ("urdf", robot.document.format):
        lines.append(
            f"a separate payload: its {model.payload[0]:.4g} kg are now part of link "
            f"{model.payload_link}, so do not state it again for this file"
        )
    return lines


def _made_up_for(model: PhysicalModel, written: PhysicalModel) -> str:
    """That the file's values stand in for the rest, and the link that this distorts the most."""
    line = "(the written values make up for rotors, springs and friction, so add none of those"
    moments = np.linalg.norm((written.inertia - model.inertia)[:, 1:4], axis=1)
    shifts = moments / np.maximum(written.inertia[:, 0], np.finfo(float).tiny)
    worst, size = (
        int(np.argmax(shifts)),
        np.linalg.norm(model.tree.placement[:, :3, 3], axis=1).sum(),
    )
    if shifts[worst] > _DISTORTED * size:
        line += f"; the centre of {model.tree.bodies[worst]} has moved by {shifts[worst]:.2g} m"
    return f"{line})"


def _beyond_descriptions(model: PhysicalModel, format: Format, cranked: np.ndarray) -> list[str]:
    """The friction and the torques with the angle that are lost, but for `cranked` joints."""
    friction, lines = model.friction, []
    for term in (x for x in reversed(TERMS) if (x.name, format) != ("offset", "mjcf")):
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
        *listed("torque ripple with the angle", model, np.any(model.ripple, axis=1) & ~cranked),
        *listed("hydraulic counterbalance", model, cylinders & ~cranked),
        *(["joint elasticity"] if model.elasticity is not None else []),
    ]
