"""Tell what a description holds, and name the formats that are recognised but not read."""

from pathlib import Path
from xml.etree.ElementTree import Element

from torquefit.errors import InputError

READABLE = "a URDF, xacro, MJCF or DH file"
_ORIGINAL = "Give the URDF, xacro or MJCF that it was made from"
_SDF = (
    f"is an SDF, Gazebo's format, but ROBOT must be {READABLE}. Give the one that it was made "
    "from. If there is none, convert it: `pip install rod`, then `rod -f FILE.sdf -o robot.urdf`"
)
_INERTIAL = (
    "<inertial><mass>1</mass><inertia><ixx>0.01</ixx><iyy>0.01</iyy><izz>0.01</izz></inertia>"
    "</inertial>"
)
_NAMED_LINKS = 8
_CAD = "holds only shapes, and no joints. Export a URDF or an MJCF from the CAD assembly"
_BY_ENDING = {
    **dict.fromkeys(
        (".usd", ".usda", ".usdc", ".usdz"), f"is a USD scene, which is not read. {_ORIGINAL}"
    ),
    **dict.fromkeys((".stl", ".obj", ".step", ".stp", ".glb", ".sldasm"), _CAD),
    ".mjb": "is MuJoCo's compiled model. Give the MJCF that it was compiled from",
    ".proto": "is a Webots model. Export it in Webots, with Export URDF in the robot's menu",
}
_BY_TOP_ELEMENT = {
    "COLLADA": f"is a Collada file, which is read only as a mesh. {_ORIGINAL}",
    "mujocoinclude": "is one part of an MJCF. Give the file that includes it",
    "launch": "is a launch file. Give the URDF or xacro file that it names",
    "package": "is a ROS package's manifest. Give the URDF or xacro file in the package",
}
_DEFINITIONS = ("macro", "property", "arg")


def refuse_by_ending(path: Path) -> None:
    """Refuse a format that is no XML, and that its ending gives away."""
    if reason := _BY_ENDING.get(path.suffix.lower()):
        raise InputError(f"{path}: {reason}.")


def refuse_by_content(root: Element, source: str) -> None:
    """Refuse XML that is neither a URDF nor an MJCF."""
    tag = root.tag.rpartition("}")[2]
    if tag == "robot" and root.find("link") is None and root.find("group") is not None:
        raise InputError(f"{source}: is MoveIt's SRDF. Give the URDF that it belongs to.")
    if tag in ("sdf", "gazebo"):
        raise InputError(f"{source}: {_SDF}.{_before_converting(root)}")
    if root.tag != "robot":
        other = f"has the top element <{tag}>, and not <robot> or <mujoco>. Give {READABLE}"
        raise InputError(f"{source}: {_BY_TOP_ELEMENT.get(tag, other)}.")


def _before_converting(sdf: Element) -> str:
    """SDF has defaults for a link's mass and inertia, but the converter fails without them."""
    lacking = [
        repr(link.get("name", ""))
        for link in sdf.iterfind(".//model/link")
        if link.find("inertial/mass") is None or link.find("inertial/inertia/*") is None
    ]
    if not lacking:
        return ""
    more = f" and {len(lacking) - _NAMED_LINKS} more" * (len(lacking) > _NAMED_LINKS)
    return (
        " That needs a mass and an inertia in every link, even a fixed base. So first complete "
        f"{', '.join(lacking[:_NAMED_LINKS])}{more} in this form, with your best values: "
        f"{_INERTIAL}"
    )


def needs_expansion(root: Element) -> bool:
    """Whether xacro's calls, includes, conditions or expressions shape the robot.

    `$(find ...)` in a mesh's name, or a namespace that is declared and never used, does not.
    """
    used = {
        element.tag.rpartition("}")[2]
        for element in root.iter()
        if "xacro" in element.tag.rpartition("}")[0]
    }
    values = (value for element in root.iter() for value in element.attrib.values())
    shaped = root.find("joint") is None or any("${" in x or "$(arg" in x for x in values)
    return bool(used.difference(_DEFINITIONS) or (used and shaped))
