"""What the fits of torque models and of servos do alike with their inputs."""

from torquefit.errors import notice
from torquefit.logs.recording import Recording
from torquefit.robot.description import Robot
from torquefit.robot.load import active_joints
from torquefit.robot.setup.root import Setup, load_setup


def announce_locked(robot: Robot | None, setup: Setup, first: Recording) -> None:
    """Name the joints that are locked because the `first` log lacks them."""
    joints = active_joints(robot, setup) if robot else ()
    if absent := [joint for joint in joints if joint not in first.joints]:
        notice(
            f"{first.source} has no columns for {', '.join(absent)}: locked at zero. "
            "Set lock under [joints.NAME] in the setup file for another position."
        )


def lasting(setup: Setup) -> Setup:
    """The setup for the model file. `only` and `fixed` belong to one run, not to the robot."""
    narrowed = setup.fit.only or setup.fit.fixed
    return load_setup({"fit": {"only": (), "fixed": ()}}, setup) if narrowed else setup
