"""A simulated run as the columns of a native log."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from torquefit.errors import InputError, notice
from torquefit.logs.write import joint_columns
from torquefit.robot.setup.control import ControlSetup
from torquefit.robot.setup.per_joint import per_joint
from torquefit.simulation.loop import ClosedLoop
from torquefit.simulation.simulator import CycleBlock, CycleSample, Sink

RATE = 250.0


def log_stride(settings: ControlSetup, rate: float | None) -> int:
    """The position cycles from one row to the next, for about `rate` rows per second."""
    if rate is not None and not 1e-6 < rate < np.inf:
        raise InputError(f"--rate is {rate:g}. Give the log's rows per second, such as {RATE:g}.")
    stride = max(1, round(1 / ((rate or RATE) * settings.position_cycle)))
    actual = 1 / (stride * settings.position_cycle)
    if rate and abs(actual / rate - 1) > 1e-6:
        notice(f"The log has {actual:g} rows per second: a row takes whole position cycles.")
    return stride


def log_sink(
    loop: ClosedLoop, stride: int, seed: int, append: Callable[[Mapping[str, np.ndarray]], None]
) -> Sink:
    """Passes every `stride`-th cycle to `append`, as the sensors saw it.

    A robot with elastic joints or link encoders logs both encoders, any other the motor's.
    """
    dynamics, settings = loop.plant.dynamics, loop.setup.simulation
    joints, rng = dynamics.model.joints, np.random.default_rng([seed, 1])
    both = dynamics.elasticity is not None or bool(loop.setup.control.link_encoders)
    noise = per_joint(settings.torque_noise, joints, 0.0)

    def sink(block: CycleBlock, sample: CycleSample) -> None:
        rows = slice(-block.first % stride, None, stride)
        link_q, motor_q, motor_qd = (values[rows] for values in sample.reading)
        channels = {"ref": block.reference.q[rows]}
        if both:
            drives = loop.setup.coupling_matrix(joints).T  # A motor's encoder reads K q.
            channels |= {"q": link_q, "motor_q": motor_q @ drives, "motor_qd": motor_qd @ drives}
        else:
            channels |= {"q": motor_q, "qd": motor_qd}
        channels["tau"] = sample.tau[rows] + noise * rng.standard_normal(link_q.shape)
        if settings.temperature is not None:
            channels["temperature"] = np.full(link_q.shape, settings.temperature)
        append(by_joint(block.time[rows], channels, joints))

    return sink


def by_joint(
    time: np.ndarray, channels: Mapping[str, np.ndarray], joints: Sequence[str]
) -> dict[str, np.ndarray]:
    """`time`, and a column `<channel>_<joint>` for each column of the (rows, n) `channels`."""
    return {"time": np.round(time, 9), **joint_columns(channels, joints)}
