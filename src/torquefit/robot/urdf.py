"""Read a URDF. Meshes are never opened."""

from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from torquefit.errors import InputError, unknown
from torquefit.numerics.arrays import Pose
from torquefit.numerics.rotations import from_quaternion, from_roll_pitch_yaw
from torquefit.robot import inertia
from torquefit.robot.description import (
    COORDINATES,
    UNLIMITED,
    Document,
    Drive,
    Joint,
    JointKind,
    Link,
    Mimic,
    Range,
    Robot,
    Shape,
)
from torquefit.robot.markup import as_saved, numbers, parse_xml
from torquefit.robot.urdf_omissions import omissions_of, with_control_limits

MAX_LINKS = 2000
_BOUNDLESS = 1e15  # SDF says "no limit" as 1e16, and its converters pass that on.
KINDS: tuple[JointKind, ...] = (
    "revolute",
    "continuous",
    "prismatic",
    "fixed",
    "floating",
    "planar",
)


def parse_urdf(text: str, source: str, path: Path | None = None) -> Robot:
    """The robot that `text`, read from `path`, describes; `source` names it in messages."""
    root = parse_xml(text, source)
    if root.tag != "robot":
        raise InputError(f"{source}: the top element is <{root.tag}>, but a URDF's is <robot>.")
    if max(len(root.findall("link")), len(root.findall("joint"))) > MAX_LINKS:
        raise InputError(f"{source}: more than the limit of {MAX_LINKS} links. Remove some.")
    links = {name: _link(name, e, source) for name, e in _named(root, "link", source).items()}
    joints = {name: _joint(name, e, source) for name, e in _named(root, "joint", source).items()}
    ordered = _depth_first(list(joints.values()), source)
    _check_mimics(joints, source)

    names = [ordered[0].parent, *(joint.child for joint in ordered)]
    undeclared = tuple(name for name in names if name not in links)
    for name in undeclared:
        if name != "world":
            raise unknown("link", name, links, f"{source}, in a joint")
    for name in links.keys() - names:
        raise InputError(f"{source}: no joint holds link {name!r}. Attach it or remove it.")
    return Robot(
        name=root.get("name") or "robot",
        source=source,
        document=Document("urdf", *as_saved(text, path)),
        links={name: links.get(name, Link(name, None)) for name in names},
        joints={joint.name: with_control_limits(root, joint) for joint in ordered},
        undeclared=undeclared,
        omissions=tuple(omissions_of(root, joints)),
    )


def origin_of(element: Element, place: str) -> Pose:
    """The pose in the <origin> child of `element`; the identity where there is none."""
    origin = element.find("origin")
    pose = np.eye(4)
    if uses_quaternion(origin):
        if not (quaternion := numbers(origin, "quat_xyzw", place, 0, 0, 0, 1)).any():
            raise InputError(f"{place}: quat_xyzw is zero. Write 0 0 0 1 for no rotation.")
        pose[:3, :3] = from_quaternion(np.roll(quaternion, 1))
    else:
        pose[:3, :3] = from_roll_pitch_yaw(numbers(origin, "rpy", place, 0, 0, 0))
    pose[:3, 3] = numbers(origin, "xyz", place, 0, 0, 0)
    return pose


def uses_quaternion(origin: Element | None) -> bool:
    """Whether an <origin> gives its rotation as URDF 1.1 allows."""
    return origin is not None and "quat_xyzw" in origin.attrib and "rpy" not in origin.attrib


def _number(element: Element | None, key: str, place: str, default: float = 0.0) -> float:
    return float(numbers(element, key, place, default)[0])


def _named(root: Element, tag: str, source: str) -> dict[str, Element]:
    found: dict[str, Element] = {}
    for count, element in enumerate(root.findall(tag), 1):
        name = element.get("name")
        if not name:
            raise InputError(f"{source}: <{tag}> number {count} has no name. Give it one.")
        if name in found:
            raise InputError(f"{source}: two {tag}s are named {name!r}. Rename one.")
        found[name] = element
    return found


def _link(name: str, element: Element, source: str) -> Link:
    inertial, shapes = element.find("inertial"), tuple(map(_shape, element.findall("collision")))
    if inertial is None:
        return Link(name, None, shapes)
    place = f"{source}, link {name!r}"
    mass = _number(inertial.find("mass"), "value", place)
    if mass < 0:
        raise InputError(f"{place}: the mass is negative. Correct it or remove <inertial>.")
    entries = [_number(inertial.find("inertia"), key, place) for key in inertia.NAMES[4:]]
    central = np.array([mass, 0, 0, 0, *entries])
    return Link(name, inertia.change_frame(origin_of(inertial, place)) @ central, shapes)


def _shape(collision: Element) -> Shape:
    """A faulty shape is kept as unusable, since only collision checks would miss it."""
    solid, place = collision.find("geometry/*"), "<collision>"
    try:
        origin = origin_of(collision, place)
        radius, length = (abs(_number(solid, key, place)) for key in ("radius", "length"))
        match solid:
            case Element(tag="box"):
                return Shape("box", origin, numbers(solid, "size", place, 0, 0, 0))
            case Element(tag="mesh"):
                scale = numbers(solid, "scale", place, 1, 1, 1)
                return Shape("mesh", origin, scale, solid.get("filename", ""))
            case Element(tag="cylinder"):
                return Shape("cylinder", origin, np.array([radius, radius, length]))
            case Element(tag="sphere" | "capsule"):
                return Shape("capsule", origin, np.array([radius, radius, length]))
        reason = f"{place} has no geometry" if solid is None else f"<{solid.tag}> is unknown"
    except InputError as error:
        reason = str(error).rstrip(".")
    return Shape("unusable", np.eye(4), np.zeros(3), reason)


def _joint(name: str, element: Element, source: str) -> Joint:
    place = f"{source}, joint {name!r}"
    kind = next((kind for kind in KINDS if kind == element.get("type")), None)
    if kind is None:
        raise unknown("joint type", element.get("type", ""), KINDS, place)
    parent, child = (_end(element, tag, place) for tag in ("parent", "child"))
    origin = origin_of(element, place)
    if kind in COORDINATES:
        return Joint(name, kind, parent, child, origin)

    axis = numbers(element.find("axis"), "xyz", place, 1, 0, 0)
    if not axis.any():
        raise InputError(f"{place}: the axis is zero. Give it a direction.")
    limit, dynamics, mimic = (element.find(tag) for tag in ("limit", "dynamics", "mimic"))
    lower, upper = _number(limit, "lower", place), _number(limit, "upper", place)
    # Exporters write 0 for a limit that nobody entered.
    if kind == "continuous" or lower == upper == 0 or min(-lower, upper) >= _BOUNDLESS:
        lower, upper = -np.inf, np.inf
    if lower > upper:
        raise InputError(f"{place}: the lower limit is above the upper. Swap them.")
    damping, friction = (_number(dynamics, key, place) for key in ("damping", "friction"))

    def most(key: str) -> float:
        """Exporters write 0, −1 or a huge number for a limit that nobody entered."""
        value = _number(limit, key, place)
        return np.inf if value in (0, -1) or value >= _BOUNDLESS else abs(value)

    follows = None
    if mimic is not None:
        factor, offset = _number(mimic, "multiplier", place, 1), _number(mimic, "offset", place)
        follows = Mimic(mimic.get("joint", ""), factor, offset)
    return Joint(
        *(name, kind, parent, child, origin, axis / np.linalg.norm(axis), lower, upper),
        velocity=most("velocity"),
        acceleration=min(most("acceleration"), most("deceleration")),
        jerk=most("jerk"),
        effort=most("effort"),
        soft=UNLIMITED if kind == "continuous" else _soft_range(element, lower, upper, place),
        drive=Drive(damping=damping, friction=friction),
        mimic=follows,
    )


def _soft_range(joint: Element, lower: float, upper: float, place: str) -> Range:
    """The range of <safety_controller>, unless it is empty or lies outside the limits."""
    safety = joint.find("safety_controller")
    low = _number(safety, "soft_lower_limit", place, -np.inf)
    high = _number(safety, "soft_upper_limit", place, np.inf)
    return (low, high) if max(low, lower) < min(high, upper) else UNLIMITED


def _end(joint: Element, tag: str, place: str) -> str:
    end = joint.find(tag)
    if end is None or not end.get("link"):
        raise InputError(f'{place}: has no {tag}. Add <{tag} link="..."/>.')
    return end.attrib["link"]


def _depth_first(joints: list[Joint], source: str) -> list[Joint]:
    if not joints:
        raise InputError(f"{source}: has no joints. Give the file that describes the whole robot.")
    above: dict[str, Joint] = {}
    below: dict[str, list[Joint]] = {}
    for joint in joints:
        if above.setdefault(joint.child, joint) is not joint:
            raise InputError(
                f"{source}: link {joint.child!r} is the child of both {above[joint.child].name!r} "
                f"and {joint.name!r}. A URDF is a tree: remove one of them."
            )
        below.setdefault(joint.parent, []).append(joint)
    roots = [link for link in below if link not in above]
    if len(roots) > 1:
        raise InputError(
            f"{source}: has several root links ({', '.join(roots)}). Check the spelling of these "
            "names, or connect them with fixed joints."
        )
    ordered, pending = [], below[roots[0]][::-1] if roots else []
    while pending:
        ordered.append(pending.pop())
        pending += below.get(ordered[-1].child, [])[::-1]
    if len(ordered) < len(joints):
        loop = sorted({joint.name for joint in joints} - {joint.name for joint in ordered})
        raise InputError(f"{source}: joints {', '.join(loop)} form a loop. Remove one of them.")
    return ordered


def _check_mimics(joints: dict[str, Joint], source: str) -> None:
    moving = [name for name, joint in joints.items() if joint.moves]
    for start in joints.values():
        joint, seen = start, {start.name}
        while joint.mimic is not None:
            place = f"{source}, <mimic> of joint {joint.name!r}"
            if joint.mimic.joint not in moving:
                raise unknown("joint", joint.mimic.joint, moving, place)
            joint = joints[joint.mimic.joint]
            if joint.name in seen:
                raise InputError(f"{place}: the mimics form a loop. Remove one of them.")
            seen.add(joint.name)
