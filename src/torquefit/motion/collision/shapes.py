"""The solids of a robot: the description's collision shapes and the setup file's capsules."""

import itertools
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial import ConvexHull

from torquefit.errors import InputError, unknown
from torquefit.robot.description import Robot
from torquefit.robot.setup.collision import CollisionSetup
from torquefit.robot.urdf import numbers, origin_of, parse_xml

_SIDES = 24
_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))


@dataclass(frozen=True)
class Shape:
    """All that lies within `radius` of the convex hull of `points`, (k, 3), in m.

    One point makes a sphere and two make a capsule. Cylinders and meshes become hulls that
    enclose them, so a distance is never overstated.
    """

    link: str
    points: np.ndarray
    radius: float = 0.0

    def moved(self, pose: np.ndarray) -> "Shape":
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


def robot_shapes(robot: Robot, settings: CollisionSetup) -> tuple[list[Shape], dict[str, str]]:
    """The shapes in their links' frames, and for each link that lost one, the reason."""
    shapes, lost = [], {}
    for link in parse_xml(robot.urdf, robot.source).findall("link"):
        name = link.attrib["name"]
        place = f"{robot.source}, <collision> of link {name!r}"
        for collision in link.findall("collision"):
            try:
                points, radius = _solid(collision.find("geometry/*"), place, robot, settings)
            except _Unreadable as reason:
                lost[name] = str(reason)
            else:
                shapes.append(Shape(name, points, radius).moved(origin_of(collision, place)))
    for capsule in settings.capsules:
        if capsule.link not in robot.links:
            raise unknown("link", capsule.link, robot.links, "setup, at collision.capsules")
        ends = np.unique([capsule.start, capsule.end], axis=0)
        shapes.append(Shape(capsule.link, ends, capsule.radius))
        lost.pop(capsule.link, None)
    return shapes, lost


def _solid(
    geometry: Element | None, place: str, robot: Robot, settings: CollisionSetup
) -> tuple[np.ndarray, float]:
    if geometry is None:
        raise _Unreadable("a <collision> has no geometry")
    radius, length = (abs(numbers(geometry, key, place, 0)[0]) for key in ("radius", "length"))
    ends = np.unique([[0, 0, -length / 2], [0, 0, length / 2]], axis=0)
    match geometry.tag:
        case "sphere" | "capsule":
            return ends, radius
        case "box":
            return _CORNERS * numbers(geometry, "size", place, 0, 0, 0), 0.0
        case "cylinder":
            angle = 2 * np.pi / _SIDES * np.arange(_SIDES)
            ring = np.stack([np.cos(angle), np.sin(angle), 0 * angle], axis=1)
            return (ring * radius / np.cos(np.pi / _SIDES) + ends[:, None]).reshape(-1, 3), 0.0
        case "mesh":
            path = _mesh_file(geometry.get("filename", ""), Path(robot.source), settings)
            return _mesh_hull(path) * numbers(geometry, "scale", place, 1, 1, 1), 0.0
    raise _Unreadable(f"<{geometry.tag}> is no known shape")


def _mesh_file(name: str, description: Path, settings: CollisionSetup) -> Path:
    folder = description.absolute().parent
    candidates = [folder / name.removeprefix("file://")]
    if name.startswith("package://"):
        package, _, inside = name.removeprefix("package://").partition("/")
        above = [folder, *folder.parents]
        prefixes = os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)
        roots = [*above, *(Path(prefix, "share") for prefix in prefixes if prefix)]
        roots += map(Path, filter(None, os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep)))
        candidates = [root / package / inside for root in roots] + [p / inside for p in above[:3]]
        if package in settings.packages:
            candidates = [folder / Path(settings.packages[package]).expanduser() / inside]
    for candidate in candidates:
        if os.path.isfile(candidate):
            return candidate
    raise _Unreadable("the mesh file was not found; name its folder in collision.packages")


def _mesh_hull(path: Path) -> np.ndarray:
    try:
        import coal
    except ImportError:
        raise _Unreadable("meshes need the extra `torquefit[collision]`") from None
    try:
        vertices = np.array(coal.MeshLoader().load(str(path)).vertices())
        return vertices[ConvexHull(vertices, qhull_options="QJ").vertices]
    except (ValueError, RuntimeError) as error:
        reason = str(error).strip().splitlines()[-1]
        raise InputError(
            f"{path}: cannot be read as a mesh ({reason}). Export it again as STL, OBJ or DAE."
        ) from None
