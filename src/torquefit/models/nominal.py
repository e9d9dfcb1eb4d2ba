"""The physical model that a description and its setup file state, before any fit."""

from collections.abc import Sequence

import numpy as np

from torquefit.mechanics.counterbalance import Counterbalance
from torquefit.mechanics.friction import Friction
from torquefit.mechanics.stiffness import elasticity_of
from torquefit.mechanics.tree import body_inertias, build_tree
from torquefit.models.physical import PhysicalModel, payload_map
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup


def nominal_model(robot: Robot, setup: Setup, joints: Sequence[str] | None = None) -> PhysicalModel:
    """The unfitted model over `joints` (default: all that are not locked)."""
    tree = build_tree(robot, setup, joints)
    drives = [setup.joint(name) for name in tree.joints]
    link = setup.payload.link or robot.tip(tree.joints)
    rotor = np.array([drive.rotor_inertia or 0.0 for drive in drives])
    return PhysicalModel(
        tree=tree,
        gravity=np.array(setup.gravity),
        inertia=body_inertias(robot, tree),
        payload=setup.payload.parameters(),
        payload_link=link,
        payload_map=payload_map(tree, link),
        coupling=setup.coupling_matrix(tree.joints),
        rotor=rotor * setup.gears(tree.joints) ** 2,
        friction=_friction(robot, setup, tree.joints),
        spring=np.array([drive.spring.stiffness if drive.spring else 0.0 for drive in drives]),
        spring_rest=np.array([drive.spring.rest if drive.spring else 0.0 for drive in drives]),
        ripple=np.zeros((len(drives), 4)),
        counterbalances=tuple(
            Counterbalance(index, **{key: np.array(value) for key, value in drive.counterbalance})
            for index, drive in enumerate(drives)
            if drive.counterbalance
        ),
        elasticity=elasticity_of(setup, tree.joints),
    )


def _friction(robot: Robot, setup: Setup, joints: Sequence[str]) -> Friction:
    friction = Friction.of(
        len(joints),
        viscous=np.array([robot.joints[name].drive.damping for name in joints]),
        coulomb=np.array([robot.joints[name].drive.friction for name in joints]),
    )
    return friction.stated(joints, [setup.joint(name).friction for name in joints])
