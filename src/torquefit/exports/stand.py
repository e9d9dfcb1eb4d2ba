"""A written MJCF as MuJoCo reads it from disk, held as the robot was when it was logged."""

import importlib.util
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline, make_interp_spline
from scipy.spatial.transform import Rotation

from torquefit.errors import LOGGER
from torquefit.logs.motion import Motion
from torquefit.mechanics.loops import following
from torquefit.mechanics.tree import Tree
from torquefit.numerics.arrays import JointRows, JointVector
from torquefit.robot.description import Joint, Robot
from torquefit.robot.mjcf_drives import is_hinge_or_slide

_FIRM = 0.999
"""From this impedance on, dry friction holds a joint at rest."""
_STIFF, _STEPS = 150.0, (0.001, 0.002)
"""The bandwidth ω in rad/s of the controller that scores a file, and its range of steps in s."""
_NUDGE, _ROUNDING = 0.01, 1e-9
_TETRAHEDRON = (0, 0, 0, 0.01, 0, 0, 0, 0.01, 0, 0, 0, 0.01)


def has_mujoco() -> bool:
    """Whether the extra is installed."""
    return importlib.util.find_spec("mujoco") is not None


def mujoco_release() -> int:
    """The installed MuJoCo's major version; 0 without one."""
    return int(importlib.import_module("mujoco").__version__.split(".")[0]) if has_mujoco() else 0


@contextmanager
def quietly() -> Iterator[None]:
    """Left to itself, MuJoCo writes its warnings to a file in the working folder."""
    import mujoco

    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(LOGGER.info)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        mujoco.set_mju_user_warning(handler)


def flag(name: str) -> int:
    """The bit of `disableflags` that switches `name` off."""
    import mujoco

    return int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{name.upper()}"))


def held_positions(robot: Robot, tree: Tree) -> dict[str, float]:
    """Where `tree` holds each of the robot's joints that it does not move."""
    positions = {}
    for joint in robot.joints.values():
        if joint.moves and joint.child not in tree.bodies:
            start, end = tree.frame(joint.parent)[1] @ joint.origin, tree.frame(joint.child)[1]
            motion = np.linalg.solve(start, end)
            position = motion[:3, 3] @ joint.axis
            if joint.kind != "prismatic":
                position = Rotation.from_matrix(motion[:3, :3]).as_rotvec() @ joint.axis
                outside = np.clip(position, joint.lower, joint.upper) - position
                position += 2 * np.pi * np.sign(outside) * (abs(outside) > np.pi / 2)
            positions[joint.name] = round(float(position), 12)
    return positions


class Ties(NamedTuple):
    """What the joints of a model of MuJoCo's are tied to, whatever kind of element ties them.

    Attributes:
        spread: (joints, n) each joint's position by each of the tree's driven joints.
        following: (joints, m) likewise by each passive joint of its loops.
        actuators: (actuators, joints) each actuator's speed by each joint's.
        tendons: (tendons, joints) each tendon's length by each joint's position.
        constrained: (joints,) whether an equality ties it.
        controls: (actuators,) how many controls each actuator has.
    """

    spread: np.ndarray
    following: np.ndarray
    actuators: np.ndarray
    tendons: np.ndarray
    constrained: np.ndarray
    controls: np.ndarray

    @classmethod
    def of(cls, model: Any, robot: Robot, tree: Tree) -> "Ties":
        """By moving one hinge or slide at a time. A free or ball joint is tied to nothing."""
        import mujoco

        data, flags, count = mujoco.MjData(model), model.opt.disableflags, len(model.actuator_group)
        outputs = getattr(model, "actuator_outadr", np.arange(count))  # MuJoCo 3 has one each.

        def lengths(shift: np.ndarray) -> np.ndarray:
            data.qpos[:] = model.qpos0
            data.qpos[model.jnt_qposadr] += shift * is_hinge_or_slide(model)
            mujoco.mj_fwdPosition(model, data)
            errors = np.bincount(data.efc_id[: data.ne], abs(data.efc_pos[: data.ne]), model.neq)
            return np.r_[data.ten_length, errors]

        def speeds(joint: int) -> np.ndarray:
            """An actuator on a site pushes the joints above it, though it has no length."""
            data.qvel[:] = 0
            data.qvel[model.jnt_dofadr[joint]] = is_hinge_or_slide(model)[joint]
            mujoco.mj_fwdVelocity(model, data)
            return np.array(data.actuator_velocity[outputs])

        model.opt.disableflags = flag("contact")
        with quietly():
            at_rest = lengths(np.zeros(model.njnt))
            moved = np.array([lengths(shift) for shift in _NUDGE * np.eye(model.njnt)])
            lengths(np.full(model.njnt, _NUDGE))  # A file's own posture is often singular.
            levers = np.array([speeds(joint) for joint in range(model.njnt)])
        model.opt.disableflags = flags
        slopes = np.hstack([levers, (moved - at_rest) / _NUDGE]).T
        slopes[abs(slopes) < _ROUNDING] = 0
        spread = np.zeros((model.njnt, 1 + max(tree.coordinates)))
        for index in range(model.njnt):
            joint = robot.joints.get(model.joint(index).name)
            if joint and joint.child in tree.bodies:
                body = tree.bodies.index(joint.child)
                spread[index, tree.coordinates[body]] = tree.multiplier[body]
        spread, following = np.hsplit(spread, [len(tree.joints)])
        actuators, tendons, equalities = np.split(slopes, [count, count + model.ntendon])
        controls = getattr(model, "actuator_ctrlnum", np.ones(count, int))
        constrained = np.count_nonzero(equalities, axis=0) > 0
        return cls(spread, following, actuators, tendons, constrained, controls)

    @property
    def driven(self) -> np.ndarray:
        """(joints,) those that the tree moves."""
        return np.count_nonzero(np.hstack([self.spread, self.following]), axis=1) > 0

    @property
    def on_tree(self) -> np.ndarray:
        """(actuators,) those that act on a driven joint."""
        return np.count_nonzero(self.actuators[:, self.driven], axis=1) > 0

    def loose(self, model: Any) -> list[str]:
        """The hinges and slides that the tree holds still, but that would swing as it moves.

        Those of another mechanism, such as a gripper with an actuator of its own, are not.
        """
        above = np.eye(model.nbody, dtype=bool)
        for body in range(1, model.nbody):
            above[body] |= above[model.body_parentid[body]]
        above = above[np.ix_(model.jnt_bodyid, model.jnt_bodyid)]
        other = (self.actuators[~self.on_tree].any(axis=0) | self.constrained) & ~self.driven
        carrying = above[self.driven].any(axis=0)
        carried = above[:, self.driven].any(axis=1) & ~above[:, other & ~carrying].any(axis=1)
        loose = (carrying | carried) & ~(other | self.driven) & is_hinge_or_slide(model)
        return [model.joint(int(index)).name for index in np.flatnonzero(loose)]


class Stand:
    """The MJCF at `path` in a fixture that holds its base, and the other mechanisms' joints.

    Nothing touches anything, so no mesh is read. All else is as the file says.

    Attributes:
        dofs: (n,) where each of the tree's joints lies in `qpos` and `qvel`.
        spread: (dofs, n) as in `Ties`.
        drives: (n, actuators) which actuators with a control move each joint.
    """

    def __init__(self, path: Path, robot: Robot, tree: Tree) -> None:
        import mujoco

        parts = [x for x in robot.joints.values() if x.part_of and x.child in tree.bodies]
        held = held_positions(robot, tree)
        with quietly():
            spec = _in_fixture(mujoco.MjSpec.from_file(str(path)), parts)
            clamps = {
                each.name: spec.add_equality(
                    type=mujoco.mjtEq.mjEQ_JOINT, name1=each.name, active=False
                )
                for each in spec.joints
                if each.name in held
            }
            self.model = model = spec.compile()
        model.opt.disableflags |= flag("contact") | flag("sensor")
        self.data, self._closure = mujoco.MjData(model), tree.closure
        self.ties = tied = Ties.of(model, robot, tree)
        self.spread, self.dofs = tied.spread, [model.joint(name).id for name in tree.joints]
        self.drives = (tied.actuators @ tied.spread != 0).T & (tied.controls > 0)
        pairs = zip(tree.bodies, tree.offset, strict=True)
        offsets = {robot.chain(body)[-1].name: offset for body, offset in pairs}
        names = (model.joint(index).name for index in range(model.njnt))
        self._rest = np.array([(held | offsets).get(name, 0.0) for name in names])
        for name, clamp in clamps.items():
            joint = model.joint(name)
            model.eq_active0[clamp.id] = (
                tied.actuators[:, joint.id].any() or not tied.constrained[joint.id]
            )
            model.eq_data[clamp.id, :5] = held[name] - joint.qpos0[0], 0, 0, 0, 0
            model.eq_solimp[clamp.id, :2] = _FIRM

    def place(self, q: JointVector, qd: JointVector, qdd: JointVector | float = 0.0) -> np.ndarray:
        """Set the tree's joints, and those that follow them or are held.

        Returns:
            (dofs, n) the speed of each for a unit speed of the tree's.
        """
        data, row = self.data, (q[None], qd[None], (qdd + 0 * q)[None])
        data.qpos[:], data.qvel[:], data.qacc[:], spread = (each[0] for each in self._states(*row))
        return spread

    def _states(self, q: JointRows, qd: JointRows, qdd: JointRows) -> tuple[np.ndarray, ...]:
        """`qpos`, `qvel`, `qacc` and what `place` returns, for each row."""
        qpos, qacc = self._rest + q @ self.spread.T, qdd @ self.spread.T
        spread = np.broadcast_to(self.spread, (len(q), *self.spread.shape))
        if self._closure:
            onto = self.ties.following
            passive, ratios, gains = following(self._closure, q, qd, qdd)
            qpos, qacc, spread = (
                qpos + passive @ onto.T,
                qacc + gains @ onto.T,
                spread + onto @ ratios,
            )
        return qpos, np.einsum("rij,rj->ri", spread, qd), qacc, spread

    def controls(self) -> np.ndarray:
        """(n,) the first control of each joint's actuator."""
        return (np.cumsum(self.ties.controls) - self.ties.controls)[self.drives.argmax(1)]

    def torque(self, time: np.ndarray, motion: Motion) -> JointRows:
        """What a stiff controller needs to take the joints along `motion`, without their stops.

        That is `mj_inverse`, where it exists. Friction that holds a joint at rest has no inverse,
        so with that `mj_step` runs, and a feedback supplies what it takes.
        """
        import mujoco

        model, data, flags = self.model, self.data, self.model.opt.disableflags
        qpos, qvel, qacc, force = data.qpos, data.qvel, data.qacc, data.qfrc_inverse
        q, qd, qdd, spread = self._states(*motion[:3])
        torque, kinds = np.empty_like(q), ("dof_", "tendon_")
        losses = [getattr(model, f"{kind}frictionloss") for kind in kinds]
        firm = [
            x * (imp[:, 0] > _FIRM)
            for x, imp in zip(losses, (model.dof_solimp, model.tendon_solimp_fri), strict=True)
        ]
        # A loop's forces do no work on the motions that it allows, but MuJoCo's are not exact.
        model.opt.disableflags |= (
            flag("limit") | flag("actuation") | flag("equality") * bool(self._closure)
        )
        with quietly():
            mujoco.mj_resetData(model, data)
            for loss, part in zip(losses, firm, strict=True):
                loss -= part
            for row, state in enumerate(zip(q, qd, qdd, strict=True)):
                qpos[:], qvel[:], qacc[:] = state
                mujoco.mj_inverse(model, data)
                torque[row] = force
            for loss, part in zip(losses, firm, strict=True):
                loss += part
            if len(time) > 1 and any(part.any() for part in firm):
                torque += self._feedback(time, q, torque)
        model.opt.disableflags = flags
        return np.einsum("ri,rij->rj", torque, spread)

    def _feedback(self, time: np.ndarray, path: np.ndarray, feedforward: np.ndarray) -> np.ndarray:
        """M (ω² e + 2 ω ė) at each `time`, with the error e from `path`. All are (rows, dofs)."""
        import mujoco

        model, data = self.model, self.data
        model.opt.timestep = dt = float(np.clip(model.opt.timestep, *_STEPS))
        steps, spline = np.arange(time[0], time[-1] + dt, dt), CubicSpline(time, path)
        # MuJoCo's speed is that of the past step.
        q, qd = spline(steps), (spline(steps) - spline(steps - dt)) / dt
        pulls, forces = (
            _STIFF**2 * q + 2 * _STIFF * qd,
            make_interp_spline(time, feedforward, 1)(steps),
        )
        mujoco.mj_resetData(model, data)
        qpos, qvel, applied, feedback = data.qpos, data.qvel, data.qfrc_applied, np.empty_like(q)
        qpos[:], qvel[:] = q[0], qd[0]
        for pull, force, own in zip(pulls, forces, feedback, strict=True):
            mujoco.mj_step1(model, data)
            mujoco.mj_mulM(model, data, own, pull - _STIFF * (_STIFF * qpos + 2 * qvel))
            np.add(force, own, out=applied)
            mujoco.mj_step2(model, data)
        return make_interp_spline(steps, feedback, 1)(time)


def _in_fixture(spec: Any, parts: list[Joint]) -> Any:
    """Without free and ball joints, and without anything that would open another file.

    Those in a loop become the hinges and slides that are their `parts`.
    """
    import mujoco

    held = [joint for joint in spec.joints if int(joint.type) <= 1]
    for whole in held:
        for part in parts:
            if part.part_of == (whole.name or f"{whole.parent.name}_joint"):
                kind = mujoco.mjtJoint(2 if part.kind == "prismatic" else 3)
                new = whole.parent.add_joint(name=part.name, type=kind, axis=part.axis)
                new.limited, new.ref, new.springref = mujoco.mjtLimited.mjLIMITED_FALSE, 0, 0
                for key in ("pos", "armature", "damping", "frictionloss", "stiffness"):
                    setattr(new, key, getattr(whole, key))
    names = {joint.name for joint in held if joint.name}
    gone = [each for each in spec.actuators if int(each.trntype) <= 1 and each.target in names]
    names |= {each.name for each in gone if each.name}
    gone += [each for each in spec.sensors if each.objname in names]
    for each in (*gone, *spec.keys, *held, *spec.skins, *spec.textures):
        spec.delete(each)
    for material in spec.materials:
        material.textures = [""] * len(material.textures)
    for light in spec.lights:
        light.texture = ""
    for asset in (each for each in (*spec.meshes, *spec.hfields) if each.file):
        asset.name, asset.file, asset.content_type = asset.name or Path(asset.file).stem, "", ""
        if hasattr(asset, "uservert"):
            asset.uservert, asset.scale = _TETRAHEDRON, (1, 1, 1)
        else:
            asset.nrow, asset.ncol, asset.userdata = 2, 2, (0, 0, 0, 1)
    return spec
