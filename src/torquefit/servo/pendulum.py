"""A test bench that needs no description: one servo with a pendulum that each log states."""

from xml.sax.saxutils import quoteattr

import numpy as np

from torquefit.logs.recording import Recording
from torquefit.models.servo import ServoModel
from torquefit.robot.description import Robot
from torquefit.robot.urdf import parse_urdf

_ARM = "servo_pendulum"


def states_pendulum(log: Recording) -> bool:
    """Whether the log is of one joint, and says what hangs on it."""
    return len(log.joints) == 1 and {"mass", "length"} <= log.facts.keys()


def pendulum_robot(log: Recording) -> Robot:
    """The pendulum of this log, hanging straight down at zero."""
    mass, _, _, moment, inertia, *_ = _parameters(log)
    central = inertia - moment**2 / mass + 1e-6 * inertia  # A point mass is no valid body.
    text = f"""<robot name="pendulum">
  <link name="bench"/>
  <link name="{_ARM}">
    <inertial>
      <origin xyz="0 0 {moment / mass:.9g}"/>
      <mass value="{mass:.9g}"/>
      <inertia ixx="{central:.9g}" iyy="{central:.9g}" izz="{central:.9g}" ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </link>
  <joint name={quoteattr(log.joints[0])} type="continuous">
    <parent link="bench"/>
    <child link="{_ARM}"/>
    <axis xyz="0 1 0"/>
  </joint>
</robot>
"""
    return parse_urdf(text, "pendulum")


def payload_of(log: Recording, model: ServoModel) -> np.ndarray | None:
    """What this log's pendulum has above the model's, (10,); None for any other robot."""
    links = model.described
    if links.tree.bodies != (_ARM,):
        return None
    return _parameters(log) - links.inertia[0] if states_pendulum(log) else np.zeros(10)


def _parameters(log: Recording) -> np.ndarray:
    """A point mass at the end of an even rod, as in `robot.inertia`."""
    mass, length, rod = (log.facts.get(key, 0.0) for key in ("mass", "length", "arm_mass"))
    mass = max(mass, 1e-6)
    inertia = (mass + rod / 3) * length**2
    return np.array([mass + rod, 0, 0, -(mass + rod / 2) * length, inertia, 0, inertia, 0, 0, 0])
