"""Read a written description from disk, and refuse it unless it gives what was meant."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from torquefit.errors import JobError
from torquefit.exports import new_mjcf
from torquefit.exports.stand import Stand, flag, quietly
from torquefit.files import read_text
from torquefit.mechanics.tree import Tree, body_inertias
from torquefit.robot import inertia
from torquefit.robot.description import Robot
from torquefit.robot.loops import with_loops_of
from torquefit.robot.mjcf import pose_of
from torquefit.robot.urdf import parse_urdf

_TOLERANCE, _FLOOR = 1e-3, 1e-9
"""Of a quantity's largest size, and absolute. MuJoCo finds principal axes to about 1e-6."""
_GEOMETRY = 1e-7
"""The same for a pose, as a calibration changes little."""
_STATES = 4
_WITHIN_LOOPS = 50.0
"""A closed chain is tried in so much smaller a range, about its assembly."""

Comparisons = Iterator[tuple[str, Any, Any]]
"""What is compared, what the file gives, and what was meant."""


class Differs(JobError):
    """The file does not give what was meant. `what` completes "as ..."."""

    def __init__(self, what: str) -> None:
        self.what = what
        super().__init__(
            f"The description is not delivered, as {what}. That is an error of torquefit's. "
            "Please report it with your description."
        )


def urdf_read_back(path: Path, meant: Robot) -> Robot:
    """The robot in the URDF at `path`, with the loops that only a setup file can state."""
    found = with_loops_of(meant, parse_urdf(read_text(path), path.name))

    def values() -> Comparisons:
        for name, link in meant.links.items():
            both = (
                x if x is not None else np.zeros(10)
                for x in (found.links[name].inertia, link.inertia)
            )
            yield f"the inertia of {name}", *both  # type: ignore[misc]
        for name, joint in meant.joints.items():
            read = found.joints[name]
            yield f"the origin of {name}", read.origin, joint.origin
            for key in ("damping", "friction") if joint.moves else ():
                yield f"the {key} of {name}", getattr(read.drive, key), getattr(joint.drive, key)

    _require(values())
    return found


def mjcf_read_back(
    path: Path, meant: Robot, tree: Tree, extras: new_mjcf.Extras, forces: bool
) -> Stand:
    """The MJCF at `path` on its stand. Without `forces`, only its kinematics is meant.

    It must behave as a new file does that has nothing but the meant values.
    """
    plain = path.with_name(f"plain {path.name}")
    plain.write_bytes(new_mjcf.new_mjcf(meant, tree, extras))
    try:
        stand, reference = (Stand(each, meant, tree) for each in (path, plain))
    except ValueError as error:
        raise Differs(f"MuJoCo refuses it ({' '.join(str(error).split())})") from None
    _require(_values(reference.model, meant, tree))
    if forces and (loose := stand.ties.loose(stand.model)):
        raise Differs(f"{loose[0]} would swing freely in it")
    rng, names = np.random.default_rng(0), tree.joints
    states = (
        rng.normal(size=(_STATES, 4, len(names))) * np.geomspace(1, 1e-2, _STATES)[:, None, None]
    )
    if tree.closure:
        states[:, 0] = tree.closure.home[: len(names)] + states[:, 0] / _WITHIN_LOOPS
        _require(_gaps(stand, states[:, 0]))
    with quietly():
        found, wanted = (
            _behaviour(x, meant, states, forces, bool(extras.servos)) for x in (stand, reference)
        )
    _require((key, found[key], wanted[key]) for key in wanted if key in found)
    return stand


def _values(model: Any, meant: Robot, tree: Tree) -> Comparisons:
    """Those of a new file, which has one body for each of the tree's."""
    for name, placement, parameters in zip(
        tree.bodies, tree.placement, body_inertias(meant, tree), strict=True
    ):
        body, joint = model.body(name), meant.chain(name)[-1]
        axes = pose_of(body.ipos, body.iquat)[:3, :3]
        found = inertia.from_central(body.mass[0], body.ipos, axes * body.inertia @ axes.T)
        yield f"the inertia of {name}", found, parameters
        yield f"the origin of {name}", pose_of(body.pos, body.quat), placement
        own, drive = model.joint(joint.name), joint.drive
        yield f"the axis of {joint.name}", own.axis, joint.axis
        for key, value in zip(
            ("armature", "damping", "frictionloss", "stiffness"), vars(drive).values(), strict=False
        ):
            yield f"the {key} of {joint.name}", getattr(own, key), value


def _gaps(stand: Stand, postures: np.ndarray) -> Comparisons:
    """MuJoCo's equalities must hold where the passive joints are put."""
    import mujoco

    for q in postures:
        stand.place(q, 0 * q)
        mujoco.mj_fwdPosition(stand.model, stand.data)
        gaps = np.abs(stand.data.efc_pos[: stand.data.ne])
        yield "a closed loop", 1 + gaps.max() if len(gaps) else 0, 1


def _behaviour(
    stand: Stand, robot: Robot, states: np.ndarray, forces: bool, servos: bool
) -> dict[str, list[Any]]:
    """By what it shows, what MuJoCo computes at each of `states`: q, q̇, q̈ and a command less q."""
    import mujoco

    model, data, spread = stand.model, stand.data, stand.spread
    flags = model.opt.disableflags
    shown: dict[str, Any] = {}
    joints = [model.joint(index).name for index in stand.dofs]

    def show(what: str, values: Any) -> None:
        for joint, value in zip(joints, values, strict=True):
            shown.setdefault(f"{what} of {joint}", []).append(value)

    def needed(q: np.ndarray, qd: np.ndarray, qdd: np.ndarray) -> np.ndarray:
        ratios = stand.place(q, qd, qdd)
        mujoco.mj_inverse(model, data)
        return (data.qfrc_inverse + data.qfrc_constraint) @ ratios

    model.opt.disableflags |= flag("limit")
    for q, qd, qdd, error in states:
        at_rest = needed(q, 0 * qd, 0 * qdd)
        for kind, count in (("body", model.nbody), ("site", model.nsite)):
            for each in (getattr(data, kind)(index) for index in range(count)):
                if each.name in robot.links and (
                    kind == "site" or not robot.links[each.name].frame_only
                ):
                    shown.setdefault(f"the pose of {each.name}", {})[q.tobytes()] = np.r_[
                        each.xpos, each.xmat
                    ]
        if not forces:
            continue
        show("the static torque", at_rest)
        show("the torque in motion", needed(q, qd, 0 * qdd) - at_rest)
        show("the inertia", needed(q, 0 * qd, qdd) - at_rest)
        lossy = (
            model.dof_frictionloss @ abs(stand.place(q, qd)),
            model.tendon_frictionloss @ (stand.ties.tendons @ spread != 0),
        )
        show("the dry friction", sum(lossy) * (data.nf > 0))
        show("the number of controlled actuators", stand.drives.sum(axis=1))
        if servos:
            mujoco.mj_resetData(model, data)
            stand.place(q, qd)
            data.ctrl[stand.controls()] = q + error
            mujoco.mj_forward(model, data)
            show("the servo's torque", data.qfrc_actuator @ spread)
            show("the servo's delay", model.actuator_delay[stand.drives.argmax(axis=1)])
    model.opt.disableflags = flags
    mujoco.mj_resetData(model, data)
    return {key: list(x.values()) if isinstance(x, dict) else x for key, x in shown.items()}


def _require(comparisons: Comparisons) -> None:
    for what, found, meant in comparisons:
        share = _GEOMETRY if what.startswith(("the pose", "the origin")) else _TOLERANCE
        if not np.abs(np.subtract(found, meant)).max() <= share * np.abs(meant).max() + _FLOOR:
            raise Differs(f"{what} in it is not the one that was meant")
