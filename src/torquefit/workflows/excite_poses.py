"""`excite --poses`: the poses to measure for `calibrate`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from torquefit.calibration.described import described, open_chains
from torquefit.calibration.proposal import propose
from torquefit.excitation.envelope import with_reserve
from torquefit.files import PathLike
from torquefit.guard import claim_file
from torquefit.logs.write import joint_columns, write_table
from torquefit.motion.chain import build_chain
from torquefit.motion.collision.clearance import Clearance
from torquefit.progress import Progress
from torquefit.robot.left_out import admitted
from torquefit.robot.limits import joint_limits
from torquefit.robot.load import RobotSource
from torquefit.robot.setup.root import SetupSource
from torquefit.storage.model_file import ModelSource
from torquefit.tables import Table
from torquefit.workflows.sources import is_model, load_geometry, load_source, of_postures

MAX_POSES = 1000
_SAMPLES = 600
"""Random poses, which tell the shapes that touch by construction."""
_UNCHECKED = (
    "The moves between the poses: plan them, or drive them slowly the first time.",
    "Whether the instrument sees the marker: narrow the joints' limits to where it does.",
)


@dataclass(frozen=True)
class PosesResult:
    """Poses to measure: `q`, (poses, n), for `joints`. The rest is as in `ExciteResult`."""

    joints: tuple[str, ...]
    q: np.ndarray
    summary: str
    tables: tuple[Table, ...]
    unchecked: tuple[str, ...]
    files: tuple[Path, ...] = ()


def excite_poses(
    source: ModelSource | RobotSource,
    model: ModelSource | None,
    settings: SetupSource,
    count: int,
    frame: str | None,
    reserve: float,
    seed: int,
    out: PathLike | None,
    progress: Progress,
) -> PosesResult:
    """Propose `count` poses of `frame`, or of the marker that an earlier calibration found."""
    claim_file(out)
    given = model if model is not None else source if is_model(source) else None
    stored = None if given is None else load_source(given, settings)
    robot, setup = load_geometry(source, stored.setup if stored else settings, stored)
    setup = admitted(robot, setup, "poses")
    earlier = stored.kinematics if stored else None
    chain = build_chain(robot, setup, frame or (earlier.frame if earlier else None))
    nominal = open_chains(robot, setup, [chain.frame])
    if not (earlier and (earlier.frame, earlier.joints) == (chain.frame, nominal.joints)):
        earlier = described(nominal, chain.frame)
    limits = with_reserve(
        joint_limits(robot, setup, chain.joints), robot, setup, chain.joints, reserve
    )
    lower, upper = np.maximum(chain.span[0], limits.lower), np.minimum(chain.span[1], limits.upper)
    # A second turn of a joint shows nothing new, and winds up its cables.
    excess = chain.periodic * np.maximum(upper - lower - 2 * np.pi, 0) / 2
    home = np.where((lower <= 0) & (upper >= 0), 0.0, chain.middle)
    span = np.where(chain.moves, lower + excess, home), np.where(chain.moves, upper - excess, home)
    clearance = Clearance(robot, setup, chain.tree, chain.random(_SAMPLES, 0), home)
    restrictions = of_postures(robot, setup, chain.joints, stored)

    def is_free(q: np.ndarray) -> np.ndarray:
        return restrictions.allows(q) & (clearance.room(q)[0].min(axis=1, initial=np.inf) >= 0)

    found = propose(earlier, chain.joints, count, span, is_free, seed, progress)
    if out is not None:
        write_table(out, joint_columns({"q": found.q}, chain.joints))
    summary = (
        f"These {count} poses of {chain.frame} should calibrate the robot as well as "
        f"{found.equivalent} random ones. Add the measured x, y and z to each row."
    )
    rows = list(zip(chain.joints, found.q.min(axis=0), found.q.max(axis=0), strict=True))
    table = Table("Range of the poses", ("joint", "lowest", "highest"), rows, "In rad or m.")
    unchecked, files = (*clearance.unchecked, *_UNCHECKED), () if out is None else (Path(out),)
    return PosesResult(chain.joints, found.q, summary, (table,), unchecked, files)
