"""A robot as a new MJCF, MuJoCo's format, and the attributes that say each of its values."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from scipy.spatial.transform import Rotation

from torquefit.exports.xml_edit import words
from torquefit.mechanics.tree import BASE, Tree, body_inertias
from torquefit.numerics.arrays import Pose
from torquefit.robot import inertia
from torquefit.robot.description import UNLIMITED, Actuator, Drive, Joint, Range, Robot, Tendon
from torquefit.robot.mjcf_files import unused

_LEAST = 1e-12  # MuJoCo refuses a moving body with no mass or no inertia.
_TIMESTEP = 0.002  # s: MuJoCo's default.
_FAR = 1e6  # Stands for the open end of a range.


@dataclass(frozen=True)
class Extras:
    """What an MJCF is to hold beyond a `Robot`.

    Attributes:
        servos: By joint, the actuator that takes the place of the description's. It has no name
            or transmission yet, and its first control is the joint's position.
        lifted: By body of the tree, the share of its weight that the actuators add by themselves.
        plugin: The name of a loaded engine plugin, of which the file is to have one instance.
    """

    servos: Mapping[str, Element] = field(default_factory=dict)
    lifted: Mapping[str, float] = field(default_factory=dict)
    plugin: str = ""

    def extension(self) -> Element:
        """The plugin's declaration."""
        element = Element("plugin", plugin=self.plugin)
        SubElement(element, "instance", name="torquefit")
        return element

    def of_joint(self, joint: Joint, timestep: float) -> dict[str, str]:
        """The further attributes of a driven joint."""
        name, values = joint.name, _holding(joint.drive, timestep)
        if any(self.lifted.values()) and name in self.servos:
            values["actuatorgravcomp"] = "true"
            if limit := self.servos[name].get("forcerange"):
                values |= {"actuatorfrclimited": "true", "actuatorfrcrange": limit}
        return values


def firmly(timestep: float) -> dict[str, str]:
    """The attributes of the firmest constraint that MuJoCo allows."""
    return {"solimp": "0.9999 0.9999 0.001", "solref": words(2 * timestep, 1)}


def new_mjcf(robot: Robot, tree: Tree, extras: Extras) -> bytes:
    """The bodies of `tree`, each with the links that it carries as sites."""
    root = Element("mujoco", model=robot.name)
    SubElement(root, "compiler", angle="radian", inertiafromgeom="false")
    SubElement(root, "option", gravity=words(*robot.gravity), integrator="implicitfast")
    if extras.plugin:
        SubElement(root, "extension").append(extras.extension())
    bodies = {BASE: SubElement(root, "worldbody")}
    above = {joint.child: joint for joint in robot.joints.values()}
    equality, tendons, actuators = map(Element, ("equality", "tendon", "actuator"))
    for index, parameters in enumerate(body_inertias(robot, tree)):
        parent, joint = bodies[tree.parents[index]], above[tree.bodies[index]]
        _sketch(parent, tree.placement[index])
        body = SubElement(parent, "body", {"name": joint.child} | placement(tree.placement[index]))
        SubElement(body, "inertial", inertial(parameters))
        SubElement(body, "joint", _joint(joint) | extras.of_joint(joint, _TIMESTEP))
        if share := extras.lifted.get(joint.child):
            body.set("gravcomp", words(share))
        bodies[index] = body
        if joint.mimic is not None:
            leader = robot.leader(joint).joint
            law = words(tree.offset[index], tree.multiplier[index], 0, 0, 0)
            SubElement(equality, "joint", joint1=joint.name, joint2=leader, polycoef=law)
    for name in tree.frames:
        carrier, pose = tree.frame(name)
        SubElement(bodies[carrier], "site", {"name": name} | placement(pose))
    for number, loop in enumerate(robot.loops if tree.closure else ()):
        ends = [unused(f"loop{number + 1}{side}", {*tree.frames}) for side in "ab"]
        (first, here), (second, there) = map(tree.frame, loop.links)
        if first != second:
            for end, carrier, pose in zip(
                ends, (first, second), (here, there) @ loop.frames, strict=True
            ):
                SubElement(bodies[carrier], "site", {"name": end} | placement(pose))
            joined = {"site1": ends[0], "site2": ends[1]} | firmly(_TIMESTEP)
            SubElement(equality, "weld" if loop.weld else "connect", joined)
    carrier, pose = tree.frame(robot.tip(tree.joints))
    _sketch(bodies[carrier], pose)
    for stated in robot.tendons:
        tendons.append(tendon(stated, _TIMESTEP))
        for link, values in sites(stated, lambda name: tree.frame(name)[1]):
            SubElement(bodies[tree.frame(link)[0]], "site", values)
    for name in tree.joints:
        own = drive_of(robot.joints[name], extras, _TIMESTEP)
        SubElement(actuators, own.tag, {"name": name, "joint": name} | own.attrib)
    root.extend(section for section in (equality, tendons, actuators) if len(section))
    if tree.closure:
        home = tree.multiplier * tree.closure.home[list(tree.coordinates)] + tree.offset
        order = [tree.bodies.index(body.attrib["name"]) for body in root.iter("body")]
        SubElement(SubElement(root, "keyframe"), "key", name="assembly", qpos=words(*home[order]))
    ElementTree.indent(root)
    return (ElementTree.tostring(root, encoding="unicode") + "\n").encode()


def compiled(robot: Robot, tree: Tree, extras: Extras) -> Any:
    """MuJoCo's model of `new_mjcf`."""
    import mujoco

    return mujoco.MjModel.from_xml_string(new_mjcf(robot, tree, extras).decode())


def with_possible_links(robot: Robot) -> Robot:
    """Each link that no body can be becomes the nearest that one can."""
    nearest = {}
    for name, link in robot.links.items():
        if (
            link.inertia is not None
            and link.inertia.any()
            and not inertia.is_consistent(link.inertia)
        ):
            mass, centre, moments, axes = _possible(link.inertia)
            nearest[name] = inertia.from_central(mass, centre, axes * moments @ axes.T)
    return robot.edited(inertias=nearest)


def placement(pose: Pose) -> dict[str, str]:
    """The attributes of a body or a site at `pose`."""
    return {"pos": words(*pose[:3, 3]), "quat": _quaternion(pose[:3, :3])}


def _possible(parameters: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """The mass, centre, principal moments and axes of the nearest body that MuJoCo takes."""
    mass, centre, tensor = inertia.to_central(parameters)
    moments, axes = np.linalg.eigh(tensor)
    # Keeping the second moments of mass positive is MuJoCo's triangle inequality.
    spread = np.maximum(moments.sum() / 2 - moments, _LEAST * max(1.0, moments.sum()))
    return max(mass, _LEAST), centre, spread.sum() - spread, axes * np.sign(np.linalg.det(axes))


def inertial(parameters: np.ndarray, full: bool = False) -> dict[str, str]:
    """The attributes of the nearest possible body: its principal axes, or its `full` tensor."""
    mass, centre, moments, axes = _possible(parameters)
    values = {"pos": words(*centre), "mass": words(mass)}
    if full:
        entries = (axes * moments @ axes.T)[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
        return values | {"fullinertia": words(*entries)}
    return values | {"quat": _quaternion(axes), "diaginertia": words(*moments)}


def drive_of(joint: Joint, extras: Extras, timestep: float) -> Element:
    """The joint's servo, or else its stated motor or position actuator, or else a new motor."""
    stated = joint.drive.actuator or Actuator("motor", command=(-joint.effort, joint.effort))
    own = copy.copy(extras.servos.get(joint.name, actuator(replace(stated, delay=0.0))))
    if delay := float(own.get("delay", 0)):
        # MuJoCo keeps the past commands, one per step, and two to interpolate.
        own.attrib = own.attrib | {"nsample": str(math.ceil(delay / timestep) + 2)}
    return own


def actuator(stated: Actuator) -> Element:
    """A <motor> or a <position> without a gear."""
    values = {"kp": words(stated.kp), "kv": words(stated.kd)} if stated.kind == "position" else {}
    values |= limited("ctrl", stated.command) | limited("force", stated.torque)
    values |= {"delay": words(stated.delay), "interp": "linear"} if stated.delay else {}
    return Element(stated.kind, values)


def general(shortcut: Element, force: float = 0.0) -> Element:
    """A <motor>, <position> or <pid> as a <general> that leaves nothing to a default class.

    It has a constant `force` more.
    """
    values = dict(shortcut.attrib)
    kp, kv, ki, imax, slew = (
        float(values.pop(x, 0)) for x in ("kp", "kv", "ki", "imax", "slewmax")
    )
    law = {"dyntype": "none", "gaintype": "fixed", "gainprm": words(kp or 1)}
    if shortcut.tag == "pid":
        law = {"dyntype": "pid" if ki or slew else "none", "gaintype": "pid", "gainprm": words(ki)}
        law["dynprm"] = words(imax, slew)
    law |= {
        "biastype": "affine",
        "biasprm": words(force, -kp, -kv),
        "actlimited": "false",
        "actdim": "-1",
    }
    return Element("general", values | law)


def limited(prefix: str, ends: Range) -> dict[str, str]:
    """A pair of attributes such as `forcelimited` and `forcerange`; none without a limit."""
    values = {f"{prefix}limited": "true", f"{prefix}range": words(*np.clip(ends, -_FAR, _FAR))}
    return {} if tuple(ends) == UNLIMITED else values


def tendon(stated: Tendon, timestep: float) -> Element:
    """A fixed tendon, or a spatial one over its `sites`."""
    drive, values = (
        stated.drive,
        {"name": stated.name, "rgba": "0 0 0 0"} if stated.path else {"name": stated.name},
    )
    if drive.stiffness:
        lengths = words(*[0] * stated.slack, drive.rest)
        values |= {"stiffness": words(drive.stiffness), "springlength": lengths}
    element = Element(
        "spatial" if stated.path else "fixed", values | _losses(drive) | _holding(drive, timestep)
    )
    for name, coefficient in stated.coefficients.items():
        SubElement(element, "joint", joint=name, coef=words(coefficient))
    for _, site in sites(stated):
        SubElement(element, "site", site=site["name"])
    return element


def sites(
    stated: Tendon, pose: Callable[[str], Pose] = lambda _: np.eye(4)
) -> Iterator[tuple[str, dict[str, str]]]:
    """The link and the attributes of each site on a tendon's path, with the link at its `pose`."""
    for number, (link, point) in enumerate(stated.path, 1):
        position = words(*(pose(link) @ [*point, 1])[:3])
        yield link, {"name": f"{stated.name} {number}", "pos": position, "rgba": "0 0 0 0"}


def _holding(drive: Drive, timestep: float) -> dict[str, str]:
    firm = drive.firm and drive.friction
    return {f"{key}friction": value for key, value in firmly(timestep).items() if firm}


def _joint(joint: Joint) -> dict[str, str]:
    kind = "slide" if joint.kind == "prismatic" else "hinge"
    values = {"name": joint.name, "type": kind, "axis": words(*joint.axis)}
    if joint.lower < joint.upper and np.isfinite([joint.lower, joint.upper]).any():
        values["range"] = words(*np.clip([joint.lower, joint.upper], -_FAR, _FAR))
    if joint.drive.stiffness:
        values |= {"stiffness": words(joint.drive.stiffness), "springref": words(joint.drive.rest)}
    return values | _losses(joint.drive)


def _losses(drive: Drive) -> dict[str, str]:
    values = {"armature": drive.armature, "damping": drive.damping, "frictionloss": drive.friction}
    return {key: words(value) for key, value in values.items() if value}


def _quaternion(rotation: np.ndarray) -> str:
    return words(*Rotation.from_matrix(np.array(rotation)).as_quat(canonical=True)[[3, 0, 1, 2]])


def _sketch(body: Element, pose: Pose) -> None:
    """A rod from the body's origin to `pose`, for the viewer only."""
    if (length := float(np.linalg.norm(pose[:3, 3]))) > 1e-3:
        rod = {"fromto": words(0, 0, 0, *pose[:3, 3]), "size": f"{min(length / 5, 0.03):.2g}"}
        SubElement(body, "geom", rod, type="capsule", contype="0", conaffinity="0")
