"""What all models share that add a learned torque to another model."""

import equinox as eqx

from torquefit.models.base import TorqueModel
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.arrays import JointMatrix, JointVector, State


class Corrected(TorqueModel):
    """A model that adds a learned torque to `base`, and shares its state and its mechanics."""

    base: eqx.AbstractVar[TorqueModel]

    @property
    def joints(self) -> tuple[str, ...]:
        return self.base.joints

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.base.inputs

    @property
    def physical(self) -> PhysicalModel | None:
        return self.base.physical

    @property
    def has_forward_dynamics(self) -> bool:
        return self.base.has_forward_dynamics

    @property
    def typical_pose(self) -> JointVector | None:
        return self.base.typical_pose

    def initial_state(self) -> State:
        return self.base.initial_state()

    def mass_matrix(self, q: JointVector) -> JointMatrix:
        return self.base.mass_matrix(q)
