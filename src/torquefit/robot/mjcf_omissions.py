"""What acts in MuJoCo's model of an MJCF, and is not taken over."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from torquefit.robot.description import OURS, Omission
from torquefit.robot.mjcf_drives import TENDON, is_hinge_or_slide, main_actuator, other_equalities
from torquefit.robot.mjcf_loops import closing_equalities

_REFITTED = tuple(OURS + name for name in ("offset", "ripple", "friction"))
"""The tendons of an earlier fit whose forces a fit finds again."""
_AIR = (2.0, 1e-4)
"""A density in kg/m³ and a viscosity in Pa s, up to which the drag on a robot is negligible."""


def omissions_of(model: Any) -> Iterator[Omission]:
    """One for each element, with the joints that it acts on."""
    import mujoco

    def named(kind: str, index: int) -> str:
        return f"{kind} {getattr(model, kind)(int(index)).name or f'number {index + 1}'}"

    def names(joints: Iterable[int]) -> tuple[str, ...]:
        return tuple(model.joint(int(each)).name for each in sorted(joints))

    def nonzero(*keys: str) -> list[int]:
        found = (np.nonzero(getattr(model, key))[0] for key in keys if hasattr(model, key))
        return sorted({int(index) for each in found for index in each})

    for index in sorted({*other_equalities(model)} - dict(closing_equalities(model)).keys()):
        joints = names(_tied(model, index))
        remedy = "Let its tendon run straight between sites, with no pulley and no geom to wrap"
        yield Omission("loop", f"the closed loop of {named('equality', index)}", joints, remedy)
    for index in nonzero("tendon_limited"):
        what, joints = f"the range of {named('tendon', index)}", names(_along(model, index))
        remedy = "Put it on the joints, or state it under [coupling.drives.NAME] in the setup file"
        yield Omission("geometry", what, joints, remedy, "coupling")
    forces = ("stiffness", "damping", "frictionloss", "armature")
    for index in nonzero(*(f"tendon_{key}" for key in forces)):
        what, joints = f"the force of {named('tendon', index)}", names(_along(model, index))
        drive = not model.tendon_stiffness[index]
        remedy = "State [coupling] in the setup file" if drive else "Move them onto the joints"
        if (own := model.tendon(index).name).startswith(f"{OURS}counterbalance"):
            yield Omission("value", what, joints, "State it in the setup file", "counterbalance")
        elif not own.startswith(_REFITTED):
            yield Omission("force", what, joints, remedy, "coupling" * bool(drive))
    if bodies := nonzero("body_gravcomp"):
        joints = names({joint for body in bodies for joint in _above(model, body)})
        what = f"the gravity compensation of {named('body', bodies[0])}"
        remedy = "Remove gravcomp. For servos that add it, state gravity_compensation under [servo]"
        yield Omission("force", what, joints, remedy, "gravity_compensation")
    curved = {*nonzero("jnt_stiffnesspoly"), *model.dof_jntid[nonzero("dof_dampingpoly")]}
    if curved:
        what = f"the nonlinear stiffness or damping of {', '.join(names(curved))}"
        yield Omission("force", what, names(curved), "Keep only its linear part")
    everywhere = names(range(model.njnt))
    if model.opt.density > _AIR[0] or model.opt.viscosity > _AIR[1]:
        remedy = "Remove density and viscosity from <option>, and the fit takes it for friction"
        yield Omission("force", "the drag of the surrounding fluid", everywhere, remedy)
    if model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_GRAVITY):
        remedy = "The robot keeps its weight, unless the setup file states gravity = [0, 0, 0]"
        yield Omission("note", "the flag that switches gravity off", (), remedy)
    if model.nflex:
        joints = names({joint for body in model.flex_vertbodyid for joint in _above(model, body)})
        yield Omission("force", "the elasticity of flexible bodies", joints, "Make them rigid")
    used = {main_actuator(model, int(j)) for j in np.flatnonzero(is_hinge_or_slide(model))}
    for index in range(len(model.actuator_trntype)):
        if index not in used or model.actuator_dyntype[index]:
            what = f"{'the filter of ' * (index in used)}{named('actuator', index)}"
            yield Omission("note", what, (), "A fit finds the drive from the logs")


def _above(model: Any, body: int) -> set[int]:
    """The joints between the world and `body`."""
    if body <= 0:
        return set()
    return {*np.flatnonzero(model.jnt_bodyid == body)} | _above(model, model.body_parentid[body])


def _between(model: Any, bodies: Iterable[int]) -> set[int]:
    """The joints that move some of `bodies` against the others."""
    chains = [_above(model, body) for body in bodies]
    return set.union(*chains) - set.intersection(*chains) if chains else set()


def _along(model: Any, tendon: int) -> set[int]:
    """The joints that change a tendon's length."""
    import mujoco

    parts = slice(model.tendon_adr[tendon], model.tendon_adr[tendon] + model.tendon_num[tendon])
    kinds, objects, wrap = model.wrap_type[parts], model.wrap_objid[parts], mujoco.mjtWrap
    wrapped = np.isin(kinds, [int(wrap.mjWRAP_SPHERE), int(wrap.mjWRAP_CYLINDER)])
    sites = objects[kinds == int(wrap.mjWRAP_SITE)]
    bodies = [*model.site_bodyid[sites], *model.geom_bodyid[objects[wrapped]]]
    return {*objects[kinds == int(wrap.mjWRAP_JOINT)]} | _between(model, bodies)


def _tied(model: Any, equality: int) -> set[int]:
    """The joints that an equality of tendons constrains."""
    ends = (model.eq_obj1id[equality], model.eq_obj2id[equality])
    tendons = [each for each in ends if each >= 0 and model.eq_type[equality] == TENDON]
    return {joint for tendon in tendons for joint in _along(model, tendon)}
