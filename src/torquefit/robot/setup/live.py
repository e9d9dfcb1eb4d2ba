"""The `[live]` section of the setup file."""

from torquefit.robot.setup.section import Section


class LiveSetup(Section):
    """Settings of the `[live]` section."""
