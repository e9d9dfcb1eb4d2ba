"""A calibration's parameter space: what poses can bear on, and how large each is expected to be."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from torquefit.calibration.described import joint_names, reach_of
from torquefit.calibration.poses import Poses
from torquefit.calibration.residual import PoseResidual
from torquefit.calibration.scores import carried_by
from torquefit.estimation.folds import evenly, spread_out
from torquefit.estimation.parameters import Parameter, ParameterSet, unit_for
from torquefit.estimation.space import Space
from torquefit.mechanics.geometry import GEOMETRY
from torquefit.mechanics.terms import Declaration
from torquefit.models.calibrated import CalibratedKinematics

FIRST_ORDER = 3
"""Of the ripple. The two harmonics below it look much like geometry, and are tried on their own."""
TOLERANCE = 1e-3
"""What a machined robot is off by, in rad and in shares of its reach. The data revises it."""
_BEARING = 0.2
"""A joint's bearing yields this share of what its gear does to the same moment."""
GEAR_ERROR = 2e-4
"""In rad: the usual size of a precision gearbox's transmission error and backlash."""
_EXPANSION = 2e-5
"""Per kelvin: between steel's and aluminium's."""
_LEAST_WARMING = 1.0
"""In K. A smaller range of temperature shows the passing of time more than its own effect."""
_TOOL_SHARE = 0.05
"""A tool may weigh this share of the arm, and load a wrist by this share of the largest moment."""
_CENTRES, _POSES_PER_CENTRE = (20, 48), 5
"""The fewest and most bumps of the learned term, and the poses that each needs."""
_SAMPLE = 1000
"""Typical loads are taken from this many poses."""
_DISTINCT = (0.1, 1e-3)
"""A parameter is kept if so much of its effect is its own. Clearly distinct ones go first, so that
nearly parallel axes get a tilt and not a long shift. Below the last, a description's rounding of
π/2 would pass for a difference."""
_RANDOM_POSES = 12
"""For each body: enough to tell its six parameters from all others."""


class Unknowns(NamedTuple):
    """A residual and its space, whose prior is about zero. All that could be fitted is free.

    Attributes:
        pools: (P,) parameters with one label learn their size from each other. "" is a fixed one.
    """

    residual: PoseResidual
    space: Space
    pools: np.ndarray


class _Group(NamedTuple):
    """The parameters of one kind, with (owners, keys) spreads; 0 for one that is not fitted."""

    entries: list[Parameter]
    spread: np.ndarray
    pools: np.ndarray


def _group(
    name: str,
    owners: Sequence[str],
    keys: dict[str, Declaration],
    spread: np.ndarray | float,
    pools: np.ndarray | str = "",
    sliding: Sequence[bool] = (),
) -> _Group:
    entries = [
        Parameter(owner, key, name, i, unit_for(kind.unit, bool(sliding) and sliding[i]), kind)
        for i, owner in enumerate(owners)
        for key, kind in keys.items()
    ]
    shape = (len(owners), len(keys))
    return _Group(entries, np.full(shape, spread, float), np.full(shape, pools))


def _joined(
    model: CalibratedKinematics,
    points: tuple[str, ...],
    groups: Sequence[_Group],
    earlier: Unknowns | None = None,
) -> Unknowns:
    if earlier:
        groups = [_Group([*earlier.residual.entries], earlier.space.spread, earlier.pools), *groups]
    entries = tuple(entry for group in groups for entry in group.entries)
    spread = np.concatenate([group.spread.ravel() for group in groups])
    space = Space.of(ParameterSet(entries, 0 * spread), free=spread > 0, spread=spread)
    pools = np.concatenate([group.pools.ravel() for group in groups])
    return Unknowns(PoseResidual(model, entries, points), space, pools)


def geometric_unknowns(
    model: CalibratedKinematics, poses: Poses, held: Sequence[str] = ()
) -> Unknowns:
    """The base, the markers, the points, and the joints' placements that are not `held`.

    The base, the markers and the points may be anywhere. A joint's zero is set by hand or by a
    switch, so zeros learn their size apart from the machined tilts.
    """
    reach, tree = reach_of(model, poses), model.tree
    points, anywhere = (
        tuple(filter(None, np.unique(poses.point).tolist())),
        np.repeat([reach, 1], 3),
    )
    turning_zeros = _zeros(model) & ~np.array(tree.sliding)[:, None]
    pools = np.where(turning_zeros, "zero", np.repeat(["shift", "tilt"], 3))
    groups = [
        _group("base", ["base"], GEOMETRY, anywhere),
        _group("markers", [f"marker {name}".strip() for name in model.markers], GEOMETRY, anywhere),
        _group("geometry", joint_names(tree), GEOMETRY, TOLERANCE * anywhere, pools),
        _group("points", points, {key: GEOMETRY[key] for key in "xyz"}, 10 * reach),
    ]
    residual, space, pools = _joined(model, points, groups)
    free = _independent(residual, poses, reach) | residual.among(["points"])
    free &= ~(space.parameters.select(held) & residual.among(["geometry"]))
    residual.part("base", free)[:] &= poses.located.any()
    oriented = np.isin(model.markers, poses.marker[poses.oriented])
    residual.part("markers", free)[:, 3:] &= oriented[:, None]
    return Unknowns(residual, replace(space, free=free, spread=space.spread * free), pools)


def with_terms(unknowns: Unknowns, poses: Poses) -> Unknowns:
    """With the effects beyond geometry that these poses can show, except for the ripple."""
    sample = poses.rows(evenly(np.arange(len(poses)), _SAMPLE))
    model = _with_centres(unknowns.residual.start, sample)
    tree, strain = model.tree, model.strain(sample.q, sample.conditions(model.temperature))
    sliding, carrying = np.array(tree.sliding), carried_by(model).any(axis=0)
    moved = carrying & (np.ptp(strain.position, axis=0) > 0)
    unit = np.where(sliding, reach_of(model, poses), 1.0)
    load = np.sqrt(np.mean((strain.torque * unit) ** 2 + (strain.moment**2).sum(axis=2), axis=0))
    load += _TOOL_SHARE * load.max()
    give = carrying * TOLERANCE / np.where(load > 0, load, np.inf)
    warm = np.ptp(strain.warming) >= _LEAST_WARMING

    def term(name: str, keys: str, unit: str, spread: np.ndarray, signed: bool = True) -> _Group:
        kinds = dict.fromkeys(keys.split() or [name], Declaration(unit, signed=signed))
        along = () if name == "bending" else tree.sliding
        return _group(name, joint_names(tree), kinds, spread[:, None], name, along)

    mass = _TOOL_SHARE * model.physical.loaded_inertia[carrying, 0].sum()
    gear, reverses = GEAR_ERROR * unit * moved, np.ptp(strain.direction, axis=0) > 1
    groups = [
        term("compliance", "", "rad/Nm", give * unit**2, signed=False),
        _group("tool_mass", ["tool"], {"mass": Declaration("kg", signed=True)}, mass),
        term("bending", "", "rad/Nm", give * _BEARING, signed=False),
        # Without an instrument, a shorter stroke would only shrink the errors with the robot.
        term("ratio", "", "", GEAR_ERROR * (moved & (~sliding | poses.located.any()))),
        term("harmonics", "sin1 sin2 cos1 cos2", "rad", gear * ~sliding),
        term("backlash", "", "rad", gear * reverses, signed=False),
        term("expansion", "", "1/K", _EXPANSION * warm * carrying, signed=False),
        term("drift", "", "rad/K", _EXPANSION * warm * unit * carrying),
    ]
    if len(model.centres):
        keys = " ".join(f"learned{index}" for index in range(len(model.centres)))
        groups.append(term("learned", keys, "rad", gear / 2))
    return _joined(model, unknowns.residual.points, groups, unknowns)


def with_ripple(unknowns: Unknowns, highest: np.ndarray) -> Unknowns:
    """With each joint's harmonics from the third to its `highest`, (bodies,).

    Each joint's ripple has a size of its own, and together they are as large as a gear's error.
    """
    model, orders = unknowns.residual.start, np.arange(FIRST_ORDER, highest.max() + 1.0)
    names, used = joint_names(model.tree), np.tile(orders <= highest[:, None], 2)
    spread = used * GEAR_ERROR * np.sqrt(2 / np.maximum(used.sum(axis=1, keepdims=True), 1))
    keys = [f"{wave}{order:.0f}" for wave in ("sin", "cos") for order in orders]
    kinds = dict.fromkeys(keys, Declaration("rad", signed=True))
    group = _group("ripple", names, kinds, spread, np.char.add("ripple ", names)[:, None])
    return _joined(replace(model, orders=orders), unknowns.residual.points, [group], unknowns)


def _with_centres(model: CalibratedKinematics, poses: Poses) -> CalibratedKinematics:
    """With bumps at poses that lie far apart, each as wide as the gaps between them."""
    count = min(len(np.unique(poses.q, axis=0)) // _POSES_PER_CENTRE, _CENTRES[1])
    if count < _CENTRES[0]:
        return model
    varies = np.isin(model.joints, model.moving) & (np.ptp(poses.q, axis=0) > 0)
    scale = np.where(varies, poses.q.std(axis=0), np.inf)
    chosen, gap = spread_out(poses.q / scale, count)
    return replace(model, centres=poses.q[chosen], widths=np.minimum(scale * gap, 1e6))


def _independent(residual: PoseResidual, poses: Poses, reach: float) -> np.ndarray:
    """(P,) a complete set of geometric parameters of which none does what others do.

    That is four for a revolute joint and two for a prismatic one, beside the base and a marker.
    They are picked by their effect on full poses all over joint space: the base and the markers
    first, then each joint's zero, and then the rest from the base outward. A camera's joints go
    before the marker's, so that it is the marker's branch that keeps its place on the robot.
    """
    model, tree = residual.start, residual.start.tree
    count = _RANDOM_POSES * max(len(tree.bodies), 2) * len(model.markers)
    anywhere = replace(
        poses.rows(np.zeros(count, int)),
        q=np.random.default_rng(0).uniform(-np.pi, np.pi, (count, len(tree.joints)))
        * np.where(tree.prismatic, reach / np.pi, 1.0),
        marker=np.resize(model.markers, count),
    )
    index, candidates = np.arange(len(residual.entries)), ~residual.among(["points"])
    joints, zeros = residual.part("geometry", index), _zeros(model)
    seeing = carried_by(model).min(axis=0)[:, None] < 0
    order = np.concatenate(
        [
            index[residual.among(["base", "markers"])],
            *(joints[branch & kind] for branch in (seeing, ~seeing) for kind in (zeros, ~zeros)),
        ]
    )
    jacobian = residual.jacobian(model, anywhere, candidates) / np.repeat([reach, 1], 3)[:, None]
    left = np.zeros((len(index), 6 * count))
    left[candidates] = jacobian.reshape(6 * count, -1).T
    left /= np.linalg.norm(left, axis=1, keepdims=True) + 1e-300
    gram, kept = left @ left.T, np.zeros(len(index), bool)
    for least in _DISTINCT:
        for each in order:
            if gram[each, each] > least**2:
                kept[each] = True
                gram -= np.outer(gram[each], gram[each]) / gram[each, each]
    return kept


def _zeros(model: CalibratedKinematics) -> np.ndarray:
    """(bodies, 6) the one of each joint's parameters that is nearest to a change of its zero."""
    tree = model.tree
    return np.eye(6, dtype=bool)[np.abs(tree.axis).argmax(axis=1) + 3 * ~np.array(tree.sliding)]
