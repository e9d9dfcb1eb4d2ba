"""Which parameters a set of poses can bear on, and how large each is expected to be."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from torquefit.calibration.poses import Poses
from torquefit.calibration.scores import carried_by
from torquefit.calibration.space import Block, KinematicSpace, independent, motions, zero_of
from torquefit.estimation.folds import evenly
from torquefit.mechanics.friction import REFERENCE_TEMPERATURE
from torquefit.mechanics.tree import BASE, Tree
from torquefit.models.calibrated import CalibratedKinematics
from torquefit.models.physical import PhysicalModel

FIRST_ORDER = 3
"""Of the ripple. The two harmonics below it look much like geometry, and are tried on their own."""
_TOLERANCE = 1e-3
"""What a machined robot is off by, in rad and in shares of its reach. The data revises it."""
_GEAR_ERROR = 2e-4
"""In rad: the usual size of a precision gearbox's transmission error and backlash."""
_EXPANSION = 2e-5
"""Per kelvin: between steel's and aluminium's."""
_LEAST_WARMING = 1.0
"""In K. A smaller range of temperature shows the passing of time more than its own effect."""
_TOOL_SHARE = 0.05
"""A tool may weigh this share of the arm, and load a wrist by this share of the largest moment."""
_DENSITY = 15.0
"""In kg/m, of the rods that stand in for links without masses. Only their proportions matter."""
_CENTRES, _POSES_PER_CENTRE = (20, 48), 5
"""The fewest and most bumps of the learned term, and the poses that each needs."""
_SAMPLE = 1000
"""Typical loads are taken from this many poses."""


def reach_of(model: CalibratedKinematics, poses: Poses) -> float:
    """The summed length of the links up to the marker, with sliding joints' travel, in m."""
    tree = model.tree
    chain = tree.support(tree.frame(model.frame)[0])
    travel = [np.ptp(poses.q[:, tree.coordinates[each]]) for each in chain if tree.sliding[each]]
    marker = np.linalg.norm(model.marker_poses[0, :3, 3])
    return float(tree.length(model.frame) + sum(travel) + marker) or 1.0


def joint_names(tree: Tree) -> list[str]:
    """A name for each body's joint. A mimic joint goes by its link."""
    first = {tree.coordinates.index(index): name for index, name in enumerate(tree.joints)}
    return [first.get(body, link) for body, link in enumerate(tree.bodies)]


def with_masses(physical: PhysicalModel) -> PhysicalModel:
    """`physical`, with a rod from each joint to the next if it has no masses."""
    if physical.inertia[:, 0].any():
        return physical
    inertia, tree = np.zeros_like(physical.inertia), physical.tree
    for parent, end in zip(tree.parents, tree.placement[:, :3, 3], strict=True):
        if parent != BASE:
            inertia[parent, :4] += _DENSITY * np.linalg.norm(end) * np.append(1, end / 2)
    return replace(physical, inertia=inertia)


def geometric_space(model: CalibratedKinematics, poses: Poses) -> KinematicSpace:
    """The base, the markers, the joints' placements and the points.

    The base, the markers and the points may be anywhere. A joint's zero is set by hand or by a
    switch, so zeros learn their size apart from the machined tilts.
    """
    reach, names = reach_of(model, poses), joint_names(model.tree)
    points = tuple(filter(None, np.unique(poses.point).tolist()))
    base = motions(["base"], reach, 1.0)
    markers = motions([f"marker {name}".strip() for name in model.markers], reach, 1.0)
    geometry = motions(names, _TOLERANCE * reach, _TOLERANCE, ("shift", "tilt"))
    zeros = zero_of(model)
    geometry.pool[zeros & ~np.array(model.tree.sliding)[:, None]] = "zero"
    places = motions(points, 10 * reach, 0.0)
    blocks = {
        "base": Block(base.names[0], base.units, base.spread[0], base.pool[0]),
        "markers": markers,
        "geometry": geometry,
        "points": Block(
            places.names.reshape(-1, 6)[:, :3], np.array("m"), places.spread[:, :3], np.array("")
        ),
    }
    space = KinematicSpace(model, blocks, points)
    kept = independent(space, poses, reach)
    for name in ("base", "markers", "geometry"):
        blocks[name].spread[~space.part(name, kept)] = 0
    base.spread[:] *= poses.located.any()
    markers.spread[:, 3:] *= np.isin(model.markers, poses.marker[poses.oriented])[:, None]
    return space


def with_terms(space: KinematicSpace, poses: Poses) -> KinematicSpace:
    """`space` with the blocks of the effects beyond geometry that these poses can show."""
    sample = poses.rows(evenly(np.arange(len(poses)), _SAMPLE))
    model, reach = _with_centres(space.start, sample), reach_of(space.start, poses)
    tree, strain = model.tree, model.strain(sample.q, sample.conditions(model.temperature))
    sliding, names = np.array(tree.sliding), joint_names(tree)
    carrying = carried_by(model).any(axis=0)
    moved, unit = carrying & (np.ptp(strain.position, axis=0) > 0), np.where(sliding, reach, 1.0)
    load = np.sqrt(np.mean((strain.torque * unit) ** 2 + (strain.moment**2).sum(axis=2), axis=0))
    load += _TOOL_SHARE * load.max()
    give = carrying * _TOLERANCE / np.where(load > 0, load, np.inf)
    warm = np.ptp(strain.warming) >= _LEAST_WARMING

    def block(keys: str, units: str, spread: np.ndarray, positive: bool = False) -> Block:
        """`units` are those of a revolute joint and, after a comma, of a prismatic one."""
        labels = np.array([[f"{name}.{key}" for key in keys.split()] for name in names])
        own = np.where(sliding, units.split(",")[-1], units.split(",")[0])[:, None]
        spreads = spread[:, None] * np.ones(labels.shape)
        return Block(labels, own, spreads, np.array(keys.split()[0]), positive)

    mass = _TOOL_SHARE * model.physical.loaded_inertia[carrying, 0].sum()
    gear = _GEAR_ERROR * unit * moved
    blocks = {
        "compliance": block("compliance", "rad/Nm,m/N", give * unit**2, positive=True),
        "tool_mass": Block(np.array(["tool.mass"]), np.array("kg"), np.array([mass]), np.array("")),
        "bending": block("bending", "rad/Nm", give / 2, positive=True),
        # Without an instrument, a shorter stroke would only shrink the errors with the robot.
        "ratio": block("ratio", "", _GEAR_ERROR * (moved & (~sliding | poses.located.any()))),
        "harmonics": block("sin1 sin2 cos1 cos2", "rad", gear * ~sliding),
        "backlash": block("backlash", "rad,m", gear * (np.ptp(strain.direction, axis=0) > 1), True),
        "expansion": block("expansion", "1/K", _EXPANSION * warm * carrying, positive=True),
        "drift": block("drift", "rad/K,m/K", _EXPANSION * warm * unit * carrying),
    }
    if len(model.centres):
        keys = " ".join(f"learned{index}" for index in range(len(model.centres)))
        blocks["learned"] = block(keys, "rad,m", gear / 2)
    return KinematicSpace(model, space.blocks | blocks, space.points)


def with_ripple(space: KinematicSpace, highest: np.ndarray) -> KinematicSpace:
    """`space` with each joint's harmonics from the third to its `highest`, (bodies,).

    Each joint's ripple has a size of its own, and together they are as large as a gear's error.
    """
    orders, names = (
        np.arange(FIRST_ORDER, highest.max() + 1.0),
        np.array(joint_names(space.start.tree)),
    )
    used = np.tile(orders <= highest[:, None], 2)
    spread = used * _GEAR_ERROR * np.sqrt(2 / np.maximum(used.sum(axis=1, keepdims=True), 1))
    block = Block(
        np.array("ripple"), np.array("rad"), spread, np.char.add("ripple ", names)[:, None]
    )
    return KinematicSpace(
        replace(space.start, orders=orders), space.blocks | {"ripple": block}, space.points
    )


def _with_centres(model: CalibratedKinematics, poses: Poses) -> CalibratedKinematics:
    """With bumps at poses that lie far apart, each as wide as the gaps between them."""
    count = min(len(np.unique(poses.q, axis=0)) // _POSES_PER_CENTRE, _CENTRES[1])
    if count < _CENTRES[0]:
        return model
    varies = np.isin(model.joints, model.moving) & (np.ptp(poses.q, axis=0) > 0)
    scale = np.where(varies, poses.q.std(axis=0), np.inf)
    chosen, gap = spread_out(poses.q / scale, count)
    return replace(model, centres=poses.q[chosen], widths=np.minimum(scale * gap, 1e6))


def spread_out(points: np.ndarray, count: int) -> tuple[list[int], float]:
    """`count` rows, each the farthest from those before it, and the last of those distances."""
    chosen, gap = [0], np.full(len(points), np.inf)
    for _ in range(count - 1):
        gap = np.minimum(gap, np.linalg.norm(points - points[chosen[-1]], axis=1))
        chosen.append(int(gap.argmax()))
    return chosen, float(gap.max())


def described(
    physical: PhysicalModel,
    frame: str,
    poses: Poses | None = None,
    links: Mapping[str, str] | None = None,
) -> CalibratedKinematics:
    """The robot as described, with a marker at the origin of its link for each one in `poses`."""
    markers = tuple(dict.fromkeys(poses.marker.tolist())) if poses else ("",)
    known = poses.temperature[np.isfinite(poses.temperature)] if poses else np.zeros(0)
    return CalibratedKinematics(
        physical=with_masses(physical),
        frame=frame,
        base=np.eye(4),
        markers=markers,
        links=tuple((links or {}).get(name, frame) for name in markers),
        marker_poses=np.tile(np.eye(4), (len(markers), 1, 1)),
        terms={},
        tool_mass=0.0,
        temperature=float(np.median(known)) if len(known) else REFERENCE_TEMPERATURE,
        orders=np.zeros(0),
        centres=np.zeros((0, len(physical.joints))),
        widths=np.ones(len(physical.joints)),
        bound=np.full(len(physical.tree.bodies), np.inf),
    )
