"""The user's own URDF with the identified inertias and friction in place of the stated ones."""

import codecs
import contextlib
import re
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from torquefit.exports.omissions import beyond_descriptions, is_coupled, listed, plain_friction
from torquefit.exports.xml_edit import XmlEditor, words
from torquefit.files import MAX_TEXT_BYTES, PathLike, atomic_file
from torquefit.mechanics.tree import body_inertias
from torquefit.models.physical import PhysicalModel
from torquefit.robot import inertia
from torquefit.robot.description import Robot
from torquefit.robot.urdf import numbers, origin_of


def write_urdf(model: PhysicalModel, robot: Robot, path: PathLike) -> list[str]:
    """Write the description with the model's values; return what URDF cannot hold, a line each."""
    text, encoding = _original(robot)
    editor = XmlEditor(text, robot.source)
    for name in robot.undeclared:  # Other programs refuse a link that is only implied.
        SubElement(editor.root, "link", name=name)
    links, joints = ({e.get("name"): e for e in editor.root.findall(t)} for t in ("link", "joint"))
    for name, parameters in link_inertias(model, robot).items():
        _set_inertial(editor, links[name], parameters)
    viscous, dry = plain_friction(model)
    # Of coupled drives, a joint keeps the friction that it meets when it moves alone.
    dampings, frictions = viscous @ model.coupling**2, dry @ abs(model.coupling)
    for name, damping, friction in zip(model.joints, dampings, frictions, strict=True):
        if (damping, friction) != (robot.joints[name].damping, robot.joints[name].friction):
            dynamics = editor.child(joints[name], "dynamics")
            _set(editor, dynamics, "damping", damping)
            _set(editor, dynamics, "friction", friction)
    with atomic_file(path) as draft:
        draft.write_bytes(editor.text().encode(encoding, "xmlcharrefreplace"))
    return _omissions(model)


def link_inertias(model: PhysicalModel, robot: Robot) -> dict[str, np.ndarray]:
    """New parameters, in their own frames, for the links that must change, payload included."""
    tree, links = model.tree, {}
    for body, stated in enumerate(body_inertias(robot, tree)):
        wanted = np.asarray(model.inertia[body])
        if np.allclose(wanted, stated, rtol=0, atol=1e-13 * abs(stated).max()):
            continue
        carried = [name for name in tree.frames if tree.frame(name)[0] == body]
        maps = {name: inertia.change_frame(tree.frame(name)[1]) for name in carried}
        parts = {
            name: maps[name] @ own
            for name in carried
            if (own := robot.links[name].inertia) is not None and own.any()
        }
        for name, part in _shares(wanted, parts, tree.bodies[body]).items():
            links[name] = np.linalg.solve(maps[name], part)
    if np.any(model.payload):
        own = links.get(model.payload_link, robot.links[model.payload_link].inertia)
        links[model.payload_link] = np.asarray(model.payload) + (0 if own is None else own)
    return links


def _shares(wanted: np.ndarray, parts: dict[str, np.ndarray], first: str) -> dict[str, np.ndarray]:
    """Divide a body's parameters among its links; the data only determines their sum.

    The heaviest link takes the whole change if it stays a possible body. Otherwise all links are
    stretched by the one affine map A that takes the stated pseudo-inertia to the wanted one,
    J ↦ A J Aᵀ, which keeps each of them possible and their masses in proportion.
    """
    main = max(parts, key=lambda name: parts[name][0], default=first)
    rest = wanted - sum(part for name, part in parts.items() if name != main)
    if rest[0] > 0 and inertia.is_consistent(rest):
        return {main: rest}
    if parts and all(map(inertia.is_consistent, parts.values())):
        with contextlib.suppress(np.linalg.LinAlgError):
            new, old = (_root(total) for total in (wanted, np.sum(list(parts.values()), axis=0)))
            if np.linalg.cond(old) < 1e5:
                stretch = inertia.change_frame(new @ np.linalg.inv(old))
                return {name: stretch @ part for name, part in parts.items()}
    return dict.fromkeys(parts, np.zeros(10)) | {main: wanted}


def _root(parameters: np.ndarray) -> np.ndarray:
    """The upper triangular U with U Uᵀ = J."""
    return np.linalg.cholesky(inertia.pseudo_inertia(parameters)[::-1, ::-1])[::-1, ::-1]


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


def _original(robot: Robot) -> tuple[str, str]:
    """The text to edit and its encoding. While the source file is unchanged, they are its own."""
    source = Path(robot.source)
    declared = re.match(r"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""", robot.urdf)
    encoding = "utf-8"
    with contextlib.suppress(LookupError, UnicodeError):
        if declared and "<".encode(declared[1]).endswith((b"<", b"<\0")):
            encoding = codecs.lookup(declared[1]).name
    with contextlib.suppress(OSError, ValueError):
        if source.is_file() and source.stat().st_size <= MAX_TEXT_BYTES:
            raw = source.read_bytes()
            for codec in ("utf-8-sig" if raw.startswith(codecs.BOM_UTF8) else "utf-8", encoding):
                text = raw.decode(codec, "replace")
                if re.sub(r"\r\n?", "\n", text) == robot.urdf:
                    return text, codec
    return robot.urdf, encoding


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
