"""Leave each driven joint of the user's MJCF with one controlled actuator."""

from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from torquefit.exports import new_mjcf
from torquefit.exports.mjcf_editor import MjcfEditor
from torquefit.exports.stand import Ties
from torquefit.exports.xml_edit import words
from torquefit.mechanics.tree import Tree
from torquefit.robot.description import Robot
from torquefit.robot.mjcf_drives import transmission
from torquefit.robot.mjcf_files import unused

_KINDS = (
    *("general", "motor", "position", "pid", "velocity", "intvelocity"),
    *("damper", "cylinder", "muscle", "adhesion", "dcmotor", "orientation"),
)
"""The tags of a default class that all set the same actuator's defaults."""
_NEUTRAL = {"gear": "1", "armature": "0", "damping": "0 0 0", "delay": "0", "nsample": "0"}
_LIMITS = {"ctrllimited": "false", "forcelimited": "false"}


def set_actuators(
    editor: MjcfEditor,
    robot: Robot,
    tree: Tree,
    extras: new_mjcf.Extras,
    tied: Ties,
    timestep: float,
) -> None:
    """A joint keeps a plain actuator unless it gets a servo. Its others go."""
    model, spare = editor.model, set(np.flatnonzero(tied.on_tree).tolist())
    old = editor.listed("actuator", len(tied.controls))
    names = {each.get("name") for each in old}
    moves = tied.actuators @ tied.spread
    off = [group for group in range(31) if model.opt.disableactuator >> group & 1]
    group = {"group": str(min({*range(32)} - {*off}))} if off else {}
    new: dict[int, tuple[str, Element]] = {}

    def rank(index: int) -> tuple[Any, ...]:
        is_servo, is_off = model.actuator_biasprm[index, 1] < 0, model.actuator_group[index] in off
        return is_off, "site" in old[index].attrib, np.count_nonzero(moves[index]), not is_servo

    for column, name in enumerate(tree.joints):
        own = [index for index in sorted(spare) if moves[index, column] and tied.controls[index]]
        index = min(own, key=rank, default=len(old) + len(new))
        spare.discard(index)
        joint = model.joint(name).id
        linked = transmission(model, index, joint) if own else None
        if linked and name not in extras.servos and _is_plain(model, index):
            passive = (x for x in _NEUTRAL if x != "gear" and _has(model, x, index))
            editor.set(old[index], {key: _NEUTRAL[key] for key in passive})
            editor.set(old[index], group if model.actuator_group[index] in off else {})
            continue
        stated = old[index].attrib if own else {}
        stated = stated if "name" in stated else {"name": unused(name, names)} | stated
        values = {key: x for key, x in stated.items() if key in ("name", "group", "user")}
        if linked and "tendon" in stated and not linked[1]:  # It shares the force out as before.
            ratio = moves[index, column] / _gear(model, index)
            values |= {"tendon": stated["tendon"], "gear": words(round(1 / ratio, 10))}
        else:
            values["joint"] = name
        element = new_mjcf.drive_of(robot.joints[name], extras, timestep)
        element.attrib = values | element.attrib
        if not own or model.actuator_group[index] in off or "group" not in stated:
            element.attrib |= group
        new[index] = name, _without_defaults(editor, element)
        if own:
            editor.replace(old[index], new[index][1])
        else:
            editor.add("actuator", new[index][1])
        _unlimit(editor, tied, column, stated.get("tendon"))
    for index in spare:
        editor.replace(old[index], None)
    _follow(editor, old, new, spare, tied)
    changed = [i for i in sorted({*new, *spare}) if i < len(old)]
    labels = [f"<{old[i].tag}> {old[i].get('name') or f'number {i + 1}'}" for i in changed]
    unusual = [x for i, x in zip(changed, labels, strict=True) if i in spare or not extras.servos]
    if unusual:
        editor.notes.append(f"each joint has one plain actuator, without {', '.join(unusual)}")


def _is_plain(model: Any, index: int) -> bool:
    """Whether its force is affine in its control and its joint's state, as MJX too can have it."""
    kinds = model.actuator_dyntype[index], model.actuator_gaintype[index]
    return (
        not any(kinds) and model.actuator_biastype[index] <= 1 and model.actuator_plugin[index] < 0
    )


def _takes_position(element: Element) -> bool:
    """Whether the first control of a new actuator is its joint's position."""
    if element.tag == "general":
        return float(element.attrib["biasprm"].split()[1]) < 0
    return element.tag != "motor"


def _has(model: Any, key: str, index: int) -> bool:
    """Whether the actuator has that attribute, which earlier versions of MuJoCo may lack."""
    arrays = (getattr(model, f"actuator_{key}{end}", None) for end in ("", "poly"))
    return any(array is not None and array[index].any() for array in arrays)


def _gear(model: Any, index: int) -> float:
    return model.actuator_gear[getattr(model, "actuator_outadr", range(index + 1))[index], 0]


def _without_defaults(editor: MjcfEditor, element: Element) -> Element:
    """The same actuator, whatever the default classes say. Only <general> can undo a state."""
    main = editor.root.findall("default/*")
    stated = {key for each in main if each.tag in _KINDS for key in each.attrib}
    if not stated and not any(each.tag in _KINDS for each in main):
        return element
    values = dict(element.attrib)
    values |= {k: x for k, x in _NEUTRAL.items() if k in stated and k not in values}
    values |= {key: x for key, x in _LIMITS.items() if key not in values}
    stateful = stated & {"timeconst", "actrange", "actlimited", "actdim", "dyntype"}
    new = Element(element.tag, values)
    new = new_mjcf.general(new) if stateful and new.tag in ("motor", "position", "pid") else new
    if "inheritrange" in stated and new.tag not in ("motor", "dcmotor"):
        new.set("inheritrange", "0")
    return new


def _unlimit(editor: MjcfEditor, tied: Ties, column: int, tendon: str | None) -> None:
    """A new actuator has the whole torque limit itself."""
    model = editor.model
    for index in np.flatnonzero(tied.spread[:, column] * model.jnt_actfrclimited):
        editor.set(
            editor.find("joint", model.joint(int(index)).name), {"actuatorfrclimited": "false"}
        )
    for element in editor.root.findall("tendon/*"):
        if (
            tendon
            and element.get("name") == tendon
            and model.tendon_actfrclimited[model.tendon(tendon).id]
        ):
            editor.set(element, {"actuatorfrclimited": "false"})


def _follow(
    editor: MjcfEditor,
    old: list[Element],
    new: dict[int, tuple[str, Element]],
    gone: set[int],
    tied: Ties,
) -> None:
    """Mend what refers to the actuators that are `new` or `gone`: plugins, sensors and keys."""
    model, changed = editor.model, [old[i] for i in {*new, *gone} if i < len(old)]
    used = {x.get("instance") for x in editor.root.iter() if x not in changed}
    unused_now = {each.get("instance") for each in changed} - used
    for plugin in editor.root.findall("extension/plugin"):
        instances = [each for each in plugin if each.get("name") in unused_now]
        for each in instances:
            editor.replace(each, None)
    lost = {old[index].get("name") for index in gone} - {None}
    for sensor in editor.root.findall("sensor/*"):
        if lost & {
            sensor.get("actuator"),
            sensor.get("objtype") == "actuator" and sensor.get("objname"),
        }:
            editor.replace(sensor, None)
    if not (new or gone):
        return
    starts = np.cumsum(tied.controls) - tied.controls
    for number, key in enumerate(editor.root.findall("keyframe/key")):
        controls: list[float] = []
        for index in sorted({*range(len(old)), *new} - gone):
            if index in new:  # A servo holds the keyframe's posture.
                name, element = new[index]
                position = model.key_qpos[number, model.joint(name).qposadr[0]]
                further = element.get("input", "pos").split()[1:]
                controls += [position * _takes_position(element), *(0.0 for _ in further)]
            else:
                controls += list(model.key_ctrl[number, starts[index] :][: tied.controls[index]])
        stateful = any(model.actuator_actnum[i] for i in {*new, *gone} if i < len(old))
        if any(controls) or "ctrl" in key.attrib:
            editor.set(key, {"ctrl": words(*controls)})
        editor.set(key, {}, without=["act"] * stateful)
