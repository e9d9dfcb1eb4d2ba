"""`torquefit export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from torquefit.cli import console, options
from torquefit.exports.formats import FORMATS


def command(
    model: options.RobotOrModel,
    to: Annotated[str, typer.Option(metavar="|".join(FORMATS), help="The format.")],
    out: Annotated[Path, typer.Option(metavar="PATH", help="A folder for C, otherwise a file.")],
    trajectory: Annotated[
        Path | None,
        typer.Option(metavar="FILE.csv", help="The motion for a table, or to tune gains on."),
    ] = None,
    setup: options.Setup = None,
    prefix: Annotated[
        str, typer.Option(metavar="NAME", help="The start of every name in the C code.")
    ] = "torquefit",
    real: Annotated[
        Literal["double", "float"], typer.Option(help="The C code's floating-point type.")
    ] = "double",
    feedforward: Annotated[
        str | None,
        typer.Option(metavar="none|rigid|flat", help="For a controller or table, as in simulate."),
    ] = None,
    feedback: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="For a controller, as in simulate. Also makes an FMU one."
        ),
    ] = None,
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="A table's rows per second.")
    ] = None,
) -> None:
    """Write a model as C, a controller, an FMU, a URDF, an MJCF or a table of torques."""
    arguments = dict(locals())
    from torquefit.workflows.export import export

    lost = export(**arguments)
    if lost:
        console.say("The format cannot hold:\n" + "\n".join(f"- {line}" for line in lost))
    console.say(f"Wrote {out}.")
