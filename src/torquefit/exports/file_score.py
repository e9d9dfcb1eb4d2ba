"""The torque that another program computes from a written URDF or MJCF, and its error."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torquefit.estimation.runs import Run
from torquefit.exports.identified import identified_robot
from torquefit.identify.physical.linearise import Linearisation
from torquefit.identify.problem import Problem
from torquefit.identify.scoring import HeldOut, Score
from torquefit.logs.conditioning import filled
from torquefit.logs.motion import Motion
from torquefit.mechanics.friction import Friction
from torquefit.mechanics.tree import body_inertias
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.arrays import JointRows, JointVector
from torquefit.numerics.metrics import rmse
from torquefit.robot.description import Format, Robot

_STILL = 0.01
"""Below this share of its root-mean-square value, a speed from positions is the filter's noise."""
_AGREEMENT = 0.3
"""A logged speed that is further off than this share is in another unit, late, or not logged."""
_IMPEDANCE, _RATE = 0.9 / (1 - 0.9), 2 / (0.95 * 0.02)
"""d / (1 − d), and b = 2 / (d_max · time constant) in 1/s, at MuJoCo's default solver settings."""


def file_score(model: PhysicalModel, robot: Robot, format: Format, held: HeldOut) -> Score:
    """The held-out error of the file of `format` that `model` is written as."""
    file = _File(model, robot, format)
    torque = np.concatenate([file.torque(run)[run.use] for run in runs_for_files(held)])
    return held.of(torque).without_rows()


def training_error(model: PhysicalModel, format: Format, problem: Problem) -> float:
    """The same file's mean NRMSE on the training logs that have its payload."""
    file, runs = _File(model, problem.description, format), [x for x in problem.runs if x.loaded]
    pairs = [(file.torque(x)[x.use], x.tau[x.use]) for x in _without_noise_at_rest(runs)]
    return float(np.mean(rmse(*map(np.concatenate, zip(*pairs, strict=True))) / problem.scale))


def _without_noise_at_rest(runs: Sequence[Run]) -> list[Run]:
    still = _STILL * _typical_speed(runs)
    speeds = (np.where(np.abs(run.motion.qd) > still, run.motion.qd, 0.0) for run in runs)
    return [replace(x, motion=x.motion._replace(qd=qd)) for x, qd in zip(runs, speeds, strict=True)]


def _typical_speed(runs: Sequence[Run]) -> JointVector:
    """The root-mean-square speed; for a joint that never moves, a share of the liveliest one's."""
    typical = np.sqrt(np.square(np.concatenate([x.motion.qd[x.use] for x in runs])).mean(axis=0))
    return np.maximum(typical, _STILL * typical.max())


def runs_for_files(held: HeldOut) -> list[Run]:
    """The held-out runs, with a speed that is zero at rest, as friction · sign q̇ needs.

    That is the log's own speed, where it has one that agrees with its positions.
    """
    runs, typical = [], _typical_speed(held.runs)
    for run, recording in zip(_without_noise_at_rest(held.runs), held.recordings, strict=True):
        speed = run.motion.qd
        if "qd" in recording.channels and run.use.any():
            logged = filled(recording.time, recording.channels["qd"])
            agrees = rmse(logged[run.use], run.motion.qd[run.use]) < _AGREEMENT * typical
            speed = np.where(agrees, logged, speed)
        runs.append(replace(run, motion=run.motion._replace(qd=speed)))
    return runs


class _File:
    """The model that a file holds, taken from the robot that is written.

    For a URDF, τ = rigid bodies + damping · q̇ + friction · sign q̇. An MJCF adds armature and
    springs, and its dry friction is a soft constraint, as in MuJoCo's `mj_inverse`:

        clip(d / (1 − d) · m · (q̈ + b q̇), ± frictionloss),

    where m is the inertia that the drive meets at position zero.
    """

    def __init__(self, model: PhysicalModel, robot: Robot, format: Format) -> None:
        written, count = identified_robot(model, robot, format), len(model.joints)
        self._drives = [written.total_drive(name) for name in model.joints]
        self._drives += [tendon.drive for tendon in written.tendons]
        tendons = [[x.coefficients.get(j, 0.0) for j in model.joints] for x in written.tendons]
        self._moments = np.vstack([np.eye(count), *tendons])
        self._soft = format == "mjcf"
        bodies = replace(
            model,
            inertia=body_inertias(written, model.tree),
            payload=np.zeros(10),
            friction=Friction.of(count),
        )
        # With the model's own structure, the code that the fit has compiled serves again.
        self._passes = Linearisation(bodies)
        parameters = self._passes.parameters
        lacking = parameters.linear & ~parameters.having("inertia", "gains")
        self._values = np.where(lacking, 0.0, parameters.values)

    def torque(self, run: Run) -> JointRows:
        q, qd, qdd = (signal @ self._moments.T for signal in run.motion[:3])
        armature, damping, friction, stiffness, rest = (
            np.array([getattr(drive, key) for drive in self._drives])
            for key in ("armature", "damping", "friction", "stiffness", "rest")
        )
        drives = damping * qd
        if self._soft:
            mass = self._link_mass(run) + self._moments.T * armature @ self._moments
            mobility = np.einsum("ij,jk,ik->i", self._moments, np.linalg.pinv(mass), self._moments)
            holding = _IMPEDANCE * (qdd + _RATE * qd) / np.maximum(mobility, np.finfo(float).eps)
            drives += (
                armature * qdd + stiffness * (q - rest) + np.clip(holding, -friction, friction)
            )
        else:
            drives += friction * np.sign(qd)
        return self._passes.predict(self._values, run) + drives @ self._moments

    def _link_mass(self, run: Run) -> np.ndarray:
        """M(0) without rotors: the torques for unit accelerations, less that for none."""
        count = self._moments.shape[1]
        zeros = np.zeros((count + 1, count))
        motion = Motion(zeros, zeros, np.eye(count + 1, count), temperature=zeros)
        torque = self._passes.predict(self._values, replace(run, motion=motion, dt=zeros[:, 0]))
        return torque[:-1] - torque[-1]
