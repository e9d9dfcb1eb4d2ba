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
    """Predict a model's outputs for each row of a log, and score them if it measured them."""
    arguments = dict(locals())
    from torquefit.storage.model_file import load
    from torquefit.workflows.measured import beside_measurement
    from torquefit.workflows.predict import predict

    frame = predict(**arguments)
    if (log.is_file() or log.is_dir()) and (  # A pipe cannot be read again.
        measured := beside_measurement(load(model), log, frame, setup, warmup)
    ):
        console.show(measured.table())
        console.say("")
    console.say(f"Wrote {len(frame)} rows to {out}.")
