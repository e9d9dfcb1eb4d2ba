"""From the arguments of `simulate` to a plant and the controllers to run on it."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from torquefit.control.design import (
    FEEDBACKS,
    FEEDFORWARDS,
    default_feedback,
    flexible_joint_model,
    natural_kind,
)
from torquefit.control.flexible_joints import FlexibleJointModel
from torquefit.errors import InputError, notice, unknown
from torquefit.models.base import TorqueModel
from torquefit.models.nominal import nominal_model
from torquefit.robot.load import load_robot
from torquefit.robot.setup.root import SetupSource
from torquefit.storage.model_file import ModelFile, load
from torquefit.workflows.arguments import listed
from torquefit.workflows.sources import is_model, label, load_source


@dataclass(frozen=True)
class Choice:
    """One controller. `dynamics` is its own model, if any; the baseline is not `asked` for."""

    name: str
    kind: str
    feedback: str
    dynamics: FlexibleJointModel | None = None
    asked: bool = True

    @property
    def folder(self) -> str:
        """Where its log goes: its name, as far as any file system takes it."""
        return re.sub(r"[^\w+-]", "_", self.name)


def load_plant(source: Any, setup: SetupSource) -> tuple[ModelFile, bool]:
    """A description's nominal model or a fitted one, with `setup` laid over its own.

    The second value says whether `setup` has changed a fitted model's payload.
    """
    fitted = load(source) if is_model(source) else None
    stored = load_source(fitted or source, setup)
    if not isinstance(stored.model, TorqueModel) or not stored.model.has_forward_dynamics:
        raise InputError(
            f"{label(source)}: a {stored.family} model has no forward dynamics of a robot, so it "
            "cannot be the plant. Give a description, or a physical, hybrid or structured model."
        )
    if fitted is None or (now := stored.model.physical) is None:
        return stored, False
    return stored, not np.array_equal(fitted.model.physical.payload, now.payload)


def load_like(source: Any, plant: ModelFile, option: str) -> TorqueModel:
    """A model of the plant's joints. A description comes without the plant's setup file."""
    joints = plant.model.joints
    model = load(source).model if is_model(source) else nominal_model(*load_robot(source), joints)
    if not isinstance(model, TorqueModel):
        raise InputError(f"{option} {label(source)}: gives no torques. Use a model from `fit`.")
    if model.joints != joints:
        raise InputError(
            f"{option} {label(source)}: has the joints {', '.join(model.joints)}, but the plant "
            f"has {', '.join(joints)}. Lock the plant's other joints in the setup file, or use a "
            "model of this robot."
        )
    if option == "--model" and not model.has_forward_dynamics:
        raise InputError(
            f"--model {label(source)}: has no mass matrix to choose gains from. Give it as "
            "--feedforward."
        )
    return model


def choices(
    feedforward: Any, feedback: Any, plant: ModelFile, known: FlexibleJointModel
) -> list[Choice]:
    """The controllers asked for, after the baseline of feedback alone if it is not among them."""
    forwards, backs = listed(feedforward), listed(feedback)
    for name in backs:
        if name not in FEEDBACKS:
            raise unknown("feedback", name, FEEDBACKS, "--feedback")
    if not forwards:
        forwards = (
            ["rigid"]
            if "linearising" in backs
            else list(FEEDFORWARDS[: 3 if known.elasticity else 2])
        )
    if len(forwards) == 1:
        forwards *= max(len(backs), 1)
    if len(backs) not in (0, 1, len(forwards)):
        raise InputError(
            f"--feedback: given {len(backs)} times for {len(forwards)} feed-forwards. Give it once "
            "for all, or once for each --feedforward."
        )
    backs = backs if len(backs) == len(forwards) else (backs or [None]) * len(forwards)
    chosen: dict[str, Choice] = {}
    for source, back in zip(forwards, backs, strict=True):
        choice = _choice(source, back, plant, known)
        while choice.dynamics and choice.folder in (each.folder for each in chosen.values()):
            choice = replace(choice, name=f"{choice.name}-{len(chosen) + 1}")
        chosen[choice.name] = choice
    if "none" in chosen or all(choice.feedback == "none" for choice in chosen.values()):
        return list(chosen.values())
    return [Choice("none", "none", "conventional", asked=False), *chosen.values()]


def _choice(
    source: Any, feedback: str | None, plant: ModelFile, known: FlexibleJointModel
) -> Choice:
    if isinstance(source, str) and source in FEEDFORWARDS:
        name, kind, dynamics = source, source, None
    elif isinstance(source, ModelFile) or os.path.exists(source) or Path(source).suffix:
        dynamics = flexible_joint_model(load_like(source, plant, "--feedforward"), plant.setup)
        as_rigid = feedback in ("conventional", "linearising")
        name, kind = _name(source), "rigid" if as_rigid else natural_kind(dynamics, None)
    else:
        raise unknown("feed-forward", str(source), (*FEEDFORWARDS, "a model file"), "--feedforward")
    usual = default_feedback(kind)
    if (kind == "flat" or feedback == "model-based") and (dynamics or known).elasticity is None:
        notice(
            "The model has no elastic joint, so flat and model-based equal rigid and conventional. "
            "State [joints.NAME.elastic], or fit a log with both encoders or a sweep."
        )
    suffix = (
        "" if feedback in (None, usual) else f"+{'open-loop' if feedback == 'none' else feedback}"
    )
    return Choice(name + suffix, kind, feedback or usual, dynamics)


def _name(source: Any) -> str:
    """`fit` calls every file model.tqf, so its folder says more."""
    if isinstance(source, ModelFile):
        name = source.family
    else:
        path = Path(source).resolve()
        name = path.parent.name if path.stem == "model" else path.stem
    return f"model-{name}" if name in (*FEEDFORWARDS, "") else name
