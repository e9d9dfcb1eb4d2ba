"""The physical model that a description and its setup file state, before any fit."""

from collections.abc import Sequence

import numpy as np

from torquefit.mechanics.counterbalance import Counterbalance
from torquefit.mechanics.friction import Friction
from torquefit.mechanics.stiffness import elasticity_of
from torquefit.mechanics.tree import body_inertias, build_tree
from torquefit.models.physical import PhysicalModel, Pin, payload_map
from torquefit.robot.description import Robot
from torquefit.robot.flange import flange
from torquefit.robot.setup.root import Setup


def nominal_model(
    robot: Robot, setup: Setup, joints: Sequence[str] | None = None, *, floating: bool = False
) -> PhysicalModel:
    """The unfitted model over `joints` (default: all that are not locked).

    With `floating`, the trunk is free and carries the payload by default.
    """
    tree = build_tree(robot, setup, joints, floating=floating)
    drives = [setup.joint(name) for name in tree.joints]
    link = setup.payload.link or (robot.trunk if floating else flange(robot, tree.joints))
    described = [robot.total_drive(name) for name in tree.joints]
    pairs = list(zip(drives, described, strict=True))
    rotor = [
        own.armature
        if drive.rotor_inertia is None
        else drive.rotor_inertia * (drive.gear or 1) ** 2
        for drive, own in pairs
    ]
    friction = Friction.of(
        len(drives),
        viscous=np.array([own.damping for own in described]),
        coulomb=np.array([own.friction for own in described]),
    )
    return PhysicalModel(
        tree=tree,
        gravity=np.array(setup.gravity),
        inertia=body_inertias(robot, tree),
        payload=setup.payload.parameters(),
        payload_link=link,
        payload_map=payload_map(tree, link),
        coupling=setup.coupling_matrix(tree.joints),
        rotor=np.array(rotor),
        friction=friction.stated(tree.joints, [drive.friction for drive in drives]),
        spring=np.array([(drive.spring or own).stiffness for drive, own in pairs]),
        spring_rest=np.array([(drive.spring or own).rest for drive, own in pairs]),
        ripple=np.zeros((len(drives), 4)),
        counterbalances=tuple(
            Counterbalance(index, **{key: np.array(value) for key, value in drive.counterbalance})
            for index, drive in enumerate(drives)
            if drive.counterbalance
        ),
        elasticity=elasticity_of(setup, tree.joints),
        pins=tuple(_pin(robot, name) for name in (tree.closure.passive if tree.closure else ())),
    )


def _pin(robot: Robot, name: str) -> Pin:
    own = robot.total_drive(name)
    values = map(np.array, (own.damping, own.friction, own.stiffness, own.rest))
    return Pin(name, *values, fitted=not robot.joints[name].part_of)  # type: ignore[misc, arg-type]
