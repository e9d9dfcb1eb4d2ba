"""Arguments and options that mean the same in every command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from torquefit.errors import InputError

_DESCRIPTION = "A URDF, xacro, MJCF or DH file, or `kr300`"

Robot = Annotated[
    str, typer.Argument(metavar="ROBOT", help=f"{_DESCRIPTION}; or a `.tqf` model file.")
]
RobotOrNone = Annotated[
    str, typer.Argument(metavar="ROBOT", help=f"{_DESCRIPTION}; `none` for no description.")
]
RobotOrModel = Annotated[
    str, typer.Argument(metavar="ROBOT|MODEL", help=f"{_DESCRIPTION}; or a `.tqf` model file.")
]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A `.tqf` model file.")]
Logs = Annotated[list[Path], typer.Argument(metavar="LOG...", help="Recorded logs.")]
Setup = Annotated[Path | None, typer.Option(metavar="FILE", help="The setup file (TOML).")]
Validate = Annotated[
    list[Path] | None,
    typer.Option(metavar="LOG", help="A log that is only scored and chooses nothing. Repeatable."),
]
Seed = Annotated[int, typer.Option(metavar="N", min=0, help="Seed of all random choices.")]
OutFolder = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")]
OutFile = Annotated[Path, typer.Option(metavar="FILE.csv", help="The file to write.")]
Report = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="Also write a page of plots.")
]
Frame = Annotated[
    str | None, typer.Option(metavar="LINK", help="The tool's link. Default: the tip.")
]


def assignments(option: str, given: list[str] | None) -> dict[str, str]:
    """The values of a repeated NAME=VALUE option, by name."""
    parts = [entry.partition("=") for entry in given or ()]
    for name, equals, _ in parts:
        if not equals:
            raise InputError(f"{option} {name}: write it as NAME=VALUE.")
    return {name.strip(): value for name, _, value in parts}


def posture(text: str | None) -> Any:
    """The value of --start: "1,2" as a list, and "a=1,b=2" as a mapping."""
    if text is None:
        return None
    parts = [part.rpartition("=") for part in text.split(",")]
    try:
        values = [float(value) for _, _, value in parts]
    except ValueError:
        raise InputError(f"--start: cannot read {text!r}. Write numbers: 0,-1.2,0.") from None
    names = [name.strip() for name, _, _ in parts]
    return dict(zip(names, values, strict=True)) if any(names) else values
