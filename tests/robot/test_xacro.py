"""xacro with arguments and packages, and no ROS."""

import pytest
import xacro

from torquefit.errors import InputError
from torquefit.robot import xacro as expansion
from torquefit.robot.load import load_robot

OPEN = '<robot name="arm" xmlns:xacro="http://www.ros.org/wiki/xacro">'
MACROS = f"""{OPEN}<xacro:macro name="segment" params="name parent length">
  <link name="${{name}}"><visual><geometry>
<mesh filename="package://absent/a.stl"/>
</geometry></visual></link>
  <joint name="${{name}}_joint" type="continuous">
    <parent link="${{parent}}"/>
    <child link="${{name}}"/><origin xyz="${{2 * length}} 0 0"/></joint>
</xacro:macro></robot>"""
ARM = """<xacro:arg name="wrist" default="false"/><link name="base"/>
<xacro:include filename="missing.xacro" optional="true"/>
<xacro:segment name="upper" parent="base" length="$(arg length)"/>
<xacro:if value="$(arg wrist)">
  <xacro:segment name="hand" parent="upper" length="0.1"/></xacro:if>"""


def workspace(folder, body, prolog=""):
    parts, own = folder / "src/vendor/parts", folder / "src/arm-main"
    for each in (parts, own):
        each.mkdir(parents=True)
        (each / "macros.xacro").write_bytes(b"\xef\xbb\xbf" + MACROS.encode())
    (own / "package.xml").write_text("<package><name>arm_description</name></package>")
    (own / "arm.urdf.xacro").write_text(f"{prolog}{OPEN}{body}</robot>")
    return own / "arm.urdf.xacro"


@pytest.mark.parametrize(
    "place",
    ["", "$(find arm_description)/", "$(find parts)/", "package://parts/", "$(find other)/"],
)
def test_arguments_includes_and_packages(tmp_path, place):
    path = workspace(tmp_path, f'<xacro:include filename="{place}macros.xacro"/>{ARM}')
    parse = xacro.parse
    given = {"arguments": {"length": 0.25, "wrist": True}, "packages": {"other": "../vendor/parts"}}
    robot, _ = load_robot(path, {"xacro": given})
    assert robot.movable == ("upper_joint", "hand_joint")
    assert robot.joints["upper_joint"].origin[0, 3] == 0.5
    assert "package://absent/a.stl" in robot.urdf
    assert xacro.parse is parse


@pytest.mark.parametrize(
    ("body", "arguments", "message"),
    [
        (f'<xacro:include filename="macros.xacro"/>{ARM}', {}, r"\[xacro.arguments\], as length"),
        (
            f'<xacro:include filename="macros.xacro"/>{ARM}',
            {"length": 1, "wirst": 1},
            "mean 'wrist'",
        ),
        ('<xacro:include filename="$(find nowhere)/a.xacro"/>', {}, r"\[xacro.packages\]"),
        ('<xacro:include filename="gone.xacro"/>', {}, "cannot include .*gone.xacro"),
        ('<link name="${1/0}"/>', {}, "division by zero"),
        (
            '<xacro:macro name="m"><xacro:m/></xacro:macro><xacro:m/>',
            {},
            "nest without end|limit of",
        ),
    ],
    ids=["missing", "misspelt", "package", "include", "expression", "endless"],
)
def test_refusals(tmp_path, monkeypatch, body, arguments, message):
    monkeypatch.setattr(expansion, "MAX_MACRO_CALLS", 2000)
    with pytest.raises(InputError, match=message):
        load_robot(workspace(tmp_path, body), {"xacro": {"arguments": arguments}})


def test_entities_are_refused_in_included_files_too(tmp_path):
    path = workspace(tmp_path, '<xacro:include filename="inner.xacro"/>')
    inner = f'<!DOCTYPE robot [<!ENTITY a "b">]>{OPEN}<link name="&a;"/></robot>'
    path.with_name("inner.xacro").write_text(inner)
    with pytest.raises(InputError, match=r"inner\.xacro: declares XML entities"):
        load_robot(path)
