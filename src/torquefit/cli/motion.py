"""The commands that plan a motion, or simulate one."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from torquefit.cli import console, options
from torquefit.tables import format_cell

_SHOWN = 10


def path_command(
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


def ik_command(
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


def excite_command(
    robot: options.Robot,
    out: options.OutFile,
    duration: Annotated[float, typer.Option(metavar="SECONDS", help="Of the motion.")] = 20.0,
    criterion: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="`logdet` for all base parameters, `condition` for nonlinear friction, "
            "`random` for training networks and for validation, `servo` for position servos, "
            "or `sweep` for the gears' stiffness.",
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


def simulate_command(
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
    console.say(f"\n{result.verdict} This is simulated.")
    console.say(f"\nWrote {out / 'log.csv'} ({result.best}) and metrics.json.")
    console.name_report(out / "report.html")


def compensate_command(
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
