"""The batched drives of `export --to torch` as an actuator of Isaac Lab."""

import drives
from isaaclab.actuators import IdealPDActuator, IdealPDActuatorCfg

DT = 0.005  # Your sim.dt.


class Fitted(IdealPDActuator):
    def __init__(self, cfg, *args, **kwargs):
        super().__init__(cfg, *args, **kwargs)
        self.drives = drives.Drives(self._num_envs, DT, self._device)
        self.ours = [self.joint_names.index(name) for name in drives.JOINTS]
        self.theirs = [drives.JOINTS.index(name) for name in self.joint_names]

    def compute(self, action, joint_pos, joint_vel):
        signals = (x[:, self.ours] for x in (action.joint_positions, joint_pos, joint_vel))
        self.computed_effort = self.applied_effort = self.drives(*signals)[:, self.theirs]
        action.joint_efforts, action.joint_positions = self.applied_effort, None
        action.joint_velocities = None
        return action

    def reset(self, env_ids):
        self.drives.reset(env_ids, randomise=True)


armature = dict(zip(drives.JOINTS, drives.fitted(1)["armature"][0].tolist(), strict=True))
losses = dict.fromkeys(
    ("stiffness", "damping", "friction", "dynamic_friction", "viscous_friction"), 0.0
)
actuator = IdealPDActuatorCfg(
    class_type=Fitted, joint_names_expr=drives.JOINTS, armature=armature, **losses
)
