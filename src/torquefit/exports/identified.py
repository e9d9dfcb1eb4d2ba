"""From a fitted model back to a description: its geometry, link inertias and drives as data."""

import contextlib
from dataclasses import replace

import numpy as np

from torquefit.exports.omissions import plain_friction
from torquefit.mechanics.tree import body_inertias, with_geometry_of
from torquefit.models.physical import PhysicalModel
from torquefit.robot import inertia
from torquefit.robot.description import Robot

_WORST_CONDITION = 1e5
"""Beyond this, a stated body is too nearly a point or a rod to be stretched accurately."""


def identified_robot(model: PhysicalModel, robot: Robot) -> Robot:
    """`robot` with the values of `model`, whose payload becomes part of its link."""
    robot = with_geometry_of(model, robot)
    viscous, dry = plain_friction(model)
    # Of coupled drives, a joint keeps what it meets when it moves alone.
    values = {
        "armature": model.rotor @ model.coupling**2,
        "damping": viscous @ model.coupling**2,
        "friction": dry @ abs(model.coupling),
        "stiffness": model.spring,
        "rest": model.spring_rest,
    }
    drives = {
        name: replace(robot.joints[name].drive, **{k: float(x[i]) for k, x in values.items()})  # type: ignore[arg-type]
        for i, name in enumerate(model.joints)
    }
    return robot.edited(drives=drives, inertias=_link_inertias(model, robot))


def _link_inertias(model: PhysicalModel, robot: Robot) -> dict[str, np.ndarray]:
    """New parameters, in their own frames, for the links that must change, payload included."""
    tree, links = model.tree, {}
    for body, stated in enumerate(body_inertias(robot, tree)):
        wanted = np.asarray(model.inertia[body])
        if np.allclose(wanted, stated, rtol=0, atol=1e-13 * abs(stated).max()):
            continue
        carried = [name for name in tree.frames if tree.frame(name)[0] == body]
        maps = {name: inertia.change_frame(tree.frame(name)[1]) for name in carried}
        parts = {
            name: maps[name] @ own
            for name in carried
            if (own := robot.links[name].inertia) is not None and own.any()
        }
        for name, part in _shares(wanted, parts, tree.bodies[body]).items():
            links[name] = np.linalg.solve(maps[name], part)
    if np.any(model.payload):
        own = links.get(model.payload_link, robot.links[model.payload_link].inertia)
        links[model.payload_link] = np.asarray(model.payload) + (0 if own is None else own)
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
