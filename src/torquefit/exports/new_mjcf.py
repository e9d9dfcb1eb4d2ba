"""A robot as a new MJCF, MuJoCo's format, and the attributes that say each of its values."""

import math
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from scipy.spatial.transform import Rotation

from torquefit.exports.xml_edit import words
from torquefit.mechanics.tree import BASE, Tree, body_inertias
from torquefit.numerics.arrays import Pose
from torquefit.robot import inertia
from torquefit.robot.description import UNLIMITED, Actuator, Drive, Joint, Range, Robot, Tendon

_LEAST = 1e-12  # MuJoCo refuses a moving body with no mass or no inertia.
_TIMESTEP = 0.002  # s: MuJoCo's default.
_FAR = 1e6  # Stands for the open end of a range.


def new_mjcf(robot: Robot, tree: Tree) -> bytes:
    """The bodies of `tree`, each with the links that it carries as sites.

    A joint without an actuator gets a motor.
    """
    root = Element("mujoco", model=robot.name)
    SubElement(root, "compiler", angle="radian", inertiafromgeom="false")
    SubElement(root, "option", gravity=words(*robot.gravity))
    bodies = {BASE: SubElement(root, "worldbody")}
    above = {joint.child: joint for joint in robot.joints.values()}
    equality, tendons, actuators = map(Element, ("equality", "tendon", "actuator"))
    for index, parameters in enumerate(body_inertias(robot, tree)):
        parent, joint = bodies[tree.parents[index]], above[tree.bodies[index]]
        _sketch(parent, tree.placement[index])
        body = SubElement(parent, "body", {"name": joint.child} | placement(tree.placement[index]))
        SubElement(body, "inertial", inertial(parameters))
        SubElement(body, "joint", _joint(joint))
        bodies[index] = body
        if joint.mimic is not None:
            leader = tree.joints[tree.coordinates[index]]
            law = words(tree.offset[index], tree.multiplier[index], 0, 0, 0)
            SubElement(equality, "joint", joint1=joint.name, joint2=leader, polycoef=law)
    for name in tree.frames:
        carrier, pose = tree.frame(name)
        SubElement(bodies[carrier], "site", {"name": name} | placement(pose))
    carrier, pose = tree.frame(robot.tip(tree.joints))
    _sketch(bodies[carrier], pose)
    tendons.extend(map(tendon, robot.tendons))
    for joint in (robot.joints[name] for name in tree.joints):
        own = joint.drive.actuator or Actuator("motor", command=(-joint.effort, joint.effort))
        values = {key: x for key, x in actuator(own).items() if not key.endswith("limited")}
        SubElement(actuators, own.kind, {"name": joint.name, "joint": joint.name} | values)
    root.extend(section for section in (equality, tendons, actuators) if len(section))
    ElementTree.indent(root)
    return (ElementTree.tostring(root, encoding="unicode") + "\n").encode()


def placement(pose: Pose) -> dict[str, str]:
    """The attributes of a body or a site at `pose`."""
    return {"pos": words(*pose[:3, 3]), "quat": _quaternion(pose[:3, :3])}


def inertial(parameters: np.ndarray, full: bool = False) -> dict[str, str]:
    """The attributes of the nearest possible body: its principal axes, or its `full` tensor."""
    mass, centre, tensor = inertia.to_central(parameters)
    moments, axes = np.linalg.eigh(tensor)
    # Keeping the second moments of mass positive is MuJoCo's triangle inequality.
    spread = np.maximum(moments.sum() / 2 - moments, _LEAST * max(1.0, moments.sum()))
    moments = spread.sum() - spread
    values = {"pos": words(*centre), "mass": words(max(mass, _LEAST))}
    if full:
        entries = (axes * moments @ axes.T)[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
        return values | {"fullinertia": words(*entries)}
    turn = _quaternion(axes * np.sign(np.linalg.det(axes)))
    return values | {"quat": turn, "diaginertia": words(*moments)}


def actuator(stated: Actuator, gear: float = 1.0, timestep: float = _TIMESTEP) -> dict[str, str]:
    """The attributes of a <motor> or a <position> that acts through `gear`."""
    force = limited("force", stated.torque, 1 / gear)
    if stated.delay:  # MuJoCo keeps the past commands, one per step, and two to interpolate.
        samples = str(math.ceil(stated.delay / timestep) + 2)
        force |= {"delay": words(stated.delay), "nsample": samples, "interp": "linear"}
    if stated.kind == "motor":
        return limited("ctrl", stated.command, 1 / gear) | force
    gains = {"kp": words(stated.kp / gear**2), "kv": words(stated.kd / gear**2)}
    return gains | limited("ctrl", stated.command, gear) | force


def limited(prefix: str, ends: Range, factor: float = 1.0) -> dict[str, str]:
    """A pair of attributes such as `forcelimited` and `forcerange`."""
    if tuple(ends) == UNLIMITED:
        return {f"{prefix}limited": "false"}
    values = np.sort(np.clip(np.multiply(ends, factor), -_FAR, _FAR))
    return {f"{prefix}limited": "true", f"{prefix}range": words(*values)}


def tendon(stated: Tendon) -> Element:
    """A drive that moves several joints, as a fixed tendon."""
    element = Element("fixed", {"name": stated.name} | _losses(stated.drive))
    for name, coefficient in stated.coefficients.items():
        SubElement(element, "joint", joint=name, coef=words(coefficient))
    return element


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
