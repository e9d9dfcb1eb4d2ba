"""The `[monitor]` section of the setup file."""

from torquefit.robot.setup.section import Section


class MonitorSetup(Section):
    """Settings of the `[monitor]` section."""
