"""Make the meant forces, and no others, act on the driven joints of the user's MJCF."""

from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from torquefit.exports import new_mjcf
from torquefit.exports.mjcf_actuators import set_actuators
from torquefit.exports.mjcf_editor import MjcfEditor
from torquefit.exports.stand import Ties, flag, held_positions, quietly
from torquefit.exports.xml_edit import words
from torquefit.mechanics.tree import BASE, Tree
from torquefit.robot.description import OURS, Drive, Joint, Robot
from torquefit.robot.mjcf_drives import is_hinge_or_slide

_TENDON_FORCES = ("stiffness", "damping", "frictionloss", "armature")
_POSTURES = 12


def set_forces(editor: MjcfEditor, robot: Robot, tree: Tree, extras: new_mjcf.Extras) -> None:
    """The joints' values, actuators and tendons, and the options under which they all act."""
    model = editor.model
    tied = Ties.of(model, robot, tree)
    timestep = _set_integrator(editor, new_mjcf.compiled(robot, tree, extras))
    for earlier in editor.root.findall("extension/plugin"):
        if earlier.get("plugin", "").startswith("torquefit."):
            editor.replace(earlier, None)
    if extras.plugin:  # Its state advances once a step, and it counts on an implicit kv.
        editor.add("extension", extras.extension())
        editor.setting("option", {"integrator": "implicitfast"})
    loose = tied.loose(model)
    woken = _set_flags(editor, robot, bool(loose), bool(extras.plugin))
    set_actuators(editor, robot, tree, extras, tied, timestep)
    for joint in (each for each in robot.joints.values() if each.moves and not each.part_of):
        if tied.driven[model.joint(joint.name).id]:
            _set_joint(editor, joint.name, joint.drive, extras.of_joint(joint, timestep))
            _set_range(editor, joint)
        elif woken:  # What a flag kept off stays off.
            own = model.joint(joint.name)
            zeros = {key: "0" for key in woken if getattr(own, key)[0]}
            editor.set(editor.find("joint", joint.name), zeros)
    _set_tendons(editor, robot, tied, timestep)
    _set_other_forces(editor, tree, extras)
    _exclude_overlaps(editor, tied)
    _firm_fixture(editor, tied, timestep)
    held = held_positions(robot, tree)
    for name in loose:
        law = words(held[name] - model.joint(name).qpos0[0], 0, 0, 0, 0)
        values = {"joint1": name, "polycoef": law} | new_mjcf.firmly(timestep)
        editor.add("equality", Element("joint", values, active="true"))
    if loose:
        editor.notes.append(f"an equality locks {', '.join(loose)}, as the fit did")


def _set_integrator(editor: MjcfEditor, meant: Any) -> float:
    """Keep the integrator and the step h, unless they are too coarse for the `meant` model.

    With a joint's inertia m, an explicit damper needs h d < m, and a spring h² k < m + h d.
    """
    import mujoco

    option, own = editor.model.opt, meant.actuator_trnid[:, 0]
    kp, kv = (np.bincount(own, -meant.actuator_biasprm[:, i], meant.nv) for i in (1, 2))
    mass, step = 1 / meant.dof_invweight0, option.timestep
    damping, stiffness = meant.dof_damping + kv, meant.jnt_stiffness + kp
    while (step**2 * stiffness > mass + step * damping).any():
        step /= 2
    if step < option.timestep:
        editor.setting("option", {"timestep": words(step)})
        editor.notes.append(f"the time step is {step:g} s, as the stiffest joint needs")
    method = mujoco.mjtIntegrator(option.integrator).name
    explicit = (
        kv if method == "mjINT_EULER" and not option.disableflags & flag("eulerdamp") else damping
    )
    if method in ("mjINT_EULER", "mjINT_RK4") and (step * explicit > mass).any():
        editor.setting("option", {"integrator": "implicitfast"})
        editor.notes.append("the integrator is implicitfast, as the damping needs")
    return float(step)


def _set_flags(editor: MjcfEditor, robot: Robot, locks: bool, plugin: bool) -> list[str]:
    """Switch on what the robot needs. Returns the joints' attributes that come to life by it."""
    import mujoco

    option = editor.model.opt
    drives = [x.drive for x in robot.joints.values()] + [x.drive for x in robot.tendons]
    mimics = any(joint.mimic or joint.passive for joint in robot.joints.values())
    needed = {
        "damper": plugin or any(each.damping for each in drives),
        "spring": any(each.stiffness for each in drives),
        "frictionloss": any(each.friction for each in drives),
        "equality": locks or mimics,
        "gravity": any(robot.gravity),
        "actuation": True,
    }
    needed["constraint"] = needed["frictionloss"] or needed["equality"]
    off = {key for key in needed if option.disableflags & flag(key)}
    values = {key: "enable" for key in needed if needed[key] and key in off}
    if "constraint" in values:  # The constraints that are not needed stay off.
        kinds = ("contact", "limit", "equality", "frictionloss")
        values |= {key: "enable" if needed.get(key) else "disable" for key in kinds}
    if option.enableflags & int(mujoco.mjtEnableBit.mjENBL_INVDISCRETE):
        values["invdiscrete"] = "disable"
    if values.get("equality") == "enable" and not mimics:
        for equality in editor.root.findall("equality/*"):
            editor.set(equality, {"active": "false"})
    if values:
        editor.setting("option/flag", values)
        editor.notes.append(", ".join(f"{key} is {x}d" for key, x in values.items()))
    if robot.gravity != tuple(option.gravity) and ("gravity" not in off or needed["gravity"]):
        editor.setting("option", {"gravity": words(*robot.gravity)})
    keys = {"damper": "damping", "spring": "stiffness", "frictionloss": "frictionloss"}
    return [attribute for key, attribute in keys.items() if values.get(key) == "enable"]


def _set_joint(editor: MjcfEditor, name: str, drive: Drive, more: dict[str, str]) -> None:
    """Write each value of `drive` that MuJoCo does not find there already."""
    model, joint = editor.model, editor.model.joint(name)
    meant = {"armature": drive.armature, "damping": drive.damping, "frictionloss": drive.friction}
    meant["stiffness"] = drive.stiffness
    values = {key: words(x) for key, x in meant.items() if getattr(joint, key)[0] != x}
    if drive.stiffness and joint.qpos_spring[0] != drive.rest:
        values["springref"] = _positions(editor, name, drive.rest)
    curves = {
        "damping": ("dof_dampingpoly", joint.dofadr[0]),
        "stiffness": ("jnt_stiffnesspoly", joint.id),
    }
    for key, (array, index) in curves.items():
        if hasattr(model, array) and getattr(model, array)[index].any():
            values[key] = words(meant[key], 0, 0)
    element = next((x for x in editor.merged.placed("joint") if x.get("name") == name), None)
    stated = editor.inherited(["joint"]).union(() if element is None else element.attrib)
    if "springdamper" in stated:  # It would overrule these two.
        values = {key: words(meant[key]) for key in curves} | values | {"springdamper": "0 0"}
    if values := values | more | dict.fromkeys(stated & {"springyield"}, "0"):
        editor.set(editor.find("joint", name), values)


def _set_range(editor: MjcfEditor, joint: Joint) -> None:
    own, ends = editor.model.joint(joint.name), (joint.lower, joint.upper)
    if own.limited[0] and np.isfinite(ends).all() and not np.allclose(own.range, ends):
        editor.set(
            editor.find("joint", joint.name), {"range": _positions(editor, joint.name, *ends)}
        )
        editor.notes.append(f"the range of {joint.name} takes in the logged motion")


def _positions(editor: MjcfEditor, joint: str, *values: float) -> str:
    """In the file's own unit."""
    degrees = editor.model.joint(joint).type[0] == 3 and editor.merged.compiler("angle") != "radian"
    return words(*(np.degrees(values) if degrees else values))


def _set_tendons(editor: MjcfEditor, robot: Robot, tied: Ties, timestep: float) -> None:
    """Those of `robot` replace an earlier fit's. The joints' values hold what any others gave."""
    model, earlier = editor.model, [*editor.root.findall("tendon/*"), *editor.merged.placed("site")]
    earlier = [each for each in earlier if each.get("name", "").startswith(OURS)]
    for element in earlier:
        editor.replace(element, None)
    inherited = dict.fromkeys(editor.inherited(["tendon"]) & {*_TENDON_FORCES, "springyield"}, "0")
    for stated in robot.tendons:
        new = new_mjcf.tendon(stated, timestep)
        new.attrib |= {
            k: x for k, x in (inherited | {"limited": "false"}).items() if k not in new.attrib
        }
        editor.add("tendon", new)
        for link, values in new_mjcf.sites(stated):
            holder = "worldbody" if link == robot.root else editor.find("body", link)
            editor.add(holder, Element("site", values))
    for index in sorted({*np.nonzero(tied.tendons[:, tied.driven])[0].tolist()}):
        if (element := editor.listed("tendon", model.ntendon)[index]) in earlier:
            continue
        arrays = {key: getattr(model, f"tendon_{key}")[index] for key in _TENDON_FORCES}
        curved = {key for key in ("stiffness", "damping") if _curve(model, key, index)}
        zeros = {
            key: "0 0 0" if key in curved else "0"
            for key, x in arrays.items()
            if x or key in curved
        }
        editor.set(element, zeros)


def _curve(model: Any, key: str, tendon: int) -> bool:
    return hasattr(model, f"tendon_{key}poly") and getattr(model, f"tendon_{key}poly")[tendon].any()


def _set_other_forces(editor: MjcfEditor, tree: Tree, extras: new_mjcf.Extras) -> None:
    """The drives carry the links' weight and overcome their drag, as the fit has it."""
    model = editor.model
    for index in range(1, model.nbody):
        name = model.body(index).name
        if (body := tree.frame(name)[0]) != BASE:
            share = extras.lifted.get(tree.bodies[body], 0.0)
            if share != model.body_gravcomp[index]:
                editor.set(editor.find("body", name), {"gravcomp": words(share)})
    if fluid := {key: "0" for key in ("density", "viscosity") if getattr(model.opt, key)}:
        editor.setting("option", fluid)
        editor.notes.append("the joints' damping stands for the fluid's drag")


def _exclude_overlaps(editor: MjcfEditor, tied: Ties) -> None:
    """Bodies that overlap in every posture would jam a joint that the logs show to be free.

    MuJoCo passes over a parent and its child, unless the parent is fixed. Meshes are not read
    here, so for them that exception is undone unseen. A floor counts unless the base is free.
    """
    import mujoco

    model, rng = editor.model, np.random.default_rng(0)
    if model.opt.disableflags & (flag("contact") | flag("constraint")):
        return
    data, own = mujoco.MjData(model), np.flatnonzero(tied.driven & is_hinge_or_slide(model))
    ranges = np.where(model.jnt_limited[own, None], model.jnt_range[own], (-np.pi, np.pi))
    roots = model.body_rootid[model.jnt_bodyid[own]]
    stands = np.isin(model.body_rootid[model.jnt_bodyid[model.jnt_type == 0]], roots).any()
    solid = (model.geom_type != int(mujoco.mjtGeom.mjGEOM_PLANE)) | (not stands)

    def touching() -> set[tuple[int, ...]]:
        data.qpos[model.jnt_qposadr[own]] = rng.uniform(*ranges.T)
        mujoco.mj_fwdPosition(model, data)
        geoms = (x for x in data.contact.geom if x.min() >= 0 and solid[x].all())
        return {tuple(sorted(model.geom_bodyid[each].tolist())) for each in geoms}

    with quietly():
        pairs = set.intersection(*(touching() for _ in range(_POSTURES)))
    body, meshed = model.geom_bodyid, model.geom_dataid >= 0
    for child in {*model.jnt_bodyid[own].tolist()}:
        parent = int(model.body_parentid[child])
        a, b = np.ix_(np.flatnonzero(body == parent), np.flatnonzero(body == child))
        kind, affinity = model.geom_contype, model.geom_conaffinity
        collide = (kind[a] & affinity[b] | kind[b] & affinity[a]) != 0
        if parent and not model.body_weldid[parent] and (collide & (meshed[a] | meshed[b])).any():
            pairs.add((parent, child))
    stated = [{x.get("body1"), x.get("body2")} for x in editor.root.findall("contact/exclude")]
    for pair in sorted(
        x for x in pairs if np.isin(model.body_weldid[[*x]], model.jnt_bodyid[own]).any()
    ):
        first, second = names = [model.body(index).name for index in pair]
        if {*names} not in stated:
            for index, name in zip(pair, names, strict=True):
                if index:
                    editor.set(editor.find("body", name), {"name": name})
            editor.add("contact", Element("exclude", body1=first, body2=second))
            editor.notes.append(f"{first} and {second} do not collide, which would jam them")


def _firm_fixture(editor: MjcfEditor, tied: Ties, timestep: float) -> None:
    """The fit takes a free base that is welded to the world as rigid. MuJoCo's welds are soft."""
    model = editor.model
    roots = model.body_rootid[model.jnt_bodyid[tied.driven]]
    bases = {model.body(index).name for index in roots if model.body_dofnum[index] == 6}
    for weld in editor.root.findall("equality/weld"):
        ends = {weld.get("body1"), weld.get("body2")} - {None, "world"}
        if len(ends) == 1 and ends <= bases:
            editor.set(weld, new_mjcf.firmly(timestep))
