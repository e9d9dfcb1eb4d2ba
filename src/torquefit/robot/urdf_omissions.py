"""What other programs' extensions of a URDF state, and what the reader cannot take over."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from xml.etree.ElementTree import Element

from torquefit.robot.description import Joint, Omission

_READ = {
    "link": ("inertial", "collision", "visual"),
    "inertial": ("origin", "mass", "inertia"),
    "joint": ("origin", "parent", "child", "axis", "limit", "dynamics", "mimic"),
}
_ATTRIBUTES = {
    "origin": ("xyz", "rpy", "quat_xyzw"),
    "axis": ("xyz",),
    "mass": ("value",),
    "inertia": ("ixx", "ixy", "ixz", "iyy", "iyz", "izz"),
    "mimic": ("joint", "multiplier", "offset"),
}
_LIKENESS = 0.8  # Of a misspelt tag to a known one: one or two letters differ.
_ROUNDED_LIMIT = 0.01  # rad: a limit that is written as 3.14 in one place and as π in another.


def with_control_limits(root: Element, joint: Joint) -> Joint:
    """`joint` with the limits of its commands in <ros2_control>, where those are narrower."""
    for element in root.findall("ros2_control/joint"):
        if element.get("name") == joint.name:
            low, high, speed = (
                _number(element.findtext(f"command_interface[@name='{name}']/*[@name='{end}']"))
                for name, end in (("position", "min"), ("position", "max"), ("velocity", "max"))
            )
            lower, upper = joint.soft
            if low is not None and low > joint.lower + _ROUNDED_LIMIT:
                lower = max(lower, low)
            if high is not None and high < joint.upper - _ROUNDED_LIMIT:
                upper = min(upper, high)
            speed = speed if speed and 0 < speed < joint.velocity else joint.velocity
            joint = replace(joint, soft=(lower, upper), velocity=speed)
    return joint


def omissions_of(root: Element, joints: Mapping[str, Joint]) -> Iterator[Omission]:
    """One for each element, with the joints that it acts on."""
    holders = {joint.child: joint for joint in joints.values()}

    def above(link: str | None) -> list[str]:
        found = []
        while link in holders:
            found.append(holders[link].name)
            link = holders[link].parent
        return found

    def named(elements: Iterable[Element], key: str = "name") -> tuple[str, ...]:
        return tuple(name for each in elements if (name := each.get(key, "")) in joints)

    in_setup = "State {} under [joints.NAME] in the setup file".format
    armatures = named(root.findall("joint/dynamics[@armature]/.."))
    springs = [x for x in root.findall("gazebo") if _number(x.findtext("springStiffness"))]
    # A transmission's rotor is outside what URDF defines as the robot's torque.
    geared = named(root.findall("transmission//{*}rotor_inertia/../../joint"))
    geared += named(root.findall("transmission/{*}rotor_inertia/../joint"))
    for kind, acted in (("value", armatures), ("note", geared)):
        if acted:
            what = f"the rotor inertia of {', '.join(acted)}"
            yield Omission(kind, what, acted, in_setup("rotor_inertia"), "rotor_inertia")  # type: ignore[arg-type]
    if acted := named(springs, "reference"):
        what = f"Gazebo's spring on {', '.join(acted)}"
        yield Omission("force", what, acted, in_setup("spring"), "spring")
    for element in root.iter("transmission"):
        if len(acted := named(element.findall("joint"))) > 1:
            what = f"the transmission {element.get('name')} of {', '.join(acted)}"
            yield Omission("force", what, acted, "State [coupling] in the setup file", "coupling")
    loops = [x for x in root if x.tag.rpartition("}")[2] in ("loop", "loop_joint", "constraint")]
    for element in (*loops, *root.findall("gazebo/joint")):
        words = [word for x in element.iter() for word in (*x.attrib.values(), x.text or "")]
        chains = [{*above(word.strip())} for word in words if word.strip() in holders]
        inside = (
            set.union(*chains) - set.intersection(*chains) if chains[1:] else set().union(*chains)
        )
        acted = tuple(name for name in joints if name in inside and joints[name].kind != "fixed")
        if not any((mimic := joints[name].mimic) and mimic.joint in acted for name in acted):
            what = f"the closed loop of {element.get('name') or element.tag}"
            yield Omission("loop", what, acted, "State it as [[loop]] in the setup file")
    for element in (*root.findall("link"), *root.findall("joint")):
        name, is_link = element.get("name", ""), element.tag == "link"
        link = name if is_link else joints[name].child
        acted = (
            *above(link),
            *(x for x in joints if not is_link and name in above(joints[x].child)),
        )
        for part in (element, *element.findall("inertial")):
            for fault in _faults(part):
                what = f"{fault}, in {element.tag} {name!r},"
                yield Omission("force" if is_link else "geometry", what, acted, "Correct it")
            for tag in _READ[part.tag]:
                if tag not in ("collision", "visual") and len(part.findall(tag)) > 1:
                    what = f"a second <{tag}>, in {element.tag} {name!r},"
                    yield Omission("note", what, acted, "The first holds, as it does in ROS")


def _number(text: str | None) -> float | None:
    with contextlib.suppress(ValueError):
        return float(text or "")
    return None


def _faults(element: Element) -> Iterator[str]:
    """Tags and attributes that are misspelt or misplaced, so that a value is lost."""
    known = _READ[element.tag]
    lacking = [tag for tag in known if element.find(tag) is None and tag != "visual"]
    for child in element:
        if child.tag not in known:
            misplaced = "inertial" in lacking and child.tag in ("mass", "inertia")
            if misplaced or difflib.get_close_matches(child.tag.lower(), lacking, 1, _LIKENESS):
                yield f"the unknown element <{child.tag}>"
            continue
        attributes = _ATTRIBUTES.get(child.tag, ())
        if {*attributes[: 2 if child.tag == "origin" else None]} - child.attrib.keys():
            for key in child.attrib.keys() - attributes:
                yield f"the unknown attribute {key} of <{child.tag}>"
        if {"rpy", "quat_xyzw"} <= child.attrib.keys():
            yield "quat_xyzw beside rpy"
