"""The `[xacro]` section of the setup file."""

from pydantic import Field

from torquefit.robot.setup.section import Section


class XacroSetup(Section):
    """Values for `$(arg)` and `$(env)`, and the folders of packages, from the xacro file's."""

    arguments: dict[str, str | bool | int | float] = Field(default_factory=dict)
    packages: dict[str, str] = Field(default_factory=dict)
