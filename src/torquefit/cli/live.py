"""The commands for a running robot."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from torquefit.cli import console, options


def watch_command(
    model: options.Model,
    source: Annotated[
        str, typer.Option(metavar="URL|FILE", help="An opc.tcp:// server, or a growing log.")
    ],
    out: options.OutFolder,
    setup: options.Setup = None,
    batch: Annotated[float, typer.Option(metavar="SECONDS", help="Data per refit.")] = 10.0,
    closed_loop: Annotated[
        bool, typer.Option("--closed-loop", help="Simulate each batch from its reference.")
    ] = False,
    batches: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Stop after this many batches.")
    ] = None,
    idle: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop after this long without data.")
    ] = None,
) -> None:
    """Follow the friction of a running robot, until stopped. The same `--out` resumes."""
    arguments = dict(locals())
    from torquefit.workflows.watch import WatchResult, watch

    result: WatchResult | None = None

    def show(state: WatchResult) -> None:
        nonlocal result
        result = state
        row, parts = state.last, []
        for joint in state.model.model.joints:
            status = row[f"status_{joint}"]
            remark = "" if status == "updated" else f" ({status})"
            parts.append(f"{joint} {row[f'friction_{joint}']:.4g}{remark}")
        console.say(f"batch {row['batch']} at {row['time']:.1f} s, friction: {', '.join(parts)}")

    if batches is None and idle is None:
        console.say("Watching until Ctrl-C; --idle or --batches stop it by themselves.")
    try:
        result = watch(**arguments, on_batch=show)
    except KeyboardInterrupt:
        console.say(f"Stopped. The same command resumes from {out}.")
    if result is None:
        return
    console.show(*result.tables)
    console.say(f"\n{result.batches} batches so far; the model and the history are in {out}.")
    if (out / "report.html").exists():
        console.name_report(out / "report.html")


def serve_command(
    robot: options.RobotOrModel = "kr300",
    setup: options.Setup = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", help="0 takes a free one.")] = 4840,
    drift: Annotated[
        float, typer.Option(metavar="SHARE", help="How much friction it loses.")
    ] = 0.3,
    drift_time: Annotated[float, typer.Option(metavar="SECONDS", help="In what time.")] = 300.0,
    speed: Annotated[float, typer.Option(metavar="FACTOR", help="Over real time.")] = 1.0,
    since: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long it has been running already.")
    ] = 0.0,
    duration: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop after this simulated time.")
    ] = None,
    username: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The only user; the password is in TORQUEFIT_PASSWORD."),
    ] = None,
    certificate: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The server's; it switches encryption on.")
    ] = None,
    private_key: Annotated[Path | None, typer.Option(metavar="FILE", help="The server's.")] = None,
    seed: options.Seed = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the cold robot's model.tqf here.")
    ] = None,
) -> None:
    """Run a simulated robot that warms up, as a read-only OPC UA server, to try `watch` on."""
    arguments = dict(locals())
    from torquefit.workflows.serve import serve

    def announce(url: str) -> None:
        console.say(f"Serving a simulated robot at {url} (Ctrl-C stops)")

    with contextlib.suppress(KeyboardInterrupt):
        serve(**arguments, on_ready=announce)
