"""The distance of one shape from a plane, or from another shape, over many poses."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from torquefit.motion.collision.shapes import Hull


class BodyPoses(NamedTuple):
    """Of every body, then of the base: (rows, B + 1, 3, 3) and (rows, B + 1, 3)."""

    rotation: np.ndarray
    origin: np.ndarray


class Distance(NamedTuple):
    """`value`, (rows,) in m, is negative in an overlap. It is exact at the rows `near`, and
    elsewhere a lower bound. There, moving the first shape's `point` along `normal`, both
    (near, 3) in the root link's frame, widens the gap fastest.
    """

    value: np.ndarray
    near: np.ndarray
    point: np.ndarray
    normal: np.ndarray


@dataclass(frozen=True)
class Solid:
    """A shape in the frame of the body that carries it."""

    body: int
    shape: Hull

    def capsule(self, poses: BodyPoses) -> tuple[np.ndarray, np.ndarray, float]:
        """The ends, each (rows, 3), and the radius of a capsule around it."""
        ends, radius = self.shape.bound
        rotation, origin = poses.rotation[:, self.body], poses.origin[:, self.body]
        return rotation @ ends[0] + origin, rotation @ ends[1] + origin, radius

    @cached_property
    def _geometry(self) -> tuple[Any, np.ndarray, np.ndarray]:
        """As the collision library has it, with its rotation and translation in the body."""
        import coal

        points, radius = self.shape.points, self.shape.radius
        centre = points.mean(axis=0)
        if len(points) == 1:
            return coal.Sphere(radius), np.eye(3), centre
        if len(points) == 2:
            axis = points[1] - points[0]
            turn = Rotation.align_vectors(axis, [0, 0, 1])[0].as_matrix()
            return coal.Capsule(radius, float(np.linalg.norm(axis))), turn, centre
        hull = ConvexHull(points, qhull_options="QJ")
        vertices, triangles = coal.StdVec_Vec3s(), coal.StdVec_Triangle()
        vertices.extend(list(points[hull.vertices] - centre))
        corners = np.searchsorted(hull.vertices, hull.simplices)
        triangles.extend([coal.Triangle(*triangle) for triangle in corners.tolist()])
        return coal.Convex(vertices, triangles), np.eye(3), centre

    def placed(self, poses: BodyPoses, rows: np.ndarray) -> tuple[Any, list[Any]]:
        """The library's geometry, and its pose at each of `rows`."""
        import coal

        geometry, turn, shift = self._geometry
        rotation, origin = poses.rotation[rows, self.body], poses.origin[rows, self.body]
        return geometry, list(map(coal.Transform3s, rotation @ turn, rotation @ shift + origin))


@dataclass(frozen=True)
class PlaneGap:
    """From `first` to the plane normal · x = offset, which the normal points away from."""

    first: Solid
    name: str
    normal: np.ndarray
    offset: float

    def __str__(self) -> str:
        return f"{self.first.shape.link} and {self.name}"

    def distance(self, poses: BodyPoses, reach: float) -> Distance:
        """Exact wherever it is below `reach`."""
        shape, body = self.first.shape, self.first.body
        start, end, radius = self.first.capsule(poses)
        value = np.minimum(start @ self.normal, end @ self.normal) - radius - self.offset
        near = np.flatnonzero(value < reach)
        rotation = poses.rotation[near, body]
        lowest = shape.points[np.argmin(self.normal @ rotation @ shape.points.T, axis=1)]
        point = np.einsum("kij,kj->ki", rotation, lowest) + poses.origin[near, body]
        value[near] = point @ self.normal - shape.radius - self.offset
        return Distance(value, near, point, np.broadcast_to(self.normal, point.shape))


@dataclass(frozen=True)
class PairGap:
    """Between two shapes. Enclosing capsules spare the library most of the poses."""

    first: Solid
    second: Solid

    def __str__(self) -> str:
        return f"{self.first.shape.link} and {self.second.shape.link}"

    def distance(self, poses: BodyPoses, reach: float) -> Distance:
        """Exact wherever it is below `reach`."""
        import coal

        (a, b, radius), (c, d, other) = self.first.capsule(poses), self.second.capsule(poses)
        value = segment_distance(a, b, c, d) - radius - other
        near = np.flatnonzero(value < reach)
        point, normal = np.empty((2, len(near), 3))
        (one, here), (two, there) = self.first.placed(poses, near), self.second.placed(poses, near)
        measure = coal.ComputeDistance(one, two)
        request, result = coal.DistanceRequest(), coal.DistanceResult()
        for index, row in enumerate(near):
            result.clear()
            value[row] = measure(here[index], there[index], request, result)
            point[index], normal[index] = result.getNearestPoint1(), result.normal
        return Distance(value, near, np.nan_to_num(point), -np.nan_to_num(normal))


def segment_distance(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> np.ndarray:
    """The least |a + s (b − a) − c − t (d − c)| over s and t in [0, 1], for (rows, 3) arrays."""
    u, v, w = b - a, d - c, a - c
    pairs = ((u, u), (u, v), (v, v), (u, w), (v, w))
    uu, uv, vv, uw, vw = (np.einsum("ki,ki->k", x, y) for x, y in pairs)

    def fraction(above: np.ndarray, below: np.ndarray) -> np.ndarray:
        return np.clip(above / np.maximum(below, 1e-18), 0, 1)

    s = fraction(uv * vw - vv * uw, uu * vv - uv**2)
    t = fraction(uv * s + vw, vv)
    s = fraction(uv * t - uw, uu)
    return np.linalg.norm(w + s[:, None] * u - t[:, None] * v, axis=1)
