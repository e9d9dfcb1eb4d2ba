"""Read an MJCF, MuJoCo's format. MuJoCo compiles it, and the robot is taken from its model.

Bodies and sites become links of the same names, below the link `world`. A joint that lies off its
body's origin, or shares the body with others, gets a massless link of its own.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from torquefit.errors import InputError
from torquefit.guard import note_input
from torquefit.numerics.arrays import Pose
from torquefit.numerics.rotations import from_quaternion
from torquefit.robot import inertia
from torquefit.robot.description import (
    GRAVITY,
    OURS,
    Document,
    Joint,
    Link,
    Robot,
    Shape,
    moved_along,
)
from torquefit.robot.markup import as_saved, parse_xml
from torquefit.robot.mjcf_drives import is_hinge_or_slide, joint_of, with_equalities
from torquefit.robot.mjcf_files import MAIN, Merged, read_includes, unused
from torquefit.robot.mjcf_loops import with_loops, with_tendon_drives
from torquefit.robot.mjcf_omissions import omissions_of
from torquefit.robot.urdf import MAX_LINKS

WORLD = "world"
_PLANE, _HEIGHT_FIELD, _SPHERE, _CAPSULE, _, _CYLINDER, _BOX, _MESH = range(8)
"""MuJoCo's `mjtGeom`."""


def parse_mjcf(text: str, path: Path) -> Robot:
    """The robot that `text`, read from `path`, describes."""
    source, root = str(path), parse_xml(text, str(path))
    includes = read_includes(path, root)
    merged = Merged({MAIN: root} | {key: parse_xml(x, key) for key, x in includes.items()})
    if sum(1 for _ in merged.placed("body")) > MAX_LINKS:
        raise InputError(f"{source}: more than the limit of {MAX_LINKS} bodies. Remove some.")
    assets = _found_assets(merged, path)
    note_input(*(path.parent / name for name in assets))
    model, guessed = _compiled(merged, path)
    # Fitted values need an element to be written on, which a generated body lacks.
    with contextlib.suppress(InputError):
        if flat := merged.expanded(path.parent):
            other = _compiled(Merged({MAIN: parse_xml(flat, source)}), path)[0]
            if other.nbody == model.nbody and np.allclose(other.body_inertia, model.body_inertia):
                return replace(parse_mjcf(flat, path), name=root.get("model") or path.stem)
    shapes = _shapes(model, merged, path, guessed)
    links, joints = {WORLD: Link(WORLD, None, shapes[0])}, {}
    for link, joint in _links(model, shapes):
        links[link.name], joints[joint.name] = link, joint
    robot = Robot(
        name=root.get("model") or path.stem,
        source=source,
        document=Document("mjcf", *as_saved(text, path), includes, assets),
        links=links,
        joints=joints,
        omissions=tuple(omissions_of(model)),
    )
    robot, locks = with_equalities(robot, model)
    robot = replace(robot, settings=_settings(model, locks))
    return with_tendon_drives(with_loops(robot, model), model)


def pose_of(position: np.ndarray, quaternion: np.ndarray) -> Pose:
    """The pose with MuJoCo's position and quaternion, (w, x, y, z)."""
    pose = np.eye(4)
    pose[:3, :3] = from_quaternion(quaternion)
    pose[:3, 3] = position
    return pose


def _found_assets(merged: Merged, path: Path) -> tuple[str, ...]:
    found = (
        next(
            (name for name in merged.asset_paths(asset, key) if (path.parent / name).is_file()), ""
        )
        for asset in merged.root.findall("asset/*")
        for key in asset.attrib
        if key.startswith("file")  # A cube's texture has fileleft, fileup and so on.
    )
    return tuple(dict.fromkeys(filter(None, found)))


def _mesh_files(merged: Merged, path: Path) -> dict[Element, Path]:
    """Each mesh's and attached model's file, whether it exists or not."""
    files = {}
    for asset in merged.root.findall("asset/*[@file]"):
        if asset.tag in ("mesh", "model"):
            places = [path.absolute().parent / each for each in merged.asset_paths(asset)]
            files[asset] = next((place for place in places if place.is_file()), places[0])
    return files


def _compiled(merged: Merged, path: Path) -> tuple[Any, np.ndarray]:
    """MuJoCo's model, and which of its geoms took their size from a mesh that was not read.

    Meshes are read only if a mass depends on them, which two sizes of stand-in show.
    """
    files, source = _mesh_files(merged, path), str(path)
    attached = {asset: file for asset, file in files.items() if asset.tag == "model"}
    for read in (attached, {asset: file for asset, file in files.items() if file.is_file()}):
        model = merged.compiled(source, read)
        other = model if len(read) == len(files) else merged.compiled(source, read, 0.02)
        unknown = (model.body_inertia != other.body_inertia).any(axis=1) & _moved(model)
        if not unknown.any():
            return model, (model.geom_size != other.geom_size).any(axis=1)
    missing = next(file for file in files.values() if not file.is_file())
    raise InputError(
        f"{source}: body {model.body(int(np.argmax(unknown))).name!r} takes its mass from meshes, "
        f"but some are missing, such as {missing}. Copy them there, or give it an <inertial>."
    )


def _moved(model: Any) -> np.ndarray:
    """(bodies,) which a hinge or slide moves. The mass of the others does not matter."""
    moved = np.zeros(model.nbody, bool)
    moved[model.jnt_bodyid[is_hinge_or_slide(model)]] = True
    for body in range(1, model.nbody):
        moved[body] |= moved[model.body_parentid[body]]
    return moved


def _links(model: Any, shapes: list[tuple[Shape, ...]]) -> Iterator[tuple[Link, Joint]]:
    """Every link but the world, with the joint that holds it; parents first."""
    bodies = [model.body(index).name for index in range(model.nbody)]
    link_names = set(bodies)
    joint_names = {model.joint(index).name for index in range(model.njnt)}

    def fixed(link: Link, parent: str, origin: Pose) -> tuple[Link, Joint]:
        name = unused(f"{link.name}_fixed", joint_names)
        return link, Joint(name, "fixed", parent, link.name, origin)

    for index, name in enumerate(bodies):
        body = model.body(index)
        if index:
            link = Link(name, _inertia(body), shapes[index])
            parent, origin = bodies[body.parentid[0]], pose_of(body.pos, body.quat)
            own = range(body.jntadr[0], body.jntadr[0] + body.jntnum[0])
            for number in own:
                anchor = pose_of(model.jnt_pos[number], np.eye(4)[0])
                child = link
                if number != own[-1] or anchor[:3, 3].any():
                    frame = unused(f"{model.joint(number).name}_frame", link_names)
                    child = Link(frame, None, frame_only=True)
                joint = joint_of(model, number, parent, child.name, origin @ anchor)
                yield child, moved_along(joint, -reference(model, number))
                parent, origin = child.name, np.linalg.inv(anchor)
            if parent != name:
                yield fixed(link, parent, origin)
        for site in map(model.site, np.flatnonzero(model.site_bodyid == index)):
            pose = pose_of(site.pos, site.quat)
            is_body = site.name == name and np.array_equal(pose, np.eye(4))
            if site.name and not (is_body or site.name.startswith(OURS)):
                own_name = site.name if site.name not in bodies else f"{site.name}_site"
                yield fixed(Link(unused(own_name, link_names), None, frame_only=True), name, pose)


def reference(model: Any, joint: int) -> float:
    """The position at which a hinge or slide has its body where the file puts it."""
    return float(model.qpos0[model.jnt_qposadr[joint]]) if is_hinge_or_slide(model)[joint] else 0.0


def _inertia(body: Any) -> np.ndarray | None:
    if not body.mass[0]:
        return None
    axes = pose_of(body.ipos, body.iquat)[:3, :3]
    return inertia.from_central(body.mass[0], body.ipos, axes * body.inertia @ axes.T)


def _shapes(model: Any, merged: Merged, path: Path, guessed: np.ndarray) -> list[tuple[Shape, ...]]:
    """For each body, its geoms that can collide. A plane is the floor, and no shape."""
    meshes = {
        asset.get("name") or Path(asset.attrib["file"]).stem: (asset, file)
        for asset, file in _mesh_files(merged, path).items()
        if not {"refpos", "refquat"} & asset.attrib.keys()
    }
    shapes: list[tuple[Shape, ...]] = [()] * model.nbody
    for index in np.flatnonzero(model.geom_contype | model.geom_conaffinity):
        kind, (x, y, z) = model.geom_type[index], model.geom_size[index]
        pose = pose_of(model.geom_pos[index], model.geom_quat[index])
        mesh = model.geom_dataid[index]
        if kind == _PLANE:
            continue
        if kind == _MESH and model.mesh(mesh).name in meshes:
            asset, file = meshes[model.mesh(mesh).name]
            # MuJoCo has moved the geom to the mesh's centre and principal axes.
            pose = pose @ np.linalg.inv(pose_of(model.mesh_pos[mesh], model.mesh_quat[mesh]))
            found = (x for x in merged.asset_paths(asset) if path.absolute().parent / x == file)
            shape = Shape("mesh", pose, _mesh_scale(merged, asset), next(found))
        elif guessed[index] or kind == _HEIGHT_FIELD:
            shape = Shape("unusable", pose, np.zeros(3), "its size comes from a file")
        elif kind in (_SPHERE, _CAPSULE, _CYLINDER):
            size = np.array([x, x, 0.0 if kind == _SPHERE else 2 * y])
            shape = Shape("cylinder" if kind == _CYLINDER else "capsule", pose, size)
        else:  # A box, or the box around anything else.
            centre, half = (
                ((0, 0, 0), (x, y, z)) if kind == _BOX else np.split(model.geom_aabb[index], 2)
            )
            shape = Shape("box", pose @ pose_of(np.array(centre), np.eye(4)[0]), 2 * np.array(half))
        shapes[model.geom_bodyid[index]] += (shape,)
    return shapes


def _mesh_scale(merged: Merged, mesh: Element) -> np.ndarray:
    """The mesh's own scale, or else that of its class or the nearest class above."""
    above = {child: parent for parent in merged.root.iter("default") for child in parent}
    classes = {each.get("class", "main"): each for each in merged.root.iter("default")}
    scale, default = mesh.get("scale"), classes.get(mesh.get("class", "main"))
    while scale is None and default is not None:
        scale = next((each.get("scale") for each in default.findall("mesh")), None)
        default = above.get(default)
    return np.array((scale or "1 1 1").split(), float)


def _settings(model: Any, locks: dict[str, float]) -> dict[str, Any]:
    """What the file states of the setup's keys."""
    gravity = tuple(map(float, model.opt.gravity))
    settings: dict[str, Any] = {} if gravity == GRAVITY else {"gravity": gravity}
    if locks:
        settings["joints"] = {name: {"lock": position} for name, position in locks.items()}
    for index in np.flatnonzero((model.geom_type == _PLANE) & (model.geom_bodyid == 0)):
        pose = pose_of(model.geom_pos[index], model.geom_quat[index])
        solid = model.geom_contype[index] or model.geom_conaffinity[index]
        if solid and np.allclose(pose[:3, 2], [0, 0, 1]) and not model.opt.gravity[:2].any():
            settings["collision"] = {"floor": float(pose[2, 3])}
    return settings
