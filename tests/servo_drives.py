"""A leg in a fixture, simulated in MuJoCo at 1 kHz under the controllers that real drives have."""

from dataclasses import dataclass, field

import mujoco
import numpy as np

JOINTS = ("hip", "knee")
XML = """<mujoco><compiler angle="radian"/><option timestep="{step}" integrator="implicitfast"/>
<default><joint axis="0 1 0" range="-3 3" armature="{armature}" damping="{damping}"
frictionloss="{friction}"/><geom type="capsule" size="0.02" contype="0" conaffinity="0"/></default>
<worldbody><body name="thigh" pos="0 0 1" euler="0 {tilt} 0"><joint name="hip"/>
<geom fromto="0 0 0 0 0 -0.2" mass="1"/><body name="shank" pos="0 0 -0.2"><joint name="knee"/>
<geom fromto="0 0 0 0 0 -0.2" mass="0.5"/></body></body></worldbody>
<actuator><motor name="hip" joint="hip"/><motor name="knee" joint="knee"/></actuator></mujoco>"""
COUNT = 2 * np.pi / 2**14


@dataclass(frozen=True)
class Leg:
    """The true values. `extra` is a torque that no model has: a function of the time, q and q̇."""

    kp: float = 20.0
    kd: float = 0.5
    armature: float = 0.02
    damping: float = 0.05
    friction: float = 0.2
    delay: float = 0.01
    ki: float = 0.0
    integral_limit: float = np.inf
    torque_limit: float = np.inf
    saturation_torque: float = 1e6
    no_load_speed: float = 1e6
    gravity_compensation: float = 0.0
    speed_filter: float = 0.0
    columns: tuple = ()
    size: float = 1.0
    tilt: float = 0.0
    extra: object = field(default=lambda time, q, qd: 0.0, compare=False)

    @property
    def description(self):
        """With drives that are guessed."""
        return XML.format(step=0.002, armature=0.01, damping=0.1, friction=0.1, tilt=self.tilt)

    @property
    def gains(self):
        return {"servo": {"kp": self.kp, "kd": self.kd}}

    def log(self, seed, seconds, rate=200):
        """The command, the encoders, and those of ref_qd, ref_tau and tau that are `columns`."""
        model = mujoco.MjModel.from_xml_string(XML.format(step=0.001, **vars(self)))
        data, still, rng = mujoco.MjData(model), mujoco.MjData(model), np.random.default_rng(seed)
        time = np.arange(round(seconds * rate)) / rate
        hertz = rng.uniform(0.8, 1.2, (4, 2)) * [[0.15], [0.5], [1.3], [3]]
        waves = np.sin(2 * np.pi * hertz * time[:, None, None] + rng.uniform(0, 6.3, (4, 2)))
        ref = self.size * (waves * [[0.5], [0.3], [0.15], [0.06]]).sum(axis=1)
        ref *= np.minimum(time, 1)[:, None] ** 2
        speed = np.gradient(ref, time, axis=0) * ("ref_qd" in self.columns)
        ahead = np.sin(np.cumsum(ref, axis=1)) * [2.4, 0.5] * ("ref_tau" in self.columns)
        q, torque = np.zeros((2, *ref.shape))
        integral, seen, tau = np.zeros((3, 2))
        steps, late = 1000 // rate, round(1000 * self.delay)
        for step in range(len(time) * steps):
            if step % steps == 0:
                q[step // steps], torque[step // steps] = data.qpos, tau
            row = max(step - late, 0) // steps
            error = ref[row] - data.qpos
            integral = integral + self.ki * error / 1000
            integral = np.minimum(np.maximum(integral, -self.integral_limit), self.integral_limit)
            seen += (data.qvel - seen) / (1 + 1000 * self.speed_filter)
            tau = self.kp * error + integral + self.kd * (speed[row] - seen) + ahead[row]
            if self.gravity_compensation:
                still.qpos = data.qpos
                mujoco.mj_forward(model, still)
                tau += self.gravity_compensation * still.qfrc_bias
            line = self.saturation_torque * (1 - np.sign(tau) * data.qvel / self.no_load_speed)
            tau = np.sign(tau) * np.minimum(np.minimum(abs(tau), self.torque_limit), line.clip(0))
            data.ctrl = tau + self.extra(step / 1000, data.qpos, data.qvel)
            mujoco.mj_step(model, data)
        torque += rng.normal(0, 0.02, torque.shape)
        channels = {"ref_qd": speed, "ref_tau": ahead, "tau": torque}
        channels = {"ref": ref, "q": COUNT * np.round(q / COUNT)} | {
            name: channels[name] for name in self.columns
        }
        return {"time": time} | {
            f"{name}_{joint}": column
            for name, values in channels.items()
            for joint, column in zip(JOINTS, values.T, strict=True)
        }


CONTROLLERS = {
    "plain PD": Leg(),
    "speed and torque commands": Leg(columns=("ref_qd", "ref_tau")),
    "the same with a logged torque": Leg(columns=("ref_qd", "ref_tau", "tau")),
    "weak integrator": Leg(ki=10.0),
    "integrator": Leg(ki=60.0),
    "integrator with a limit": Leg(ki=60.0, integral_limit=0.8),
    "torque-speed line": Leg(saturation_torque=6.0, no_load_speed=8.0, torque_limit=4.0, size=2.0),
    "gravity compensation": Leg(gravity_compensation=1.0),
}
"""The model can describe these."""

LACKING = {
    "a cable's spring": Leg(extra=lambda t, q, qd: -1.5 * q),
    "cogging": Leg(extra=lambda t, q, qd: 0.15 * np.sin(12 * q)),
    "friction that flattens": Leg(extra=lambda t, q, qd: -0.1 * np.tanh(qd)),
    "a load that swings": Leg(extra=lambda t, q, qd: 0.15 * np.sin(5.0 * t)),
    "friction in one direction": Leg(extra=lambda t, q, qd: -0.05 * np.maximum(qd, 0)),
    "a belt between the joints": Leg(extra=lambda t, q, qd: -0.04 * (qd - qd[::-1])),
    "friction that warms up": Leg(extra=lambda t, q, qd: -0.1 * np.exp(-t / 5) * np.tanh(20 * qd)),
    "a bump at one angle": Leg(extra=lambda t, q, qd: 0.5 * np.exp(-((8 * (q - 0.3)) ** 2))),
}
"""Each has an effect that the model lacks."""
