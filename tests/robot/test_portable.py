"""Model files and written descriptions hold no absolute path and no login."""

import zipfile
from dataclasses import replace

import pytest

from torquefit.motion.collision.shapes import robot_shapes
from torquefit.robot.load import load_robot
from torquefit.robot.portable import portable_in, without_folders
from torquefit.storage.model_file import load, save
from torquefit.workflows.sources import load_source

TETRAHEDRON = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
URDF = """<robot name="arm" xmlns:xacro="http://www.ros.org/wiki/xacro"><link name="base"/>
<!-- Made from /home/ada/arm.xacro and C:\\Users\\ada\\arm.sldasm -->
<link name="rod"><collision><geometry><mesh filename="{mesh}"/></geometry></collision>
<visual><geometry><mesh filename="https://ada:secret@example.org/a.stl"/></geometry></visual>
<inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1"/></inertial></link>
<joint name="j" type="continuous"><parent link="base"/><child link="rod"/></joint>
<gazebo><topic>/arm/joint_states</topic><parameters>/home/ada/gains.yaml</parameters></gazebo>
<ros2_control><param name="password">secret</param></ros2_control></robot>"""
MJCF = """<mujoco><compiler meshdir="{folder}"/><include file="{part}"/>
<worldbody><body><joint name="j"/><geom type="mesh" mesh="rod"/></body></worldbody></mujoco>"""


@pytest.fixture
def home(tmp_path):
    for name in ("arm/meshes", "far away", "parts/meshes"):
        (tmp_path / "ada" / name).mkdir(parents=True)
        (tmp_path / "ada" / name / "rod.obj").write_text(TETRAHEDRON)
    (tmp_path / "ada/parts/package.xml").write_text("<package><name>parts</name></package>")
    (tmp_path / "ada/out").mkdir()
    return tmp_path / "ada"


def saved_text(stored, path):
    save(stored, path)
    return zipfile.ZipFile(path).read("model.json").decode()


@pytest.mark.parametrize(
    ("ending", "mesh", "written"),
    [
        ("xacro", "file://$(find parts)/meshes/rod.obj", "package://parts/meshes/rod.obj"),
        ("xacro", "$(find arm)/meshes/rod.obj", "package://arm/meshes/rod.obj"),
        ("urdf", "file://HOME/parts/meshes/rod.obj", "package://parts/meshes/rod.obj"),
        ("urdf", "HOME/arm/meshes/rod.obj", "meshes/rod.obj"),
        ("urdf", "HOME/far away/rod.obj", "assets/"),
    ],
)
def test_a_mesh_is_still_found_without_its_absolute_path(home, monkeypatch, ending, mesh, written):
    monkeypatch.setenv("ROS_PACKAGE_PATH", str(home))
    path = home / f"arm/arm.{ending}"
    path.write_text(URDF.format(mesh=mesh.replace("HOME", str(home))))
    stored = load_source(path, None)
    text = portable_in(home / "out", stored.robot, home / "out").urdf
    assert f'filename="{written}' in text
    for each in (text, saved_text(stored, home / "out/model.tqf")):
        assert not any(word in each for word in (str(home), "/ada", "\\ada", "secret"))
        assert "/arm/joint_states" in each
    shared = load(home / "out/model.tqf")
    assert len(robot_shapes(shared.robot, shared.setup.collision)[0]) == 1


@pytest.mark.parametrize(
    ("folder", "file"),
    [("HOME/arm/meshes", ""), ("HOME/far away", ""), ("meshes", "HOME/far away/")],
)
def test_an_mjcf_still_loads(home, folder, file):
    mujoco = pytest.importorskip("mujoco")
    folder, file = (each.replace("HOME", str(home)) for each in (folder, file))
    (home / "arm/part.xml").write_text(
        f'<mujoco><asset><mesh file="{file}rod.obj"/></asset></mujoco>'
    )
    (home / "arm/arm.xml").write_text(MJCF.format(folder=folder, part=home / "arm/part.xml"))
    document = portable_in(home / "out", load_robot(home / "arm/arm.xml")[0], home / "out").document
    for name, text in {"robot.xml": document.text, **document.includes}.items():
        assert str(home) not in text
        (home / "out" / name).write_text(text)
    assert mujoco.MjModel.from_xml_path(str(home / "out/robot.xml")).nmesh == 1


def test_a_private_file_that_is_named_as_a_mesh_is_not_copied(home):
    (home / "key").write_text("secret")
    (home / "arm/arm.urdf").write_text(URDF.format(mesh=home / "key"))
    portable_in(home / "out", load_robot(home / "arm/arm.urdf")[0], home / "out")
    assert not any((home / "out").iterdir())


def test_a_model_remembers_its_setup_and_facts_without_logins_and_folders(home):
    live = {"username": "ada", "certificate": "ada.der", "private_key": "/keys/ada.pem", "tie": 7}
    log = {"torque_file": str(home / "tau.csv"), "topics": ["/arm/joint_states"]}
    setup = {"live": live, "log": log, "collision": {"packages": {"a": str(home), "b": "../b"}}}
    about = {"logs": [str(home / "far away/rod.obj")], "notes": [f"See {home}/log.csv, in rad/s."]}
    text = saved_text(replace(load_source("kr300", setup), about=about), home / "model.tqf")
    assert not any(word in text for word in ('"ada', "/ada"))
    shared = load(home / "model.tqf")
    assert shared.about == {"logs": ["rod.obj"], "notes": ["See log.csv, in rad/s."]}
    assert (shared.setup.live.tie, shared.setup.collision.packages) == (7, {"b": "../b"})
    assert (shared.setup.log.torque_file, *shared.setup.log.topics) == ("tau.csv", *log["topics"])


@pytest.mark.parametrize("text", ["/joint_states/position", "Nm/(rad/s)", "http://a.org/home/b"])
def test_what_only_looks_like_a_path_stays(text):
    assert without_folders(text) == text


def test_no_name_with_a_space_and_no_token_is_left(tmp_path):
    text = URDF.format(mesh="a.stl").replace("Users\\ada", "Users\\ada lovelace\\ada (old)")
    (tmp_path / "arm.urdf").write_text(text.replace('"password"', '"api_token"'))
    written = portable_in(tmp_path, load_robot(tmp_path / "arm.urdf")[0], None).urdf
    assert "<!-- Made from arm.xacro and arm.sldasm -->" in written
    assert "secret" not in written
