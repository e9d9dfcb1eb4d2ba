"""`torquefit excite`."""

from pathlib import Path
from typing import Annotated

import typer

from torquefit.cli import console, options


def command(
    robot: options.Robot,
    out: options.OutFile,
    duration: Annotated[float, typer.Option(metavar="SECONDS", help="Of the motion.")] = 20.0,
    criterion: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="`logdet` for all base parameters, `condition` for nonlinear friction, "
            "`random` for training networks and for validation, or `servo` for position servos.",
        ),
    ] = "logdet",
    model: Annotated[
        Path | None,
        typer.Option(
            "--model",
            metavar="MODEL",
            help="A `.tqf` file: keep its torque within the limits, and aim at what its data "
            "left undetermined.",
        ),
    ] = None,
    setup: options.Setup = None,
    start: Annotated[
        str | None, typer.Option(metavar="Q1,Q2,...", help="The pose at both ends, in rad or m.")
    ] = None,
    rate: Annotated[
        float, typer.Option(metavar="HZ", help="Rows per second: the controller's rate.")
    ] = 1000.0,
    harmonics: Annotated[
        int | None, typer.Option(metavar="N", help="Of one period. Default: those up to 1 Hz.")
    ] = None,
    slowdown: Annotated[
        float, typer.Option(metavar="FACTOR", help="Of the copy for a first trial.")
    ] = 4.0,
    reserve: Annotated[
        float, typer.Option(metavar="SHARE", help="Of the description's limits, kept free.")
    ] = 0.05,
    poses: Annotated[
        int | None,
        typer.Option(metavar="N", help="Propose N poses to measure for `calibrate`, not a motion."),
    ] = None,
    frame: options.Frame = None,
    seed: options.Seed = 0,
) -> None:
    """Design the motion to record, or poses to measure, within limits and clear of collisions."""
    arguments = dict(locals())
    from torquefit.workflows.excite import excite

    result = console.run(excite, arguments | {"start": options.posture(start)})
    console.say(result.summary)
    console.show(*result.tables)
    console.say("\nNot checked:")
    for line in result.unchecked:
        console.say(f"- {line}")
    advice = " Run the slowed copy first." if poses is None else ""
    console.say(f"\nWrote {', '.join(map(str, result.files))}.{advice}")
