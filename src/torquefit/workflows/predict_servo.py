"""`predict` for a servo model: the positions that the commands lead to."""

from dataclasses import replace

import numpy as np
import polars as pl

from torquefit.errors import InputError, notice
from torquefit.logs.read import LogSource, read_recording
from torquefit.logs.write import joint_columns
from torquefit.models.servo import ServoModel, Servos
from torquefit.robot.limits import joint_limits
from torquefit.robot.setup.per_joint import check_names, per_joint
from torquefit.robot.setup.root import Setup, SetupSource
from torquefit.robot.setup.servo import STATED
from torquefit.servo.checks import check_commands, check_units
from torquefit.servo.interval import half_widths
from torquefit.servo.replay import Replay
from torquefit.servo.runs import free_runs_of
from torquefit.servo.steps import held
from torquefit.storage.model_file import ModelFile
from torquefit.workflows.sources import restated


def predict_servo(
    stored: ModelFile, log: LogSource, setup: SetupSource, warmup: int | None, details: bool
) -> pl.DataFrame:
    """A free run from rest at the first row's position, or with `warmup` 0 at its command."""
    model, settings = restated_servo(stored, setup)
    need = ("ref",) if warmup == 0 else ("ref", "q")
    recording = read_recording(
        log, stored.robot, settings, need=need, joints=model.joints, free_run=True
    )
    if warmup == 0:
        commands = held(recording.channels["ref"])
        recording = replace(recording, channels={**recording.channels, "q": commands})
    elif np.isnan(recording.q[0]).any():
        raise InputError(
            f"{recording.source}: the first row lacks a position (q_). Fill it in, or give "
            "--warmup 0 to start at the first command."
        )
    elif warmup and warmup > 1:
        notice("A servo model starts at rest at the first row's position, and reads no later one.")
    limits = joint_limits(stored.robot, settings, model.joints)
    check_units(recording, limits, model.described.tree.prismatic)
    check_commands(recording, model.commands)
    replay, runs = Replay(model), free_runs_of([recording])
    replayed = replay.predict(model, runs)
    columns = {"q": np.concatenate(replayed)}
    if details:
        half = half_widths(replay, runs, replayed, _residual(stored), stored.posterior)
        columns |= {"lower": columns["q"] - half, "upper": columns["q"] + half}
    time = recording.time if recording.stamps is None else recording.stamps
    return pl.DataFrame({"time": time, **joint_columns(columns, model.joints)})


def _residual(stored: ModelFile) -> dict[str, list[float]]:
    """Earlier model files have only a mean error, of which 90% of normal ones are within twice."""
    if "interval" in stored.about:
        return stored.about["interval"]
    if "position_error" not in stored.about:
        raise InputError("--details: this model holds no errors. Fit it again for its intervals.")
    errors = stored.about["position_error"].values()
    return {"width": [2 * (error or np.nan) for error in errors], "lag": [np.inf] * len(errors)}


def restated_servo(stored: ModelFile, setup: SetupSource) -> tuple[ServoModel, Setup]:
    """The model with the gains, the payload and the gravity that `setup` changes."""
    model: ServoModel = stored.model
    links = restated(replace(stored, model=model.described), setup)
    check_names(
        links.setup.servo, "servo", model.joints if stored.robot is None else stored.robot.movable
    )
    gains = {}
    for key in STATED:
        old, new = (
            per_joint(getattr(s.servo, key), model.joints) for s in (stored.setup, links.setup)
        )
        gains[key] = np.where(new == old, np.nan, new)

    def with_gains(servos: Servos) -> Servos:
        changed = {key: np.where(np.isnan(x), getattr(servos, key), x) for key, x in gains.items()}
        return replace(servos, **changed)

    reduced = {simulator: with_gains(servos) for simulator, servos in model.reduced.items()}
    model = replace(model, described=links.model, servos=with_gains(model.servos), reduced=reduced)
    return model, links.setup
