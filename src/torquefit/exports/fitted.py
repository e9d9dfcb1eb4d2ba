"""The model that goes into a URDF or an MJCF: fitted as such, scored, and kept for `export`."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import equinox as eqx

from torquefit.errors import InputError, notice
from torquefit.estimation.parameters import ParameterSet
from torquefit.exports import projection
from torquefit.exports.description import write_description
from torquefit.exports.file_score import file_score, training_error
from torquefit.exports.identified import identified_robot
from torquefit.exports.omissions import omissions
from torquefit.files import PathLike
from torquefit.identify.comparison import Comparison, Entry, Export
from torquefit.identify.physical.fit import fit_physical
from torquefit.identify.physical.linearise import Linearisation
from torquefit.identify.physical.restricted import restricted_fit
from torquefit.identify.problem import Problem
from torquefit.identify.scoring import Score, joint_mean
from torquefit.models.nominal import nominal_model
from torquefit.models.physical import PhysicalModel
from torquefit.robot.description import FILE_NAMES, Format, Robot
from torquefit.robot.limits import joint_limits
from torquefit.storage.model_file import ModelFile

_MUCH_WORSE, _NOTICEABLE = 1.3, 0.03
"""A file is much worse than its model at this multiple of its NRMSE, and by at least this much."""
_CLEARLY = 0.9
"""The fit to the sliding rows has the truer friction, so another must be this far ahead to win."""
_BETTER = 0.98
"""A file is better than the description below this share of its NRMSE."""


def with_exports(comparison: Comparison) -> Comparison:
    """The comparison with the best URDF and MJCF of each model, scored if the models are."""
    problem, held, robot = comparison.problem, comparison.held, comparison.problem.robot
    if robot is None or not problem.runs:
        return comparison

    def score(model: PhysicalModel, format: Format) -> Score | None:
        return None if held is None else file_score(model, robot, format, held)

    described = nominal_model(robot, problem.setup, problem.joints)
    stated = {format: score(described, format) for format in FILE_NAMES}
    links = not (problem.setup.fit.only or problem.setup.fit.fixed or problem.setup.fit.bounds)

    def exports(entry: Entry) -> Iterator[tuple[Format, Export]]:
        if (physical := entry.fitted.model.physical) is not None:
            information = projection.information_of(physical, problem.runs, links)
            for format in FILE_NAMES:
                nearest = projection.projected(physical, format, information)
                model, error = _best(problem, entry, format, nearest)
                yield format, Export(model, error, score(model, format), stated[format])

    entries = [replace(entry, exports=dict(exports(entry))) for entry in comparison.entries]
    return replace(comparison, entries=entries)


def _best(
    problem: Problem, entry: Entry, format: Format, nearest: PhysicalModel
) -> tuple[PhysicalModel, float]:
    """The fit of the format's own terms to the logs, or else the `nearest` to the whole model.

    It comes with its file's error on the training logs.
    """

    def rated(model: PhysicalModel) -> tuple[PhysicalModel, float]:
        return model, training_error(model, format, problem)

    own, shared = entry.fitted.model.physical, problem.shared_fits.get(fit_physical)
    # A family with a test of its own was fitted to something other than the torques.
    if not shared or entry.fitted.score or not eqx.tree_equal(own.tree, shared.model.physical.tree):
        return rated(nearest)
    fitted, limits = restricted_fit(problem, format), problem.setup.fit
    parameters = Linearisation(own).parameters
    stated = parameters.select(limits.fixed, terms=True) | parameters.select(limits.bounds)
    if problem.start is None and stated[parameters.having("viscous", "coulomb")].any():
        return rated(fitted)  # Only that fit keeps to what the user has said of them.
    first, second = rated(nearest), rated(fitted)
    return first if first[1] < _CLEARLY * second[1] else second


def concerns(name: str, file: float, model: float, stated: float) -> list[str]:
    """What to warn of, given the mean NRMSE of the file `name`, its model and the description."""
    if file > _BETTER * stated:
        return [f"{name} is no better than the description: {file:.3f} against {stated:.3f}."]
    if file > max(_MUCH_WORSE * model, model + _NOTICEABLE):
        return [f"{name} is much worse than the model: {file:.3f} against {model:.3f}."]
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
            name: changes[name] - value
            for name, value, held in zip(own.names, own.values, own.held_by(format), strict=True)
            if held and changes[name] != value
        }
    return kept


def _fingerprint(parameters: ParameterSet) -> str:
    """Changes with any value but the payload's, which a setup file may restate."""
    values = parameters.values[~parameters.having("payload")]
    return hashlib.sha256(values[values != 0].astype("<f8").tobytes()).hexdigest()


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
    if kept.get("of") != _fingerprint(parameters):
        return None
    values = parameters.values + [kept[format].get(name, 0.0) for name in parameters.names]
    values[projection.lacking(parameters, format)] = 0.0
    model = replace(parameters.apply(stored.model.physical, values), counterbalances=())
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
    physical, information = stored.model.physical, stored.about.get("information")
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
    return projection.projected(physical, format, information), remark
