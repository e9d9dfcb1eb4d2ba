"""An MJCF as one text, whose elements can be found by MuJoCo's names and changed in place."""

import re
from collections.abc import Iterable, Mapping
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from torquefit.errors import InputError
from torquefit.exports.xml_edit import XmlEditor
from torquefit.numerics.arrays import Pose
from torquefit.robot.description import Robot
from torquefit.robot.mjcf import pose_of
from torquefit.robot.mjcf_files import MAIN, Merged, included_key

_FOLDERS = {"meshdir": "", "texturedir": "", "assetdir": "", "strippath": "false"}


class Unpatchable(InputError):
    """The user's file cannot be made to say what is meant. The message completes "as ..."."""


def in_one_text(robot: Robot, moved: Mapping[str, str]) -> str:
    """The robot's MJCF with each included file in the place of its <include>.

    `moved` has the new path of each asset that will not lie where the original has it.
    """
    texts = {MAIN: robot.document.text, **robot.document.includes}
    editors = {key: XmlEditor(text, robot.source) for key, text in texts.items()}
    merged = Merged({key: each.root for key, each in editors.items()})
    usual, found = {}, {}
    for asset in merged.root.findall("asset/*"):
        for key in (key for key in asset.attrib if key.startswith("file")):
            paths = merged.asset_paths(asset, key)
            own = next((path for path in paths if path in robot.document.assets), paths[0])
            usual[asset, key], found[asset, key] = paths[0], moved.get(own, own)
    if found != usual:  # Every asset is then named from the file's own folder.
        for compiler in merged.root.findall("compiler"):
            found |= {(compiler, key): x for key, x in _FOLDERS.items() if key in compiler.attrib}
        for (element, key), value in found.items():
            holder, original = merged.origin[element]
            editors[holder].set(original, key, value)

    def whole(key: str) -> XmlEditor:
        for include in editors[key].root.iter("include"):
            inner = included_key(include, key, texts)
            comment = f"<!-- {inner.rpartition('/')[2].replace('--', '- -')} -->"
            editors[key].replace(include, comment + whole(inner).content())
        return editors[key]

    # MuJoCo reads UTF-8, whatever a file declares.
    declared = r"""(?i)(\A\s*<\?xml[^>]*encoding\s*=\s*["'])(?!utf-8)[\w.-]+"""
    return re.sub(declared, r"\1UTF-8", whole(MAIN).text())


class MjcfEditor:
    """Edits of `text`. A value is written on its own element, where it overrides any default.

    Attributes:
        root: The elements before any edit, with every body and joint named as in `model`.
        model: MuJoCo's model of them.
        notes: What has changed besides values, a phrase each.
    """

    def __init__(self, text: str, source: str) -> None:
        self._xml = XmlEditor(text, source)
        self.merged = Merged({MAIN: self._xml.root})
        self.root = self.merged.root
        if self.root.find(".//attach") is not None:
            raise Unpatchable("it attaches other models")
        self.above = {child: parent for parent in self.root.iter() for child in parent}
        # A site in each <frame> shows where that frame lies in its body.
        self._probes = {
            frame: SubElement(frame, "site", name=f"probe {count}", pos="0 0 0", quat="1 0 0 0")
            for count, frame in enumerate(list(self.merged.placed("frame")))
        }
        self.model = self.merged.compiled(source, {})
        self.notes: list[str] = []

    def text(self) -> str:
        return self._xml.text()

    def find(self, tag: str, name: str) -> Element:
        """The body, joint or site of that name."""
        found = next((each for each in self.merged.placed(tag) if each.get("name") == name), None)
        if found is None:
            raise Unpatchable(f"its {tag} {name!r} is generated")
        return found

    def listed(self, section: str, count: int) -> list[Element]:
        """The elements of a section, of which the model has `count`, in the model's order."""
        found = self.root.findall(f"{section}/*")
        if len(found) != count:
            raise Unpatchable(f"MuJoCo generates a part of its <{section}>")
        return found

    def frame(self, element: Element) -> Pose:
        """The pose, in its body, of the <frame> that holds `element`, if one does."""
        if (probe := self._probes.get(self.above[element])) is None:
            return np.eye(4)
        site = self.model.site(probe.attrib["name"])
        return pose_of(site.pos, site.quat)

    def inherited(self, tags: Iterable[str]) -> set[str]:
        """The attributes that any default class gives to elements with these tags."""
        return {
            key for tag in tags for x in self.root.iterfind(f".//default/{tag}") for key in x.attrib
        }

    def set(self, element: Element, values: Mapping[str, str], without: Iterable[str] = ()) -> None:
        original = self.merged.origin[element][1]
        for key in without:
            self._xml.remove(original, key)
        for key, value in values.items():
            self._xml.set(original, key, value)

    def setting(self, path: str, values: Mapping[str, str]) -> None:
        """Change attributes of "option" or "option/flag", wherever they are stated."""
        for key, value in values.items():
            stating = self._xml.root.findall(f"{path}[@{key}]") or self._xml.root.findall(path)[-1:]
            if not stating:
                stating = [self._xml.root]
                for tag in path.split("/"):
                    stating = [self._xml.child(stating[0], tag)]
            for element in stating:
                self._xml.set(element, key, value)

    def add(self, parent: Element | str, element: Element) -> None:
        """Append to an element, or to the last section of a name, so that no number changes."""
        if isinstance(parent, str):
            sections = self._xml.root.findall(parent) or [SubElement(self._xml.root, parent)]
            sections[-1].append(element)
        else:
            self.merged.origin[parent][1].append(element)

    def replace(self, element: Element, new: Element | None) -> None:
        """Put `new`, or nothing, in the place of `element`."""
        text = "" if new is None else tostring(new, encoding="unicode").replace(" />", "/>")
        self._xml.replace(self.merged.origin[element][1], text)
