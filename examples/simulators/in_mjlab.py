"""The batched drives of `export --to torch` as an actuator of mjlab 1.6."""

from dataclasses import dataclass

import drives
from mjlab.actuator import IdealPdActuator, IdealPdActuatorCfg


class Fitted(IdealPdActuator):
    def initialize(self, mj_model, model, data, device):
        super().initialize(mj_model, model, data, device)
        self.drives = drives.Drives(data.nworld, mj_model.opt.timestep, device)
        self.ours = [self.target_names.index(name) for name in drives.JOINTS]
        self.theirs = [drives.JOINTS.index(name) for name in self.target_names]

    def compute(self, cmd):
        signals = (x[:, self.ours] for x in (cmd.position_target, cmd.pos, cmd.vel))
        return self.drives(*signals)[:, self.theirs]

    def reset(self, env_ids=None):
        self.drives.reset(env_ids, randomise=True)


@dataclass(kw_only=True)
class FittedCfg(IdealPdActuatorCfg):
    def build(self, entity, target_ids, target_names):
        return Fitted(self, entity, target_ids, target_names)


actuator = FittedCfg(
    target_names_expr=tuple(drives.JOINTS),
    stiffness=0,
    damping=0,
    frictionloss=0,
    viscous_damping=0,
)
