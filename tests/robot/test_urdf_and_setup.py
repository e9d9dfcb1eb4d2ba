import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.robots import TWO_LINK
from torquefit.errors import InputError
from torquefit.exports.description import write_description
from torquefit.robot.limits import joint_limits
from torquefit.robot.load import load_robot
from torquefit.robot.setup.root import load_setup
from torquefit.robot.urdf import parse_urdf


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</robot>", "", "not valid XML.*line"),
        ('type="revolute"', 'type="screw"', "joint 'shoulder'.*unknown joint type"),
        ('<mass value="4"/>', '<mass value="4,5"/>', "link 'upper'.*decimal points"),
        ('<mass value="4"/>', '<mass value="nan"/>', "link 'upper'.*finite"),
        ('<mass value="4"/>', '<mass value="${m}"/>', r"\*\.xacro"),
        ('<axis xyz="0 1 0"/>', '<axis xyz="0 0 0"/>', "axis is zero"),
        ('<parent link="base"/>', '<parent link="bse"/>', "Did you mean 'base'"),
        ('<parent link="base"/>', '<parent link="lower"/>', "loop"),
        ('<child link="tool"/>', '<child link="upper"/>', "child of both"),
        ('name="elbow"', 'name="shoulder"', "two joints"),
        ('<origin xyz="0.5 0 0"/>', '<mimic joint="elbow"/>', "mimics form a loop"),
        ("<robot ", '<!DOCTYPE r [<!ENTITY a "b">]><robot ', "entities"),
    ],
)
def test_a_broken_urdf_names_the_place(old, new, message):
    with pytest.raises(InputError, match=f"arm.urdf.*{message}"):
        parse_urdf(TWO_LINK.replace(old, new), "arm.urdf")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_load_however_they_were_saved(tmp_path, encoding):
    urdf = '\n<?xml version="1.0" encoding="utf-8"?><!-- 30° -->' + TWO_LINK
    (tmp_path / "a.urdf").write_text(urdf, encoding, newline="\r\n")
    (tmp_path / "a.toml").write_text("# 30°\n[joints.elbow]\ngear = 80\n", encoding, newline="\r\n")
    robot, setup = load_robot(tmp_path / "a.urdf", tmp_path / "a.toml")
    assert setup.gears(robot.movable).tolist() == [1, 80]


@pytest.mark.parametrize(
    ("declared", "codec", "name"),
    [
        ("Shift_JIS", "cp932", "上腕①"),
        ("windows-1251", "cp1251", "плечо"),
        ("ISO-8859-2", "iso8859-2", "łokieć"),
        ("GB2312", "gbk", "关节1"),
        ("EUC-KR", "euc-kr", "어깨"),
        ("UTF-16", "utf-16", "ώμος"),
        ("windows-1251", "utf-8", "плечо"),
        ("utf-8", "cp1252", "muñeca"),
    ],
)
def test_names_and_comments_come_back_in_the_files_encoding(tmp_path, declared, codec, name):
    urdf = f'<?xml version="1.0" encoding="{declared}"?>\n<!-- {name} -->' + TWO_LINK
    (tmp_path / "a.urdf").write_text(urdf.replace("elbow", name), codec, newline="\r\n")
    robot, _ = load_robot(tmp_path / "a.urdf")
    assert robot.movable == ("shoulder", name)
    write_description(robot, tmp_path / "b.urdf")
    assert (tmp_path / "b.urdf").read_bytes() == (tmp_path / "a.urdf").read_bytes()


def test_limits_of_zero_are_unknown_and_the_setup_replaces_them():
    text = TWO_LINK.replace(
        'lower="-2.5" upper="2.5" velocity="3"', 'lower="0" upper="0" velocity="0"'
    )
    setup = load_setup({"joints": {"elbow": {"velocity": 2}}})
    limits = joint_limits(parse_urdf(text, "a"), setup, ["shoulder", "elbow"])
    assert limits.velocity.tolist() == [np.inf, 2]
    assert limits.lower.tolist() == [-np.inf] * 2
    assert limits.torque.tolist() == [150, 80]


def test_a_setup_is_laid_over_the_built_in_one():
    _, setup = load_robot("kr300", {"joints": {"a1": {"rotor_inertia": 0.02}}})
    assert setup.joint("a1").rotor_inertia == 0.02
    assert_allclose(setup.joint("a1").gear, 1798 / 7)


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ({"joints": {"a1": {"gaer": 3}}}, "joints.a1.*Did you mean 'gear'"),
        ({"joints": {"a11": {"gear": 3}}}, "Did you mean 'a1'"),
        ({"joints": {"a1": {"gear": 0}}}, "joints.a1.gear.*zero"),
        ({"payload": {"mass": -1}}, "payload.mass"),
        ({"coupling": {"joints": ["a5", "a6"], "matrix": [[1, 1], [1, 1]]}}, "singular"),
    ],
)
def test_a_wrong_setup_names_the_key(setup, message):
    with pytest.raises(InputError, match=message):
        load_robot("kr300", setup)
