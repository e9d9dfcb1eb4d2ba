"""`torquefit ik`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from torquefit.cli import console, options
from torquefit.tables import format_cell

_SHOWN = 10


def command(
    robot: options.Robot,
    targets: Annotated[
        Path, typer.Argument(metavar="TARGETS.csv", help="x, y, z and optionally qx, qy, qz, qw.")
    ],
    out: options.OutFile,
    frame: options.Frame = None,
    setup: options.Setup = None,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="`numerical`, or `recurrent` for the network.")
    ] = "numerical",
    start: Annotated[
        str | None,
        typer.Option(
            metavar="Q1,Q2,...", help="In rad or m, or some as `a2=0.3`. Default: mid-range."
        ),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Start each target from the last solved one.")
    ] = False,
    tolerance: Annotated[float, typer.Option(metavar="X", help="In m and in rad.")] = 1e-5,
    restarts: Annotated[
        int | None,
        typer.Option(metavar="N", help="Further starts: 200, or 8 for the network."),
    ] = None,
    network: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUES",
            help="`neurons`, `teaching_gain`, `error_gain`, `delay`, `iterations` or `mode`. "
            "Several values, as in `delay=1,2,4`, are swept. Repeatable.",
        ),
    ] = None,
    sweep: Annotated[
        bool, typer.Option("--sweep", help="Try a grid of network settings and use the best.")
    ] = False,
    finish: Annotated[
        bool, typer.Option("--finish", help="Refine the network's answers numerically.")
    ] = False,
    seed: options.Seed = 0,
    report: options.Report = None,
) -> None:
    """Find the joint angles that put a link at each target pose."""
    arguments = dict(locals())
    from torquefit.workflows.ik import ik

    swept = {k: v.split(",") for k, v in options.assignments("--network", network).items()}
    result = console.run(ik, arguments | {"start": options.posture(start), "network": swept})
    for table in result.tables:
        console.show(dataclasses.replace(table, rows=table.rows[:_SHOWN]))
        if len(table.rows) > _SHOWN:
            console.say(f"--report has all {len(table.rows)} rows.")
    missed = (~result.solved).nonzero()[0]
    console.say(f"\nSolved {result.solved.sum()} of {len(result.solved)} targets.")
    # Only the numerical solver's full search is evidence that a target cannot be reached.
    thorough = (method == "numerical" or finish) and restarts is None
    for row in missed[:_SHOWN]:
        distance, angle = 1e3 * result.position_error[row], result.orientation_error[row]
        away = f"{format_cell(distance)} mm" + (f" and {angle:.3g} rad" if angle else "")
        verdict = "out of reach" if thorough else "not met"
        console.say(f"Target {row + 1} is {verdict}: the nearest pose found is {away} away.")
    if len(missed) > _SHOWN:
        console.say(f"{len(missed) - _SHOWN} more have solved = 0.")
    console.say(f"Wrote {len(result.solved)} rows to {out}.")
    console.name_report(report)
