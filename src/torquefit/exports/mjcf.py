"""A physical model as MJCF, MuJoCo's format."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from scipy.spatial.transform import Rotation

from torquefit.exports.omissions import beyond_descriptions, is_coupled, plain_friction
from torquefit.exports.xml_edit import words
from torquefit.files import PathLike, write_text
from torquefit.mechanics.tree import BASE
from torquefit.models.physical import PhysicalModel
from torquefit.robot import inertia
from torquefit.robot.description import Joint, Robot

_LEAST = 1e-12  # MuJoCo refuses a moving body with no mass or no inertia.


def write_mjcf(model: PhysicalModel, robot: Robot, path: PathLike) -> list[str]:
    """Write the model with one motor per joint; return what the file does not hold, a line each.

    Links behind fixed or locked joints are merged into their bodies, and every link is a site.
    """
    tree, omitted = model.tree, beyond_descriptions(model)
    root = Element("mujoco", model=robot.name)
    SubElement(root, "compiler", angle="radian", inertiafromgeom="false")
    SubElement(root, "option", gravity=words(*model.gravity))
    bodies = {BASE: SubElement(root, "worldbody")}
    above = {joint.child: joint for joint in robot.joints.values()}
    joints: dict[str, Element] = {}
    equality = Element("equality")
    for index, (name, parameters) in enumerate(zip(tree.bodies, model.loaded_inertia, strict=True)):
        parent, joint = bodies[tree.parents[index]], above[name]
        _sketch(parent, tree.placement[index])
        body = bodies[index] = SubElement(parent, "body", _placed(name, tree.placement[index]))
        if not _add_inertial(body, np.asarray(parameters)):
            omitted.append(f"the inertia of {name}, which no body can have; the nearest is written")
        joints[joint.name] = _add_joint(body, joint, tree.axis[index])
        if joint.mimic is not None:
            leader = tree.joints[tree.coordinates[index]]
            law = words(tree.offset[index], tree.multiplier[index], 0, 0, 0)
            SubElement(equality, "joint", joint1=joint.name, joint2=leader, polycoef=law)
    for name, carrier, pose in zip(
        tree.frames, tree.frame_bodies, tree.frame_placement, strict=True
    ):
        SubElement(bodies[carrier], "site", _placed(name, pose))
    _sketch(bodies[model.payload_body], tree.frame(model.payload_link)[1])
    if len(equality):
        root.append(equality)
    _add_drives(root, model, robot, joints)
    ElementTree.indent(root)
    write_text(path, ElementTree.tostring(root, encoding="unicode") + "\n")
    if any(link.shapes for link in robot.links.values()):
        omitted.append("meshes and collision shapes; thin rods that touch nothing show the links")
    return omitted


def _quaternion(rotation: np.ndarray) -> str:
    return words(*Rotation.from_matrix(np.array(rotation)).as_quat(scalar_first=True))


def _placed(name: str, pose: np.ndarray) -> dict[str, str]:
    return {"name": name, "pos": words(*pose[:3, 3]), "quat": _quaternion(pose[:3, :3])}


def _sketch(body: Element, pose: np.ndarray) -> None:
    """A rod from the body's origin to `pose`, for the viewer only."""
    if (length := float(np.linalg.norm(pose[:3, 3]))) > 1e-3:
        rod = {"fromto": words(0, 0, 0, *pose[:3, 3]), "size": f"{min(length / 5, 0.03):.2g}"}
        SubElement(body, "geom", rod, type="capsule", contype="0", conaffinity="0")


def _add_inertial(body: Element, parameters: np.ndarray) -> bool:
    """Write principal axes, which MuJoCo finds less exactly itself. False if values had to move."""
    mass, centre, tensor = inertia.to_central(parameters)
    moments, axes = np.linalg.eigh(tensor)
    # Keeping the second moments of mass positive is MuJoCo's triangle inequality.
    spread = np.maximum(moments.sum() / 2 - moments, _LEAST * max(1.0, moments.sum()))
    attributes = {
        "pos": words(*centre),
        "quat": _quaternion(axes * np.sign(np.linalg.det(axes))),
        "mass": words(max(mass, _LEAST)),
        "diaginertia": words(*(spread.sum() - spread)),
    }
    SubElement(body, "inertial", attributes)
    return inertia.is_consistent(parameters)


def _add_joint(body: Element, joint: Joint, axis: np.ndarray) -> Element:
    kind = "slide" if joint.kind == "prismatic" else "hinge"
    element = SubElement(body, "joint", name=joint.name, type=kind, axis=words(*axis))
    if joint.lower < joint.upper and np.isfinite([joint.lower, joint.upper]).any():
        element.set("range", words(*np.clip([joint.lower, joint.upper], -1e6, 1e6)))
    return element


def _add_drives(
    root: Element, model: PhysicalModel, robot: Robot, joints: dict[str, Element]
) -> None:
    """Springs, motors, rotors and friction. A drive that moves several joints is a tendon."""
    tendons = SubElement(root, "tendon") if is_coupled(model) else None
    motors = SubElement(root, "actuator")
    viscous, dry = plain_friction(model)
    for i, name in enumerate(model.joints):
        drive = joints[name]
        if model.spring[i]:
            drive.set("stiffness", words(model.spring[i]))
            drive.set("springref", words(model.spring_rest[i]))
        if tendons is not None and not np.array_equal(model.coupling[i], np.eye(len(dry))[i]):
            drive = SubElement(tendons, "fixed", name=name)
            for j in np.flatnonzero(model.coupling[i]):
                SubElement(drive, "joint", joint=model.joints[j], coef=words(model.coupling[i, j]))
        values = {"armature": model.rotor[i], "damping": viscous[i], "frictionloss": dry[i]}
        drive.attrib.update({key: words(value) for key, value in values.items() if value})
        motor = SubElement(motors, "motor", name=name, joint=name)
        if np.isfinite(effort := robot.joints[name].effort):
            motor.set("ctrlrange", words(-effort, effort))
