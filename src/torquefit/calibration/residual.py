"""What a calibration gives the estimation core: its errors by its parameters, and their slopes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from torquefit.calibration.poses import Poses
from torquefit.calibration.scores import carried_by, markers_among, numbered
from torquefit.estimation.parameters import Parameter
from torquefit.mechanics.geometry import cayley
from torquefit.mechanics.joints import skew
from torquefit.mechanics.tree import BASE
from torquefit.models.calibrated import TERMS, CalibratedKinematics, Frame
from torquefit.numerics.arrays import Array, Bool, Float

PLACEMENTS = ("base", "markers", "points")
"""The groups that say where things stood, and nothing of the robot."""


@dataclass(frozen=True)
class PoseResidual:
    """The P parameters `entries`, as changes to the model `start`.

    Their groups are "base", "markers" and "geometry", each with small motions in their own frames;
    "points", the places of the labels `points`; "tool_mass"; and any of the model's `TERMS`. A
    group's entries stand together, owner by owner.
    """

    start: CalibratedKinematics
    entries: tuple[Parameter, ...]
    points: tuple[str, ...] = ()

    @cached_property
    def _layout(self) -> dict[str, tuple[slice, int]]:
        """Where each group lies, and how many parameters each of its owners has."""
        found: dict[str, list[int]] = {}
        for place, entry in enumerate(self.entries):
            found.setdefault(entry.group, []).append(place)
        return {
            group: (slice(own[0], own[-1] + 1), len(own) // (self.entries[own[-1]].index + 1))
            for group, own in found.items()
        }

    def part(self, group: str, x: np.ndarray) -> np.ndarray:
        """A view of one group of `x`, (owners, k)."""
        where, width = self._layout.get(group, (slice(0), 3))
        return x[where].reshape(-1, width)

    def among(self, groups: Sequence[str]) -> Bool[Array, " p"]:
        """Which parameters are in these groups."""
        chosen = np.zeros(len(self.entries), bool)
        for group in groups:
            self.part(group, chosen)[:] = True
        return chosen

    def model(self, x: Float[Array, " p"]) -> CalibratedKinematics:
        """The model with the changes `x`. It has no term whose coefficients are all zero."""
        start = self.start
        placement = _moved(start.tree.placement, self.part("geometry", x), start.pivot_points)
        return replace(
            start,
            physical=replace(start.physical, tree=replace(start.tree, placement=placement)),
            base=_moved(start.base, self.part("base", x)[0]),
            marker_poses=_moved(start.marker_poses, self.part("markers", x)),
            terms={name: own for name in TERMS if (own := self.part(name, x)).any()},
            tool_mass=float(self.part("tool_mass", x).sum()),
        )

    def jacobian(
        self, model: CalibratedKinematics, poses: Poses, free: Bool[Array, " p"]
    ) -> Float[Array, "rows 6 _"]:
        """How each row's error in position and orientation changes with the `free` parameters.

        Each parameter moves one frame a little, and with it all that the frame carries.
        """
        rows = len(poses)
        tree, conditions = model.tree, poses.conditions(model.temperature)
        bodies, index = model.bodies(poses.q, conditions), numbered(model.markers, poses.marker)
        marker, carries = markers_among(model, bodies, index), carried_by(model)
        view = model.view(bodies)

        def effect(frame: Frame, carried: np.ndarray) -> np.ndarray:
            """(rows, 6, 6) of a small motion of `frame`."""
            axes = view.rotation @ frame.rotation * carried[:, None, None]
            matrix = np.zeros((rows, 6, 6))
            matrix[:, :3, :3] = matrix[:, 3:, 3:] = axes
            matrix[:, :3, 3:] = skew(view.turn(frame.position - marker.position)) @ axes
            return matrix

        def mount(body: int) -> Frame:
            pivot = Frame(np.eye(3), model.pivot_points[body])
            placement, parent = Frame.of(tree.placement[body]).then(pivot), tree.parents[body]
            return placement if parent == BASE else bodies[parent].then(placement)

        wanted = {name: own for name in self._layout if (own := self.part(name, free)).any()}
        if wanted.keys() & {*TERMS, "tool_mass"}:
            strain = model.strain(poses.q, conditions)
            effects = np.stack([effect(f, carries[index, b]) for b, f in enumerate(bodies)], axis=1)
        columns = []
        for name, chosen in wanted.items():
            if name == "base":
                columns.append(effect(model.stand(bodies), np.ones(rows))[..., chosen[0]])
            elif name == "markers":
                columns += [effect(marker, index == m)[..., own] for m, own in enumerate(chosen)]
            elif name == "geometry":
                for body in np.flatnonzero(chosen.any(axis=1)).tolist():
                    columns.append(effect(mount(body), carries[index, body])[..., chosen[body]])
            elif name == "points":
                at = np.equal.outer(poses.point, self.points)[:, None, :, None]
                columns.append(-(at * np.eye(6, 3)[:, None])[:, :, chosen])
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


def _moved(
    poses: Float[Array, "*rows 4 4"],
    changes: Float[Array, "*rows 6"],
    pivots: Float[Array, "*rows 3"] | None = None,
) -> Array:
    """Each pose after a small motion in its own frame, which turns about its pivot or origin."""
    moved, change = poses.copy(), Frame(cayley(changes[..., 3:], np), changes[..., :3])
    if pivots is not None:
        change = change._replace(position=change.position + pivots - change.turn(pivots))
    moved[..., :3, :3], moved[..., :3, 3] = Frame.of(poses).then(change)
    return moved
