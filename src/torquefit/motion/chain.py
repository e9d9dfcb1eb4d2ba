"""The part of a robot that carries a tool frame, and how far that frame is from a target."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from types import ModuleType
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np

from torquefit.codegen import native
from torquefit.codegen.traces import name_of
from torquefit.errors import InputError, notice, unknown
from torquefit.mechanics.kinematics import body_poses, frame_jacobian, frame_pose
from torquefit.mechanics.loops import check_closed, closes
from torquefit.mechanics.tree import BASE, Tree, build_tree
from torquefit.numerics.arrays import Array, Bool, Float, JointVector, Rotation, Scalar, Vector3
from torquefit.robot.description import Robot
from torquefit.robot.limits import joint_limits
from torquefit.robot.setup.root import Setup

TURN = 2 * np.pi
LEVER = 0.2
"""An orientation error of 1 rad counts as a position error of this fraction of the reach."""
_ROUNDED_LIMIT = 1e-5  # rad: lets 147° pass for a limit that a URDF rounds to 2.56563.
_RANK_TOLERANCE = 1e-5  # Far below any true singular value of the scaled Jacobian at a random pose.
_HALVINGS, _OPEN = 8, 1e3

Posture = Sequence[float] | Mapping[str, float] | np.ndarray
PoseError: TypeAlias = Float[Array, " e"]
"""Scaled: three entries for the position, and three more if the orientation counts."""


class Target(NamedTuple):
    """Wanted poses in the root link's frame: one, or many along a first axis.

    `position` is in m. A `rotation` of None, or of all zeros, leaves the orientation free.
    """

    position: Float[Array, "*rows 3"]
    rotation: Float[Array, "*rows 3 3"] | None = None

    def rows(self, index: slice | np.ndarray) -> "Target":
        """The targets that `index` selects."""
        return Target(*(None if field is None else field[index] for field in self))


class Kinematics(NamedTuple):
    """The frame's pose, its scaled Jacobian and the points from base to frame."""

    position: Float[Array, "rows 3"]
    rotation: Float[Array, "rows 3 3"]
    jacobian: Float[Array, "rows 6 n"]
    skeleton: Float[Array, "rows points 3"]


@dataclass(frozen=True, eq=False)
class Chain:
    """A link `frame` on a tree, with the position limits of the tree's n joints.

    Attributes:
        moves: (n,) whether a joint moves the frame. The others stay where they start.
        periodic: (n,) whether a full turn of a joint leaves the frame where it was.
        reach: The summed length of the links, in m. It makes errors dimensionless.
        calibrated: From q to the frame's rotation and position, if the robot is not rigid. Its
            deflections are so small that the tree's Jacobian still serves.
        backlash: (n,) by how much each link lags its joint, if that was calibrated.
    """

    tree: Tree
    frame: str
    lower: np.ndarray
    upper: np.ndarray
    moves: np.ndarray
    periodic: np.ndarray
    reach: float
    calibrated: Callable[[JointVector], tuple[Rotation, Vector3]] | None = None
    backlash: np.ndarray | None = None

    @property
    def joints(self) -> tuple[str, ...]:
        """The names of the n joints."""
        return self.tree.joints

    @cached_property
    def span(self) -> tuple[np.ndarray, np.ndarray]:
        """The limits, with one turn or twice the reach where a joint has none."""
        width = np.where(self.tree.prismatic, 2 * self.reach, TURN)
        below = np.where(np.isinf(self.upper), -width / 2, self.upper - width)
        lower = np.where(np.isinf(self.lower), below, self.lower)
        return lower, np.where(np.isinf(self.upper), lower + width, self.upper)

    @property
    def middle(self) -> np.ndarray:
        """The middle of each joint's range, (n,), or the described assembly if loops need it."""
        middle, closure = (self.span[0] + self.span[1]) / 2, self.tree.closure
        if closure and not closes(closure, middle[None]).all():
            return closure.home[: len(middle)].clip(*self.span)
        return middle

    @cached_property
    def unit(self) -> np.ndarray:
        """(n,) the joint step that counts as 1: a radian, or the reach."""
        return np.where(self.tree.prismatic, self.reach, 1.0)

    def kernel_name(self, purpose: str) -> str:
        """For a kernel that closes over this chain alone. A calibrated one is code, so has none."""
        if self.calibrated:
            return ""
        return name_of(purpose, [getattr(self, field.name) for field in fields(self)])

    def random(self, count: int, seed: int) -> np.ndarray:
        """Postures drawn evenly from the ranges, (count, n)."""
        q = np.random.default_rng(seed).uniform(*self.span, (count, len(self.joints)))
        for _ in range(_HALVINGS if self.tree.closure else 0):  # Towards where the loops close.
            q = np.where(closes(self.tree.closure, q)[:, None], q, (q + self.middle) / 2)  # type: ignore[arg-type]
        return q

    def posture(
        self, given: Posture, rest: np.ndarray, place: str, unit: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """A user's joint values, all in order or some by name over `rest`, checked and in SI."""
        if not isinstance(given, Mapping):
            if np.shape(given) != rest.shape:
                raise InputError(
                    f"{place}: has {np.size(given)} values. Give one for each of "
                    f"{', '.join(self.joints)}, or give them by name."
                )
            given = dict(zip(self.joints, given, strict=True))
        q, units = rest.copy(), np.broadcast_to(unit, rest.shape)
        for name, value in given.items():
            if name not in self.joints:
                raise unknown("joint", name, self.joints, place)
            i = self.joints.index(name)
            q[i] = value * units[i]
            beyond = (
                max(self.lower[i] - q[i], q[i] - self.upper[i]) if np.isfinite(q[i]) else np.inf
            )
            if beyond > _ROUNDED_LIMIT:
                raise InputError(
                    f"{place}: {name} = {value:g} is outside its limits, "
                    f"{self.lower[i] / units[i]:g} to {self.upper[i] / units[i]:g}. "
                    "Check the value and its unit."
                )
        check_closed(self.tree.closure, q[None], place)
        return np.clip(q, self.lower, self.upper)

    def project(
        self, q: Float[Array, "*rows n"], near: JointVector, xp: ModuleType = jnp
    ) -> Float[Array, "*rows n"]:
        """`q` inside the limits: by whole turns, as close to `near` as they allow, else clipped."""
        # A joint with less than a turn of range goes to the limit that is nearer round the circle.
        lower, upper = self.span
        slack = np.maximum(TURN - (upper - lower), 0) / 2
        low, high = self.lower - slack + np.pi, self.upper + slack - np.pi
        centre = xp.minimum(xp.maximum(near, low), high)
        turned = q - self.periodic * TURN * xp.floor((q - centre) / TURN + 0.5)
        return xp.minimum(xp.maximum(turned, self.lower), self.upper)

    def free(self, q: JointVector, direction: JointVector) -> Bool[Array, " n"]:
        """False for the joints that stand at a limit and that `direction` would take beyond it."""
        return ~(((q <= self.lower) & (direction < 0)) | ((q >= self.upper) & (direction > 0)))

    def linearise(self, q: JointVector, target: Target) -> tuple[PoseError, Float[Array, "e n"]]:
        """The error e, (3,) or (6,), and J in e(q + unit · d) ≈ e − J d.

        e = [(p* − p) / reach; LEVER · log(R* Rᵀ)]. Its length is what "nearest" means.
        """
        rotation, position = self._pose(q)
        error, jacobian = (target.position - position) / self.reach, self._jacobian(q)
        if self.tree.closure:  # Where the loops do not close, the frame is as far off as can be.
            error, rotation = jnp.where(jnp.isnan(error), _OPEN, error), _known(rotation)
        if target.rotation is None:
            return error, jacobian[:3]
        wanted = jnp.where(jnp.sum(target.rotation[0] ** 2) > 0, 1.0, 0.0)
        turn = wanted * LEVER * rotation_vector(target.rotation @ rotation.T)
        return jnp.concatenate([error, turn]), jnp.vstack([jacobian[:3], wanted * jacobian[3:]])

    def misses(
        self, error: Float[Array, "*rows e"], xp: ModuleType = jnp
    ) -> Float[Array, "*rows 2"]:
        """The distance in m and the angle in rad that scaled errors stand for."""
        lengths = [xp.sqrt(xp.sum(part**2, axis=-1)) for part in (error[..., :3], error[..., 3:])]
        return xp.stack([lengths[0] * self.reach, lengths[1] / LEVER], axis=-1)

    def errors(self, q: np.ndarray, targets: Target) -> np.ndarray:
        """The `misses` of each row of `q`, (rows, 2)."""
        return native.map_rows(lambda _, row: self.misses(self.linearise(*row)[0]))(
            None, (q, targets)
        )

    def kinematics(self, q: np.ndarray) -> Kinematics:
        """The geometry at each row of `q`, (rows, n)."""
        return self._kinematics(None, q)

    def freedoms(self, rows: int) -> int:
        """The rank, away from singularities, of the first `rows` (3 or 6) of the Jacobian."""
        jacobians = self.kinematics(self.random(8, 0)).jacobian[:, :rows]
        return int(np.linalg.matrix_rank(jacobians, tol=_RANK_TOLERANCE).max())

    def _pose(self, q: JointVector) -> tuple[Rotation, Vector3]:
        return self.calibrated(q) if self.calibrated else frame_pose(self.tree, q, self.frame)

    def _jacobian(self, q: JointVector) -> Float[Array, "6 n"]:
        weights = np.repeat([1 / self.reach, LEVER], 3)[:, None] * self.unit
        jacobian = weights * frame_jacobian(self.tree, q, self.frame)
        return _known(jacobian) if self.tree.closure else jacobian

    @cached_property
    def _kinematics(self) -> Callable[..., Kinematics]:
        def kinematics(_: None, q: JointVector) -> Kinematics:
            rotation, position = self._pose(q)
            poses = body_poses(self.tree, q)
            origins = [poses[body][1] for body in self.tree.support(self.tree.frame(self.frame)[0])]
            skeleton = jnp.stack([jnp.zeros(3), *origins, position])
            return Kinematics(position, rotation, self._jacobian(q), skeleton)

        return native.map_rows(kinematics, name=self.kernel_name("kinematics"))


def build_chain(robot: Robot, setup: Setup, frame: str | None = None, place: str = "") -> Chain:
    """The chain to the link `frame` (default: the tip), over all joints that are not locked."""
    tree = build_tree(robot, setup)
    tree = replace(tree, closure=tree.closure and tree.closure.for_planning())
    if frame is None:
        frame = _tool_link(robot, tree.joints)
        notice(f"The tool is taken to be the link {frame!r}; --frame chooses another.")
    if frame not in tree.frames:
        raise unknown("link", frame, tree.frames, place or robot.source)
    last = tree.frame(frame)[0]
    if last == BASE:
        raise InputError(
            f"{place or robot.source}: no joint moves the link {frame!r}. "
            f"Choose one that moves, such as {_tool_link(robot, tree.joints)!r}."
        )
    limits = joint_limits(robot, setup, tree.joints)
    moves, periodic = np.zeros(len(tree.joints), bool), ~tree.prismatic
    reach = tree.length(frame)
    moves[tree.drivers(last)] = True
    if tree.closure:
        looped = [*{joint for drivers in tree.closure.drivers for joint in drivers}]
        periodic[looped] &= tree.closure.periodic[looped] > 0
    for body in tree.support(last):
        if (joint := tree.coordinates[body]) >= len(moves):
            continue
        periodic[joint] &= not tree.sliding[body] and tree.multiplier[body] % 1 == 0
        if tree.sliding[body]:
            reach += min((limits.upper[joint] - limits.lower[joint]) / 2, 1.0)
    return Chain(tree, frame, limits.lower, limits.upper, moves, periodic, float(reach) or 1.0)


def _known(values: Array) -> Array:
    return jnp.where(jnp.isnan(values), 0.0, values)


def _tool_link(robot: Robot, joints: Sequence[str]) -> str:
    """The tip, but the hand instead of one of its fingers, and on through locked joints."""
    link = robot.tip(joints)
    *arm, last = (joint for joint in robot.chain(link) if joint.moves)
    fingers = [j for j in robot.joints.values() if j.parent == last.parent and j.moves]
    if len(fingers) > 1 and not last.passive and any(joint.name in joints for joint in arm):
        return last.parent
    while len(children := [j.child for j in robot.joints.values() if j.parent == link]) == 1:
        link = children[0]
    return link


def rotation_vector(rotation: Rotation) -> Vector3:
    """Axis times angle of a rotation matrix; right at 0 and at π."""
    skew = (rotation - rotation.T)[np.array([2, 0, 1]), np.array([1, 2, 0])] / 2
    sine, cosine = jnp.sqrt(skew @ skew), (jnp.trace(rotation) - 1) / 2
    # At half a turn the skew part vanishes, and R + 1 = 2 a aᵀ holds the axis.
    outer = rotation + np.eye(3)
    column = jnp.where(
        outer[0, 0] > 0.5, outer[0], jnp.where(outer[1, 1] > 0.5, outer[1], outer[2])
    )
    axis = jnp.where((sine < 1e-7) & (cosine < 0), column, skew)
    return axis * (jnp.arctan2(sine, cosine) / jnp.sqrt(axis @ axis + 1e-300))


def least_norm_step(
    jacobian: Float[Array, "e n"], error: PoseError, damping: Scalar, weights: JointVector
) -> JointVector:
    """d = W Jᵀ (J W Jᵀ + λ 1)⁻¹ e: the least step, in the metric W⁻¹, that best removes e.

    W = diag(`weights`). The elimination is written out since it needs neither pivots nor roots,
    whose latency would be a third of a solver iteration.
    """
    weighted = jacobian * weights
    system = jnp.column_stack([weighted @ jacobian.T + damping * np.eye(len(error)), error])
    for pivot, unit in enumerate(np.eye(len(error))):
        row = system[pivot] * (1 / system[pivot, pivot])
        system = system * (1 - unit)[:, None] + jnp.outer(unit - (1 - unit) * system[:, pivot], row)
    return system[:, -1] @ weighted
