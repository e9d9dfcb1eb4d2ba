"""`torquefit excite`."""

from pathlib import Path
from typing import Annotated

import typer

from torquefit.cli import console, options
from torquefit.errors import InputError


def command(
    robot: options.Robot,
    out: options.OutFile,
    duration: Annotated[float, typer.Option(metavar="SECONDS", help="Of the motion.")] = 20.0,
    criterion: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="`logdet` for all base parameters, `condition` for nonlinear friction, or "
            "`random` for training networks and for validation.",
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
    seed: options.Seed = 0,
) -> None:
    """Design the motion to record, within the robot's limits and clear of collisions."""
    from torquefit.workflows.excite import excite

    try:
        pose = None if start is None else [float(word) for word in start.split(",")]
    except ValueError:
        raise InputError(
            f"--start: cannot read {start!r}. Write numbers, as in 0,-1.2,0."
        ) from None
    with console.progress() as progress:
        result = excite(
            robot,
            duration=duration,
            criterion=criterion,
            model=model,
            setup=setup,
            start=pose,
            rate=rate,
            harmonics=harmonics,
            slowdown=slowdown,
            reserve=reserve,
            seed=seed,
            out=out,
            progress=progress,
        )
    console.say(result.summary)
    for table in result.tables:
        console.show(table)
    console.say("\nNot checked:")
    for line in result.unchecked:
        console.say(f"- {line}")
    console.say(f"\nWrote {', '.join(map(str, result.files))}. Run the slowed copy first.")
