"""`torquefit predict`."""

from pathlib import Path
from typing import Annotated

import typer

from torquefit.cli import console, options


def command(
    model: options.Model,
    log: Annotated[Path, typer.Argument(metavar="LOG", help="A log or a trajectory.")],
    out: options.OutFile,
    setup: options.Setup = None,
    warmup: Annotated[
        int | None,
        typer.Option(metavar="ROWS", min=0, help="Rows whose outputs give the initial state."),
    ] = None,
    one_step: Annotated[
        bool, typer.Option("--one-step", help="Predict each row from the measured ones before it.")
    ] = False,
    external: Annotated[
        bool, typer.Option("--external", help="Add the measured minus the predicted torque.")
    ] = False,
    details: Annotated[
        bool, typer.Option("--details", help="Add intervals, spread or the learned share.")
    ] = False,
) -> None:
    """Predict a model's outputs for each row of a log."""
    arguments = dict(locals())
    from torquefit.workflows.predict import predict

    frame = predict(**arguments)
    console.say(f"Wrote {len(frame)} rows to {out}.")
