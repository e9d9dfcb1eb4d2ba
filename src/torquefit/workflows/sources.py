"""From a ROBOT or MODEL argument and a setup file to one model."""

import os
import zipfile
from dataclasses import replace

import equinox as eqx

from torquefit.exports.model_file import ModelFile, ModelSource, load
from torquefit.mechanics.stiffness import Elasticity
from torquefit.models.base import TorqueModel
from torquefit.models.nominal import nominal_model
from torquefit.robot.load import RobotSource, check_setup, load_robot
from torquefit.robot.setup.root import Setup, SetupSource, load_setup


def is_model(source: object) -> bool:
    """Whether `source` is a fitted model and not a description."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source).lower().endswith(".tqf") or zipfile.is_zipfile(source)
    return isinstance(source, ModelFile)


def load_source(source: ModelSource | RobotSource, setup: SetupSource) -> ModelFile:
    """A description's unfitted model or a fitted one, with `setup` laid over its own."""
    if not isinstance(source, ModelFile) and not is_model(source):
        robot, settings = load_robot(source, setup)
        return ModelFile(nominal_model(robot, settings), "physical", robot, settings)
    stored = load(source)  # type: ignore[arg-type]
    return restated(stored, setup) if isinstance(stored.model, TorqueModel) else stored


def restated(stored: ModelFile, setup: SetupSource) -> ModelFile:
    """The model file with `setup` laid over its own. A new payload or stiffness takes effect."""
    settings = load_setup(setup, stored.setup)
    if stored.robot:
        check_setup(stored.robot, settings)
    model = stored.model
    if settings.payload != stored.setup.payload:
        model = model.with_payload(settings.payload.parameters())
    return replace(
        stored, model=_with_stated_stiffness(model, stored.setup, settings), setup=settings
    )


def _with_stated_stiffness(model: TorqueModel, before: Setup, after: Setup) -> TorqueModel:
    """The model with the `elastic` keys that `after` changes in `before`."""
    pairs = [(before.joint(name).elastic, after.joint(name).elastic) for name in model.joints]
    if model.physical is None or all(old == new for old, new in pairs):
        return model
    fitted, drives = model.physical.elasticity, []
    for index, (old, new) in enumerate(pairs):
        drive = new
        if fitted and fitted.elastic[index]:
            changed = {key: x for key, x in new or () if old is None or x != getattr(old, key)}
            drive = fitted.drive(index).model_copy(update=changed)
        drives.append(drive)
    where = lambda each: each.physical.elasticity  # noqa: E731
    return eqx.tree_at(where, model, Elasticity.of(drives), is_leaf=lambda x: x is None)
