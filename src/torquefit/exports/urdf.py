"""The user's own URDF, with the identified values in place of the stated ones."""

from xml.etree.ElementTree import Element, SubElement

import numpy as np
from scipy.spatial.transform import Rotation

from torquefit.exports.identified import identified_robot
from torquefit.exports.omissions import beyond_descriptions, is_coupled, listed
from torquefit.exports.xml_edit import XmlEditor, words
from torquefit.files import PathLike, atomic_file
from torquefit.models.physical import PhysicalModel
from torquefit.robot import inertia
from torquefit.robot.description import Robot
from torquefit.robot.markup import numbers
from torquefit.robot.urdf import origin_of


def write_urdf(model: PhysicalModel, robot: Robot, path: PathLike) -> list[str]:
    """Write the description with the model's values; return what URDF cannot hold, a line each."""
    with atomic_file(path) as draft:
        draft.write_bytes(patched_urdf(identified_robot(model, robot)))
    return _omissions(model)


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
            _set(editor, editor.child(element, "origin"), "xyz", *joint.origin[:3, 3])
        if not np.array_equal(joint.origin[:3, :3], stated.origin[:3, :3]):
            _set(editor, editor.child(element, "origin"), "rpy", *_rpy(joint.origin[:3, :3]))
        losses = joint.drive.damping, joint.drive.friction
        if losses != (stated.drive.damping, stated.drive.friction):
            for key, value in zip(("damping", "friction"), losses, strict=True):
                _set(editor, editor.child(element, "dynamics"), key, value)
    return editor.text().encode(robot.document.encoding, "xmlcharrefreplace")


def _rpy(rotation: np.ndarray) -> tuple[float, float, float]:
    """The angles of R = Rz(yaw) Ry(pitch) Rx(roll).

    Pitch and roll come from what the yaw leaves, so R stays exact near a pitch of 90°.
    """
    yaw = np.arctan2(rotation[1, 0], rotation[0, 0])
    rest = Rotation.from_euler("z", -yaw).as_matrix() @ rotation
    return np.arctan2(-rest[1, 2], rest[1, 1]), np.arctan2(-rest[2, 0], rest[0, 0]), yaw


def _set_inertial(editor: XmlEditor, link: Element, parameters: np.ndarray) -> None:
    mass, centre, tensor = inertia.to_central(parameters)
    inertial = editor.child(link, "inertial")
    axes = origin_of(inertial, "")[:3, :3]  # The file's own `rpy` stays.
    tensor = axes.T @ tensor @ axes
    _set(editor, editor.child(inertial, "origin"), "xyz", *centre)
    _set(editor, editor.child(inertial, "mass"), "value", mass)
    for i, j in zip(*np.triu_indices(3), strict=True):
        _set(editor, editor.child(inertial, "inertia"), f"i{'xyz'[i]}{'xyz'[j]}", tensor[i, j])


def _set(editor: XmlEditor, element: Element, key: str, *values: float) -> None:
    """Write an attribute, unless it holds these values already."""
    stated = numbers(element, key, "", *[np.nan] * len(values))
    if not np.allclose(stated, values, rtol=1e-13, atol=1e-15):
        editor.set(element, key, words(*values))


def _omissions(model: PhysicalModel) -> list[str]:
    lines = [
        *listed("rotor inertia at the link", model, model.rotor, "kg m²"),
        *listed("spring", model, model.spring, "Nm/rad"),
        *beyond_descriptions(model),
    ]
    if is_coupled(model):
        lines.append("coupling between the drives")
    if not np.allclose(model.gravity, [0, 0, -9.81], atol=0.03):
        lines.append(f"gravity [m/s²]: {words(*np.round(model.gravity, 4))}")
    if np.any(model.payload):
        lines.append(
            f"a separate payload: its {model.payload[0]:.4g} kg are now part of link "
            f"{model.payload_link}, so do not state it again for this file"
        )
    return lines
