"""The user's own URDF, with the identified values in place of the stated ones."""

from xml.etree.ElementTree import Element, SubElement

import numpy as np
from scipy.spatial.transform import Rotation

from torquefit.exports.new_urdf import roll_pitch_yaw, tensor_entries
from torquefit.exports.xml_edit import XmlEditor, words
from torquefit.robot import inertia
from torquefit.robot.description import Robot
from torquefit.robot.urdf import origin_of, uses_quaternion


def patched_urdf(robot: Robot) -> bytes:
    """The robot's own URDF, changed only where `robot` differs from `robot.stated`."""
    editor = XmlEditor(robot.document.text, robot.source)
    for name in robot.undeclared:  # Other programs refuse a link that is only implied.
        SubElement(editor.root, "link", name=name)
    for element in editor.root.findall("link"):
        new, old = (each.links[element.attrib["name"]].inertia for each in (robot, robot.stated))
        if new is not None and not np.array_equal(new, old):  # type: ignore[arg-type]
            _set_inertial(editor, element, new)
    for element in editor.root.findall("joint"):
        joint, stated = (each.joints[element.attrib["name"]] for each in (robot, robot.stated))
        if not np.array_equal(joint.origin[:3, 3], stated.origin[:3, 3]):
            editor.set(editor.child(element, "origin"), "xyz", words(*joint.origin[:3, 3]))
        if not np.array_equal(joint.origin[:3, :3], stated.origin[:3, :3]):
            _set_rotation(editor, editor.child(element, "origin"), joint.origin[:3, :3])
        losses = joint.drive.damping, joint.drive.friction
        if losses != (stated.drive.damping, stated.drive.friction):
            for key, value in zip(("damping", "friction"), losses, strict=True):
                editor.set(editor.child(element, "dynamics"), key, words(value))
    return editor.text().encode(robot.document.encoding, "xmlcharrefreplace")


def _set_rotation(editor: XmlEditor, origin: Element, rotation: np.ndarray) -> None:
    if uses_quaternion(origin):
        editor.set(origin, "quat_xyzw", words(*Rotation.from_matrix(rotation).as_quat()))
    else:
        editor.set(origin, "rpy", words(*roll_pitch_yaw(rotation)))


def _set_inertial(editor: XmlEditor, link: Element, parameters: np.ndarray) -> None:
    mass, centre, tensor = inertia.to_central(parameters)
    inertial = editor.child(link, "inertial")
    axes = origin_of(inertial, "")[:3, :3]  # The file's own rotation stays.
    tensor = axes.T @ tensor @ axes
    editor.set(editor.child(inertial, "origin"), "xyz", words(*centre))
    editor.set(editor.child(inertial, "mass"), "value", words(mass))
    for key, value in tensor_entries(tensor).items():
        editor.set(editor.child(inertial, "inertia"), key, words(value))
