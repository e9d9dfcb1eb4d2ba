"""DH tables against the products of their own matrices."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torquefit.errors import InputError
from torquefit.mechanics.joints import joint_motion
from torquefit.robot.inertia import to_central
from torquefit.robot.load import load_robot


def standard(a, alpha, d, theta):
    (c, s), (ca, sa) = ((np.cos(x), np.sin(x)) for x in (theta, alpha))
    return np.array(
        [[c, -s * ca, s * sa, a * c], [s, c * ca, -c * sa, a * s], [0, sa, ca, d], [0, 0, 0, 1]]
    )


def modified(a, alpha, d, theta):
    (c, s), (ca, sa) = ((np.cos(x), np.sin(x)) for x in (theta, alpha))
    return np.array(
        [[c, -s, 0, a], [s * ca, c * ca, -sa, -d * sa], [s * sa, c * sa, ca, d * ca], [0, 0, 0, 1]]
    )


def pose(robot, link, q):
    result = np.eye(4)
    for joint in robot.chain(link):
        moved = np.eye(4)
        if joint.kind != "fixed":
            position = q[robot.movable.index(joint.name)]
            moved[:3, :3], moved[:3, 3] = joint_motion(
                joint.axis, joint.kind == "prismatic", position
            )
        result = result @ joint.origin @ moved
    return result


def load(folder, text, name="arm.csv"):
    (folder / name).write_text(text, encoding="utf-8")
    return load_robot(folder / name)[0]


@settings(max_examples=12)
@given(seed=st.integers(0, 999), matrix=st.sampled_from([standard, modified]))
def test_every_frame_follows_its_convention(tmp_path, seed, matrix):
    rng = np.random.default_rng(seed)
    rows, sliding, q = rng.uniform(-2, 2, (5, 4)), rng.random(5) < 0.3, rng.uniform(-1, 1, 5)
    lines = [f"convention = {matrix.__name__}", "type,a,alpha,d,theta"]
    lines += [
        ",".join(["RP"[int(s)], *map(repr, row)])
        for s, row in zip(sliding, rows.tolist(), strict=True)
    ]
    robot, expected = load(tmp_path, "\n".join(lines)), np.eye(4)
    for index, row in enumerate(rows):
        expected = expected @ matrix(*(row + q[index] * np.eye(4)[2 if sliding[index] else 3]))
        np.testing.assert_allclose(pose(robot, f"link{index + 1}", q), expected, atol=1e-12)
    assert robot.tip(robot.movable) == "tool"


def test_units_inertias_and_limits_in_toml_and_csv(tmp_path):
    toml = """convention = "standard"
        [[joints]]
        name = "a<1>"
        a = 0.25
        alpha = "-pi/2"
        upper = "pi"
        mass = 2.5
        centre = [-0.1, 0, 0]
        inertia = [1, 0.1, 0, 2, 0, 2.5]"""
    table = """\ufeff# Convention: standard
        Joint;A [mm];Alpha [°];d [mm];upper [°];mass (kg);cx [mm];ixx [kgm^2];ixy;iyy;izz;notes
        a<1>;250;−90;0;180;2,5;-100;1;0,1;2;2,5;big"""
    for robot in (load(tmp_path, toml, "arm.toml"), load(tmp_path, table)):
        np.testing.assert_allclose(
            pose(robot, "tool", [0]), standard(0.25, -np.pi / 2, 0, 0), atol=1e-15
        )
        assert robot.joints["a<1>"].upper == pytest.approx(np.pi)
        mass, centre, tensor = to_central(robot.links["link1"].inertia)
        np.testing.assert_allclose(
            [mass, *centre, *tensor[0]], [2.5, -0.1, 0, 0, 1, 0.1, 0], atol=1e-12
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,alpha,d\n1,0,0", "which DH convention"),
        ("convention=modified\na,alpha,d\n1,90,0", 'angles = "deg"'),
        ("convention=modified\na,alpha,d\n1,x,0", "line 3, at alpha"),
        ("convention=modified\na,alpha,d\n,0,1", "line 3: a is empty"),
        ("convention=modified\na,alpha,d,thetta\n1,0,0,1", "Did you mean 'theta'"),
        ("convention=modified\na [mm];alpha;d\n1.500;0;0", "may group thousands"),
        ("convention=modified\na,alpha,d,upper [deg]\n1,0,0,90", "upper in deg.*rad or m"),
        ("convention=modified\na,alpha,d,mass [g]\n1,0,0,90", "mass in g"),
        ("convention=modified\na,alpha,d,cx [mm]\n1,0,0,90", "cx in mm"),
        ("convention=modified\na,alpha,d,ixx [kg mm2]\n1,0,0,90", "ixx in kg mm2"),
        ("convention=modified\na,alpha,d\n", "no rows below"),
        ("time,q_a1\n0,1", "robot comes first"),
    ],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)
