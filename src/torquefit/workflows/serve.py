"""`serve`: a simulated robot as an OPC UA server, to try `watch` on."""

import asyncio
import math
import os
from collections.abc import Callable
from pathlib import Path

from torquefit.errors import InputError, notice
from torquefit.files import PathLike
from torquefit.guard import claim_folder, guarded
from torquefit.numerics.precision import float64
from torquefit.robot.load import RobotSource
from torquefit.robot.setup.root import SetupSource
from torquefit.storage.model_file import ModelFile, save
from torquefit.workflows.arguments import check_ranges
from torquefit.workflows.live.simulated_robot import SimulatedRobot
from torquefit.workflows.sources import load_source


@guarded
@float64
def serve(
    robot: RobotSource | ModelFile = "kr300",
    *,
    setup: SetupSource = None,
    host: str = "127.0.0.1",
    port: int = 4840,
    drift: float = 0.3,
    drift_time: float = 300.0,
    speed: float = 1.0,
    since: float = 0.0,
    duration: float | None = None,
    username: str | None = None,
    certificate: PathLike | None = None,
    private_key: PathLike | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    on_ready: Callable[[str], None] | None = None,
) -> None:
    """Serve a robot or a model file, moving in closed loop, until stopped or for `duration` s.

    Args:
        port: 0 takes a free one.
        drift: The share of its friction that it loses in the first `drift_time` seconds.
        speed: Simulated seconds per real second.
        since: How long it has been running already, in s; for trying a restart.
        username: Admit only this user, whose password is in the variable TORQUEFIT_PASSWORD.
        certificate: The server's, with its `private_key`; it then insists on encryption.
        out: A folder for `model.tqf`, the cold robot, which `watch` can start from.
        on_ready: Called with the URL once the server listens.
    """
    try:
        from torquefit.workflows.live.opcua_client import PASSWORD
        from torquefit.workflows.live.opcua_server import Access, run_server
    except ImportError:
        raise InputError("Serving OPC UA needs an extra: install `torquefit[live]`.") from None
    check_ranges(
        port=(port, 0, 65535),
        drift=(drift, -10, 1),
        drift_time=(drift_time, 1e-9, math.inf),
        speed=(speed, 0.1, 200),
        since=(since, 0, 1e9),
        duration=(duration, 1e-9, math.inf),
    )
    if (certificate is None) != (private_key is None):
        raise InputError("--certificate must be given with --private-key.")
    if username is not None and PASSWORD not in os.environ:
        raise InputError(f"--username must be given with the variable {PASSWORD}.")
    claim_folder(out, ["model.tqf"])
    stored = load_source(robot, setup)
    model = getattr(stored.model, "physical", None)
    if model is None:
        raise InputError("That model has no physical part to simulate. Fit --model physical.")
    simulated = SimulatedRobot(
        stored.robot, stored.setup, model, drift=drift, drift_time=drift_time, time=since, seed=seed
    )
    if out is not None:
        save(simulated.stored, Path(out, "model.tqf"))
    if host not in ("127.0.0.1", "::1", "localhost") and username is None:
        notice(f"Anyone who can reach {host} may read the simulated robot; see --username.")
    if username is not None and certificate is None:
        notice("Without --certificate, the password travels over a channel that is not encrypted.")
    access = Access(username, os.environ.get(PASSWORD, ""), certificate, private_key)
    until = since + (duration or math.inf)
    asyncio.run(
        run_server(simulated, host, port, access, speed, until, on_ready or (lambda _: None))
    )
