"""What a URDF holds that would change a result, but that the reader does not take over."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator, Mapping
from xml.etree.ElementTree import Element

from torquefit.robot.description import LEFT_OUT, Joint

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


def remarks_on(root: Element, joints: Mapping[str, Joint]) -> Iterator[str]:
    """One sentence for each kind, with the remedy."""
    own = root.findall("joint")

    def remark(what: str, places: Iterable[Element], remedy: str) -> Iterator[str]:
        if names := [x.get("name") or x.get("reference") or x.tag for x in places]:
            yield f"{LEFT_OUT} {what} ({', '.join(dict.fromkeys(names))}). {remedy}."

    in_setup = "State {} under [joints.NAME] in the setup file".format
    rotors = [x for x in own if x.find("dynamics[@armature]") is not None]
    rotors += [x for x in root.findall("transmission") if x.find(".//{*}rotor_inertia") is not None]
    yield from remark("rotor inertia", rotors, in_setup("rotor_inertia"))
    springs = [x for x in root.findall("gazebo") if _number(x.findtext("springStiffness"))]
    yield from remark("Gazebo's joint springs", springs, in_setup("spring"))
    coupled = [x for x in root.iter("transmission") if len(x.findall("joint")) > 1]
    yield from remark(
        "transmissions of several joints", coupled, "State [coupling] in the setup file"
    )
    loops = [x for x in root if x.tag.rpartition("}")[2] in ("loop", "loop_joint", "constraint")]
    loops += root.findall("gazebo/joint")
    yield from remark(
        "joints that close a loop", loops, "Use <mimic> where the joints move in step"
    )
    narrow = [x for x in root.findall("ros2_control/joint") if _narrows(x, joints)]
    yield from remark("ros2_control's narrower limits", narrow, in_setup("lower, upper, velocity"))
    for element in (*root.findall("link"), *own):
        for part in (element, *element.findall("inertial")):
            for fault in _faults(part):
                yield f"{LEFT_OUT} {fault}, in {element.tag} {element.get('name')!r}. Correct it."


def _number(text: str | None) -> float | None:
    with contextlib.suppress(ValueError):
        return float(text or "")
    return None


def _narrows(element: Element, joints: Mapping[str, Joint]) -> bool:
    if (joint := joints.get(element.get("name", ""))) is None:
        return False
    limits = [("position", "min", -1, joint.lower), ("position", "max", 1, joint.upper)]
    for interface, end, sign, own in [*limits, ("velocity", "max", 1, joint.velocity)]:
        stated = _number(
            element.findtext(f"command_interface[@name='{interface}']/*[@name='{end}']")
        )
        if stated is not None and sign * (own - stated) > _ROUNDED_LIMIT:
            return True
    return False


def _faults(element: Element) -> Iterator[str]:
    """Tags and attributes that are misspelt, misplaced or doubled, which other readers skip too."""
    known, seen = _READ[element.tag], set()
    for child in element:
        if child.tag not in known:
            misplaced = element.tag == "link" and child.tag in ("mass", "inertia")
            if misplaced or difflib.get_close_matches(child.tag.lower(), known, 1, _LIKENESS):
                yield f"the unknown element <{child.tag}>"
            continue
        if child.tag in seen and child.tag not in ("collision", "visual"):
            yield f"a second <{child.tag}>"
        seen.add(child.tag)
        for key in child.attrib:
            if key not in _ATTRIBUTES.get(child.tag, (key,)):
                yield f"the unknown attribute {key} of <{child.tag}>"
        if {"rpy", "quat_xyzw"} <= child.attrib.keys():
            yield "quat_xyzw beside rpy"
