"""The user's own MJCF, with the identified values in place of the stated ones."""

from collections.abc import Mapping
from xml.etree.ElementTree import Element

import numpy as np

from torquefit.exports import new_mjcf
from torquefit.exports.mjcf_editor import MjcfEditor, in_one_text
from torquefit.exports.mjcf_forces import set_forces
from torquefit.exports.xml_edit import words
from torquefit.mechanics.tree import BASE, Tree
from torquefit.numerics.arrays import Pose
from torquefit.robot import inertia
from torquefit.robot.description import Joint, Robot, moved_along
from torquefit.robot.mjcf import reference

_ORIENTATIONS = ("axisangle", "euler", "xyaxes", "zaxis")
_OVERRULING = ("inertiafromgeom", "settotalmass", "boundmass", "boundinertia")
"""The compiler's settings that can change a written inertia."""


def patched_mjcf(
    robot: Robot, tree: Tree | None, extras: new_mjcf.Extras, moved: Mapping[str, str]
) -> tuple[bytes, list[str]]:
    """The robot's own MJCF, and what has changed in it besides values.

    Without a `tree`, only its bodies change. `moved` is as for `in_one_text`.
    """
    editor = MjcfEditor(in_one_text(robot, moved), robot.source)
    for joint in editor.merged.placed("joint"):
        if joint.attrib["name"] in robot.joints and robot.joints[joint.attrib["name"]].moves:
            editor.set(joint, {"name": joint.attrib["name"]})
    _set_inertias(editor, robot, tree)
    _set_placements(editor, robot)
    if tree is not None:
        set_forces(editor, robot, tree, extras)
    marked = robot.document.encoding == "utf-8-sig"
    return editor.text().encode("utf-8-sig" if marked else "utf-8"), editor.notes


def _set_inertias(editor: MjcfEditor, robot: Robot, tree: Tree | None) -> None:
    """Write those that have changed, and those of the tree that a mesh would have to give."""
    own = {}
    for element in editor.merged.placed("inertial"):
        body = editor.above[element]
        while body.tag == "frame":
            body = editor.above[body]
        own[body.get("name")] = element
    model, bodies = editor.model, [x for x in robot.links.values() if not x.frame_only][1:]
    meshed = {model.body(index).name for index in model.geom_bodyid[model.geom_dataid >= 0]}
    if editor.merged.compiler("inertiafromgeom") != "true":
        meshed -= own.keys()
    changed = [
        link
        for link in bodies
        if not np.array_equal(link.inertia, robot.stated.links[link.name].inertia)  # type: ignore[arg-type]
        or (tree is not None and link.name in meshed and tree.frame(link.name)[0] != BASE)
    ]
    harmless = ("", "auto", "false", "0", "-1")
    overruling = [key for key in _OVERRULING if editor.merged.compiler(key) not in harmless]
    if changed and overruling:  # Their effect on the other bodies is written out.
        changed = bodies
        for compiler in editor.root.findall("compiler"):
            editor.set(compiler, {}, without=overruling)
    for link in changed:
        if link.inertia is None:
            continue
        if link.name not in own:
            new = Element("inertial", new_mjcf.inertial(link.inertia))
            editor.add(editor.find("body", link.name), new)
        else:
            element = own[link.name]
            local = inertia.change_frame(np.linalg.inv(editor.frame(element))) @ link.inertia
            values = new_mjcf.inertial(local, full="fullinertia" in element.attrib)
            editor.set(element, values, without=_ORIENTATIONS)


def _set_placements(editor: MjcfEditor, robot: Robot) -> None:
    """Move each body and site whose joints have other origins."""
    above = {joint.child: joint for joint in robot.joints.values()}
    for link in list(robot.links.values())[1:]:
        is_site = link.frame_only and above[link.name].kind == "fixed"
        if link.frame_only and not is_site:
            continue
        chain = [above[link.name]]
        while robot.links[chain[0].parent].frame_only:
            chain.insert(0, above[chain[0].parent])
        stated = [robot.stated.joints[joint.name] for joint in chain]
        if any((a.origin != b.origin).any() for a, b in zip(chain, stated, strict=True)):
            element = _site(editor, link.name) if is_site else editor.find("body", link.name)
            _place(editor, element, chain, stated)


def _place(editor: MjcfEditor, element: Element, chain: list[Joint], stated: list[Joint]) -> None:
    """Give `element` the pose at the end of `chain`, and its joints their axes there."""
    new, old = _poses(editor, chain), _poses(editor, stated)
    values = new_mjcf.placement(np.linalg.solve(editor.frame(element), new[-1]))
    turned = not np.array_equal(new[-1][:3, :3], old[-1][:3, :3])
    if not (turned or "fromto" in element.attrib):
        del values["quat"]
    editor.set(element, values, without=(*_ORIENTATIONS, "fromto") if "quat" in values else ())
    for joint, now, before in zip(chain, new, old, strict=True):
        now, before = np.linalg.solve(new[-1], now), np.linalg.solve(old[-1], before)
        if joint.moves and not np.allclose(now, before, rtol=0, atol=1e-14):
            hinge = editor.find("joint", joint.name)
            local = np.linalg.solve(editor.frame(hinge), now)
            axis = local[:3, :3] @ joint.axis
            editor.set(hinge, {"pos": words(*local[:3, 3]), "axis": words(*axis)})


def _poses(editor: MjcfEditor, chain: list[Joint]) -> list[Pose]:
    """Of each joint's child in the first one's parent, in the posture that the file shows."""
    poses = [np.eye(4)]
    for joint in chain:
        position = reference(editor.model, editor.model.joint(joint.name).id) if joint.moves else 0
        poses.append(poses[-1] @ moved_along(joint, position).origin)
    return poses[1:]


def _site(editor: MjcfEditor, link: str) -> Element:
    named = any(site.get("name") == link for site in editor.merged.placed("site"))
    return editor.find("site", link if named else link.removesuffix("_site"))
