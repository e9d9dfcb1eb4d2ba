"""The model that goes into a URDF or an MJCF: fitted as such, scored, and kept for `export`."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from torquefit.errors import InputError, notice
from torquefit.estimation.parameters import ParameterSet
from torquefit.estimation.sliding import sliding_and_resting
from torquefit.exports import projection
from torquefit.exports.description import write_description
from torquefit.exports.file_score import file_torque, runs_for_files, without_noise_at_rest
from torquefit.exports.identified import FIRM, identified_robot
from torquefit.exports.omissions import omissions
from torquefit.exports.stand import has_mujoco
from torquefit.files import PathLike
from torquefit.identify.comparison import Comparison, Entry, Export
from torquefit.identify.physical.linearise import Linearisation
from torquefit.identify.problem import Problem
from torquefit.identify.scoring import HeldOut, Score, joint_mean
from torquefit.models.nominal import nominal_model
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.metrics import rmse
from torquefit.numerics.precision import float64
from torquefit.numerics.workers import Workers
from torquefit.progress import silent
from torquefit.robot.description import FILE_NAMES, Format, Robot
from torquefit.robot.limits import joint_limits
from torquefit.storage.model_file import ModelFile

Exports = dict[Format, Export]

_MUCH_WORSE, _NOTICEABLE = 1.3, 0.03
"""A file is much worse than its model at this multiple of its NRMSE, and by at least this much."""
_DESCRIBED = ("inertia", "rotor", "friction", "spring", "spring_rest", "ripple", "counterbalances")
_METHOD = b"like for like, with tendons"
"""Values that a model file keeps from another way of fitting the files are found anew."""
_SECONDS, _PIECE = 60.0, 4.0
"""So much of the training logs, in pieces of this length, tells candidates apart."""
_BETTER = 0.98
"""A file is better than the description below this share of its NRMSE."""


def offer_exports(comparison: Comparison, workers: Workers) -> Callable[[], list[Exports]]:
    """Offer the search for each entry's best URDF and MJCF, scored if the entries are."""
    problem = replace(comparison.problem, progress=silent, start=None)
    models = [entry.fitted.model.physical for entry in comparison.entries]
    return workers.offer(_exports, problem, comparison.held, models)


def with_exports(comparison: Comparison, found: Sequence[Exports] | None = None) -> Comparison:
    """The comparison with what `offer_exports` has `found`, or finds now."""
    pairs = zip(comparison.entries, found or offer_exports(comparison, Workers())(), strict=True)
    return replace(comparison, entries=[replace(entry, exports=x) for entry, x in pairs])


@float64
def _exports(
    problem: Problem, held: HeldOut | None, models: Sequence[PhysicalModel | None]
) -> list[Exports]:
    if (robot := problem.robot) is None or not problem.runs:
        return [{} for _ in models]
    formats = [format for format in FILE_NAMES if format == "urdf" or has_mujoco()]
    unseen = runs_for_files(held) if held else []

    def score(model: PhysicalModel, format: Format) -> Score | None:
        return held.of(file_torque(model, robot, format, unseen)).without_rows() if held else None

    described = nominal_model(robot, problem.setup, problem.joints)
    stated = {format: score(described, format) for format in formats}

    def exports(physical: PhysicalModel) -> Iterator[tuple[Format, Export]]:
        training = _Training(problem, physical)
        own = replace(physical, **{key: getattr(described, key) for key in _DESCRIBED})
        for format in formats:
            # No file is worse than the user's own.
            rated = (training.nearest(format), (own, training.errors(own, format)))
            best = min(rated, key=lambda each: each[1].mean())[0]
            yield format, Export(best, score(best, format), stated[format])

    # Several families may share one physical part.
    found = {id(model): model for model in models if model is not None}
    results = {key: dict(exports(model)) for key, model in found.items()}
    return [results.get(id(model), {}) for model in models]


class _Training:
    """The training logs, as far as they shape and judge the files of `model`."""

    def __init__(self, problem: Problem, model: PhysicalModel) -> None:
        self._problem, self._model = problem, model
        sliding = sliding_and_resting(problem.runs, problem.conditioning.cutoff, model.coupling)[0]
        self._motions = [projection.information_of(model, x, True) for x in (problem.runs, sliding)]
        runs = [run for run in without_noise_at_rest(problem.runs) if run.loaded]
        stride = 1 + int(sum(run.dt[run.use].sum() for run in runs) // _SECONDS)
        pieces = np.cumsum(np.concatenate([run.dt * run.use for run in runs])) // _PIECE
        kept = np.split(
            pieces % stride == 0, np.cumsum([len(run.use) for run in runs[:-1]], dtype=int)
        )
        self._runs = [replace(run, use=run.use & x) for run, x in zip(runs, kept, strict=True)]
        passes = Linearisation(model)
        values = passes.parameters.values
        felt = np.where(projection.sensor_errors(passes.parameters), 0.0, values)
        self._logged = np.concatenate([run.tau[run.use] for run in self._runs])
        self._sensors = np.concatenate(
            [(passes.predict(values, x) - passes.predict(felt, x))[x.use] for x in self._runs]
        )

    def nearest(self, format: Format) -> tuple[PhysicalModel, np.ndarray]:
        """With its `errors`. Its friction is that of clear sliding, and firm where that helps."""
        model = projection.projected(self._model, format, self._problem.setup.fit, *self._motions)
        errors = self.errors(model, format)
        if format == "mjcf" and model.friction.coulomb.any():
            firm = self.errors(_firm(model, True), format)
            return _firm(model, firm < errors), np.minimum(firm, errors)
        return model, errors

    def errors(self, model: PhysicalModel, format: Format) -> np.ndarray:
        """(n,) the file's NRMSE. A URDF is not to gain by standing in for the sensors' errors."""
        torque = file_torque(model, self._problem.description, format, self._runs)
        logged = self._logged - self._sensors * (format == "urdf")
        return rmse(torque, logged) / self._problem.scale


def _firm(model: PhysicalModel, joints: Any) -> PhysicalModel:
    sharpness = np.where(joints, FIRM, model.friction.sharpness)
    return replace(model, friction=replace(model.friction, sharpness=sharpness))


def falls_short(file: float, model: float) -> bool:
    """Whether a file's mean NRMSE is much worse than its model's."""
    return file > max(_MUCH_WORSE * model, model + _NOTICEABLE)


def concerns(name: str, file: float, model: float, stated: float) -> list[str]:
    """What to warn of, given the mean NRMSE of the file `name`, its model and the description."""
    if falls_short(file, model) and file > _BETTER * stated:
        return [f"{name} is no better than the description: {file:.3f} against {stated:.3f}."]
    return []


def export_facts(entry: Entry, joints: tuple[str, ...]) -> dict[str, Any]:
    """For metrics.json: each format's own held-out error, and the description's in that format."""
    return {
        format: export.score.facts(joints)
        | {"unfitted_mean_nrmse": joint_mean(export.stated.nrmse)}
        for format, export in entry.exports.items()
        if export.score and export.stated
    }


def kept_exports(entry: Entry) -> dict[str, Any]:
    """For the model file: by how much each format's values differ from the model's."""
    if not entry.exports:
        return {}
    own = ParameterSet.of(entry.fitted.model.physical)
    kept: dict[str, Any] = {"of": _fingerprint(own)}
    for format, export in entry.exports.items():
        values = ParameterSet.of(export.model)
        changes = dict(zip(values.names, values.values, strict=True))
        kept[format] = {
            name: changes.get(name, value) - value
            for name, value, lost in zip(
                own.names, own.values, projection.lacking(own, format), strict=True
            )
            if not lost and changes.get(name, value) != value
        }
    return kept


def _fingerprint(parameters: ParameterSet) -> str:
    """Changes with any value but the payload's, which a setup file may restate."""
    values = parameters.values[~parameters.having("payload")]
    return hashlib.sha256(_METHOD + values[values != 0].astype("<f8").tobytes()).hexdigest()


def write_export(
    stored: ModelFile, format: Format, out: PathLike, folder: PathLike | None = None
) -> list[str]:
    """Write the best file of `format` that `stored` allows; return what it cannot hold.

    `folder` is the result folder that `out` will be moved into, if any.
    """
    physical, robot = stored.model.physical, stored.robot
    if physical is None or robot is None:
        raise InputError(
            f"--to {format}: the {stored.family} model has no physical part. Export it --to c."
        )
    model, remark = _recalled(stored, format) or _refitted(stored, robot, format)
    write_description(
        identified_robot(model, robot, format), out, format, tree=model.tree, out=folder
    )
    if remark:
        notice(remark)
    lost = omissions(physical, robot, format, written=model)
    return lost if physical is stored.model else ["the learned part of the model", *lost]


def _recalled(stored: ModelFile, format: Format) -> tuple[PhysicalModel, str] | None:
    """The model that the fit made for `format`, unless the stored one has changed since."""
    parameters, kept = ParameterSet.of(stored.model.physical), stored.about.get("export_values", {})
    if kept.get("of") != _fingerprint(parameters) or format not in kept:
        return None
    values = parameters.values + [kept[format].get(name, 0.0) for name in parameters.names]
    model = projection.as_file(parameters.apply(stored.model.physical, values), format)
    return model, _score_in_words(stored.about, format)


def _score_in_words(about: Mapping[str, Any], format: Format) -> str:
    if about.get("score_outdated"):
        return f"This {format.upper()} has no torque score, as the model has changed since its fit."
    facts = about.get("exports", {}).get(format, {})
    scores: list[Any] = [
        facts.get("mean_nrmse"),
        about.get("mean_nrmse"),
        facts.get("unfitted_mean_nrmse"),
    ]
    if None in scores:
        return ""
    name, place = f"This {format.upper()}", about["scored_on"]
    if warnings := concerns(name, *scores):
        return f"{warnings[0]} These are mean NRMSEs on {place}."
    return f"{name} has a mean NRMSE of {scores[0]:.3f} on {place}; the model has {scores[1]:.3f}."


def _refitted(stored: ModelFile, robot: Robot, format: Format) -> tuple[PhysicalModel, str]:
    """The nearest model that can be found without the logs."""
    physical = stored.model.physical
    information: Mapping[str, Any] = stored.about.get("information", {})
    parameters = ParameterSet.of(physical)
    unscored = "It has no score of its own; `fit` gives one."
    if information and parameters.values[projection.lacking(parameters, format)].any():
        basis = "the model file's summary of the training motion"
    elif parameters.values[projection.further_friction(parameters)].any():
        limits = joint_limits(robot, stored.setup, physical.joints)
        run = projection.made_up_run(limits, stored.model.typical_pose)
        information = projection.information_of(physical, [run], links=False)
        basis = "a made-up motion at moderate speed"
    else:
        return physical, ""
    remark = f"The {format.upper()}'s values are fitted to the model on {basis}. {unscored}"
    model = projection.projected(physical, format, stored.setup.fit, information)
    return _firm(model, np.asarray(physical.friction.memory) > 0), remark
