"""The torques of a model that depend on one joint's angle, as tendons that are springs or rub.

Those run in every release of MuJoCo and in MJX. Below, θ is the joint's angle plus a phase, and a
tendon of length L runs over a crank of radius k on the joint, from anchors at a distance D.
"""

from collections.abc import Callable, Iterator
from itertools import product, starmap
from operator import itemgetter

import numpy as np
from scipy.optimize import nnls

from torquefit.mechanics.counterbalance import Counterbalance
from torquefit.mechanics.tree import Tree
from torquefit.models.physical import PhysicalModel
from torquefit.robot.description import OURS, Drive, Joint, Robot, Tendon

_FAR = 1e6
"""In rad. A spring that rests so far away has a constant force."""
_ANCHOR = 0.1
_CRANKS = {2: 0.001, 4: 0.01}
"""In m, by harmonic. They leave errors of 2%, and stretch enough for single precision."""
_SAMPLES = 48
_PIECES, _FULLEST = 6, 0.9
"""A gas spring is so many straight pieces, up to this share of its volume."""


def springs_of(model: PhysicalModel, robot: Robot) -> Iterator[Tendon]:
    """The offsets, the ripple and the counterbalances of `model`."""
    offsets = np.asarray(model.friction.offset) @ model.coupling
    for index, name in enumerate(model.joints):
        if offset := float(offsets[index]):
            spring = Drive(stiffness=abs(offset) / _FAR, rest=_FAR)
            yield Tendon(f"{OURS}offset {name}", {name: -np.sign(offset)}, spring)
        if has_crank(robot, model.tree, name):
            joint, pairs = robot.joints[name], np.reshape(model.ripple[index], (2, 2))
            for order, (sine, cosine) in zip(_CRANKS, pairs, strict=True):
                if sine or cosine:
                    yield _ripple(robot, model.tree, joint, order, complex(sine, cosine))
            for cylinder in (each for each in model.counterbalances if each.joint == index):
                yield from _counterbalance(robot, model.tree, joint, cylinder)


def rubbing(
    robot: Robot, tree: Tree, name: str, size: Callable[[np.ndarray], np.ndarray]
) -> tuple[float, Tendon]:
    """A dry friction of `size(q)` over the joint's range, as a constant and a tendon that rubs.

    The tendon's friction loss f gives f |dL/dq|. Its crank and phase are the best of a grid.
    """
    joint = robot.joints[name]
    lower, upper = np.nan_to_num([joint.lower, joint.upper], neginf=-np.pi, posinf=np.pi)
    q = np.linspace(lower, upper, _SAMPLES)

    def fitted(crank: float, phase: float) -> tuple[float, np.ndarray, float, float]:
        length = np.sqrt(_ANCHOR**2 + crank**2 - 2 * _ANCHOR * crank * np.cos(q + phase))
        lever = _ANCHOR * crank * np.abs(np.sin(q + phase)) / length
        values, error = nnls(np.column_stack([1 + 0 * q, lever]), size(q))
        return error, values, crank, phase

    grid = product(_ANCHOR * np.array([0.3, 0.9]), np.linspace(0, 2 * np.pi, 2 * _SAMPLES))
    _, (constant, loss), crank, phase = min(starmap(fitted, grid), key=itemgetter(0))
    drive = Drive(friction=loss, firm=joint.drive.firm)
    return constant, Tendon(
        f"{OURS}friction {name}", {}, drive, _path(robot, tree, joint, _ANCHOR, crank, phase)[:2]
    )


def has_crank(robot: Robot, tree: Tree, name: str) -> bool:
    """Whether the joint turns, and has a body on either side to fasten a tendon to."""
    return robot.joints[name].kind != "prismatic" and all(_sides(robot, tree, robot.joints[name]))


def _ripple(robot: Robot, tree: Tree, joint: Joint, order: int, amplitude: complex) -> Tendon:
    """About its middle L swings by −c cos(nθ/2), so the spring needs −(n/4) κ c² sin nθ.

    For n = 2 the tendon ends on the crank. For n = 4 it goes on to a second anchor opposite.
    """
    crank, middle = _CRANKS[order], np.hypot(_ANCHOR, _CRANKS[order])
    rest, swing = middle, _ANCHOR * crank / middle
    if order == 4:
        rest, swing = middle + _ANCHOR, middle - _ANCHOR
    phase = float(np.angle(-amplitude)) / order
    path = _path(robot, tree, joint, _ANCHOR, crank, phase)[: 1 + order // 2]
    spring = Drive(stiffness=4 / order * abs(amplitude) / swing**2, rest=rest)
    return Tendon(f"{OURS}ripple{order} {joint.name}", {}, spring, path)


def _counterbalance(
    robot: Robot, tree: Tree, joint: Joint, cylinder: Counterbalance
) -> Iterator[Tendon]:
    """The gas's force p A over the joint's range, by springs that tighten one after another."""
    far, crank = float(cylinder.anchor_distance), float(cylinder.crank_radius)
    angle = min(np.abs(np.subtract([joint.lower, joint.upper], cylinder.dead_centre)).max(), np.pi)
    stroke = np.sqrt(far**2 + crank**2 - 2 * far * crank * np.cos(angle)) - (far - crank)
    room = float(cylinder.gas_volume / cylinder.piston_area)
    left = np.geomspace(1, 1 - min(stroke / room, _FULLEST), _PIECES + 1)
    lengths = far - crank + room * (1 - left)
    forces = float(cylinder.pressure * cylinder.piston_area) / left
    slopes = np.diff(forces) / np.diff(lengths)
    lengths[0] -= forces[0] / slopes[0]
    path = _path(robot, tree, joint, far, crank, -float(cylinder.dead_centre))[:2]
    for piece, (slope, rest) in enumerate(zip(np.diff(slopes, prepend=0), lengths, strict=False)):
        name, spring = (
            f"{OURS}counterbalance{piece + 1} {joint.name}",
            Drive(stiffness=slope, rest=rest),
        )
        yield Tendon(name, {}, spring, path, slack=piece > 0)


def _sides(robot: Robot, tree: Tree, joint: Joint) -> list[str]:
    """A link with a body of its own before the joint, and one behind it; "" for none."""
    body = tree.bodies.index(joint.child)
    before = [robot.root, *(each.child for each in robot.chain(joint.parent))][::-1]
    return [
        next((x for x in links if tree.frame(x)[0] == own and not robot.links[x].frame_only), "")
        for links, own in ((before, tree.parents[body]), (list(robot.links), body))
    ]


def _path(
    robot: Robot, tree: Tree, joint: Joint, anchor: float, crank: float, phase: float
) -> tuple[tuple[str, np.ndarray], ...]:
    """An anchor, the crank and the opposite anchor, each as a link and a point in it."""
    across = np.cross(joint.axis, np.eye(3)[np.argmin(np.abs(joint.axis))])
    across /= np.linalg.norm(across)
    tip = crank * (np.cos(phase) * across + np.sin(phase) * np.cross(joint.axis, across))
    (before, behind), zero = (
        _sides(robot, tree, joint),
        tree.placement[tree.bodies.index(joint.child)],
    )
    first, last = ((before, zero @ [*(side * anchor * across), 1]) for side in (1, -1))
    points = first, (behind, np.append(tip, 1)), last
    return tuple((link, np.linalg.solve(tree.frame(link)[1], x)[:3]) for link, x in points)
