"""From a ROBOT or MODEL argument and a setup file to one model."""

import os
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, TypeGuard, TypeVar

import equinox as eqx
import numpy as np

from torquefit.errors import InputError, notice
from torquefit.mechanics.stiffness import Elasticity
from torquefit.models.base import TorqueModel
from torquefit.models.calibrated import CalibratedKinematics
from torquefit.models.nominal import nominal_model
from torquefit.models.planned import calibrated, torque_of
from torquefit.motion.chain import Chain, build_chain
from torquefit.motion.restrictions import Restrictions
from torquefit.robot.description import Robot
from torquefit.robot.left_out import (
    NEGLIGIBLE,
    Use,
    admitted,
    effect,
    of_description,
    refuse,
    require_fixed_base,
)
from torquefit.robot.limits import joint_limits
from torquefit.robot.load import RobotSource, check_setup, load_robot
from torquefit.robot.setup.root import Setup, SetupSource, load_setup
from torquefit.storage.model_file import CALIBRATION, ModelFile, ModelSource, load

Loaded = TypeVar("Loaded", TorqueModel, CalibratedKinematics)
_ROUNDING = 1e-6
"""What writing a description as text may change in a pose."""
_BUILT_IN = ("rotor_inertia", "friction", "spring", "counterbalance")
"""A joint's keys that a fitted model holds values of its own for."""


def is_model(source: object) -> TypeGuard[ModelSource]:
    """Whether `source` is a fitted model and not a description."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source).lower().endswith(".tqf") or zipfile.is_zipfile(source)
    return isinstance(source, ModelFile)


def load_source(
    source: ModelSource | RobotSource, setup: SetupSource, use: Use = "torque"
) -> ModelFile:
    """A description's unfitted model or a fitted one, with `setup` laid over its own."""
    if not isinstance(source, ModelFile) and not is_model(source):
        robot, settings = load_robot(source, setup)
        require_fixed_base(robot, settings)
        settings = admitted(robot, settings, use)
        return ModelFile(nominal_model(robot, settings), "physical", robot, settings)
    stored = load(source)  # type: ignore[arg-type]
    if stored.robot:
        require_fixed_base(stored.robot, load_setup(setup, stored.setup))
    return restated(stored, setup) if stored.robot or stored.gives_torque else stored


def load_torque_model(source: ModelSource, setup: SetupSource = None) -> ModelFile:
    """A model from `fit`, with `setup` laid over its own."""
    stored = load(source)
    if stored.robot:
        require_fixed_base(stored.robot, load_setup(setup, stored.setup))
    if not stored.gives_torque:
        raise InputError(
            f"{label(source)}: a {stored.family} model gives no joint torques. Give one from `fit`"
            f"{' on logs with torques' * (stored.family == 'servo')}."
        )
    return restated(stored, setup)


def planning_model(
    robot: ModelSource | RobotSource, model: ModelSource | None, setup: SetupSource
) -> ModelFile | None:
    """The fit whose torque limits a motion: `model`, or else `robot` if that is a fit."""
    if model is not None:
        return load_torque_model(model, setup)
    own = load(robot) if is_model(robot) else None
    fitted = own and own.gives_torque and own.family != CALIBRATION
    return load_torque_model(own, setup) if own and fitted else None


def legged_model(source: object, setup: SetupSource) -> ModelFile | None:
    """The model of a robot on its feet with `setup` laid over its own, if `source` is one."""
    stored = load(source) if is_model(source) else None
    return restated(stored, setup) if stored and stored.setup.base is not None else None


def label(source: object) -> str:
    """A model or description as an error message names it."""
    return "(the model given)" if isinstance(source, ModelFile) else str(source)


def load_geometry(
    source: ModelSource | RobotSource, setup: SetupSource, model: ModelFile | None = None
) -> tuple[Robot, Setup]:
    """The robot in a description or a model file, with any geometry that `model` has fitted."""
    if isinstance(source, ModelFile) or is_model(source):
        stored = load_source(source, setup)
        source, setup = stored.robot, stored.setup
    robot, settings = load_robot(source, setup)
    require_fixed_base(robot, settings)
    return (with_origins_of(model.robot, robot) if model and model.robot else robot), settings


def calibrated_source(
    source: Any, setup: SetupSource, start: ModelFile | None
) -> tuple[RobotSource, SetupSource, ModelFile | None]:
    """The description and the setup for a fit, and the model whose calibration it carries on.

    A model as the ROBOT gives its geometry and setup, and so does a mere calibration as `start`.
    """
    placed = load(source) if is_model(source) else start
    if placed is None or (
        placed is start and placed.family != CALIBRATION and not is_model(source)
    ):
        return source, setup, placed
    setup = load_setup(setup, remembered(placed))
    if setup.poses.log and setup.poses.log.model_fields_set and not setup.log.model_fields_set:
        notice(
            "The model's [log] was for its pose files, and is not applied to logs. If its units, "
            "signs or offsets hold for them too, give it with --setup."
        )
    own = is_model(source) or source in (None, "none")
    return placed.robot if own else load_geometry(source, setup, placed)[0], setup, placed


def with_origins_of(fitted: Robot, robot: Robot) -> Robot:
    """`robot` with the origins of `fitted`, for each joint that both descriptions place alike."""
    origins = {
        name: fitted.joints[name].origin
        for name, joint in fitted.stated.joints.items()
        if name in robot.joints and np.allclose(robot.joints[name].origin, joint.origin, 0, 1e-9)
    }
    return robot.edited(origins=origins) if fitted.unedited else robot


def remembered(stored: ModelFile) -> Setup:
    """The model's setup without the stretches to keep or leave out, which were of its own logs."""
    log = stored.setup.log
    if not (log.keep or log.leave_out):
        return stored.setup
    lasting = log.model_dump(exclude_unset=True, exclude={"keep", "leave_out"})
    return load_setup({"log": lasting}, stored.setup)


def restated(stored: ModelFile, setup: SetupSource) -> ModelFile:
    """The model file with `setup` laid over its own.

    A new payload, gravity or stiffness takes effect, or is refused. A notice names the starting
    values of a fit that have changed.
    """
    settings = load_setup(setup, remembered(stored))
    if stored.robot:
        check_setup(stored.robot, settings)
    if settings.loop != stored.setup.loop:
        raise InputError("setup, at loop: the model was fitted with other loops. Fit it again.")
    if stored.gives_torque or stored.setup.base is not None:
        _check_changes(stored, settings)
    if stored.setup.base is not None:
        model = _with_stated_loads(stored.model, stored.setup, settings)
        return replace(with_model(stored, model), setup=settings)
    kinematics = loaded_kinematics(stored, settings)
    if not stored.gives_torque:
        before = stored.setup
        changed = settings.gravity != before.gravity or dict(settings.servo) != dict(before.servo)
        if changed or _new_payload(before, settings):
            stored = _outdated(stored)
        return replace(stored, setup=settings, kinematics=kinematics)
    if idle := _without_effect(stored.model, stored.setup, settings):
        notice(f"The {stored.family} model stays as fitted, whatever the setup's {idle}.")
    model = _with_stated_loads(stored.model, stored.setup, settings)
    model = _with_stated_stiffness(model, stored.setup, settings)
    if (gears := stored.conditioning.gears) and model.physical:
        added = model.physical.loaded_inertia - stored.model.physical.loaded_inertia
        gears = replace(gears, inertia=gears.inertia + added, gravity=model.physical.gravity)
        stored = replace(stored, conditioning=replace(stored.conditioning, gears=gears))
    return replace(with_model(stored, model), setup=settings, kinematics=kinematics)


def with_model(stored: ModelFile, model: Any) -> ModelFile:
    """`stored` with `model` in place of its own. If they differ, exports quote no score."""
    same = model is stored.model or eqx.tree_equal(model, stored.model)
    return replace(stored if same else _outdated(stored), model=model)


def _outdated(stored: ModelFile) -> ModelFile:
    if "scored_on" not in stored.about:
        return stored
    return replace(stored, about={**stored.about, "score_outdated": True})


def loaded_kinematics(stored: ModelFile, setup: Setup) -> CalibratedKinematics | None:
    """The model's calibrated kinematics, if any, under the payload and the gravity of `setup`."""
    return stored.kinematics and _with_stated_loads(stored.kinematics, stored.setup, setup)


def calibrated_chain(
    robot: Robot, setup: Setup, frame: str | None, place: str, *sources: Any
) -> Chain:
    """The chain to `frame`, with the sag and all else of the first calibrated model in `sources`.

    That model's frame is the default.
    """
    stored = next((s for s in map(load, filter(is_model, sources)) if s.kinematics), None)
    kinematics = loaded_kinematics(stored, setup) if stored else None
    if frame is None and kinematics and kinematics.frame in robot.links:
        frame = kinematics.frame
    chain = build_chain(robot, setup, frame, place)
    refuse(of_description(robot, setup, [*compress(chain.joints, chain.moves)], "poses"))
    if not (stored and stored.robot and kinematics and kinematics.terms):
        return chain
    known = stored.robot.joints
    alike = all(
        joint.name in known and np.allclose(joint.origin, known[joint.name].origin, 0, _ROUNDING)
        for joint in robot.chain(chain.frame)
    )
    if not (alike and set(compress(chain.joints, chain.moves)) <= set(kinematics.joints)):
        notice(
            f"The chain to {chain.frame} is not the one that was calibrated, so it does not sag."
        )
        return chain
    return calibrated(chain, robot, setup, kinematics)


def of_postures(
    robot: Robot, setup: Setup, joints: Sequence[str], stored: ModelFile | None
) -> Restrictions:
    """What restricts the postures in which the robot may stand.

    A robot holds itself up, so the torque counts only with a model, a payload or a stated limit.
    """
    drives = setup.coupling.drives.values() if setup.coupling else ()
    torques = [*(setup.joint(name).torque for name in joints), *(each.torque for each in drives)]
    stated = any(torques) or setup.payload.mass > 0
    model = stored.model if stored and stored.gives_torque else None
    model = model or (nominal_model(robot, setup) if stated else None)
    torque = torque_of(model, setup, joints) if model else None
    return Restrictions.of(setup, joints, joint_limits(robot, setup, joints), torque)


def _new_payload(before: Setup, after: Setup) -> bool:
    """A stated mass of 0 is new too: it removes a payload that was fitted, not stated."""
    named = after.payload.model_fields_set - before.payload.model_fields_set
    return "mass" in named or dict(after.payload) != dict(before.payload)


def _without_effect(model: TorqueModel, before: Setup, after: Setup) -> str:
    """The keys that `after` changes and `model` cannot follow, with commas."""
    keys = [
        key
        for key in _BUILT_IN
        if any(
            getattr(before.joint(j), key) != getattr(new, key) for j, new in after.joints.items()
        )
    ]
    old, now = (each.coupling_matrix(model.joints) for each in (before, after))
    return ", ".join(keys + ["coupling"] * (not np.array_equal(old, now)))


def _check_changes(stored: ModelFile, after: Setup) -> None:
    """Refuse a change of the robot that the model cannot follow."""
    before, model = stored.setup, stored.model
    if model.physical is None and (_new_payload(before, after) or after.gravity != before.gravity):
        raise InputError(
            f"setup: a {stored.family} model has no masses, so it cannot follow another payload or "
            "gravity. Fit it again on logs with them, or use a physical or hybrid model."
        )
    for name, joint in after.joints.items():
        held = before.joint(name).lock or 0.0
        if stored.robot and name not in model.joints and joint.lock not in (None, held):
            moved = {name: np.array([joint.lock])}
            if effect(stored.robot, before, model.joints, [name], moved) > NEGLIGIBLE:
                raise InputError(
                    f"setup, at joints.{name}.lock: the model was fitted with that joint at "
                    f"{held:g}, and holds only there. Fit it again, or with the joint moving."
                )


def _with_stated_loads(model: Loaded, before: Setup, after: Setup) -> Loaded:
    """The model with the payload and the gravity that `after` changes in `before`."""
    if model.physical is None:
        return model
    if after.gravity != before.gravity:
        model = eqx.tree_at(lambda each: each.physical.gravity, model, np.array(after.gravity))
    if not _new_payload(before, after):
        return model
    physical, link = model.physical, after.payload.link
    if physical and link and link != physical.payload_link:
        model = eqx.tree_at(lambda each: each.physical, model, physical.with_payload_on(link))
    return model.with_payload(after.payload.parameters())


def _with_stated_stiffness(model: TorqueModel, before: Setup, after: Setup) -> TorqueModel:
    """The model with the `elastic` keys that `after` changes in `before`."""
    pairs = [(before.joint(name).elastic, after.joint(name).elastic) for name in model.joints]
    if model.physical is None or all(old == new for old, new in pairs):
        return model
    fitted, drives = model.physical.elasticity, []
    for index, (old, new) in enumerate(pairs):
        drive = new
        if fitted and fitted.elastic[index]:
            stated = new.model_dump(exclude_unset=True) if new else {}
            changed = {key: x for key, x in stated.items() if not old or x != getattr(old, key)}
            drive = fitted.drive(index).model_copy(update=changed)
        drives.append(drive)
    where = lambda each: each.physical.elasticity  # noqa: E731
    return eqx.tree_at(where, model, Elasticity.of(drives), is_leaf=lambda x: x is None)
