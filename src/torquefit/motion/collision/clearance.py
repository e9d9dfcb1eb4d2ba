"""All the gaps that a motion must keep open, and an account of those that cannot be checked."""

import importlib.util
import itertools
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.codegen import native
from torquefit.errors import notice, unknown
from torquefit.mechanics.kinematics import body_poses
from torquefit.mechanics.tree import BASE, Tree
from torquefit.motion.collision.gaps import BodyPoses, Distance, PairGap, PlaneGap, Solid
from torquefit.motion.collision.shapes import Hull, robot_shapes
from torquefit.numerics.arrays import JointVector
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup

Gap = PlaneGap | PairGap
Pullback = Callable[[np.ndarray], np.ndarray]

_ALWAYS = 0.95
"""Links that touch in this share of all poses are built so."""
_ON_THE_SPOT = 2e-3  # m: what the hull of a round body varies by as it turns.
_UPRIGHT = 0.99  # The cosine of a tilt of 8°. A robot that leans more is on a wall or a ramp.


class Clearance:
    """The robot's distance from the floor, the box and itself.

    `samples`, (rows, n), are poses from all over the joints' ranges, and `home` is the preferred
    start. They tell which shapes touch by construction and whether a floor can be assumed.

    Attributes:
        gaps: What is checked.
        margins: (gaps,) the least distance allowed, in m.
        unchecked: Sentences on what is not.
    """

    def __init__(
        self, robot: Robot, setup: Setup, tree: Tree, samples: np.ndarray, home: np.ndarray
    ) -> None:
        def place(q: JointVector) -> BodyPoses:
            rotations, origins = zip(*body_poses(tree, q), (np.eye(3), np.zeros(3)), strict=True)
            return BodyPoses(jnp.stack(rotations), jnp.stack(origins))  # type: ignore[arg-type]

        self._place = native.map_rows(lambda _, q: place(q))
        self._pull = native.map_rows(lambda _, row: jax.vjp(place, row[0])[1](row[1])[0])
        packages = setup.xacro.packages | setup.collision.packages
        self._tree, self._settings = tree, setup.collision.model_copy(update={"packages": packages})
        self.gaps: list[Gap] = []
        self.margins: list[float] = []
        self.unchecked: list[str] = []

        shapes, lost = robot_shapes(robot, self._settings)
        for reason in dict.fromkeys(lost.values()):
            self._skip("The shape of", (link for link in lost if lost[link] == reason), reason)
        solids = [self._carried(shape) for shape in shapes]
        bare = [link for link in robot.links if all(shape.link != link for shape in shapes)]
        origins = [self._carried(Hull(link, np.zeros((1, 3)))) for link in bare]
        shapeless = [
            name for body, name in enumerate(tree.bodies) if all(s.body != body for s in solids)
        ]
        self._skip(
            "The bulk of",
            shapeless,
            "without a shape, only a link's origin keeps clear of the floor and the box, and "
            "nothing keeps it from other links; add [[collision.capsules]] to the setup file",
        )
        poses = self._place(None, np.vstack([home, samples]))
        self._add_planes(solids + origins, np.array(setup.gravity), poses)
        self._add_pairs(robot, solids, poses)

    def room(self, q: np.ndarray, reach: float = 0.0) -> tuple[np.ndarray, Pullback]:
        """Each gap less its margin, (rows, gaps) in m, exact below `reach` and never too large.

        The function takes weights of that shape to the gradient of the weighted sum, (rows, n).
        """
        poses = self._place(None, q)
        found = [g.distance(poses, m + reach) for g, m in zip(self.gaps, self.margins, strict=True)]
        values = np.reshape([distance.value for distance in found], (len(found), len(q))).T

        def pullback(weights: np.ndarray) -> np.ndarray:
            total = BodyPoses(np.zeros_like(poses.rotation), np.zeros_like(poses.origin))
            for gap, distance, weight in zip(self.gaps, found, weights.T, strict=True):
                if weight.any():
                    _add_gradient(total, poses, gap.first.body, distance, weight)
                    if isinstance(gap, PairGap):
                        _add_gradient(total, poses, gap.second.body, distance, -weight)
            return self._pull(None, (q, total))

        return values - self.margins, pullback

    def least_room(self, q: np.ndarray, reach: float = 0.0) -> np.ndarray:
        """(gaps,) the least of each gap less its margin over `q`; exact below `reach`, in m."""
        chunks = np.array_split(q, 1 + len(q) // 4096)
        return np.min([self.room(chunk, reach)[0].min(axis=0) for chunk in chunks], axis=0)

    def intrusion(self, gap: int, room: float) -> str:
        """That a gap has too little `room`, in words."""
        return f"{self.gaps[gap]} come {-room:.3g} m too close (margin {self.margins[gap]:.3g} m)"

    def _carried(self, shape: Hull) -> Solid:
        body, pose = self._tree.frame(shape.link)
        return Solid(body, shape.moved(pose))

    def _skip(self, what: str, names: Iterable[str], reason: str) -> None:
        if listed := ", ".join(dict.fromkeys(names)):
            self.unchecked.append(f"{what} {listed}: {reason}.")

    def _add_planes(self, solids: list[Solid], gravity: np.ndarray, poses: BodyPoses) -> None:
        floor, box, margin = self._settings.floor, self._settings.box, self._settings.margin
        up = -gravity / np.linalg.norm(gravity) if gravity.any() else np.eye(3)[2]

        def gaps_to(name: str, normal: np.ndarray, offset: float) -> list[Gap]:
            gaps: list[Gap] = []
            for solid in (solid for solid in solids if solid.body != BASE):
                gap = PlaneGap(solid, name, normal, offset)
                # A first body that turns on the spot is as much a part of the mount as the base.
                still = np.ptp(gap.distance(poses, np.inf).value) < _ON_THE_SPOT
                if not (still and self._tree.parents[solid.body] == BASE):
                    gaps.append(gap)
            return gaps

        gaps: list[Gap] = []
        if floor is None and box is None:
            gaps = gaps_to("the assumed floor", up, 0.0)
            clear = all(gap.distance(poses, np.inf).value[0] > margin for gap in gaps)
            if clear and up[2] > _UPRIGHT:
                notice(
                    "A floor is assumed at the height of the root link. Set floor under "
                    "[collision] to its real height, or to false."
                )
            else:
                gaps = []
                self.unchecked.append("The floor: set floor under [collision] to its height.")
        elif floor is not None and floor is not False:
            gaps = gaps_to("the floor", up, floor)
        if box is None:
            self.unchecked.append("Walls, fixtures and cables: set a box under [collision].")
        else:
            for name, axis, low, high in zip("xyz", np.eye(3), box.lower, box.upper, strict=True):
                gaps += gaps_to(f"the box at {name} = {low:g}", axis, low)
                gaps += gaps_to(f"the box at {name} = {high:g}", -axis, -high)
        self.gaps += gaps
        self.margins += [margin] * len(gaps)

    def _add_pairs(self, robot: Robot, solids: list[Solid], poses: BodyPoses) -> None:
        for link in itertools.chain(*self._settings.ignore):
            if link not in robot.links:
                raise unknown("link", link, robot.links, "setup, at collision.ignore")
        if len({solid.body for solid in solids}) < 2:
            self.unchecked.append("Self-collision: fewer than two bodies have a shape.")
            return
        if importlib.util.find_spec("coal") is None:
            self.unchecked.append("Self-collision: install the extra `torquefit[collision]`.")
            return
        self.unchecked.append("Contact between two links on one joint: its limits must prevent it.")
        joined = [{body, parent} for body, parent in enumerate(self._tree.parents)]
        joined += [{self._tree.frame(link)[0] for link in loop.links} for loop in robot.loops]
        for _, parts in itertools.groupby(robot.joints.values(), lambda x: x.part_of or x.name):
            hinges = list(parts)  # Those of one ball joint, or else a single one.
            joined.append({self._tree.frame(x)[0] for x in (hinges[0].parent, hinges[-1].child)})
        allowed = [set(pair) for pair in self._settings.ignore]
        ignored, touching, margin = [], [], self._settings.margin
        for first, second in itertools.combinations(solids, 2):
            gap = PairGap(first, second)
            if first.body == second.body or {first.body, second.body} in joined:
                continue
            if {first.shape.link, second.shape.link} in allowed:
                ignored.append(str(gap))
                continue
            distance = gap.distance(poses, 2 * margin + 1e-3).value
            if distance[0] <= 0 and np.mean(distance <= 0) >= _ALWAYS:
                touching.append(str(gap))
                continue
            self.gaps.append(gap)
            # Parts of a compact wrist are never far apart; they keep half of their usual gap.
            self.margins.append(float(np.clip(np.quantile(distance, _ALWAYS) / 2, 0, margin)))
        self._skip("Contact between", ignored, "listed in collision.ignore")
        self._skip(
            "Contact between", touching, "those of their shapes that overlap in nearly every pose"
        )


def _add_gradient(
    total: BodyPoses, poses: BodyPoses, body: int, distance: Distance, weight: np.ndarray
) -> None:
    """Add the gradient of weight · normal · (R x + p) in a body's R and p, x being its point."""
    near = distance.near
    force = weight[near, None] * distance.normal
    lever = distance.point - poses.origin[near, body]
    local = np.einsum("kij,ki->kj", poses.rotation[near, body], lever)
    total.rotation[near, body] += force[:, :, None] * local[:, None, :]
    total.origin[near, body] += force
