"""`torquefit compensate`."""

from pathlib import Path
from typing import Annotated

import typer

from torquefit.cli import console, options


def command(
    model: options.Model,
    trajectory: Annotated[
        Path,
        typer.Argument(
            metavar="TRAJECTORY.csv", help="`time` and `q_<joint>`, at the rate of the commands."
        ),
    ],
    out: options.OutFile,
    setup: options.Setup = None,
    reach: Annotated[
        float, typer.Option(metavar="RAD", help="How far commands may go beyond the trajectory.")
    ] = 0.1,
) -> None:
    """Find the position commands that make a servo robot follow a trajectory."""
    arguments = dict(locals())
    from torquefit.workflows.compensate import compensate

    result = console.run(compensate, arguments)
    console.show(*result.tables)
    console.say(f"\nWrote {len(result.commands)} rows to {out}.")
