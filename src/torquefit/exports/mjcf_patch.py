"""The user's own MJCF, with the identified values in place of the stated ones.

A value is written on the element that it belongs to, where it overrides any default class. An
included file that changes takes the place of its <include>, so the result never mixes with the
original.
"""

import posixpath
from collections.abc import Callable, Iterable
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from torquefit.errors import InputError
from torquefit.exports import new_mjcf
from torquefit.exports.xml_edit import XmlEditor, words
from torquefit.numerics.arrays import Pose
from torquefit.robot import inertia
from torquefit.robot.description import Actuator, Joint, Robot, moved_along
from torquefit.robot.mjcf import pose_of, reference
from torquefit.robot.mjcf_drives import actuators_share, main_actuator
from torquefit.robot.mjcf_files import MAIN, Merged, included_key, unused

_ORIENTATIONS = ("axisangle", "euler", "xyaxes", "zaxis")
_OF_ONE_KIND = (
    *("kp", "kv", "dampratio", "timeconst", "inheritrange"),
    *("dyntype", "dynprm", "gaintype", "gainprm", "biastype", "biasprm"),
)
"""The attributes that some of <motor>, <position> and <general> have, but not all."""


class Generated(InputError):
    """A value belongs to something that MuJoCo generates, and that the file has no element for."""


def patched_mjcf(robot: Robot, may_stay: Callable[[str], bool]) -> tuple[bytes, list[str]]:
    """The robot's own MJCF, changed only where `robot` differs from `robot.stated`.

    Also returns the files that it still includes: those unchanged, for which `may_stay` holds.
    """
    patch = _Patch(robot)
    patch.inertias()
    patch.placements()
    for joint in robot.joints.values():
        if joint.drive != robot.stated.joints[joint.name].drive:
            patch.drive(joint)
    patch.extras()
    kept: list[str] = []
    text = patch.text(MAIN, may_stay, kept)
    return text.encode(robot.document.encoding, "xmlcharrefreplace"), kept


class _Patch:
    """Edits of the document's files, made through the elements of their merged tree."""

    def __init__(self, robot: Robot) -> None:
        self._robot, self._stated = robot, robot.stated
        self._texts = {MAIN: robot.document.text, **robot.document.includes}
        self._editors = {key: XmlEditor(text, robot.source) for key, text in self._texts.items()}
        self._merged = merged = Merged({key: each.root for key, each in self._editors.items()})
        if merged.root.find(".//attach") is not None:
            raise Generated("it attaches other models")
        self._above = {child: parent for parent in merged.root.iter() for child in parent}
        # A site in each <frame> shows where that frame lies in its body.
        self._probes = {
            frame: SubElement(
                frame, "site", name=f"frame probe {count}", pos="0 0 0", quat="1 0 0 0"
            )
            for count, frame in enumerate(list(merged.placed("frame")))
        }
        self._model = merged.compiled(robot.source, {})
        self._radians = 1.0 if merged.compiler("angle") == "radian" else np.pi / 180

    def inertias(self) -> None:
        bodies = [link for link in self._robot.links.values() if not link.frame_only][1:]
        changed = [
            link
            for link in bodies
            if not np.array_equal(link.inertia, self._stated.links[link.name].inertia)  # type: ignore[arg-type]
        ]
        # These two settings would overrule what is written, so their effect is written out.
        overruling = {"inertiafromgeom": "auto"} if self._from_geoms() else {}
        overruling |= {"settotalmass": "-1"} if self._scales_masses() else {}
        if changed and overruling:
            changed = bodies
            for compiler in self._merged.root.findall("compiler"):
                self._set(compiler, {k: x for k, x in overruling.items() if k in compiler.attrib})
        for link in changed:
            if link.inertia is not None:
                self._inertial(self._find("body", link.name), link.inertia)

    def _from_geoms(self) -> bool:
        return self._merged.compiler("inertiafromgeom") == "true"

    def _scales_masses(self) -> bool:
        return float(self._merged.compiler("settotalmass", "-1")) > 0

    def _inertial(self, body: Element, parameters: np.ndarray) -> None:
        element = next(
            (each for each in body.iter("inertial") if self._body_of(each) is body), None
        )
        if element is None:
            SubElement(self._merged.origin[body][1], "inertial", new_mjcf.inertial(parameters))
            return
        local = inertia.change_frame(np.linalg.inv(self._frame(element))) @ parameters
        values = new_mjcf.inertial(local, full="fullinertia" in element.attrib)
        self._set(element, values, without=_ORIENTATIONS)

    def placements(self) -> None:
        """Move each body and site whose joints have other origins."""
        above = {joint.child: joint for joint in self._robot.joints.values()}
        for link in list(self._robot.links.values())[1:]:
            is_site = link.frame_only and above[link.name].kind == "fixed"
            if link.frame_only and not is_site:
                continue
            chain = [above[link.name]]
            while self._robot.links[chain[0].parent].frame_only:
                chain.insert(0, above[chain[0].parent])
            stated = [self._stated.joints[joint.name] for joint in chain]
            if any((a.origin != b.origin).any() for a, b in zip(chain, stated, strict=True)):
                self._place(
                    self._site(link.name) if is_site else self._find("body", link.name),
                    chain,
                    stated,
                )

    def _place(self, element: Element, chain: list[Joint], stated: list[Joint]) -> None:
        """Give `element` the pose at the end of `chain`, and its joints their axes there."""
        new, old = self._poses(chain), self._poses(stated)
        values = new_mjcf.placement(np.linalg.solve(self._frame(element), new[-1]))
        turned = not np.array_equal(new[-1][:3, :3], old[-1][:3, :3])
        if not (turned or "fromto" in element.attrib):
            del values["quat"]
        self._set(element, values, without=(*_ORIENTATIONS, "fromto") if "quat" in values else ())
        for joint, now, before in zip(chain, new, old, strict=True):
            now, before = np.linalg.solve(new[-1], now), np.linalg.solve(old[-1], before)
            if joint.moves and not np.allclose(now, before, rtol=0, atol=1e-14):
                hinge = self._find("joint", joint.name)
                local = np.linalg.solve(self._frame(hinge), now)
                axis = local[:3, :3] @ joint.axis
                self._set(hinge, {"pos": words(*local[:3, 3]), "axis": words(*axis)})

    def _poses(self, chain: list[Joint]) -> list[Pose]:
        """Of each joint's child in the first one's parent, in the posture that the file shows."""
        poses = [np.eye(4)]
        for joint in chain:
            position = (
                reference(self._model, self._model.joint(joint.name).id) if joint.moves else 0
            )
            poses.append(poses[-1] @ moved_along(joint, position).origin)
        return poses[1:]

    def drive(self, joint: Joint) -> None:
        element, index = self._find("joint", joint.name), self._model.joint(joint.name).id
        new, old = joint.drive, self._stated.joints[joint.name].drive
        armature, damping = actuators_share(self._model, index)
        unit = 1.0 if joint.kind == "prismatic" else self._radians
        values = {
            "armature": (max(new.armature - armature, 0), new.armature != old.armature),
            "damping": (max(new.damping - damping, 0), new.damping != old.damping),
            "frictionloss": (new.friction, new.friction != old.friction),
            "stiffness": (new.stiffness, new.stiffness != old.stiffness),
            "springref": (new.rest / unit, bool(new.stiffness) and new.rest != old.rest),
        }
        written = {key: words(value) for key, (value, changed) in values.items() if changed}
        if written and self._mentions("springdamper"):  # It would overrule these two.
            written |= {key: words(values[key][0]) for key in ("damping", "stiffness")}
            written["springdamper"] = "0 0"
        self._set(element, written)
        if new.actuator is not None and new.actuator != old.actuator:
            self._actuator(element, index, new.actuator, old.actuator)

    def _actuator(self, joint: Element, number: int, new: Actuator, old: Actuator | None) -> None:
        model, index = self._model, main_actuator(self._model, number)
        timestep = model.opt.timestep
        if model.jnt_actfrclimited[number] and (old is None or new.torque != old.torque):
            self._set(joint, new_mjcf.limited("actuatorfrc", new.torque))
        if index is None or old is None:
            values = {
                "joint": self._named(joint),
                **new_mjcf.actuator(new, 1.0, timestep),
                "gear": "1",
            }
            SubElement(self._section("actuator"), new.kind, values)
            return
        listed = self._merged.root.findall("actuator/*")
        if len(listed) != len(model.actuator_gear):
            raise Generated("it replicates its actuators")
        element, gear = listed[index], float(model.actuator_gear[index, 0])
        values = new_mjcf.actuator(new, gear, timestep)
        if old.delay and not new.delay:
            values["delay"] = "0"
        if element.tag == "general" and new.kind == old.kind == "position":
            kp, kv = (float(values.pop(key)) for key in ("kp", "kv"))
            values |= {"gainprm": words(kp), "biasprm": words(0, -kp, -kv)}
        elif element.tag != new.kind:
            self._set(element, {}, without=_OF_ONE_KIND)
            key, original = self._merged.origin[element]
            self._editors[key].rename(original, new.kind)
        for prefix, same in (
            ("force", new.torque == old.torque),
            ("ctrl", new.command == old.command and element.tag in (new.kind, "general")),
        ):
            if same and new.kind == old.kind:
                values = {key: x for key, x in values.items() if not key.startswith(prefix)}
        if "ctrllimited" in values and "kp" in values and self._mentions("inheritrange"):
            values["inheritrange"] = "0"
        self._set(element, values, without=("dampratio",))

    def extras(self) -> None:
        """Gravity, and the tendons that stand for coupled drives."""
        if self._robot.gravity != self._stated.gravity:
            gravity = {"gravity": words(*self._robot.gravity)}
            if stating := self._merged.root.findall("option[@gravity]"):
                self._set(stating[-1], gravity)
            else:
                self._editors[MAIN].set(self._section("option"), "gravity", gravity["gravity"])
        stated = {each.get("name"): each for each in self._merged.root.findall("tendon/*")}
        for tendon in self._robot.tendons:
            for name in tendon.coefficients:
                self._named(self._find("joint", name))
            new, old = new_mjcf.tendon(tendon), stated.get(tendon.name)
            if old is not None and [x.attrib for x in old] == [x.attrib for x in new]:
                losses = dict.fromkeys(("armature", "damping", "frictionloss"), "0")
                self._set(old, losses | new.attrib)  # It is from an earlier fit.
            else:
                new.set("name", unused(tendon.name, set(stated)))
                self._section("tendon").append(new)

    def text(self, key: str, may_stay: Callable[[str], bool], kept: list[str]) -> str:
        """The file `key`, in which the includes that cannot stay are written out."""
        editor, moved = self._editors[key], {}
        for include in list(editor.root.iter("include")):
            inner = included_key(include, key, self._texts)
            if self.text(inner, may_stay, kept) == self._texts[inner] and may_stay(inner):
                kept.append(inner)
                moved[include] = inner
            else:
                self._repoint_assets(inner)
                comment = f"<!-- {inner.replace('--', '- -')} -->"
                editor.replace(include, comment + self._editors[inner].content())
        if key != MAIN and editor.text() != self._texts[key]:  # It will lie in the main file.
            for include, inner in moved.items():
                editor.set(include, "file", inner)
        return editor.text()

    def _repoint_assets(self, key: str) -> None:
        """An asset that MuJoCo found beside the included file must now be named from the main."""
        for asset in self._merged.root.findall("asset/*[@file]"):
            usual, *others = self._merged.asset_paths(asset)
            found = [path for path in (usual, *others) if path in self._robot.document.assets]
            if self._merged.origin[asset][0] == key and found and found[0] != usual:
                start = posixpath.normpath(self._merged.asset_folder(asset))
                self._set(asset, {"file": posixpath.relpath(found[0], start)})

    def _find(self, tag: str, name: str) -> Element:
        found = next((each for each in self._merged.placed(tag) if each.get("name") == name), None)
        if found is None:
            raise Generated(f"its {tag} {name!r} is generated")
        return found

    def _site(self, link: str) -> Element:
        named = any(site.get("name") == link for site in self._merged.placed("site"))
        return self._find("site", link if named else link.removesuffix("_site"))

    def _body_of(self, element: Element) -> Element:
        parent = self._above[element]
        return self._body_of(parent) if parent.tag == "frame" else parent

    def _frame(self, element: Element) -> Pose:
        """The pose, in its body, of the <frame> that holds `element`, if one does."""
        if (probe := self._probes.get(self._above[element])) is None:
            return np.eye(4)
        site = self._model.site(probe.attrib["name"])
        return pose_of(site.pos, site.quat)

    def _named(self, joint: Element) -> str:
        """The joint's name, which is written if the file left it out."""
        self._set(joint, {"name": joint.attrib["name"]})
        return joint.attrib["name"]

    def _mentions(self, key: str) -> bool:
        return self._merged.root.find(f".//*[@{key}]") is not None

    def _section(self, tag: str) -> Element:
        """The main file's own section, which comes last so that earlier ones keep their numbers."""
        root = self._editors[MAIN].root
        later = [each for each in root if each.tag in (tag, "include")]
        return later[-1] if later and later[-1].tag == tag else SubElement(root, tag)

    def _set(self, element: Element, values: dict[str, str], without: Iterable[str] = ()) -> None:
        key, original = self._merged.origin[element]
        for name in without:
            self._editors[key].remove(original, name)
        for name, value in values.items():
            self._editors[key].set(original, name, value)
