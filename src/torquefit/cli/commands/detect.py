"""`torquefit detect`."""

from pathlib import Path
from typing import Annotated

import typer

from torquefit.cli import console, options


def command(
    model: options.Model,
    log: Annotated[Path, typer.Argument(metavar="LOG", help="A log of positions and torques.")],
    out: options.OutFolder,
    setup: options.Setup = None,
    margin: Annotated[
        float, typer.Option(metavar="FACTOR", help="On all thresholds. Lower is more sensitive.")
    ] = 1.0,
) -> None:
    """Find when and where something touched the robot. This is no safety function."""
    arguments = dict(locals())
    from torquefit.workflows.detect import detect

    result = console.run(detect, arguments)
    console.show(*result.tables)
    console.say(f"\n{result.verdict}\nWrote {out / 'events.csv'}.")
    console.name_report(out / "report.html")
