"""`torquefit path`."""

from pathlib import Path
from typing import Annotated

import typer

from torquefit.cli import console, options


def command(
    robot: options.Robot,
    path: Annotated[Path, typer.Argument(metavar="PATH.toml", help="The start and the moves.")],
    out: options.OutFile,
    model: Annotated[
        Path | None,
        typer.Option("--model", metavar="MODEL", help="A `.tqf` file, for the real torque."),
    ] = None,
    setup: options.Setup = None,
    frame: Annotated[
        str | None,
        typer.Option(metavar="LINK", help="The tool's link. Default: the file's, or the tip."),
    ] = None,
    rate: Annotated[float, typer.Option(metavar="HZ", help="Rows per second.")] = 1000.0,
    report: options.Report = None,
) -> None:
    """Turn lines, arcs, splines and joint moves into a joint trajectory within the limits."""
    arguments = dict(locals())
    from torquefit.workflows.path import path as plan

    result = console.run(plan, arguments)
    console.show(*result.tables)
    for sentence in result.unchecked:
        console.say(f"Not checked: {sentence}")
    trajectory = result.trajectory
    console.say(f"\nWrote {len(trajectory)} rows, {trajectory.duration:g} s, to {out}.")
    console.name_report(report)
