"""The commands that use a fitted model."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from torquefit.cli import console, options
from torquefit.exports.formats import FORMATS


def predict_command(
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


def export_command(
    model: options.RobotOrModel,
    to: Annotated[str, typer.Option(metavar="|".join(FORMATS), help="The format.")],
    out: Annotated[
        Path, typer.Option(metavar="PATH", help="A folder for C or mujoco, else a file.")
    ],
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
    """Write a model as C, a controller, an FMU, a description, a simulator's drives or a table."""
    arguments = dict(locals())
    from torquefit.workflows.export import export

    lost = export(**arguments)
    if lost:
        console.say("The format cannot hold:\n" + "\n".join(f"- {line}" for line in lost))
    console.say(f"Wrote {out}.")


def compare_command(
    models: Annotated[
        list[Path],
        typer.Argument(metavar="MODEL MODEL...", help="`.tqf` files, the earliest first."),
    ],
    log: Annotated[
        list[Path] | None,
        typer.Option("--log", metavar="LOG", help="A log to score each model on. Repeatable."),
    ] = None,
    setup: options.Setup = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder for a report and metrics.json.")
    ] = None,
) -> None:
    """Say what has changed between models beyond their error bars, such as payload or friction."""
    arguments = dict(locals())
    from torquefit.workflows.compare import compare

    result = console.run(compare, arguments)
    console.show(*result.tables)
    console.say(f"\n{result.verdict}")
    console.name_report(out and out / "report.html")


def detect_command(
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
