"""The files of an MJCF description as one tree of elements, and MuJoCo's model of that tree."""

import contextlib
import copy
import os
import posixpath
import warnings
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

from torquefit.errors import LOGGER, InputError
from torquefit.files import read_text
from torquefit.robot.markup import as_saved, parse_xml

MAIN = ""
"""The key of the main file. An included file's key is its path from the main file's folder."""
MAX_INCLUDES = 200
_TETRAHEDRON = (0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1)


def read_includes(path: Path, root: Element) -> dict[str, str]:
    """The text of every file that the main file, with the top element `root`, includes."""
    texts: dict[str, str] = {}
    pending = [(MAIN, root)]
    while pending:
        holder, top = pending.pop()
        for include in top.iter("include"):
            keys = _keys(include, holder)
            key = next((key for key in keys if (path.parent / key).is_file()), None)
            if key is None:
                raise InputError(
                    f"{path.parent / (holder or path.name)}: includes {include.get('file')!r}, "
                    "which is missing. Copy the description's whole folder."
                )
            file = path.parent / key
            if key in texts or file.samefile(path) or len(texts) >= MAX_INCLUDES:
                raise InputError(
                    f"{path}: includes {key} twice, or more than {MAX_INCLUDES} files. Remove one."
                )
            texts[key] = as_saved(read_text(file), file)[0]
            pending.append((key, parse_xml(texts[key], str(file))))
    return texts


def included_key(include: Element, holder: str, known: Mapping[str, object]) -> str:
    """The file that an <include> in the file `holder` means."""
    return next(key for key in _keys(include, holder) if key in known)


def _keys(include: Element, holder: str) -> list[str]:
    """MuJoCo looks beside the main file first, and then beside the including one."""
    name = include.get("file", "").replace("\\", "/")
    folders = ("", posixpath.dirname(holder))
    return [posixpath.normpath(posixpath.join(folder, name)) for folder in folders]


class Merged:
    """A copy of the files' elements, with includes in place and every body and joint named.

    Attributes:
        origin: For each element of `root`, the key of its file and the element there.
    """

    def __init__(self, files: Mapping[str, Element]) -> None:
        self._files = files
        self.origin: dict[Element, tuple[str, Element]] = {}
        self.root = self._copied(files[MAIN], MAIN)
        self._name_unnamed()

    def placed(self, tag: str) -> Iterator[Element]:
        """The elements in the world, as opposed to those in defaults, tendons or constraints."""
        for world in self.root.findall("worldbody"):
            yield from world.iter(tag)

    def compiler(self, key: str, default: str = "") -> str:
        """A setting of the compiler, of which the last counts."""
        stated = [each.attrib[key] for each in self.root.findall("compiler") if key in each.attrib]
        return stated[-1] if stated else default

    def asset_folder(self, asset: Element) -> str:
        """The folder that the compiler's settings give to an asset of this kind."""
        own = "texturedir" if asset.tag == "texture" else "meshdir"
        return "" if asset.tag == "model" else self.compiler(own, self.compiler("assetdir"))

    def asset_paths(self, asset: Element, key: str = "file") -> list[str]:
        """Where an asset's file may lie, from the main file's folder, in MuJoCo's order."""
        name = asset.get(key, "").replace("\\", "/")
        name = posixpath.basename(name) if self.compiler("strippath") == "true" else name
        folder = self.asset_folder(asset)
        beside = posixpath.dirname(self.origin[asset][0])
        folders = (folder, beside, posixpath.join(beside, folder))
        return [posixpath.normpath(posixpath.join(each, name)) for each in folders]

    def compiled(self, source: str, meshes: Mapping[Element, Path], stand_in: float = 0.01) -> Any:
        """MuJoCo's model. A mesh file that is not in `meshes` is a tetrahedron of size `stand_in`.

        Whatever only colours the picture is left out, as its files may be missing too.
        """
        try:
            import mujoco
        except ImportError:
            raise InputError(
                f"{source}: an MJCF is read by MuJoCo. Install it: pip install 'torquefit[mjcf]'."
            ) from None
        root = copy.deepcopy(self.root)
        for original, element in zip(self.root.iter(), list(root.iter()), strict=True):
            if element.tag in ("mesh", "model") and "file" in element.attrib:
                element.set("name", element.get("name") or Path(element.attrib["file"]).stem)
                if original in meshes:
                    element.set("file", str(meshes[original]))
                elif element.tag == "mesh":
                    element.attrib = {"name": element.attrib["name"], "scale": "1 1 1"}
                    element.set("vertex", " ".join(str(stand_in * x) for x in _TETRAHEDRON))
            elif element.tag == "hfield" and "file" in element.attrib:
                name = element.get("name") or Path(element.attrib["file"]).stem
                element.attrib = {"name": name, "size": "1 1 1 1", "nrow": "2", "ncol": "2"}
            element.attrib.pop("material", None)
            element.attrib.pop("texture", None)
        for parent in list(root.iter()):
            parent[:] = [each for each in parent if each.tag not in ("texture", "material", "skin")]
        # Every body and geom keeps its name and its place.
        kept = dict.fromkeys(("fusestatic", "discardvisual", "strippath"), "false")
        root.append(Element("compiler", kept))
        # Left to itself, MuJoCo writes its warnings to a file in the working folder.
        handler = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(LOGGER.info)
        try:
            with warnings.catch_warnings(action="ignore"):
                spec = mujoco.MjSpec.from_string(tostring(root, encoding="unicode"))
                _name_generated(spec)
                return spec.compile()
        except ValueError as error:
            # Its line numbers are those of the merged text.
            lines = [line.split(", line ")[0] for line in str(error).strip().splitlines()]
            raise InputError(
                f"{source}: MuJoCo refuses it ({'; '.join(filter(None, lines))}). Mend it there."
            ) from None
        finally:
            mujoco.set_mju_user_warning(handler)

    def expanded(self, folder: Path) -> str | None:
        """MuJoCo's text of the model with its attached and replicated joints written out.

        None if there are none, or MuJoCo cannot. Assets are named from the main file's `folder`.
        """
        import mujoco

        root, homes = copy.deepcopy(self.root), {"": folder}
        if root.find(".//attach") is None and root.find(".//replicate//joint") is None:
            return None
        for model in root.iterfind("asset/model[@file]"):
            file = folder / model.attrib["file"]
            model.set("file", str(file.absolute()))
            own = (x for x in root.iter("attach") if x.get("model") == model.get("name", file.stem))
            homes |= {each.get("prefix", ""): file.parent for each in own}
        with (
            contextlib.suppress(ValueError, AttributeError),
            warnings.catch_warnings(action="ignore"),
        ):
            spec = mujoco.MjSpec.from_string(tostring(root, encoding="unicode"))
            _name_generated(spec)
            spec.modelfiledir = f"{folder.absolute()}/"
            spec.compiler.savecompiled = spec.compiler.savecanonical = False
            flat = parse_xml(spec.to_xml(), str(folder))
            kinds = {"mesh": spec.meshes, "hfield": spec.hfields, "texture": spec.textures}
            for tag, assets in kinds.items():
                for element, asset in zip(flat.iterfind(f"asset/{tag}"), assets, strict=True):
                    home = homes[max((x for x in homes if asset.name.startswith(x)), key=len)]
                    home /= (
                        asset.compiler.texturedir if tag == "texture" else asset.compiler.meshdir
                    )
                    for key in (key for key in element.attrib if key.startswith("file")):
                        file = Path(os.path.relpath(home / element.attrib[key], folder))
                        element.set(key, file.as_posix())
            for compiler in flat.iter("compiler"):
                compiler.attrib = {k: x for k, x in compiler.items() if not k.endswith("dir")}
            return tostring(flat, encoding="unicode") + "\n"
        return None

    def _name_unnamed(self) -> None:
        """<replicate> appends digits to a name, so a copy of `body1` could be another `body10`."""
        taken = {element.get("name") for element in self.root.iter()}
        names = {
            body: body.get("name") or unused(f"body{count}", taken)
            for count, body in enumerate(self.placed("body"), 1)
        }
        replicated = {names[x] for block in self.placed("replicate") for x in block.iter("body")}
        clashing = set()
        for stem, name in product(replicated, names.values()):
            if name.startswith(stem) and name.removeprefix(stem).isdigit():
                clashing |= {stem, name}
        for body, name in names.items():
            if not body.get("name"):
                body.set("name", unused(f"{name}_", taken) if name in clashing else name)
            for joint in _own_joints(body):
                joint.set("name", joint.get("name") or unused(f"{name}_joint", taken))

    def _copied(self, element: Element, key: str) -> Element:
        duplicate = Element(element.tag, dict(element.attrib))
        duplicate.extend(self._children(element, key))
        self.origin[duplicate] = key, element
        return duplicate

    def _children(self, element: Element, key: str) -> list[Element]:
        children = []
        for child in element:
            if child.tag == "include":
                included = included_key(child, key, self._files)
                children += self._children(self._files[included], included)
            else:
                children.append(self._copied(child, key))
        return children


def _name_generated(spec: Any) -> None:
    """Name the bodies and joints that no element here stands for, as in an attached model."""
    names = {each.name for each in (*spec.bodies, *spec.joints)}
    for count, body in enumerate(spec.bodies):
        if not body.name:
            body.name = unused(f"body{count}", names)
        for joint in body.joints:
            if not joint.name:
                joint.name = unused(f"{body.name}_joint", names)


def _own_joints(element: Element) -> Iterator[Element]:
    for child in element:
        if child.tag in ("joint", "freejoint"):
            yield child
        elif child.tag == "frame":
            yield from _own_joints(child)


def unused(name: str, taken: set) -> str:
    """`name`, with a number if it is taken. It is added to `taken`."""
    number, found = 1, name
    while found in taken:
        number += 1
        found = f"{name}{number}"
    taken.add(found)
    return found
