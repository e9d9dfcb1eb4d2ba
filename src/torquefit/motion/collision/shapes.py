"""The solids of a robot: the description's collision shapes and the setup file's capsules."""

import itertools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.spatial import ConvexHull

from torquefit.errors import InputError, unknown
from torquefit.guard import note_input
from torquefit.robot.description import Robot, Shape
from torquefit.robot.packages import package_folders
from torquefit.robot.setup.collision import CollisionSetup

_SIDES = 24
"""Of the prism around a cylinder, whose corners then stand out by under 1% of the radius."""
_HEADER = 2**16  # Bytes. A Collada file's <asset> comes first.
_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))


@dataclass(frozen=True)
class Hull:
    """All that lies within `radius` of the convex hull of `points`, (k, 3), in m.

    One point makes a sphere and two make a capsule. Cylinders and meshes become hulls that
    enclose them, so a distance is never overstated.
    """

    link: str
    points: np.ndarray
    radius: float = 0.0

    def moved(self, pose: np.ndarray) -> "Hull":
        """The shape in the frame in which its own has the 4×4 `pose`."""
        return replace(self, points=self.points @ pose[:3, :3].T + pose[:3, 3])

    @cached_property
    def bound(self) -> tuple[np.ndarray, float]:
        """The ends, (2, 3), and the radius of a capsule that encloses the shape."""
        centre = (self.points.min(axis=0) + self.points.max(axis=0)) / 2
        offsets = self.points - centre
        axis = np.linalg.eigh(offsets.T @ offsets)[1][:, -1]
        along = offsets @ axis
        across = np.linalg.norm(offsets - along[:, None] * axis, axis=1)
        slack = np.sqrt(across.max() ** 2 - across**2)
        ends = np.sort([(along + slack).min(), (along - slack).max()])
        return centre + ends[:, None] * axis, float(across.max()) + self.radius


class _Unreadable(Exception):
    """Why a shape of the description cannot be used."""


def robot_shapes(robot: Robot, settings: CollisionSetup) -> tuple[list[Hull], dict[str, str]]:
    """The shapes in their links' frames, and for each link that lost one, the reason."""
    shapes, lost = [], {}
    for link in robot.links.values():
        for shape in link.shapes:
            try:
                points = _points(shape, Path(robot.source).absolute(), settings)
            except _Unreadable as reason:
                lost[link.name] = str(reason)
            else:
                radius = shape.size[0] if shape.kind == "capsule" else 0.0
                shapes.append(Hull(link.name, points, radius).moved(shape.origin))
    for capsule in settings.capsules:
        if capsule.link not in robot.links:
            raise unknown("link", capsule.link, robot.links, "setup, at collision.capsules")
        ends = np.unique([capsule.start, capsule.end], axis=0)
        shapes.append(Hull(capsule.link, ends, capsule.radius))
        lost.pop(capsule.link, None)
    return shapes, lost


def _points(shape: Shape, description: Path, settings: CollisionSetup) -> np.ndarray:
    ends = np.unique([[0, 0, -shape.size[2] / 2], [0, 0, shape.size[2] / 2]], axis=0)
    match shape.kind:
        case "capsule":
            return ends
        case "box":
            return _CORNERS * shape.size
        case "cylinder":
            angle = 2 * np.pi / _SIDES * np.arange(_SIDES)
            ring = np.stack([np.cos(angle), np.sin(angle), 0 * angle], axis=1)
            return (ring * shape.size[0] / np.cos(np.pi / _SIDES) + ends[:, None]).reshape(-1, 3)
        case "mesh":
            return _mesh_hull(_mesh_file(shape.file, description, settings)) * shape.size
    raise _Unreadable(shape.file)


def _mesh_file(name: str, description: Path, settings: CollisionSetup) -> Path:
    candidates: Iterable[Path] = [description.parent / name.removeprefix("file://")]
    if name.startswith("package://"):
        package, _, inside = name.removeprefix("package://").partition("/")
        folders = package_folders(package, description, settings.packages)
        # A package that was copied under another name still has its meshes near the description.
        candidates = (each / inside for each in itertools.chain(folders, description.parents[:3]))
    for candidate in candidates:
        if os.path.isfile(candidate):
            note_input(candidate)
            return candidate
    remedy = "put it where the description says"
    remedy = "name its folder in collision.packages" if name.startswith("package://") else remedy
    raise _Unreadable(f"the mesh file was not found; {remedy}")


def _metres(path: Path) -> float:
    """A mesh's unit of length. The library leaves out the one that a Collada file states."""
    if path.suffix.lower() != ".dae":
        return 1.0
    with path.open("rb") as file:
        header = re.sub(rb"<!--.*?-->", b"", file.read(_HEADER), flags=re.DOTALL)
    unit = re.search(rb"""<(?:\w+:)?unit\s[^>]*?meter\s*=\s*["']([^"']+)""", header)
    return float(unit[1].replace(b",", b".")) if unit else 1.0


def _mesh_hull(path: Path) -> np.ndarray:
    try:
        import coal
    except ImportError:
        raise _Unreadable("meshes need the extra `torquefit[collision]`") from None
    try:
        vertices = np.array(coal.MeshLoader().load(str(path)).vertices())
        return vertices[ConvexHull(vertices, qhull_options="QJ").vertices] * _metres(path)
    except (ValueError, RuntimeError) as error:
        reason = str(error).strip().splitlines()[-1]
        raise InputError(
            f"{path}: cannot be read as a mesh ({reason}). Export it again as STL, OBJ or DAE."
        ) from None
