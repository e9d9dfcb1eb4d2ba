"""The model nearest to a given one among those that a format can hold.

A physical fit keeps its information matrix H = Σ Jᵀ W J. The torque is linear in all that a format
holds or drops, so the θ that minimises (θ − θ̂)ᵀ H (θ − θ̂) is the least-squares fit to the model's
own torques on the training motion. Where H is not known, a made-up motion gives one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from torquefit.estimation.convex import Prior, solve
from torquefit.estimation.parameters import ParameterSet
from torquefit.estimation.runs import Run
from torquefit.identify.physical.linearise import Linearisation
from torquefit.logs.conditioning import steps
from torquefit.logs.motion import Motion
from torquefit.mechanics.friction import REFERENCE_TEMPERATURE
from torquefit.models.physical import PhysicalModel
from torquefit.motion.limits import one_turn
from torquefit.robot.description import Format
from torquefit.robot.inertia import NAMES, pseudo_inertia
from torquefit.robot.limits import Limits
from torquefit.robot.setup.root import FitSetup

_INDEPENDENT = 2.0
"""Per second and joint: about how often the error of a missing term is a new one."""
_THICKNESS = 1e-9
"""A body whose pseudo-inertia is flatter than this, relative to its largest extent, stays."""
_LOOSE = 1e3  # In standard errors.
_SWINGS, _ROWS = 12, 6000  # Of the made-up motion.


def lacking(parameters: ParameterSet, format: Format) -> np.ndarray:
    """(P,) the coefficients that `format` has no place for. An MJCF has some as tendons."""
    springs = parameters.having("offset", "ripple", "counterbalance") & (format == "mjcf")
    return parameters.linear & ~(parameters.held_by(format) | springs | parameters.having("gains"))


def further_friction(parameters: ParameterSet) -> np.ndarray:
    """(P,) the friction beyond viscous and Coulomb. A torque offset is none."""
    return parameters.having("friction") & lacking(parameters, "mjcf")


def sensor_errors(parameters: ParameterSet) -> np.ndarray:
    """(P,) what the logged torque has and the links do not feel: an offset, and a ripple."""
    return parameters.having("offset", "ripple")


def projected(
    model: PhysicalModel,
    format: Format,
    settings: FitSetup,
    information: Mapping[str, Any],
    sliding: Mapping[str, Any] | None = None,
) -> PhysicalModel:
    """The nearest model within the fit's `settings` by `information`; its friction by `sliding`.

    A term is stood in for only by its like, so that the file keeps the model's physics. Damping
    and dry friction stand in for the other friction, the links' centres for springs and
    counterbalances, and their rotational inertias for rotors. Nothing does for a sensor's errors,
    and no mass changes.
    """
    parameters = Linearisation(model).parameters
    dropped = lacking(parameters, format)
    values = np.where(sensor_errors(parameters) & dropped, 0.0, parameters.values)
    gram = _matrix(parameters, information)
    seen = gram.diagonal() > 0
    allowed = seen & ~parameters.select(settings.fixed, terms=True)
    allowed &= parameters.select(settings.only) if settings.only else True
    lower, upper = parameters.bounded(settings.bounds)

    def nearest(
        start: np.ndarray, about: np.ndarray, free: np.ndarray, gram: np.ndarray
    ) -> np.ndarray:
        bodies = np.flatnonzero(parameters.having("inertia")).reshape(-1, 10)
        bodies = bodies[free[bodies].any(axis=1)]
        # The start decides only what the motion leaves open, as on a joint that never reverses.
        spread = _LOOSE / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
        limits = np.minimum(lower, start), np.maximum(upper, start)
        held = (bodies, start[bodies], np.zeros(bodies.shape), np.ones(len(bodies)))
        prior = Prior(free, start, spread, *limits, *held)
        return solve(gram, np.zeros(len(start)), about, prior, start)

    if values[further := further_friction(parameters)].any():
        steady = Linearisation(replace(model, friction=model.friction.sliding())).parameters.values
        drives = parameters.having("viscous", "coulomb")
        start = np.where(drives & (allowed | ~seen), steady.clip(lower, upper), values * ~further)
        values = nearest(
            start, values, drives & allowed, _matrix(parameters, sliding or information)
        )
    movable, rotors = _solid_and_seen(model, parameters, seen), parameters.having("rotor")
    movable &= (allowed | ~seen) & ~parameters.having("mass")
    count = _INDEPENDENT * information["seconds"] * len(model.joints)
    tensors = movable & parameters.having(*NAMES[4:])
    for part, standing_in in ((dropped & ~rotors, movable), (dropped & rotors, tensors)):
        whole, values = values, np.where(part, 0.0, values)
        # The weight of the torques follows the error that remains, so it is found twice.
        for _ in range(2 * (whole[part].any() and standing_in.any())):
            scale = count / (count + (values - whole) @ gram @ (values - whole))
            values = nearest(np.where(part, 0.0, whole), whole, standing_in, scale * gram)
    return as_file(parameters.apply(model, values), format)


def as_file(model: PhysicalModel, format: Format) -> PhysicalModel:
    """`model` without the terms that `format` lacks."""
    parameters = ParameterSet.of(model)
    model = parameters.apply(model, np.where(lacking(parameters, format), 0.0, parameters.values))
    return model if format == "mjcf" else replace(model, counterbalances=())


def _matrix(parameters: ParameterSet, information: Mapping[str, Any]) -> np.ndarray:
    """H, (P, P), with zeros for the parameters that `information` does not name."""
    place = {name: index for index, name in enumerate(parameters.names)}
    known = [i for i, name in enumerate(information["names"]) if name in place]
    own = [place[information["names"][i]] for i in known]
    gram = np.zeros((len(place), len(place)))
    gram[np.ix_(own, own)] = np.array(information["matrix"], float)[np.ix_(known, known)]
    return gram


def _solid_and_seen(model: PhysicalModel, parameters: ParameterSet, seen: np.ndarray) -> np.ndarray:
    """(P,) the parameters of the bodies that are solid and that the motion says something of."""
    extents = np.linalg.eigvalsh(pseudo_inertia(np.asarray(model.inertia)))
    solid = extents[:, 0] > _THICKNESS * extents[:, -1]
    links = parameters.having("inertia")
    informed = np.isin(np.arange(len(solid)), parameters.index[links & seen])
    return links & np.isin(parameters.index, np.flatnonzero(solid & informed))


def information_of(model: PhysicalModel, runs: Sequence[Run], links: bool) -> dict[str, Any]:
    """H for the motion of `runs`, with every joint's torque counting alike; with `links` or not."""
    passes = Linearisation(model)
    parameters = passes.parameters
    torque = np.concatenate([passes.predict(parameters.values, run)[run.use] for run in runs])
    seconds = sum(float(run.dt[run.use].sum()) for run in runs)
    # As if the model were right to a tenth of each torque's spread.
    variance = np.maximum(torque.var(axis=0), 1e-12) / 100 * len(torque) / (_INDEPENDENT * seconds)
    gram = passes.normal(parameters.values, runs).system(1 / variance)[0]
    kept = links | ~parameters.having("inertia")
    names = [name for name, keep in zip(parameters.names, kept, strict=True) if keep]
    return {"names": names, "matrix": gram[np.ix_(kept, kept)], "seconds": seconds}


def made_up_run(limits: Limits, centre: np.ndarray | None) -> Run:
    """Each joint swings through up to 2 rad, at up to 1 rad/s and a third of its top speed."""
    lower, upper = one_turn(limits)
    amplitude = np.clip((upper - lower) / 2, 1e-3, 1.0)
    middle = np.clip(0.0 if centre is None else centre, lower + amplitude, upper - amplitude)
    # Unequal rates let the joints meet in all postures.
    rate = np.minimum(limits.velocity / 3, 1.0) / amplitude * np.linspace(0.7, 1, len(middle))
    time = np.linspace(0, 2 * np.pi * _SWINGS / np.median(rate), _ROWS)
    sine, cosine = np.sin(time[:, None] * rate), np.cos(time[:, None] * rate)
    swing = (middle + amplitude * sine, amplitude * rate * cosine, -amplitude * rate**2 * sine)
    motion = Motion(*swing, temperature=np.full_like(sine, REFERENCE_TEMPERATURE))
    return Run(time, steps(time), motion, sine, np.ones(_ROWS, bool), np.zeros(_ROWS, int))
