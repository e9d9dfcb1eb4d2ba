"""xacro with arguments and packages, and no ROS."""

import pytest
import xacro

from torquefit.errors import InputError
from torquefit.robot import xacro as expansion
from torquefit.robot.expressions import evaluate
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


def name_from(folder, text, arguments=None):
    """The name of a link that is called `text`, in a package with YAML files in and around it."""
    links = f"""<xacro:arg name="n" default="3"/><link name="a"/><link name="{text}"/>
    <joint name="j" type="continuous"><parent link="a"/><child link="{text}"/></joint>"""
    path = workspace(folder, links)
    for place in (folder, path.parent / "config", path.parent / ".hidden"):
        place.mkdir(exist_ok=True)
        (place / "a.yaml").write_text("joint: {top: !degrees 180, axes: [{x: 2}]}")
    (path.parent / "link.yaml").symlink_to(folder / "a.yaml")
    (path.parent / "notes.txt").write_text("private")
    (path.parent / "bad.yaml").write_text("a: !degrees xacro.tokenize.__globals__")
    return [*load_robot(path, {"xacro": {"arguments": arguments or {}}})[0].links][1]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("${xacro.load_yaml('$(find arm_description)/config/a.yaml')['joint']['top'] / pi}", "1.0"),
        ("${load_yaml('config/a.yaml').joint.axes[0].x}", "2"),
        ("${'top' in xacro.load_yaml('package://arm_description/config/a.yaml').joint}", "True"),
        ("${python.isinstance(1, int) and math.degrees(radians(-180))}", "-180.0"),
        ("${xacro.tokenize('a, b')[1]}${['l', 'r'][$(arg n) - 2]}", "br"),
        ("$(eval n * n if true else pi)", "9"),
        ("$(optenv TORQUEFIT_UNSET plain)", "plain"),
    ],
)
def test_what_makers_files_use_expands(tmp_path, text, name):
    assert name_from(tmp_path, text) == name


@pytest.mark.parametrize(
    "text",
    [
        "0 < 1 <= 1 != 2 and not 3 in (1, 2) or 5",
        "-7 // 2 % 3 + 2 ** -1 * (1 << 3 | 1)",
        "'0 1  2'.split(' ')[::-1][1:]",
        "[a * b for a, (b, _) in [(1, 'xy'), (2, 'zw')] for c in 'ab' if c > 'a']",
        "{k: v for k, v in dict(a=1, **{'b': 2}).items()}",
        "list(map(lambda x: max(*[x, 2]), {3})) + list(map(str.upper, 'ab'))",
        "'{}_{n:.1f}'.format(1, n=2) + '%d' % 3 + f'{1 / 3:.{2}f}{2!r}'",
    ],
)
def test_an_expression_has_the_value_that_python_gives(text):
    symbols = {each.__name__: each for each in (dict, list, map, max, str)}
    assert evaluate(text, symbols) == eval(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "${(lambda: xacro.tokenize.__globals__)()}",
            "arm.urdf.xacro: the expression .*__globals__",
        ),
        ("${[x.__class__ for x in [1]]}", "__class__"),
        ("${(x for x in [1]).gi_frame}", "gi_frame"),
        ("${xacro.root}", "root"),
        ("${python.vars(xacro)}", "vars"),
        ("${python.type(xacro.tokenize)}", "no data"),
        ("${('%c0.real%c' % (123, 125)).format(1)}", "format field"),
        ("${list(map(str.format, ['a']))}", "'format'"),
        ("${[0 for xacro.x in [1]]}", "assigns"),
        ("${9 ** 9 ** 9}", "too large"),
        ("$(eval [x.real for x in [1]])", "attribute 'real'"),
        ("$(env TORQUEFIT_PASSWORD)", "cannot read"),
        ("$(optenv TORQUEFIT_PASSWORD none)", "cannot read"),
        ("${xacro.load_yaml('link.yaml')}", "no part of its packages"),
        ("${xacro.load_yaml('bad.yaml')}", "__globals__"),
        ("${xacro.load_yaml('notes.txt')}", "no YAML file"),
        ("${xacro.load_yaml('../../a.yaml')}", "no part of its packages"),
        ("${xacro.load_yaml('.hidden/a.yaml')}", "no part of its packages"),
        ("$(find ..)", "names no package"),
    ],
)
def test_no_expression_reaches_beyond_its_data(tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORQUEFIT_PASSWORD", "private")
    with pytest.raises(InputError, match=message) as refusal:
        name_from(tmp_path, text)
    assert "private" not in str(refusal.value)


def test_the_setup_gives_variables_and_files_outside_the_packages(tmp_path):
    given = {"SIDE": "left", "file": str(tmp_path / "a.yaml")}
    text = "$(env SIDE)${xacro.load_yaml('$(arg file)').joint.axes[0].x}"
    assert name_from(tmp_path, text, given) == "left2"


def test_other_xml_than_descriptions_is_not_included_from_outside(tmp_path):
    (tmp_path / "settings.xml").write_text("<settings><token>private</token></settings>")
    with pytest.raises(InputError, match="no part of its packages"):
        load_robot(workspace(tmp_path, '<xacro:include filename="../../settings.xml"/>'))
