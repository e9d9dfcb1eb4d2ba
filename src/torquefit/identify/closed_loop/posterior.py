"""What a closed-loop fit knows of its values."""

from dataclasses import replace

import numpy as np

from torquefit.estimation.closed_loop.drive import drive_of
from torquefit.estimation.closed_loop.experiment import SIGNALS
from torquefit.estimation.closed_loop.objective import OutputError
from torquefit.estimation.misfit import misfit_of
from torquefit.estimation.normal import Normal
from torquefit.estimation.posterior import Posterior, posterior_of

_FOLDS = 10
_MASSES = 0.15
"""The share by which a description's masses may all be off, and with them every torque."""


def loop_posterior(
    objective: OutputError,
    x: np.ndarray,
    reference: np.ndarray,
    joints: tuple[str, ...],
    step: float,
    lag: float,
) -> Posterior:
    """At the minimum `x`. `reference` is (rows, n) at the measured rows, `step` s apart.

    Args:
        lag: By how many seconds the drive's view of the motion may be later than simulated. A late
            speed passes for less inertia and a late position for less damping, and only a measured
            torque tells them apart.
    """
    space, measured, used = objective.space, objective.measured, objective.weights > 0
    values, residual = space.decode(x), objective.residual(x)
    q, speed, torque = objective.simulate(values)
    left = objective.outputs(np.where(np.isnan(measured), np.nan, -residual))
    signals = {
        "its speed": speed,
        "its position": q,
        "its torque": torque,
        "its acceleration": np.gradient(speed, axis=0),
        "the time": np.arange(len(q)),
    }
    explained = objective.outputs(measured - [reference, 0 * q, 0 * q])
    misfit = misfit_of(
        [f"{j}'s {name}" for name, use in zip(SIGNALS, used, strict=True) if use for j in joints],
        left,
        signals,
        np.ma.masked_invalid(explained).std(axis=0).filled(0.0) + 1e-12,
        direction=np.tile(np.sign(speed), used.sum()),
        step=step,
    )
    scored = np.isfinite(left).any(axis=1)
    normal = Normal.of(
        space.coordinates(values),
        ((space.searched[own], each) for own, each in objective.jacobians(x, residual)),
        left,
        np.maximum(np.cumsum(scored) - 1, 0) * _FOLDS // scored.sum(),
    )
    parameters, drive = space.parameters, drive_of(values, len(joints))
    errors, scaled = np.zeros(len(values)), np.zeros(len(values))
    if not used[2]:
        errors[parameters.having("rotor")] = lag * drive.velocity_gain
        errors[parameters.having("viscous")] = lag * drive.velocity_gain * drive.position_gain
        if (space.free & parameters.having("velocity_gain")).any():
            torques = [entry.unit.startswith(("N", "kg")) for entry in parameters.entries]
            scaled = _MASSES * values * torques * space.free
    further = np.diag(np.square(errors * space.free)) + np.outer(scaled, scaled)
    shares = np.repeat(objective.weights[used] / objective.weights.max(), len(joints))
    return posterior_of(space, values, normal, shares * misfit.weights, misfit, further=further)


def as_described(
    objective: OutputError, x: np.ndarray, posterior: Posterior, described: np.ndarray, steps: int
) -> tuple[np.ndarray, Posterior]:
    """All values, with the damping and the rotors that the logs leave open as `described`.

    The rest is fitted again. The errors stay those of the fit in which all was free.
    """
    space, having = objective.space, objective.space.parameters.having
    values, vague = space.decode(x), np.isin(space.parameters.names, posterior.undetermined)
    described = described.clip(space.lower, space.upper)
    # Without its rotor, a light joint may be unstable under any gain that fits.
    for chosen in (vague & having("viscous", "rotor"), vague & having("viscous")):
        if chosen.any() and (space.free & ~chosen).any():
            held = replace(space.at(np.where(chosen, described, values)), free=space.free & ~chosen)
            again = replace(objective, space=held, tie=np.min(objective.tie))
            found = again.refine(again.start, steps)
            if again.costs(found).sum() < objective.costs(x).sum() + objective.weights.sum():
                values = held.decode(found)
                break
    places = [space.parameters.names.index(name) for name in posterior.names]
    # Where the described value does not fit, the logs have told something after all.
    told = (vague & having("viscous", "rotor") & (values != described))[places]
    before = posterior.before + np.diag(told * 4 * posterior.errors**2)
    return values, replace(posterior, values=values[places], before=before)
