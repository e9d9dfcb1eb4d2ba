"""A robot as a new URDF, and the attributes that say a pose and an inertia in that format."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from scipy.spatial.transform import Rotation

from torquefit.exports.xml_edit import words
from torquefit.numerics.arrays import Pose
from torquefit.robot import inertia
from torquefit.robot.description import Joint, Link, Robot, Shape

_FAR = 1e6  # Stands for no limit of position, which URDF cannot say of a prismatic joint.


def new_urdf(robot: Robot) -> bytes:
    """Every link and joint. A joint with more than one coordinate is written as fixed."""
    root = Element("robot", name=robot.name)
    root.extend(map(_link, robot.links.values()))
    root.extend(map(_joint, robot.joints.values()))
    ElementTree.indent(root)
    return (ElementTree.tostring(root, encoding="unicode") + "\n").encode()


def roll_pitch_yaw(rotation: np.ndarray) -> tuple[float, float, float]:
    """The angles of R = Rz(yaw) Ry(pitch) Rx(roll).

    Pitch and roll come from what the yaw leaves, so R stays exact near a pitch of 90°.
    """
    yaw = np.arctan2(rotation[1, 0], rotation[0, 0])
    rest = Rotation.from_euler("z", -yaw).as_matrix() @ rotation
    return np.arctan2(-rest[1, 2], rest[1, 1]), np.arctan2(-rest[2, 0], rest[0, 0]), yaw


def tensor_entries(tensor: np.ndarray) -> dict[str, float]:
    """The attributes of <inertia>."""
    upper = zip(*np.triu_indices(3), strict=True)
    return {f"i{'xyz'[i]}{'xyz'[j]}": tensor[i, j] for i, j in upper}


def _add_origin(element: Element, pose: Pose) -> None:
    angles = roll_pitch_yaw(pose[:3, :3])
    SubElement(element, "origin", xyz=words(*pose[:3, 3]), rpy=words(*angles))


def _link(link: Link) -> Element:
    element = Element("link", name=link.name)
    if link.inertia is not None:
        mass, centre, tensor = inertia.to_central(link.inertia)
        inertial = SubElement(element, "inertial")
        SubElement(inertial, "origin", xyz=words(*centre))
        SubElement(inertial, "mass", value=words(mass))
        SubElement(inertial, "inertia", {k: words(x) for k, x in tensor_entries(tensor).items()})
    for shape in link.shapes:
        if shape.kind != "unusable":
            collision = SubElement(element, "collision")
            _add_origin(collision, shape.origin)
            SubElement(collision, "geometry").append(_solid(shape))
    return element


def _solid(shape: Shape) -> Element:
    radius, _, length = shape.size
    if shape.kind == "mesh":
        return Element("mesh", filename=shape.file, scale=words(*shape.size))
    if shape.kind == "box":
        return Element("box", size=words(*shape.size))
    if shape.kind == "capsule" and not length:
        return Element("sphere", radius=words(radius))
    # Few programs read a capsule, so it becomes the cylinder around it.
    length += 2 * radius * (shape.kind == "capsule")
    return Element("cylinder", radius=words(radius), length=words(length))


def _joint(joint: Joint) -> Element:
    element = Element("joint", name=joint.name, type=joint.kind if joint.moves else "fixed")
    SubElement(element, "parent", link=joint.parent)
    SubElement(element, "child", link=joint.child)
    _add_origin(element, joint.origin)
    if not joint.moves:
        return element
    SubElement(element, "axis", xyz=words(*joint.axis))
    # URDF requires an effort and a velocity; 0 is the usual way to leave one open.
    limits = {key: np.nan_to_num(getattr(joint, key), posinf=0) for key in ("effort", "velocity")}
    if joint.kind != "continuous":
        limits |= {"lower": max(joint.lower, -_FAR), "upper": min(joint.upper, _FAR)}
    SubElement(element, "limit", {key: words(value) for key, value in limits.items()})
    drive = joint.drive
    SubElement(element, "dynamics", damping=words(drive.damping), friction=words(drive.friction))
    if mimic := joint.mimic:
        law = {"multiplier": words(mimic.multiplier), "offset": words(mimic.offset)}
        SubElement(element, "mimic", {"joint": mimic.joint} | law)
    return element
