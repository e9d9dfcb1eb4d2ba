"""From a model, the setup file and two names to a whole controller."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from torquefit.control.cascade import Cascade, Gains
from torquefit.control.controller import Controller, encoder_offset
from torquefit.control.elastic_linearisation import ElasticLinearisation
from torquefit.control.feedforward import Feedforward, link_encoders
from torquefit.control.flexible_joints import FlexibleJointModel
from torquefit.control.margins import Margins
from torquefit.control.monitor import Monitor
from torquefit.control.tuning import LinearisedArm, choose_gains, choose_link_filter, notch_of
from torquefit.errors import InputError, notice, unknown
from torquefit.logs.motion import Motion
from torquefit.mechanics.friction import REFERENCE_TEMPERATURE
from torquefit.models.base import TorqueModel
from torquefit.motion.trajectory import Trajectory
from torquefit.robot.description import Robot
from torquefit.robot.limits import Limits
from torquefit.robot.setup.per_joint import check_names, per_joint
from torquefit.robot.setup.root import Setup

FEEDFORWARDS = ("none", "rigid", "flat")
FEEDBACKS = ("conventional", "model-based", "linearising", "none")
_GEAR_DAMPING = (0.02, 0.05, 0.1)
"""Shares of critical damping that are usual for robots' gearboxes."""
POSES = 200
"""Samples of a motion at which the inertia is looked at; enough to find its extremes."""


def flexible_joint_model(model: TorqueModel, setup: Setup) -> FlexibleJointModel:
    """The model with its stiffness, at the simulation's temperature."""
    physical, stated = model.physical, setup.simulation.temperature
    elasticity = physical.elasticity if physical else None
    for index, joint in enumerate(model.joints):
        section = setup.joint(joint).elastic
        if section and not (section.stiffness or (elasticity and elasticity.elastic[index])):
            raise InputError(
                f"setup, at joints.{joint}.elastic: the model has no stiffness for that joint. "
                "State stiffness there too."
            )
    if physical and elasticity and (bare := elasticity.elastic & (physical.rotor <= 0)).any():
        names = ", ".join(np.array(model.joints)[bare])
        if any(setup.joint(name).elastic for name in compress(model.joints, bare)):
            raise InputError(
                f"setup: {names} cannot be elastic without a rotor. State gear and rotor_inertia "
                "under [joints.NAME], and fit a model with them."
            )
        notice(f"{names}: treated as rigid, as the fit gave no inertia to the rotor.")
        drives = [None if rigid else elasticity.drive(i) for i, rigid in enumerate(bare)]
        elasticity = elasticity.of(drives)
    elastic = elasticity is not None and elasticity.elastic.any()
    temperature = REFERENCE_TEMPERATURE if stated is None else stated
    dynamics = FlexibleJointModel(model, elasticity if elastic else None, temperature)
    if dynamics.drives_itself:
        notice(
            "This model's network is the robot's own controller, and any other acts on top of it. "
            "Simulate it alone with --feedforward none --feedback none."
        )
    return dynamics


def check_settings(setup: Setup, robot: Robot | None, model: TorqueModel) -> None:
    """Refuse settings by joint that name none of the robot's."""
    joints = robot.movable if robot else model.joints
    for place in ("control", "simulation", "monitor"):
        check_names(getattr(setup, place), place, joints)
    for name in setup.control.link_encoders:
        if name not in joints:
            raise unknown("joint", name, joints, "setup, at control.link_encoders")


@dataclass(frozen=True)
class Design:
    """A whole controller. Only a cascade on a model with a mass matrix has `margins`.

    `instability` says why its loop is known to be unstable, and what to do; it is empty otherwise.
    """

    feedforward: Feedforward
    controller: Controller
    monitor: Monitor
    margins: Margins | None
    instability: str = ""


class _Tuning(NamedTuple):
    gains: Gains
    margins: Margins | None = None
    link_filter: np.ndarray | None = None
    instability: str = ""


@dataclass(frozen=True)
class Designer:
    """Makes controllers that share their gains, so that they can be compared.

    Attributes:
        model: What the controller knows of the robot; the gains are chosen on it.
        plant: The robot on which the margins are stated.
        poses: The samples at which both are linearised.
    """

    model: FlexibleJointModel
    plant: FlexibleJointModel
    poses: Motion
    setup: Setup
    limits: Limits

    def design(
        self, kind: str, feedback: str | None = None, other: FlexibleJointModel | None = None
    ) -> Design:
        """The feed-forward `kind` of `other`, or of the model, with `feedback`."""
        feedback = feedback or default_feedback(kind)
        if feedback not in FEEDBACKS:
            raise unknown("feedback", feedback, FEEDBACKS, "--feedback")
        dynamics, settings = other or self.model, self.setup.control
        linearising, joints = feedback == "linearising", dynamics.model.joints
        if linearising and (kind == "none" or not dynamics.model.has_forward_dynamics):
            raise InputError(
                "--feedback linearising inverts a model with a mass matrix. Use it with "
                "--feedforward rigid or flat, or with a physical, hybrid or structured model."
            )
        if "coriolis" in settings.measured and dynamics.model.physical is None:
            raise InputError(
                'setup, at control.measured: "coriolis" needs a model with a physical part. '
                "Take it out of the list."
            )
        feedforward, elastic = (
            Feedforward(dynamics, kind, feedback == "model-based", settings),
            None,
        )
        if feedback == "none":
            tuning = _Tuning(Gains(*np.zeros((3, len(joints)))))
        elif linearising and feedforward.flatness:
            known = self._linearisations[0]
            elastic = ElasticLinearisation.of(feedforward)
            gains = choose_gains(known, settings, linearising)
            tuning = _Tuning(gains, instability=elastic.instability(known.resonance))
        else:
            tuning = self._linearising if linearising else self._cascade
        gains, margins, link_filter, instability = tuning
        notch, limits = notch_of(settings, joints), self.limits
        cascade = Cascade(gains, settings.step, notch, limits.torque, limits.torque_rate)
        # A model without a stiffness knows no encoder offset, so the designer's own holds.
        offset = encoder_offset(dynamics if dynamics.elasticity else self.model)
        used = dynamics if linearising or settings.measured else None
        on_link = link_encoders(settings, dynamics.model)
        controller = Controller(
            cascade, offset, on_link, settings, used, linearising, link_filter, elastic
        )
        monitor = monitor_of(feedforward, self.model, self.setup, limits, offset)
        return Design(feedforward, controller, monitor, margins, instability)

    @cached_property
    def _linearisations(self) -> tuple[LinearisedArm, LinearisedArm]:
        plant = LinearisedArm.of(self.plant, self.poses)
        model = plant if self.model is self.plant else LinearisedArm.of(self.model, self.poses)
        return model, plant

    @cached_property
    def _cascade(self) -> _Tuning:
        if self.model.model.has_forward_dynamics:
            return self._tuned(False)
        notice(
            "This model has no mass matrix, so no gain is chosen or checked. Those that "
            "[control] does not state as position_gain and velocity_gain are zero."
        )
        stated, joints = self.setup.control, self.model.model.joints
        position = per_joint(stated.position_gain, joints, 0.0)
        velocity = per_joint(stated.velocity_gain, joints, 0.0)
        integral = 1 / per_joint(stated.integral_time, joints, np.inf)
        return _Tuning(Gains(position, velocity, integral))

    @cached_property
    def _linearising(self) -> _Tuning:
        return self._tuned(True)

    def _tuned(self, linearising: bool) -> _Tuning:
        (model, plant), settings = self._linearisations, self.setup.control
        gains = choose_gains(model, settings, linearising)
        link_filter = choose_link_filter(model, gains, settings, linearising)
        margins = plant.margins(gains, settings, linearising, link_filter=link_filter)
        open_, joints = self._undamped(), self.plant.model.joints
        for ratio in _GEAR_DAMPING if open_.any() else ():
            if margins.stable:
                break
            plant = replace(plant, assumed_damping=ratio * open_)
            margins = plant.margins(gains, settings, linearising, link_filter=link_filter)
            if margins.stable:
                notice(
                    f"The gears' damping is not known for {', '.join(compress(joints, open_))}. "
                    f"The loop is stable with {ratio:.0%} of critical damping, which is usual, "
                    "and its margins assume that. State damping under [joints.NAME.elastic]."
                )
        instability = ""
        if not margins.stable:
            instability = (
                "The feedback is unstable on the linearised robot. Lower the gains or the delay "
                "under [control], or leave the gains out to have them chosen."
            )
        elif settings.link_encoders:
            slack = plant.margins(gains, settings, linearising, slack=True, link_filter=link_filter)
            instability = (not slack.stable) * (
                "Within the backlash the loops on link encoders are unstable, so an unloaded "
                "joint may hunt. Lower control.link_filter, or use the motor encoders."
            )
        return _Tuning(gains, margins, link_filter, instability)

    def _undamped(self) -> np.ndarray:
        """(n,) the elastic gears whose damping is neither fitted nor stated."""
        gears, joints = self.plant.elasticity, self.plant.model.joints
        sections = (self.setup.joint(name).elastic for name in joints)
        stated = np.array([bool(each and "damping" in each.model_fields_set) for each in sections])
        return self.plant.elastic & ~stated & (gears is None or gears.damping == 0)


def monitor_of(
    feedforward: Feedforward,
    known: FlexibleJointModel,
    setup: Setup,
    limits: Limits,
    offset: np.ndarray,
) -> Monitor:
    """The monitor, whose second model is the rigid physical part of `known`."""
    second = FlexibleJointModel(known.model.physical or known.model, None, known.temperature)
    same = second.model is feedforward.dynamics.model and feedforward.flatness is None
    if setup.monitor.models and same and feedforward.kind != "none":
        notice("monitor.models compares nothing here: the feed-forward is the only model.")
    return Monitor.of(setup, known.model.joints, limits, offset, second)


def natural_kind(dynamics: FlexibleJointModel, kind: str | None) -> str:
    """`kind`, or the best feed-forward that the model allows."""
    if kind is not None and kind not in FEEDFORWARDS:
        raise unknown("feed-forward", kind, FEEDFORWARDS, "--feedforward")
    return kind or ("flat" if dynamics.elasticity else "rigid")


def default_feedback(kind: str) -> str:
    """The feedback that belongs to a feed-forward."""
    return "model-based" if kind == "flat" else "conventional"


def poses_along(trajectory: Trajectory) -> Motion:
    """Even samples of a trajectory, the first included."""
    return trajectory.at(np.linspace(trajectory.time[0], trajectory.time[-1], POSES))
