"""From a fitted model back to a description: its geometry, link inertias and drives as data."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from torquefit.exports.omissions import plain_friction
from torquefit.exports.springs import springs_of
from torquefit.mechanics.tree import body_inertias, with_geometry_of
from torquefit.models.physical import PhysicalModel
from torquefit.robot import inertia
from torquefit.robot.description import OURS, Drive, Format, Robot, Tendon

FIRM = 1e9
"""The `sharpness` of a file's model whose dry friction is to hold a joint at rest."""
_WORST_CONDITION = 1e5
"""Beyond this, a stated body is too nearly a point or a rod to be stretched accurately."""


def identified_robot(model: PhysicalModel, robot: Robot, format: Format | None = None) -> Robot:
    """`robot` with the values of `model`, for a file of `format` (default: its own).

    The payload becomes part of its link.
    """
    robot = with_geometry_of(model, robot)
    coupling = np.array(model.coupling)
    tendons: list[Tendon] = []
    rotor, (viscous, dry) = np.asarray(model.rotor), plain_friction(model)
    firm = np.broadcast_to(model.friction.sharpness, rotor.shape) > FIRM / 2
    if (format or robot.document.format) == "mjcf":
        tendons += springs_of(model, robot)
        for i in np.flatnonzero((coupling != np.eye(len(coupling))).any(axis=1)):
            moved = {model.joints[j]: coupling[i, j] for j in np.flatnonzero(coupling[i])}
            drive = Drive(rotor[i], viscous[i], dry[i], firm=firm[i])
            tendons.append(Tendon(f"{OURS}drive {model.joints[i]}", moved, drive))
            coupling[i] = 0
    # Without a tendon, a joint keeps what it meets when it moves alone.
    totals = [rotor @ coupling**2, viscous @ coupling**2, dry @ abs(coupling)]
    drives: dict[str, Drive] = {}
    columns = np.column_stack([*totals, model.spring, model.spring_rest]).tolist()
    for name, values, holds in zip(model.joints, columns, firm.tolist(), strict=True):
        drives |= drives_for(robot, name, replace(Drive(*values), firm=holds))
    for pin in (each for each in model.pins if each.fitted):
        own = replace(
            robot.total_drive(pin.joint),
            damping=float(pin.damping),
            friction=float(pin.frictionloss),
        )
        drives |= drives_for(robot, pin.joint, own)
    robot = robot.edited(drives=drives, inertias=_link_inertias(model, robot))
    gravity = {"gravity": tuple(map(float, model.gravity))}
    return replace(robot, tendons=tuple(tendons), settings=robot.settings | gravity)


def with_ranges(robot: Robot, ranges: Iterable[tuple[str, float, float]]) -> Robot:
    """`robot` with the stops of these joints moved to (lower, upper)."""
    moved = {name: replace(robot.joints[name], lower=a, upper=b) for name, a, b in ranges}
    return replace(robot, joints=robot.joints | moved, unedited=robot.stated)


def drives_for(robot: Robot, name: str, total: Drive) -> dict[str, Drive]:
    """The drives of a joint and of those that mimic it, which together amount to `total`.

    Each value is shared out as the description shares it. A spring is the joint's alone.
    """
    stated, drives = robot.total_drive(name), {}
    respring = (total.stiffness, total.rest) != (stated.stiffness, stated.rest)
    for joint in (each for each in robot.joints.values() if robot.leader(each).joint == name):
        own, values = joint.name == name, {}
        for key in ("armature", "damping", "friction"):
            new, old = getattr(total, key), getattr(stated, key)
            values[key] = new * (getattr(joint.drive, key) / old if old else own)
            values[key] = getattr(joint.drive, key) if new == old else values[key]
        if respring:
            values |= {"stiffness": total.stiffness * own, "rest": total.rest * own}
        drives[joint.name] = replace(joint.drive, firm=total.firm, **values)
    return drives


def _link_inertias(model: PhysicalModel, robot: Robot) -> dict[str, np.ndarray]:
    """New parameters, in their own frames, for the links that must change, payload included."""
    tree, links = model.tree, {}
    for body, stated in enumerate(body_inertias(robot, tree)):
        wanted = np.asarray(model.inertia[body])
        if np.allclose(wanted, stated, rtol=0, atol=1e-13 * abs(stated).max()):
            continue
        carried = [name for name in tree.frames if tree.frame(name)[0] == body]
        carried = [name for name in carried if not robot.links[name].frame_only]
        if not carried:
            continue
        maps = {name: inertia.change_frame(tree.frame(name)[1]) for name in carried}
        parts = {
            name: maps[name] @ own
            for name in carried
            if (own := robot.links[name].inertia) is not None and own.any()
        }
        for name, part in _shares(wanted, parts, carried[0]).items():
            links[name] = np.linalg.solve(maps[name], part)
    if np.any(model.payload):
        path = [joint.child for joint in robot.chain(model.payload_link)]
        name = next(name for name in reversed(path) if not robot.links[name].frame_only)
        pose = np.linalg.solve(tree.frame(name)[1], tree.frame(model.payload_link)[1])
        own = links.get(name, robot.links[name].inertia)
        links[name] = inertia.change_frame(pose) @ model.payload + (0 if own is None else own)
    return links


def _shares(wanted: np.ndarray, parts: dict[str, np.ndarray], first: str) -> dict[str, np.ndarray]:
    """Divide a body's parameters among its links; the data only determines their sum.

    The heaviest link takes the whole change if it stays a possible body. Otherwise all links are
    stretched by the one affine map A that takes the stated pseudo-inertia to the wanted one,
    J ↦ A J Aᵀ, which keeps each of them possible and their masses in proportion.
    """
    main = max(parts, key=lambda name: parts[name][0], default=first)
    rest = wanted - sum(part for name, part in parts.items() if name != main)
    if rest[0] > 0 and inertia.is_consistent(rest):
        return {main: rest}
    if parts and all(map(inertia.is_consistent, parts.values())):
        with contextlib.suppress(np.linalg.LinAlgError):
            new, old = (_root(total) for total in (wanted, np.sum(list(parts.values()), axis=0)))
            if np.linalg.cond(old) < _WORST_CONDITION:
                stretch = inertia.change_frame(new @ np.linalg.inv(old))
                return {name: stretch @ part for name, part in parts.items()}
    return dict.fromkeys(parts, np.zeros(10)) | {main: wanted}


def _root(parameters: np.ndarray) -> np.ndarray:
    """The upper triangular U with U Uᵀ = J."""
    return np.linalg.cholesky(inertia.pseudo_inertia(parameters)[::-1, ::-1])[::-1, ::-1]
