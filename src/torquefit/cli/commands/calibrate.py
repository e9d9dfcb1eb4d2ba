"""`torquefit calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from torquefit.cli import console, options


def command(
    robot: options.RobotOrModel,
    poses: Annotated[
        list[Path],
        typer.Argument(metavar="POSES...", help="Files of `q_<joint>` with x, y, z or a `point`."),
    ],
    out: options.OutFolder,
    frame: Annotated[
        str | None,
        typer.Option(metavar="LINK", help="The link that carries the marker. Default: the tip."),
    ] = None,
    validate: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="Poses that are only scored and choose nothing. Repeatable."
        ),
    ] = None,
    setup: options.Setup = None,
) -> None:
    """Fit the robot's true geometry and its sag to measured poses, and patch its description."""
    arguments = dict(locals())
    from torquefit.workflows.calibrate import calibrate

    result = console.run(calibrate, arguments)
    console.show(*result.tables)
    console.say("\n".join(["", *result.metrics["notes"], result.verdict]))
    console.name_report(out / "report.html")
