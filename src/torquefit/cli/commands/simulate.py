"""`torquefit simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from torquefit.cli import console, options


def command(
    plant: options.RobotOrModel,
    trajectory: Annotated[Path, typer.Argument(metavar="TRAJECTORY.csv", help="The reference.")],
    out: options.OutFolder,
    feedforward: Annotated[
        list[str] | None,
        typer.Option(metavar="none|rigid|flat|MODEL", help="Repeatable. Default: all that apply."),
    ] = None,
    feedback: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="conventional, model-based, linearising or none; once, or once per feed-forward.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            "--model",
            metavar="ROBOT|MODEL",
            help="What rigid, flat and the gains know of the robot. Default: the plant itself.",
        ),
    ] = None,
    setup: options.Setup = None,
    frame: Annotated[
        str | None, typer.Option(metavar="LINK", help="The tool's link. Default: the payload's.")
    ] = None,
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="The log's rows per second. Default: 250.")
    ] = None,
    seed: options.Seed = 0,
) -> None:
    """Follow a trajectory in closed loop, and compare controllers by the tool's error in mm."""
    arguments = dict(locals())
    from torquefit.workflows.simulate import simulate

    result = console.run(simulate, arguments)
    console.show(*result.tables)
    if result.verdict:
        console.say(f"\n{result.verdict} This is simulated.")
    console.say(f"\nWrote {out / 'log.csv'} ({result.best}) and metrics.json.")
    console.name_report(out / "report.html")
