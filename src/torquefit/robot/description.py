"""A robot as data, whichever file it came from: links, joints, drives and shapes, in SI units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from typing import Any, Literal

import numpy as np

from torquefit.errors import unknown
from torquefit.numerics.arrays import Array, Float, Pose, Vector3
from torquefit.numerics.rotations import about_axis
from torquefit.numerics.stored import stored

JointKind = Literal["revolute", "continuous", "prismatic", "fixed", "ball", "planar", "floating"]
COORDINATES = {"fixed": 0, "ball": 3, "planar": 3, "floating": 6}
"""The degrees of freedom of each kind of joint that does not have exactly one."""

Format = Literal["urdf", "mjcf"]
FILE_NAMES: dict[Format, str] = {"urdf": "robot.urdf", "mjcf": "robot.xml"}
"""What a result folder calls the description."""
Range = tuple[float, float]
UNLIMITED = (-np.inf, np.inf)
GRAVITY = (0.0, 0.0, -9.81)
OURS = "torquefit "
"""How the names begin of the tendons and sites that a fit adds to an MJCF."""


@stored("shape")
@dataclass(frozen=True)
class Shape:
    """A solid for collision checks, centred at the pose `origin` in its link.

    `size` holds a box's edges, a mesh's scale, or (radius, radius, length along z), in m.
    An "unusable" shape has the reason in place of the mesh's `file`.
    """

    kind: Literal["box", "cylinder", "capsule", "mesh", "unusable"]
    origin: Pose
    size: Vector3
    file: str = ""


@stored("link")
@dataclass(frozen=True)
class Link:
    """`inertia` is as in `robot.inertia`, in the link's frame. It is None where none is stated.

    A link is `frame_only` where its file has no place for a mass, as with an MJCF's sites.
    """

    name: str
    inertia: Float[Array, "10"] | None
    shapes: tuple[Shape, ...] = ()
    frame_only: bool = False


@stored("mimic")
@dataclass(frozen=True)
class Mimic:
    """position = multiplier · position of `joint` + offset."""

    joint: str
    multiplier: float = 1.0
    offset: float = 0.0


@stored("joint_actuator")
@dataclass(frozen=True)
class Actuator:
    """τ = clip(u, torque) for a "motor", and clip(kp (u − q) − kd q̇, torque) for a "position".

    The command u arrives `delay` seconds late, and is clipped to `command`. All values are on the
    link side, after any gear.
    """

    kind: Literal["motor", "position"]
    kp: float = 0.0
    kd: float = 0.0
    torque: Range = UNLIMITED
    command: Range = UNLIMITED
    delay: float = 0.0


@stored("joint_drive")
@dataclass(frozen=True)
class Drive:
    """What a joint itself takes: armature · q̈ + damping · q̇ + friction · sign q̇ + stiffness ·
    (q − rest), on the link side, and the `actuator` that drives it. A `firm` friction is to hold
    the joint at rest in a written MJCF, where MuJoCo's usual one lets it creep.
    """

    armature: float = 0.0
    damping: float = 0.0
    friction: float = 0.0
    stiffness: float = 0.0
    rest: float = 0.0
    actuator: Actuator | None = None
    firm: bool = False


@dataclass(frozen=True)
class Tendon:
    """A drive whose position is Σ coefficient · q over the named joints, or the length of a `path`.

    The path's points are each in a link's frame. A `slack` spring pulls, and does not push.
    """

    name: str
    coefficients: dict[str, float]
    drive: Drive
    path: tuple[tuple[str, Vector3], ...] = ()
    slack: bool = False


@stored("joint")
@dataclass(frozen=True)
class Joint:
    """A joint between two links.

    `origin` is the pose of the child link in the parent's at position zero, and `axis` a unit
    vector in the child's frame. A limit that is unknown is infinite. `soft` is the range that the
    robot's own controller keeps the position in.

    In a loop, a `passive` joint has no drive, and `home` is the position in the described assembly.
    It may be `part_of` a ball or free joint, whose last hinge is its `spin` about the rod.
    """

    name: str
    kind: JointKind
    parent: str
    child: str
    origin: Pose
    axis: Vector3 = field(default_factory=lambda: np.eye(3)[0])
    lower: float = -np.inf
    upper: float = np.inf
    velocity: float = np.inf
    acceleration: float = np.inf
    jerk: float = np.inf
    effort: float = np.inf
    soft: Range = UNLIMITED
    drive: Drive = Drive()
    mimic: Mimic | None = None
    passive: bool = False
    home: float = 0.0
    part_of: str = ""
    spin: bool = False

    @property
    def moves(self) -> bool:
        """Whether it has one coordinate. The mechanics holds a joint with more at its origin."""
        return self.kind not in COORDINATES


def moved_along(joint: Joint, position: float) -> Joint:
    """The joint with its zero at what was `position`."""
    motion = np.eye(4)
    if joint.kind == "prismatic":
        motion[:3, 3] = joint.axis * position
    else:
        motion[:3, :3] = about_axis(joint.axis, position)
    return replace(joint, origin=joint.origin @ motion) if position else joint


@stored("loop")
@dataclass(frozen=True)
class Loop:
    """Two `links` are joined at the origins of `frames`, (2, 4, 4), and by a `weld` rigidly."""

    name: str
    links: tuple[str, str]
    frames: np.ndarray
    weld: bool = False


@stored("length")
@dataclass(frozen=True)
class Length:
    """Σ coefficient · q over the `joints`, plus the way through `points` on links, less `rest`."""

    joints: dict[str, float]
    points: tuple[tuple[str, np.ndarray], ...] = ()
    rest: float = 0.0


@stored("tie")
@dataclass(frozen=True)
class Tie:
    """The first length is a polynomial of the second, as with a cam, a belt or a push rod."""

    name: str
    lengths: tuple[Length, Length]
    polynomial: tuple[float, ...]


@stored("omission")
@dataclass(frozen=True)
class Omission:
    """Something in a description that acts on `joints` and is not taken over.

    `left_out` judges it by its `kind`. A fit finds a "value" from the logs, and a "note" changes
    no result. `key` is the key of the setup file that can state it instead.
    """

    kind: Literal["loop", "geometry", "force", "value", "note"]
    what: str
    joints: tuple[str, ...]
    remedy: str
    key: str = ""


@stored("document")
@dataclass(frozen=True)
class Document:
    """The user's own file, kept only to be patched, with the files that it includes.

    These, and the `assets` (meshes and textures) that were found, go by their path from there.
    """

    format: Format
    text: str = field(repr=False)
    encoding: str = "utf-8"
    includes: dict[str, str] = field(default_factory=dict, repr=False)
    assets: tuple[str, ...] = ()


@stored("robot")
@dataclass(frozen=True)
class Robot:
    """A tree of links, which `loops` and `ties` may close.

    Attributes:
        name: The description's own name.
        source: Where it came from, for messages and for finding meshes.
        links: By name, the root first.
        joints: By name, depth first, so that a parent comes before its children.
        undeclared: Links that joints use but the file never declares, such as `world`.
        settings: Keys of the setup file that the description states itself, such as gravity.
        remarks: What was assumed in reading the file. Only stored robots have any.
        tendons: Coupled drives and springs, for an MJCF that is to be written.
        unedited: The robot that `document` describes, if this one differs from it.
        omissions: What the file holds and this lacks.
    """

    name: str
    source: str
    document: Document
    links: dict[str, Link] = field(repr=False)
    joints: dict[str, Joint] = field(repr=False)
    undeclared: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()
    tendons: tuple[Tendon, ...] = ()
    unedited: "Robot | None" = field(default=None, repr=False)
    omissions: tuple[Omission, ...] = ()
    loops: tuple[Loop, ...] = ()
    ties: tuple[Tie, ...] = ()

    @property
    def stated(self) -> "Robot":
        """The robot as its file states it, before any `edited`."""
        return self.unedited or self

    @property
    def urdf(self) -> str:
        """The text of the description, with LF line endings."""
        return self.document.text.replace("\r\n", "\n")

    @property
    def gravity(self) -> tuple[float, ...]:
        """As the description states it, or else the usual; in the root link's frame, in m/s²."""
        return tuple(self.settings.get("gravity", GRAVITY))

    @property
    def root(self) -> str:
        """The link that is fixed to the world."""
        return next(iter(self.links))

    @property
    def movable(self) -> tuple[str, ...]:
        """The joints that can be driven: neither fixed, nor mimic, nor passive."""
        own = (joint for joint in self.joints.values() if joint.moves and joint.mimic is None)
        return tuple(joint.name for joint in own if not joint.passive)

    @property
    def trunk(self) -> str:
        """The link that floats if the robot does: the root, unless that stands for the world."""
        path = self.chain(self.joints[self.movable[0]].parent)
        held = list(takewhile(lambda joint: not joint.moves, path))
        free = next((joint for joint in held if joint.kind == "floating"), None)
        if free is None and held and (self.root == "world" or self.root in self.undeclared):
            free = held[0]
        return free.child if free else self.root

    def leader(self, joint: Joint) -> Mimic:
        """How `joint` follows the joint that finally drives it, which may be itself."""
        multiplier, offset = 1.0, 0.0
        while joint.mimic is not None:
            offset += multiplier * joint.mimic.offset
            multiplier *= joint.mimic.multiplier
            joint = self.joints[joint.mimic.joint]
        return Mimic(joint.name, multiplier, offset)

    def total_drive(self, name: str) -> Drive:
        """The drive of a joint, with what the joints that mimic it add by their virtual work."""
        total = self.joints[name].drive
        for joint in self.joints.values():
            if joint.mimic and (law := self.leader(joint)).joint == name:
                ratio, added = law.multiplier, joint.drive
                stiffness = total.stiffness + ratio**2 * added.stiffness
                preload = total.stiffness * total.rest
                preload += ratio * added.stiffness * (added.rest - law.offset)
                total = replace(
                    total,
                    armature=total.armature + ratio**2 * added.armature,
                    damping=total.damping + ratio**2 * added.damping,
                    friction=total.friction + abs(ratio) * added.friction,
                    stiffness=stiffness,
                    rest=preload / stiffness if stiffness else 0.0,
                )
        return total

    def edited(
        self,
        *,
        origins: Mapping[str, np.ndarray] | None = None,
        drives: Mapping[str, Drive] | None = None,
        inertias: Mapping[str, np.ndarray] | None = None,
    ) -> "Robot":
        """The robot with other `origins` and `drives` by joint, and `inertias` by link."""
        joints, links = dict(self.joints), dict(self.links)
        for name, origin in (origins or {}).items():
            joints[name] = replace(joints[name], origin=np.asarray(origin))
        for name, drive in (drives or {}).items():
            joints[name] = replace(joints[name], drive=drive)
        for name, inertia in (inertias or {}).items():
            links[name] = replace(links[name], inertia=np.asarray(inertia))
        changed = origins or drives or inertias
        return replace(self, joints=joints, links=links, unedited=self.stated) if changed else self

    def chain(self, link: str) -> list[Joint]:
        """The joints from the root to `link`."""
        if link not in self.links:
            raise unknown("link", link, self.links, self.source)
        above = {joint.child: joint for joint in self.joints.values()}
        path = []
        while link in above:
            path.append(above[link])
            link = above[link].parent
        return path[::-1]

    def fork(self, first: str, second: str) -> tuple[list[Joint], list[Joint]]:
        """The joints to each of two links, from the last link that carries both."""
        one, other = self.chain(first), self.chain(second)
        shared = sum(a is b for a, b in zip(one, other, strict=False))
        return one[shared:], other[shared:]

    def joints_in(self, loop: Loop | Tie) -> list[str]:
        """The driven and the passive joints that a loop constrains."""
        if isinstance(loop, Loop):
            pairs, joints = [loop.links], []
        else:
            pairs = [(a[0], b[0]) for each in loop.lengths for a, b in pairwise(each.points)]
            joints = [self.joints[name] for each in loop.lengths for name in each.joints]
        joints += [joint for pair in pairs for path in self.fork(*pair) for joint in path]
        return list(dict.fromkeys(self.leader(joint).joint for joint in joints if joint.moves))

    @property
    def closings(self) -> tuple[Loop | Tie, ...]:
        """The loops and the ties."""
        return (*self.loops, *self.ties)

    @property
    def looped(self) -> set[str]:
        """The driven and the passive joints of all loops."""
        return {name for each in self.closings for name in self.joints_in(each)}

    def tip(self, joints: Sequence[str]) -> str:
        """Where a tool sits by default: behind the most of `joints`, then the most fixed joints."""
        following = {
            name
            for loop in self.closings
            if set(inside := self.joints_in(loop)) & set(joints)
            for name in inside
            if self.joints[name].passive
        }

        def depth(link: str) -> tuple[int, int, int]:
            path = self.chain(link)
            moved = sum(joint.name in joints or joint.name in following for joint in path)
            return moved, moved - sum(joint.moves for joint in path), len(path)

        return max(self.links, key=depth)
