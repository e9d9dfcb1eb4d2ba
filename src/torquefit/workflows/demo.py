"""`demo`: a physical and a hybrid model on simulated logs."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from torquefit.files import PathLike, atomic_folder
from torquefit.guard import claim_folder, guarded
from torquefit.logs.conditioning import steps
from torquefit.logs.read import read_recording
from torquefit.logs.write import joint_columns, write_table
from torquefit.mechanics.friction import Friction
from torquefit.models.base import Predictor
from torquefit.models.nominal import nominal_model
from torquefit.motion.fourier import FourierMotion, RestBasis
from torquefit.numerics.precision import float64
from torquefit.progress import Progress, silent
from torquefit.robot.limits import Limits, joint_limits
from torquefit.robot.load import load_robot
from torquefit.workflows.fit import FitResult, fit
from torquefit.workflows.fit_files import RESULTS, other_names

_RATE, _SECONDS, _LOGS = 50, 40, 6
_MODELS = ("physical", "hybrid")
_PAYLOAD = {"mass": 150.0, "centre": (0.02, 0.0, 0.1), "inertia": (3.0, 0, 0, 3.0, 0, 2.0)}
_DRY_FRICTION = np.array([350.0, 400, 300, 110, 100, 90])


@guarded
@float64
def demo(*, out: PathLike | None = None, seed: int = 0, progress: Progress = silent) -> FitResult:
    """Simulate a KR300, and fit a physical and a hybrid model to its logs.

    The fit is not told of the payload or the friction. The logs go to `out`/logs.
    """
    names = [*(f"logs/train_{index}.csv" for index in range(1, _LOGS)), "logs/validate.csv"]
    robot, setup = load_robot("kr300")
    claim_folder(out, [*RESULTS, *names], other_names(_MODELS, robot))
    progress("Simulating the logs", 0.0)
    with nullcontext() if out is None else atomic_folder(out, whole=True) as draft:
        logs = []
        for name, log in zip(names, simulated_logs(seed), strict=True):
            logs.append(replace(read_recording(log, robot, setup), source=name))
            if draft:
                write_table(draft / name, log)
        return fit(
            "kr300",
            logs[:-1],
            validate=logs[-1],
            model=_MODELS,
            note="All data is simulated.",
            seed=seed,
            out=draft,
            progress=progress,
        )


def simulated_logs(
    seed: int, count: int = _LOGS, rate: float = _RATE
) -> list[dict[str, np.ndarray]]:
    """Native columns of random motions, 40 s each.

    They have noise, and two effects that the physical model lacks: a cable that drags with the
    pose, and friction that varies along each gear.
    """
    robot, setup = load_robot("kr300", {"payload": _PAYLOAD})
    model, dry = nominal_model(robot, setup), _DRY_FRICTION
    friction = Friction.of(
        len(dry),
        viscous=0.8 * model.friction.viscous,
        coulomb=0.3 * dry,
        memory=0.7 * dry,
        memory_load=0.04,
        presliding=4e-4,
    )
    torque = Predictor(replace(model, friction=friction))
    rng, limits = np.random.default_rng(seed), joint_limits(robot, setup, model.joints)
    time, logs = np.arange(_SECONDS * rate) / rate, []
    for _ in range(count):
        motion = _random_motion(rng, model.joints, limits, time).at(time)
        unmodelled = 0.25 * np.sin(3 * motion.q) + 0.3 * np.cos(2 * motion.q) * np.tanh(
            20 * motion.qd
        )
        tau = torque(motion, steps(time)) + dry * (unmodelled + rng.normal(0, 0.05, motion.q.shape))
        q = motion.q + rng.normal(0, 2e-6, motion.q.shape)
        logs.append({"time": time, **joint_columns({"q": q, "tau": tau}, model.joints)})
    return logs


def _random_motion(
    rng: np.random.Generator, joints: tuple[str, ...], limits: Limits, time: np.ndarray
) -> FourierMotion:
    """From home and back, with each joint as large as 70% of its range and speed allow."""
    basis = RestBasis(_SECONDS, 10)
    motion = FourierMotion(
        joints, basis, np.zeros(len(joints)), rng.normal(size=(basis.size, len(joints)))
    )
    q, qd = motion.at(time)[:2]
    usage = np.max(
        [
            q / np.minimum(limits.upper, 2),
            q / np.maximum(limits.lower, -2),
            np.abs(qd) / limits.velocity,
        ],
        axis=(0, 1),
    )
    return motion.scaled(0.7 / usage)
