"""Random servo-driven arms, simulated in MuJoCo, with descriptions that are off."""

import copy
from dataclasses import dataclass, replace

import mujoco
import numpy as np

STEP = 1e-3
RATES = (50, 100, 200, 250, 500, 1000)
MASS_ERROR = 0.3
DESCRIBABLE = {
    "plain": (),
    "sensor": ("offset",),
    "spring": ("spring",),
    "load": ("load",),
}
"""Kinds of arm that the physical model has terms for, with those terms. See `_further_torque`."""
LACKING = ("cogging", "drag", "warming", "cable", "saturation", "elastic", "late")
"""Kinds with an effect that it has no term for."""
_AXES = np.eye(3)


@dataclass(frozen=True)
class Arm:
    """A description, and the plant that it describes badly.

    `truth` has the plant's parameters under torquefit's names, and `gains` the servo's kp and kd.
    `typical` is the size of each joint's torque, and `kind` one of `DESCRIBABLE` or `LACKING`.
    """

    urdf: str
    plant: mujoco.MjModel
    truth: dict
    gains: np.ndarray
    rate: int
    bits: int
    noise: np.ndarray
    pace: float
    stops: bool
    typical: np.ndarray
    kind: str = "plain"

    @property
    def joints(self):
        return [f"j{index + 1}" for index in range(self.plant.nv)]


def _urdf(lengths, axes, masses, centres, inertias):
    parts = ['<robot name="arm"><link name="l0"/>']
    for i, (axis, mass, centre, (xx, yy, zz)) in enumerate(
        zip(axes, masses, centres, inertias, strict=True)
    ):
        origin = lengths[i - 1] if i else np.zeros(3)
        parts.append(
            f'<link name="l{i + 1}"><inertial><origin xyz="{_words(centre)}"/>'
            f'<mass value="{mass}"/><inertia ixx="{xx}" iyy="{yy}" izz="{zz}" ixy="0" ixz="0" '
            f'iyz="0"/></inertial></link><joint name="j{i + 1}" type="revolute">'
            f'<parent link="l{i}"/><child link="l{i + 1}"/><origin xyz="{_words(origin)}"/>'
            f'<axis xyz="{_words(axis)}"/><limit lower="-3" upper="3" effort="1e5" velocity="20"/>'
            "</joint>"
        )
    return "\n".join([*parts, "</robot>"])


def _words(vector):
    return " ".join(str(float(value)) for value in vector)


def random_arm(seed, shape_seed=None):
    """An arm of 3 to 6 joints and 0.3 to 300 kg. Arms of one `shape_seed` share their geometry."""
    shape, rng = (
        np.random.default_rng([k, s])
        for k, s in enumerate((seed if shape_seed is None else shape_seed, seed))
    )
    count, size = shape.integers(3, 7), np.exp(shape.uniform(np.log(0.1), np.log(0.9)))
    axes = _AXES[[2, 1, *shape.choice(3, count - 2, p=(0.25, 0.5, 0.25))]]
    spans = size * 0.75 ** np.arange(count) * shape.uniform(0.6, 1.3, count)
    lengths = spans[:, None] * (_AXES[2] + 0.2 * shape.uniform(-1, 1, (count, 3)))
    masses = 150 * size**3 * 0.6 ** np.arange(count) * rng.uniform(0.6, 1.4, count)
    centres = lengths * rng.uniform(0.35, 0.65, (count, 1))
    inertias = (masses * spans**2)[:, None] * np.array([0.1, 0.1, 0.03])
    described = _urdf(lengths, axes, masses, centres, inertias)

    factor = rng.uniform(1 - MASS_ERROR, 1 + MASS_ERROR, count)
    centres = centres + 0.03 * spans[:, None] * rng.normal(size=(count, 3))
    inertias = inertias * (factor * rng.uniform(0.85, 1.15, count))[:, None]
    plant = mujoco.MjModel.from_xml_string(_urdf(lengths, axes, masses * factor, centres, inertias))
    plant.opt.timestep = STEP
    plant.jnt_limited[:] = 0

    # Rotors and friction are sized to what each joint carries, as a designer would.
    pace, links = rng.uniform(0.7, 1.3) * (0.3 / size) ** 0.25, plant.dof_M0.copy()
    rotor = (links + 0.05 * links.max()) * np.exp(rng.uniform(np.log(0.2), np.log(3), count))
    weight = 9.81 * np.cumsum(masses[::-1])[::-1] * spans / 2
    typical = 0.5 * weight + 3 * (links + rotor)
    plant.dof_armature[:] = rotor
    plant.dof_frictionloss[:] = typical * rng.uniform(0.05, 0.3, count)
    plant.dof_damping[:] = typical * rng.uniform(0.08, 0.4, count)
    mujoco.mj_setConst(plant, mujoco.MjData(plant))
    bandwidth = rng.uniform(15, 50)
    gains = np.outer([bandwidth**2, 1.4 * bandwidth], rotor + 0.5 * links)

    truth = {}
    for i in range(count):
        mass, c = masses[i] * factor[i], centres[i]
        tensor = np.diag(inertias[i]) + mass * (c @ c * np.eye(3) - np.outer(c, c))
        own = {"mass": mass, **dict(zip(("mx", "my", "mz"), mass * c, strict=True))}
        own |= {f"i{'xyz'[a]}{'xyz'[b]}": tensor[a, b] for a in range(3) for b in range(a, 3)}
        truth |= {f"l{i + 1}.{key}": value for key, value in own.items()}
        drive = (rotor[i], plant.dof_damping[i], plant.dof_frictionloss[i])
        keys = (f"j{i + 1}.{key}" for key in ("rotor", "viscous", "coulomb"))
        truth |= dict(zip(keys, drive, strict=True))
    rate, bits = int(rng.choice(RATES)), int(rng.integers(12, 18))
    noise = typical * rng.uniform(0.003, 0.03)
    stops = bool(rng.random() < 0.35)
    return Arm(described, plant, truth, gains, rate, bits, noise, pace, stops, typical)


def of_kind(arm, kind):
    """The arm with one more effect. A torque sensor in the link sees no rotor and no friction."""
    drives = [name for name in arm.truth if name.startswith("j")]
    truth = arm.truth | (dict.fromkeys(drives, 0.0) if kind == "sensor" else {})
    return replace(arm, kind=kind, truth=truth)


def _further_torque(arm, time, data, sizes):
    """What opposes the motion beyond MuJoCo's own terms. `sizes`, (n,), are near 1."""
    q, v, size = data.qpos, data.qvel, sizes * arm.typical
    if arm.kind == "spring":
        return 0.4 * size * q * (np.arange(len(q)) == 1)
    if arm.kind == "cogging":
        return 0.06 * size * np.sin(7 * q + 10 * sizes)
    if arm.kind == "drag":
        return 0.1 * size * v * np.abs(v)
    if arm.kind == "warming":  # The truth is the mean over half a minute.
        return arm.plant.dof_damping * sizes * v * (0.25 - time / 60)
    if arm.kind == "cable":
        return 0.1 * size * np.sin(1.5 * np.roll(q, 1) + 10 * sizes) * np.cos(q)
    return 0.0


def _reference(arm, time, rng):
    """Sums of sines or, for an arm that `stops`, moves between random poses with rests."""
    count = len(arm.joints)
    if arm.stops:
        spans = np.ravel([rng.uniform(0.9, 2.2, 60), rng.uniform(0.1, 0.6, 60)], "F") / arm.pace
        poses = np.repeat(rng.uniform(-1.2, 1.2, (60, count)), 2, axis=0)
        knots = np.concatenate([[0], np.cumsum(np.roll(spans, 1)[:-1])])
        part = np.interp(time, knots, np.arange(len(knots)))
        step, share = part.astype(int), (part % 1)[:, None]
        blend = share**3 * (10 - 15 * share + 6 * share**2)
        return poses[step] + blend * (poses[step + 1] - poses[step])
    frequency = arm.pace * np.geomspace(0.5, 5, 5)[:, None] * rng.uniform(0.8, 1.2, (5, count))
    waves = np.sin(time[:, None, None] * frequency + rng.uniform(0, 7, (5, count)))
    ramp = np.minimum(time / 2, 1)[:, None]
    return (0.55 * waves / np.maximum(frequency, 1) ** 0.8).sum(axis=1) * ramp**2 * (3 - 2 * ramp)


def record(arm, seconds, seed):
    """A native log. The servo reads the encoder at 1 kHz, and damps with the true speed."""
    rng, plant = np.random.default_rng(seed), copy.copy(arm.plant)
    time, count = np.arange(0, seconds + 1, STEP), 2 * np.pi / 2**arm.bits
    data, reference = mujoco.MjData(plant), _reference(arm, time, rng)
    q, tau, load = np.zeros((3, *reference.shape))
    data.qpos[:], (kp, kd) = reference[0], arm.gains
    sizes = np.random.default_rng(arm.bits + arm.rate).uniform(0.6, 1.4, plant.nv)
    motor = _Motor(arm, reference[0]) if arm.kind == "elastic" else None
    if motor:
        plant.dof_armature[:] *= 1e-3
        plant.dof_damping[:], plant.dof_frictionloss[:] = motor.gear_damping, 0
    for row, target in enumerate(reference):
        sensed = motor.data if motor else data
        q[row] = np.round(sensed.qpos / count) * count
        tau[row] = kp * (target - q[row]) - kd * sensed.qvel
        driving = motor.step(tau[row], data) if motor else tau[row]
        data.qfrc_applied[:] = driving - _further_torque(arm, time[row], data, sizes)
        mujoco.mj_step(plant, data)
        if arm.kind in ("sensor", "load"):
            mujoco.mj_rne(plant, data, 1, load[row])
        if arm.kind == "load":
            plant.dof_frictionloss[:] = arm.plant.dof_frictionloss + 0.08 * np.abs(load[row])
    if arm.kind == "sensor":
        tau = load + 0.3 * (sizes - 1) * arm.typical
    if arm.kind == "saturation":  # The motor gives less torque for each ampere at high currents.
        tau = tau * (1 + 0.03 * (tau / np.abs(tau).max(axis=0)) ** 2 * sizes)
    if arm.kind == "late":
        tau = np.roll(tau, 12, axis=0)
    rows = slice(round(1 / STEP), None, round(1 / (STEP * arm.rate)))
    tau = tau[rows] + arm.noise * rng.normal(size=tau[rows].shape)
    log = {"time": time[rows] - 1}
    for prefix, values in (("q", q[rows]), ("tau", tau)):
        log |= {f"{prefix}_{joint}": v for joint, v in zip(arm.joints, values.T, strict=True)}
    return log


class _Motor:
    """The rotors as a MuJoCo model of their own, each tied to its link by a spring of 8 Hz."""

    def __init__(self, arm, start):
        body = '<body><joint/><inertial pos="0 0 0" mass="1e-9" diaginertia="1e-12 1e-12 1e-12"/>'
        bodies = f"{body}</body>" * arm.plant.nv
        self.plant = mujoco.MjModel.from_xml_string(
            f'<mujoco><option timestep="{STEP}"/><worldbody>{bodies}</worldbody></mujoco>'
        )
        for key in ("dof_armature", "dof_damping", "dof_frictionloss"):
            getattr(self.plant, key)[:] = getattr(arm.plant, key)
        self.data = mujoco.MjData(self.plant)
        mujoco.mj_setConst(self.plant, self.data)
        self.data.qpos[:], links = start, arm.plant.dof_M0 - arm.plant.dof_armature
        rate = 2 * np.pi * 8
        self.stiffness, self.gear_damping = links * rate**2, links * 0.1 * rate

    def step(self, torque, link):
        """Advance the rotors, and return the torque on the links but for their own damping."""
        driving = self.stiffness * (self.data.qpos - link.qpos) + self.gear_damping * self.data.qvel
        self.data.qfrc_applied[:] = torque - driving + self.gear_damping * link.qvel
        mujoco.mj_step(self.plant, self.data)
        return driving
