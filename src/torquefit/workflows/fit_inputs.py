"""What the fits of torque models and of servos do alike with their inputs."""

from collections.abc import Iterator, Sequence

from torquefit.logs.base import base_columns
from torquefit.logs.read import LogSource, logged_channels
from torquefit.logs.recording import Recording
from torquefit.robot import left_out
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup, load_setup


def gaps_of(robot: Robot | None, setup: Setup, logs: Sequence[Recording]) -> Iterator[left_out.Gap]:
    """What a fit of `logs`, which all have the same joints, would leave out."""
    if robot is None:
        return
    joints = logs[0].joints
    yield from left_out.of_description(robot, setup, joints, "fit")
    yield from left_out.of_absent(robot, setup, joints, logs[0].source)
    for log in logs:
        yield from left_out.of_support(robot, setup, joints, log.channels, log.source)


def floats(robot: Robot | None, setup: Setup, logs: Sequence[LogSource]) -> bool:
    """Whether `[base]`, or a log with torques and the columns of a moving base, frees the trunk."""
    if robot is None or setup.base is not None:
        return setup.base is not None
    moving = (log for log in logs if base_columns(log, robot, setup))
    return any("tau" in logged_channels(log, robot, setup) for log in moving)


def lasting(setup: Setup) -> Setup:
    """The setup for the model file. `only` and `fixed` belong to one run, not to the robot."""
    narrowed = setup.fit.only or setup.fit.fixed
    return load_setup({"fit": {"only": (), "fixed": ()}}, setup) if narrowed else setup
