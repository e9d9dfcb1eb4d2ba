"""The setup file as a whole."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import Field, PositiveFloat

from torquefit.errors import InputError
from torquefit.files import PathLike
from torquefit.robot.description import GRAVITY
from torquefit.robot.setup.collision import CollisionSetup
from torquefit.robot.setup.control import ControlSetup, MonitorSetup, SimulationSetup
from torquefit.robot.setup.drive import CouplingSetup, JointSetup, PayloadSetup
from torquefit.robot.setup.live import LiveSetup
from torquefit.robot.setup.log import LogSetup
from torquefit.robot.setup.mechanism import BaseSetup, LoopSetup
from torquefit.robot.setup.poses import PosesSetup
from torquefit.robot.setup.section import Section, Vector3, read_toml, validate
from torquefit.robot.setup.servo import ServoSetup


class XacroSetup(Section):
    """Values for `$(arg)` and `$(env)`, and the folders of packages, from the xacro file's."""

    arguments: dict[str, str | bool | int | float] = Field(default_factory=dict)
    packages: dict[str, str] = Field(default_factory=dict)


class FitSetup(Section):
    """What `fit` may change. Names are parameters, groups, or patterns such as "a2.*".

    Attributes:
        cutoff: The low-pass for the positions, in Hz; by default it is chosen from the data.
        fixed: These keep their starting values.
        only: Only these are fitted.
        bounds: [lowest, highest] by name.
    """

    cutoff: PositiveFloat | None = None
    fixed: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    bounds: dict[str, tuple[float, float]] = Field(default_factory=dict)


class Setup(Section):
    """What a description cannot hold. `gravity` is in the root link's frame, in m/s²."""

    gravity: Vector3 = GRAVITY
    joints: dict[str, JointSetup] = Field(default_factory=dict)
    coupling: CouplingSetup | None = None
    loop: tuple[LoopSetup, ...] = ()
    base: BaseSetup | None = None
    payload: PayloadSetup = PayloadSetup()
    xacro: XacroSetup = XacroSetup()
    log: LogSetup = LogSetup()
    poses: PosesSetup = PosesSetup()
    fit: FitSetup = FitSetup()
    control: ControlSetup = ControlSetup()
    servo: ServoSetup = ServoSetup()
    simulation: SimulationSetup = SimulationSetup()
    monitor: MonitorSetup = MonitorSetup()
    collision: CollisionSetup = CollisionSetup()
    live: LiveSetup = LiveSetup()

    def joint(self, name: str) -> JointSetup:
        """The section of one joint; the defaults where there is none."""
        return self.joints.get(name) or JointSetup()

    def locks(self) -> dict[str, float]:
        """The position of each joint that is held."""
        return {name: each.lock for name, each in self.joints.items() if each.lock is not None}

    def gears(self, joints: Sequence[str]) -> np.ndarray:
        """The gear ratios, (n,); 1 where none is given."""
        return np.array([self.joint(name).gear or 1.0 for name in joints])

    def coupling_matrix(self, joints: Sequence[str]) -> np.ndarray:
        """K in motor angle / gear = K q, (n, n)."""
        matrix = np.eye(len(joints))
        if self.coupling:
            kept = [i for i, name in enumerate(self.coupling.joints) if name in joints]
            index = [joints.index(self.coupling.joints[i]) for i in kept]
            matrix[np.ix_(index, index)] = np.array(self.coupling.matrix)[np.ix_(kept, kept)]
        return matrix

    def transmission(self, joints: Sequence[str]) -> np.ndarray:
        """T in motor angle = T q and τ = Tᵀ · motor torque, (n, n)."""
        return self.gears(joints)[:, None] * self.coupling_matrix(joints)

    def stated(self) -> dict[str, Any]:
        """The keys that were given, as JSON's types."""
        return self.model_dump(mode="json", exclude_unset=True, by_alias=True)


SetupSource = PathLike | Setup | Mapping[str, Any] | None


def load_setup(source: SetupSource, base: Setup | None = None) -> Setup:
    """The setup in a TOML file or a mapping, laid key by key over `base`.

    `[log]` describes one layout of columns, so it replaces the section of `base` as a whole.
    """
    if source is None:
        return base or Setup()
    if isinstance(source, Setup):
        if base is None:
            return source
        source = source.stated()
    if isinstance(source, Mapping):
        values, name = source, "setup"
    elif isinstance(source, str) or hasattr(source, "__fspath__"):
        values, name = read_toml(source), str(source)
    else:
        raise InputError(f"setup: expected a path or a mapping, found {type(source).__name__}.")
    below = base.stated() if base else {}
    if "log" in values:
        below.pop("log", None)
    return validate(Setup, _merged(below, values), name)


def layouts(source: SetupSource, base: Setup) -> tuple[LogSetup, LogSetup]:
    """How logs and how pose files are read, when `source` comes with pose files.

    Its `[log]` is then theirs, unless it has `[poses.log]` too. That of `base` is for logs alone.
    """
    below = base.stated()
    below.pop("log", None)
    below.get("poses", {}).pop("log", None)
    given = load_setup(source, load_setup(below))
    stated = given.log if "log" in given.model_fields_set else None
    if given.poses.log is not None:
        return stated or base.log, given.poses.log
    return base.log, stated or base.poses.log or LogSetup()


def _merged(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(below)
    for key, value in above.items():
        nested = isinstance(value, Mapping) and isinstance(below.get(key), Mapping)
        merged[key] = _merged(below[key], value) if nested else value
    return merged
