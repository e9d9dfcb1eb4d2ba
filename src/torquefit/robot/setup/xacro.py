"""The `[xacro]` section of the setup file."""

from pydantic import Field

from torquefit.robot.setup.section import Section


class XacroSetup(Section):
    """Values for `<xacro:arg>`, and the folders of packages, relative to the xacro file."""

    arguments: dict[str, str | bool | int | float] = Field(default_factory=dict)
    packages: dict[str, str] = Field(default_factory=dict)
