"""A robot as its description states it: links, joints and limits, in SI units."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from torquefit.errors import unknown

JointKind = Literal["revolute", "continuous", "prismatic", "fixed"]


@dataclass(frozen=True)
class Link:
    """`inertia` is the ten parameters of `robot.inertia` in the link's frame, or None."""

    name: str
    inertia: np.ndarray | None


@dataclass(frozen=True)
class Mimic:
    """position = multiplier · position of `joint` + offset."""

    joint: str
    multiplier: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True)
class Joint:
    """A joint between two links.

    `origin` is the 4×4 pose of the child link in the parent's at position zero, and `axis` a
    unit vector in the child's frame. A limit that is unknown is infinite.
    """

    name: str
    kind: JointKind
    parent: str
    child: str
    origin: np.ndarray
    axis: np.ndarray
    lower: float = -np.inf
    upper: float = np.inf
    velocity: float = np.inf
    effort: float = np.inf
    damping: float = 0.0
    friction: float = 0.0
    mimic: Mimic | None = None


@dataclass(frozen=True)
class Robot:
    """A tree of links.

    Attributes:
        name: The description's own name.
        source: Where it came from, for messages and for finding meshes.
        urdf: The description as URDF text. A model file keeps it, and the URDF export edits it.
        links: By name, the root first.
        joints: By name, depth first, so that a parent comes before its children.
        undeclared: Links that joints use but the file never declares, such as `world`.
    """

    name: str
    source: str
    urdf: str = field(repr=False)
    links: dict[str, Link] = field(repr=False)
    joints: dict[str, Joint] = field(repr=False)
    undeclared: tuple[str, ...] = ()

    @property
    def root(self) -> str:
        """The link that is fixed to the world."""
        return next(iter(self.links))

    @property
    def movable(self) -> tuple[str, ...]:
        """The joints with a coordinate of their own: neither fixed nor mimic."""
        return tuple(
            name for name, j in self.joints.items() if j.kind != "fixed" and j.mimic is None
        )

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

    def tip(self, joints: Sequence[str]) -> str:
        """Where a tool sits by default: behind the most of `joints`, then the most fixed joints."""

        def depth(link: str) -> tuple[int, int, int]:
            path = self.chain(link)
            moved = sum(joint.name in joints for joint in path)
            locked = sum(joint.kind != "fixed" for joint in path) - moved
            return moved, -locked, len(path)

        return max(self.links, key=depth)
