"""The numbers that a calibration may change, the model that they give, and its Jacobian."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from torquefit.calibration.poses import Poses
from torquefit.calibration.scores import carried_by, markers_among, numbered
from torquefit.mechanics.geometry import GEOMETRY, cayley
from torquefit.mechanics.joints import skew
from torquefit.mechanics.tree import BASE
from torquefit.models.calibrated import TERMS, CalibratedKinematics, Frame
from torquefit.numerics.arrays import Array, Float

_DISTINCT = (0.1, 1e-3)
"""A parameter is kept if so much of its effect is its own. Clearly distinct ones go first, so that
nearly parallel axes get a tilt and not a long shift. Below the last, a description's rounding of
π/2 would pass for a difference."""
_RANDOM_POSES = 12
"""For each body: enough to tell its six parameters from all others."""


@dataclass(frozen=True)
class Block:
    """Parameters of one kind. All arrays have the block's shape, such as (bodies, 6).

    Attributes:
        spread: The size expected beforehand; 0 for a parameter that is not fitted.
        pool: Parameters of one pool learn their size from each other. "" is a fixed spread.
    """

    names: np.ndarray
    units: np.ndarray
    spread: np.ndarray
    pool: np.ndarray
    positive: bool = False


@dataclass(frozen=True)
class KinematicSpace:
    """All P parameters, as changes to the model `start`, in named `blocks`.

    The blocks are "base", "markers" and "geometry", each with small motions in their own frames;
    "points", the places of the labels `points`; "tool_mass"; and any of the model's `TERMS`.
    """

    start: CalibratedKinematics
    blocks: dict[str, Block]
    points: tuple[str, ...] = ()

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Where each block lies among the P parameters."""
        ends = np.cumsum([block.spread.size for block in self.blocks.values()])
        return {
            n: slice(e - b.spread.size, e)
            for (n, b), e in zip(self.blocks.items(), ends, strict=True)
        }

    def flat(self, field: str) -> np.ndarray:
        """(P,) a field of all blocks."""
        parts = (np.full(b.spread.shape, getattr(b, field)) for b in self.blocks.values())
        return np.concatenate([part.ravel() for part in parts])

    def fitted(self, names: Sequence[str]) -> np.ndarray:
        """(P,) the parameters of the blocks `names` that can be fitted."""
        chosen = self.flat("spread") > 0
        for name in self.blocks.keys() - set(names):
            chosen[self.slices[name]] = False
        return chosen

    def part(self, name: str, x: np.ndarray) -> np.ndarray:
        """One block of `x`, in its own shape."""
        return x[self.slices[name]].reshape(self.blocks[name].spread.shape)

    def model(self, x: Float[Array, " p"]) -> CalibratedKinematics:
        """The model with the changes `x`. It has no term whose coefficients are all zero."""
        start = self.start
        tree = replace(start.tree, placement=_moved(start.tree.placement, self.part("geometry", x)))
        terms = {name: self.part(name, x) for name in TERMS if name in self.blocks}
        return replace(
            start,
            physical=replace(start.physical, tree=tree),
            base=_moved(start.base, self.part("base", x)),
            marker_poses=_moved(start.marker_poses, self.part("markers", x)),
            terms={name: values for name, values in terms.items() if values.any()},
            tool_mass=float(self.part("tool_mass", x)[0]) if "tool_mass" in self.blocks else 0.0,
        )

    def jacobian(
        self, model: CalibratedKinematics, poses: Poses, free: np.ndarray
    ) -> Float[Array, "rows 6 _"]:
        """How each row's error in position and orientation changes with the `free` parameters.

        Each parameter moves one frame a little, and with it all that the frame carries.
        """
        rows = len(poses)
        tree, conditions = model.tree, poses.conditions(model.temperature)
        bodies, index = model.bodies(poses.q, conditions), numbered(model.markers, poses.marker)
        marker, base = markers_among(model, bodies, index), Frame.of(model.base)
        carries = carried_by(model)

        def effect(frame: Frame, carried: np.ndarray) -> np.ndarray:
            """(rows, 6, 6) of a small motion of `frame`."""
            axes = base.rotation @ frame.rotation * carried[:, None, None]
            lever = (marker.position - frame.position) @ base.rotation.T
            matrix = np.zeros((rows, 6, 6))
            matrix[:, :3, :3] = matrix[:, 3:, 3:] = axes
            matrix[:, :3, 3:] = skew(-lever) @ axes
            return matrix

        def mount(body: int) -> Frame:
            placement, parent = Frame.of(tree.placement[body]), tree.parents[body]
            return placement if parent == BASE else bodies[parent].then(placement)

        wanted = {
            name: self.part(name, free) for name in self.blocks if free[self.slices[name]].any()
        }
        if wanted.keys() & {*TERMS, "tool_mass"}:
            strain = model.strain(poses.q, conditions)
            effects = np.stack([effect(f, carries[index, b]) for b, f in enumerate(bodies)], axis=1)
        columns = []
        for name, chosen in wanted.items():
            if name == "base":
                columns.append(effect(Frame.of(np.eye(4)), np.ones(rows))[..., chosen])
            elif name == "markers":
                columns += [effect(marker, index == m)[..., own] for m, own in enumerate(chosen)]
            elif name == "geometry":
                for body in np.flatnonzero(chosen.any(axis=1)).tolist():
                    columns.append(effect(mount(body), carries[index, body])[..., chosen[body]])
            elif name == "points":
                at = (
                    np.equal.outer(poses.point, self.points)[:, None, :, None]
                    * np.eye(6, 3)[:, None]
                )
                columns.append(-at[:, :, chosen])
            elif name == "tool_mass":  # The twists are linear in it, so a difference is exact.
                heavier = replace(model, tool_mass=model.tool_mass + 1).strain(poses.q, conditions)
                twists = model.twists(heavier) - model.twists(strain)
                columns.append((effects @ twists[..., None]).sum(axis=1))
            else:
                amplitudes, direction = TERMS[name](strain, np)
                along = (effects @ direction[..., None])[..., 0].swapaxes(1, 2)
                sizes = np.broadcast_to(amplitudes, (rows, *chosen.shape))[:, chosen]
                columns.append(along[:, :, chosen.nonzero()[0]] * sizes[:, None])
        return np.concatenate(columns, axis=2)


def _moved(poses: Float[Array, "*rows 4 4"], changes: Float[Array, "*rows 6"]) -> Array:
    moved = poses.copy()
    change = Frame(cayley(changes[..., 3:], np), changes[..., :3])
    moved[..., :3, :3], moved[..., :3, 3] = Frame.of(poses).then(change)
    return moved


def motions(
    owners: Sequence[str], shift: float, turn: float, pools: Sequence[str] = ("", "")
) -> Block:
    """Six parameters for each of the `owners`, with these spreads in m and rad."""
    shape = (len(owners), 6)
    return Block(
        np.array([[f"{owner}.{key}" for key in GEOMETRY] for owner in owners]),
        np.repeat(["m", "rad"], 3),
        np.broadcast_to(np.repeat([shift, turn], 3), shape).copy(),
        np.broadcast_to(np.repeat(pools, 3), shape).copy(),
    )


def independent(space: KinematicSpace, poses: Poses, reach: float) -> np.ndarray:
    """(P,) a complete set of geometric parameters of which none does what others do.

    That is four for a revolute joint and two for a prismatic one, beside the base and a marker.
    They are picked by their effect on full poses all over joint space: the base and the markers
    first, then each joint's zero, and then the rest from the base outward.
    """
    model, tree = space.start, space.start.tree
    count = _RANDOM_POSES * max(len(tree.bodies), 2) * len(model.markers)
    anywhere = replace(
        poses.rows(np.zeros(count, int)),
        q=np.random.default_rng(0).uniform(-np.pi, np.pi, (count, len(tree.joints)))
        * np.where(tree.prismatic, reach / np.pi, 1.0),
        marker=np.resize(model.markers, count),
    )
    index, candidates = (
        np.arange(len(space.flat("spread"))),
        np.zeros_like(space.flat("spread"), bool),
    )
    ends = np.concatenate([space.part(name, index).ravel() for name in ("base", "markers")])
    joints, zeros = space.part("geometry", index), zero_of(model)
    order = np.concatenate([ends, joints[zeros], joints[~zeros]])
    candidates[order] = True
    jacobian = space.jacobian(model, anywhere, candidates) / np.repeat([reach, 1], 3)[:, None]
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


def zero_of(model: CalibratedKinematics) -> np.ndarray:
    """(bodies, 6) the one of each joint's parameters that is nearest to a change of its zero."""
    tree = model.tree
    return np.eye(6, dtype=bool)[np.abs(tree.axis).argmax(axis=1) + 3 * ~np.array(tree.sliding)]
