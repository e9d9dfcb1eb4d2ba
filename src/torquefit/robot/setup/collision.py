"""The `[collision]` section of the setup file."""

from torquefit.robot.setup.section import Section


class CollisionSetup(Section):
    """Settings of the `[collision]` section."""
