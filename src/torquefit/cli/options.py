"""Arguments and options that mean the same in every command."""

from pathlib import Path
from typing import Annotated

import typer

_DESCRIPTION = "A URDF, xacro or DH file, or `kr300`"

Robot = Annotated[str, typer.Argument(metavar="ROBOT", help=f"{_DESCRIPTION}.")]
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
