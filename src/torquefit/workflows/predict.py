"""`predict`: a model's output for each row of a log."""

from dataclasses import replace

import numpy as np
import polars as pl

from torquefit.errors import InputError, notice
from torquefit.files import PathLike
from torquefit.guard import claim_file, guarded
from torquefit.identify.intervals import DEVIATIONS, with_interval
from torquefit.logs.conditioning import condition, steps, unplaced_rows
from torquefit.logs.read import LogSource, read_recording
from torquefit.logs.recording import Recording
from torquefit.logs.write import joint_columns, write_table
from torquefit.mechanics.friction import REFERENCE_TEMPERATURE
from torquefit.models.base import Predictor
from torquefit.models.hybrid.interval import Interval, coverage_warning
from torquefit.models.servo import ServoModel
from torquefit.numerics.precision import float64
from torquefit.robot.setup.root import SetupSource, layouts
from torquefit.storage.model_file import ModelFile, ModelSource, load
from torquefit.workflows.fit_inputs import floats
from torquefit.workflows.predict_pose import gives_pose_alone, predict_pose
from torquefit.workflows.sources import restated


@guarded
@float64
def predict(
    model: ModelSource,
    log: LogSource,
    *,
    setup: SetupSource = None,
    warmup: int | None = None,
    one_step: bool = False,
    external: bool = False,
    details: bool = False,
    out: PathLike | None = None,
) -> pl.DataFrame:
    """`time` and one column per output, with one row per row of `log`.

    A robot's outputs are `tau_<joint>`, in SI units on the link side. No measured output is read
    unless an option below says so. A calibrated model adds x, y and z, and needs no time for them.

    Args:
        setup: Laid over the setup that the model file remembers, for another column layout,
            payload or filter cutoff.
        warmup: For a learned system, the rows whose measured outputs give the initial state. A
            servo model starts at the first row's position, or with 0 at its command.
        one_step: Predict each row from the measured outputs before it, where the model can.
        external: Add `external_<joint>`, the measured minus the predicted torque.
        details: Add what else the model gives: intervals, spread, the learned share.
        out: A CSV file to write as well.
    """
    claim_file(out)
    stored = load(model)
    if warmup is not None and stored.gives_torque:
        notice("--warmup is for learned systems and servos, and has no effect on a torque model.")
    placed = restated(stored, setup) if stored.kinematics else None
    if stored.setup.base is not None:
        from torquefit.workflows.legged import predict_legged

        if one_step or external or details or warmup is not None:
            raise InputError(
                "For a robot on its feet, predict gives the contacts and the feet's forces. Leave "
                "out --one-step, --external, --details and --warmup."
            )
        frame = predict_legged(restated(stored, setup), log)
    elif placed and not (one_step or external) and gives_pose_alone(placed, log):
        reading = placed.setup.model_copy(update={"log": layouts(setup, stored.setup)[1]})
        frame = pl.DataFrame(predict_pose(replace(placed, setup=reading), log, details))
    elif stored.gives_torque:
        frame = _torques(stored, log, setup, one_step, external, details)
        frame = frame.hstack(pl.DataFrame(predict_pose(placed, log, details))) if placed else frame
    elif isinstance(stored.model, ServoModel):
        from torquefit.workflows.predict_servo import predict_servo

        if one_step or external:
            raise InputError(
                "A servo model predicts positions from the commands alone. Leave out --one-step "
                "and --external."
            )
        frame = predict_servo(stored, log, setup, warmup, details)
    else:
        from torquefit.workflows.predict_system import predict_system

        if external:
            raise InputError("--external is for robot models from `fit`. Leave it out.")
        frame = predict_system(
            stored, log, warmup=warmup, one_step=one_step, setup=setup, details=details
        )
    if out is not None:
        write_table(out, {name: frame[name].to_numpy() for name in frame.columns})
    return frame


def _interval_of(stored: ModelFile) -> Interval | None:
    """The file's own, or else a normal one of its held-out error."""
    errors = np.array([stored.about.get("rmse", {}).get(j) for j in stored.model.joints], float)
    if stored.interval is not None or np.isnan(errors).any():
        return stored.interval
    return Interval(DEVIATIONS * errors, DEVIATIONS * errors, np.ones(len(errors)))


def _check_interval(recording: Recording, outputs: dict[str, np.ndarray]) -> None:
    """Say if the interval misses the log's own torques."""
    tau = recording.channels.get("tau", np.full_like(recording.q, np.nan))
    if (known := np.isfinite(tau + outputs["lower"])).any():
        inside = (outputs["lower"] <= tau) & (tau <= outputs["upper"])
        if warning := coverage_warning(
            float(inside[known].mean()), f"the torques in {recording.source}"
        ):
            notice(warning)


def _torques(
    stored: ModelFile,
    log: LogSource,
    setup: SetupSource,
    one_step: bool,
    external: bool,
    details: bool,
) -> pl.DataFrame:
    current = restated(stored, setup)
    model, settings = current.model, current.setup
    if floats(stored.robot, settings, [log]):
        raise InputError(
            "The model was fitted with a fixed base, and the log or [base] has a moving one. Fit "
            "the robot on such logs, or remove the base's columns if it stood still."
        )
    if one_step and not hasattr(model, "step_measured"):
        raise InputError(
            f"--one-step: the {stored.family} model never reads measured torque. Leave it out."
        )
    need = ("q", *["tau"] * (one_step or external), *["ref"] * ("ref" in model.inputs))
    recording = read_recording(
        log, stored.robot, settings, need=need, joints=model.joints, touched=external
    )
    conditioning = current.conditioning
    if settings.fit.cutoff != stored.setup.fit.cutoff:
        conditioning = replace(conditioning, cutoff=settings.fit.cutoff, logged=False)
    motion, dt = condition(recording, conditioning, model.inputs), steps(recording.time)
    if "temperature" in model.inputs and (
        motion.temperature is None or np.isnan(motion.temperature).any()
    ):
        notice(f"{recording.source} lacks temperatures: {REFERENCE_TEMPERATURE:g} °C is assumed.")
        logged = (
            np.full_like(motion.q, np.nan) if motion.temperature is None else motion.temperature
        )
        motion = motion._replace(temperature=np.nan_to_num(logged, nan=REFERENCE_TEMPERATURE))

    predictor = Predictor(model, details=details)
    outputs = predictor.outputs(motion, dt)
    outputs = {"tau": outputs["tau"], **outputs}
    if details:
        unseen = (
            0.0 if model is stored.model else outputs["tau"] - Predictor(stored.model)(motion, dt)
        )
        # An older file has a covariance, but no interval that says how far to trust it.
        posterior = stored.posterior if stored.interval else None
        outputs = with_interval(outputs, model, _interval_of(stored), posterior, motion, dt, unseen)
        _check_interval(recording, outputs)
    if one_step:
        notice("These are one-step predictions from measured torque, not a feed-forward.")
        outputs["tau"] = predictor.one_step(motion, dt, recording.tau)
    if (unplaced := unplaced_rows(recording)).any():
        notice(f"{recording.source}: {unplaced.sum()} rows without a position are left empty.")
        outputs = {name: np.where(unplaced[:, None], np.nan, x) for name, x in outputs.items()}
    if external:
        blind = np.isnan(recording.q).any(axis=1, keepdims=True)
        outputs["external"] = np.where(blind, np.nan, recording.tau - outputs["tau"])
    time = recording.time if recording.stamps is None else recording.stamps
    return pl.DataFrame({"time": time, **joint_columns(outputs, model.joints)})
