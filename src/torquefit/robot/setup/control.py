"""The `[control]` section of the setup file."""

from torquefit.robot.setup.section import Section


class ControlSetup(Section):
    """Settings of the `[control]` section."""
