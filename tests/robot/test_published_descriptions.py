"""Whatever in a description would change a result is honoured or named."""

import re

import numpy as np
import pinocchio
import pytest

import torquefit
from tests.robots import TWO_LINK
from torquefit.errors import InputError
from torquefit.exports.description import write_description
from torquefit.motion.collision.shapes import robot_shapes
from torquefit.robot.left_out import admitted
from torquefit.robot.limits import joint_limits
from torquefit.robot.load import load_robot

XACRO = 'xmlns:xacro="http://www.ros.org/wiki/xacro"'
LIMIT = '<limit lower="-2.5" upper="2.5" velocity="3" effort="80"/>'


def changed(folder, *pairs, name="arm.urdf"):
    text = TWO_LINK
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    (folder / name).write_text(text)
    return folder / name


def test_quaternions_are_read_as_pinocchio_reads_them_and_written_back_as_such(tmp_path):
    turn = 'quat_xyzw="0.1 0.7 -0.1 0.7"'
    path = changed(
        tmp_path,
        *('"two_link"', '"two_link" version="1.1"'),
        *('xyz="0.5 0 0"', f'xyz="0.5 0 0" {turn}', 'xyz="0.2 0 0"', f'xyz="0.2 0 0" {turn}'),
    )
    robot = load_robot(path)[0]
    for _ in range(2):
        peer = pinocchio.buildModelFromUrdf(str(path))
        origin, inertia = robot.joints["elbow"].origin, robot.links["lower"].inertia
        np.testing.assert_allclose(peer.jointPlacements[2].homogeneous, origin, atol=1e-12)
        np.testing.assert_allclose(peer.inertias[2].toDynamicParameters(), inertia, atol=1e-12)
        robot = robot.edited(origins={"elbow": origin @ origin}, inertias={"lower": 2 * inertia})
        write_description(robot, path := tmp_path / "out.urdf")
    assert "rpy" not in path.read_text()


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ('<limit lower="-2" upper="2" effort="-1" velocity="-1"/>', {"torque": np.inf}),
        ('<limit lower="-1e16" upper="1e16" velocity="3.4e38"/>', {"upper": np.inf}),
        ('<limit upper="1" velocity="-1"/>', {"velocity": np.inf, "lower": 0}),
        (
            '<limit acceleration="0.5" deceleration="0.4" jerk="1"/>',
            {"acceleration": 0.4, "jerk": 1},
        ),
        (
            f'{LIMIT}<safety_controller soft_lower_limit="-9" soft_upper_limit=".5"/>',
            {"lower": -2.5},
        ),
        (f'{LIMIT}<safety_controller soft_upper_limit=".5" k_velocity="1"/>', {"upper": 0.5}),
        (f'{LIMIT}<safety_controller soft_lower_limit="0" soft_upper_limit="0"/>', {"upper": 2.5}),
    ],
)
def test_limits(new, expected, tmp_path):
    limits = joint_limits(*load_robot(changed(tmp_path, LIMIT, new)), ["elbow"])
    assert {key: getattr(limits, key)[0] for key in expected} == expected


def test_a_path_keeps_to_the_acceleration_and_jerk_of_the_description(tmp_path):
    path = changed(tmp_path, 'effort="80"', 'effort="80" acceleration="0.4" jerk="1"')
    moves = {"start": [0, 0], "move": [{"kind": "joint", "joints": [0, 1]}]}
    motion = torquefit.path(path, moves, rate=200).trajectory.motion
    assert 0.3 < abs(motion.qdd).max() <= 0.4 and abs(motion.qddd).max() <= 1


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"elbow" type="revolute"', '"elbow" type="floating"', "floating joint elbow is held"),
        (LIMIT, f'{LIMIT}<dynamics armature="0.1"/>', "rotor inertia of elbow"),
        (
            '<origin xyz="0.5 0 0"',
            '<orign xyz="0.5 0 0"',
            "unknown element <orign>, in joint 'elbow'",
        ),
        ('xyz="0.5 0 0"', 'xyz="0.5 0 0" quat="1 0 0 0"', "unknown attribute quat of <origin>"),
        ('xyz="0.5 0 0"', 'rpy="0 0 0" quat_xyzw="1 0 0 0"', "quat_xyzw beside rpy"),
        (
            "</robot>",
            '<gazebo reference="elbow"><springStiffness>2</springStiffness></gazebo></robot>',
            "spring on elbow",
        ),
        (
            "</robot>",
            '<transmission name="wrist"><joint name="shoulder"/><joint name="elbow"/>'
            "</transmission></robot>",
            "wrist of shoulder, elbow is not modelled. State [coupling]",
        ),
    ],
)
def test_what_is_left_out_is_refused_by_name(old, new, words, tmp_path):
    admitted(*load_robot(changed(tmp_path)), "torque")
    with pytest.raises(InputError, match=re.escape(words)):
        admitted(*load_robot(changed(tmp_path, old, new)), "torque")


def test_the_narrower_limits_of_ros2_control_are_kept(tmp_path):
    control = (
        '<ros2_control><joint name="elbow"><command_interface name="position">'
        '<param name="min">-1</param></command_interface><command_interface name="velocity">'
        '<param name="max">0.5</param></command_interface></joint></ros2_control></robot>'
    )
    limits = joint_limits(*load_robot(changed(tmp_path, "</robot>", control)), ["elbow"])
    assert (limits.lower[0], limits.velocity[0]) == (-1, 0.5)


def test_xacro_is_expanded_whatever_the_file_is_called(tmp_path):
    macro = '<xacro:macro name="weight" params="m"><mass value="${m}"/></xacro:macro>'
    pairs = (
        '"two_link"',
        f'"two_link" {XACRO}',
        '<link name="base"/>',
        macro + '<link name="base"/>',
    )
    unused = changed(tmp_path, *pairs[:2], '"tool"', '"$(find tool)"')
    assert load_robot(unused)[0].urdf == unused.read_text()
    called = changed(tmp_path, *pairs, '<mass value="4"/>', '<xacro:weight m="7"/>')
    assert load_robot(called)[0].links["upper"].inertia[0] == 7


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.sdf", '<sdf version="1.7"><model/></sdf>', "is an SDF.*URDF, xacro, MJCF.*rod -f"),
        (
            "a.sdf",
            '<sdf><model><link name="base"/><link name="a"><inertial><mass>2</mass></inertial>'
            '</link><link name="b"><inertial><mass>2</mass><inertia><ixx>1</ixx></inertia>'
            "</inertial></link></model></sdf>",
            "first complete 'base', 'a' in this form.*<inertial><mass>",
        ),
        ("a.usda", "#usda 1.0", "is a USD scene"),
        ("a.srdf", '<robot name="a"><group name="arm"/></robot>', "SRDF"),
        ("a.xml", "<mujocoinclude/>", "one part of an MJCF"),
        ("a.xml", "<html/>", "top element <html>.*Give a URDF"),
        ("a.urdf", "<robot><xacro:arm/></robot>", "Add xmlns:xacro"),
        ("a.xacro", f'<robot {XACRO}><xacro:macro name="arm"/></robot>', "macro 'arm' but never"),
        ("a.urdf", f'<robot {XACRO}><xacro:macro name="arm"/></robot>', "macro 'arm' but never"),
    ],
)
def test_other_files_are_named_with_a_remedy(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        load_robot(tmp_path / name)


@pytest.mark.parametrize(
    ("own", "other", "prefixes"),
    [
        ("install/cell/share/cell", "install/arm/share/arm", ["install/arm", "install/cell"]),
        ("install/cell/share/cell", "install/arm/share/arm", []),
        ("elsewhere/cell", "opt/share/arm", ["opt"]),
        ("src/cell", "src/arm/arm", []),
        ("src/arm/cell", "src/arm/arm", []),
        ("src/cell/cell", "src/vendor/robots/arm", []),
    ],
)
def test_a_package_is_found_in_a_workspace(own, other, prefixes, tmp_path, monkeypatch):
    monkeypatch.setenv("AMENT_PREFIX_PATH", ":".join(str(tmp_path / each) for each in prefixes))
    for folder in (tmp_path / own, tmp_path / other):
        (folder / "urdf").mkdir(parents=True)
        (folder / folder.name).mkdir()  # A Python package's module.
        (folder / "package.xml").write_text(f"<package><name>{folder.name}</name></package>")
    (tmp_path / other / "urdf/arm.xacro").write_text(TWO_LINK)
    include = '<robot name="r" {}><xacro:include filename="$(find {})/urdf/{}.xacro"/></robot>'
    (tmp_path / own / "urdf/inner.xacro").write_text(include.format(XACRO, "arm", "arm"))
    (tmp_path / own / "urdf/top.xacro").write_text(include.format(XACRO, "cell", "inner"))
    assert load_robot(tmp_path / own / "urdf/top.xacro")[0].movable == ("shoulder", "elbow")


COLLADA = """<?xml version="1.0"?>
<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
<asset><unit name="some" meter="{unit}"/><up_axis>{up}_UP</up_axis></asset>
<library_geometries><geometry id="g"><mesh><source id="p">
<float_array id="a" count="12">0 0 0 100 0 0 0 200 0 0 0 300</float_array><technique_common>
<accessor source="#a" count="4" stride="3"><param name="X" type="float"/>
<param name="Y" type="float"/><param name="Z" type="float"/></accessor></technique_common></source>
<vertices id="v"><input semantic="POSITION" source="#p"/></vertices>
<triangles count="4"><input semantic="VERTEX" source="#v" offset="0"/>
<p>0 2 1 0 1 3 0 3 2 1 2 3</p></triangles></mesh></geometry></library_geometries>
<library_visual_scenes><visual_scene id="s"><node><translate>10 0 0</translate>
<instance_geometry url="#g"/></node></visual_scene></library_visual_scenes>
<scene><instance_visual_scene url="#s"/></scene></COLLADA>"""


@pytest.mark.parametrize(("unit", "up"), [(0.001, "Z"), (0.0254, "Y"), (1, "Z")])
def test_a_collada_mesh_is_in_its_stated_unit(unit, up, tmp_path):
    (tmp_path / "tool.dae").write_text(COLLADA.format(unit=unit, up=up))
    mesh = '<collision><geometry><mesh filename="tool.dae"/></geometry></collision>'
    robot, setup = load_robot(changed(tmp_path, '"tool"/>\n  <j', f'"tool">{mesh}</link><j'))
    (hull,), _ = robot_shapes(robot, setup.collision)
    np.testing.assert_allclose(hull.points.max(axis=0), unit * np.array([110, 200, 300]), 1e-6)
