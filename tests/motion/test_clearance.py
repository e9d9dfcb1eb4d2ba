import importlib.util

import numpy as np
import pytest
from scipy.spatial import ConvexHull

from tests.robots import random_urdf
from torquefit.errors import InputError
from torquefit.mechanics.tree import build_tree
from torquefit.motion.collision.clearance import Clearance
from torquefit.motion.collision.gaps import PairGap, segment_distance
from torquefit.motion.collision.shapes import Hull
from torquefit.robot.load import load_robot

pytest.importorskip("coal")

GEOMETRIES = {
    "l0": '<box size="0.2 0.1 0.15"/>',
    "l1": '<sphere radius="0.06"/>',
    "l2": '<cylinder radius="0.05" length="0.2"/>',
    "l3": '<mesh filename="package://arm/meshes/part.stl" scale="0.001 0.001 0.002"/>',
}
POSES = np.random.default_rng(0).uniform(-2.5, 2.5, (60, 3))


def write_stl(path):
    points = np.random.default_rng(1).normal(size=(60, 3))
    points *= 50 / np.linalg.norm(points, axis=1, keepdims=True)
    lines = ["solid part"]
    for corners in points[ConvexHull(points).simplices]:
        vertices = [f"vertex {x} {y} {z}" for x, y, z in corners]
        lines += ["facet normal 0 0 1", "outer loop", *vertices, "endloop", "endfacet"]
    path.parent.mkdir(parents=True)
    path.write_text("\n".join([*lines, "endsolid part\n"]))


@pytest.fixture
def urdf(tmp_path):
    text = random_urdf(3, 3, ("revolute",), tree=False).replace('"l0"/>', '"l0"></link>', 1)
    for link, geometry in GEOMETRIES.items():
        origin = '<origin xyz="0.05 0.02 -0.03" rpy="0.3 -0.5 1"/>'
        shape = f"<collision>{origin}<geometry>{geometry}</geometry></collision>"
        text = text.replace(f'<link name="{link}">', f'<link name="{link}">{shape}')
    write_stl(tmp_path / "arm" / "meshes" / "part.stl")
    (tmp_path / "arm.urdf").write_text(text)
    return tmp_path / "arm.urdf"


def clearance_of(urdf, **collision):
    robot, setup = load_robot(urdf, {"collision": collision})
    return Clearance(robot, setup, build_tree(robot, setup), POSES, np.zeros(3))


def test_distances_agree_with_pinocchio_and_never_exceed_them(urdf):
    pin = pytest.importorskip("pinocchio")
    model = pin.buildModelFromUrdf(str(urdf))
    geometry = pin.buildGeomFromUrdf(
        model, str(urdf), pin.COLLISION, package_dirs=[str(urdf.parent)]
    )
    for pair in ((0, 2), (0, 3), (1, 3)):
        geometry.addCollisionPair(pin.CollisionPair(*pair))
    data, results, expected = model.createData(), geometry.createData(), []
    for q in POSES:
        pin.computeDistances(model, data, geometry, results, q)
        expected.append([result.min_distance for result in results.distanceResults])
    clearance, expected = clearance_of(urdf, floor=False, margin=0.0), np.array(expected)
    assert [str(gap) for gap in clearance.gaps] == ["l0 and l2", "l0 and l3", "l1 and l3"]
    apart, exact = expected > 0, clearance.room(POSES, np.inf)[0]
    np.testing.assert_allclose(exact[apart], expected[apart], atol=6e-4)
    assert (exact[apart] <= expected[apart] + 1e-5).all()
    assert (exact[~apart] <= 0).all()
    assert (clearance.room(POSES)[0] <= exact + 1e-5).all()


def test_the_gradient_matches_finite_differences(urdf):
    box = {"lower": (-1, -1, -1), "upper": (1, 1, 1)}
    capsules = [{"link": "l3", "radius": 0.03, "start": (0, 0, 0), "end": (0.1, 0.2, 0)}]
    clearance = clearance_of(urdf, floor=-0.5, box=box, capsules=capsules)
    room, pullback = clearance.room(POSES, np.inf)
    weights = np.random.default_rng(2).normal(size=room.shape) * (room > 0)
    direction, step = np.array([0.3, -0.7, 0.5]), 1e-4
    after, before = (clearance.room(POSES + s * direction, np.inf)[0] for s in (step, -step))
    expected = np.sum(weights * (after - before), axis=1) / (2 * step)
    assert np.quantile(np.abs(pullback(weights) @ direction - expected), 0.9) < 5e-3


def test_what_cannot_be_checked_is_listed(urdf, monkeypatch):
    clearance = clearance_of(urdf, packages={"arm": "elsewhere"}, ignore=[("l2", "l0")])
    text = " ".join(clearance.unchecked)
    assert "The shape of l3: the mesh file was not found" in text
    assert "l0 and l2: listed in collision.ignore" in text
    assert "set a box" in text

    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == "coal" else find(n))
    clearance = clearance_of(urdf, floor=-2.0)
    assert "Self-collision: install the extra" in " ".join(clearance.unchecked)
    assert clearance.gaps
    assert not any(isinstance(gap, PairGap) for gap in clearance.gaps)


def test_bad_shapes_name_their_place(urdf):
    with pytest.raises(InputError, match=r"collision\.capsules: unknown link 'l9'"):
        clearance_of(urdf, capsules=[{"link": "l9", "radius": 0.1}])
    (urdf.parent / "arm" / "meshes" / "part.stl").write_text("no mesh")
    with pytest.raises(InputError, match=r"part\.stl: cannot be read as a mesh"):
        clearance_of(urdf)


def test_segment_distance_equals_a_search_even_for_points_and_parallels():
    a, b, c, d = np.random.default_rng(0).normal(size=(4, 40, 3))
    b[:10], d[5:15] = a[:10], c[5:15]
    d[15:25] = c[15:25] + 0.7 * (b - a)[15:25]
    s = np.linspace(0, 1, 201)[:, None, None]
    searched = np.linalg.norm((a + s * (b - a))[:, None] - (c + s * (d - c)), axis=-1).min((0, 1))
    np.testing.assert_allclose(segment_distance(a, b, c, d), searched, atol=2e-3)


@pytest.mark.parametrize("count", [1, 2, 8, 50])
def test_the_bounding_capsule_holds_every_point(count):
    points = np.random.default_rng(count).normal(size=(count, 3)) * [3, 1, 0.5]
    ends, radius = Hull("link", points).bound
    start, end = np.repeat(ends[:, None], count, axis=1)
    assert segment_distance(start, end, points, points).max() <= radius + 1e-9
