"""`predict` with calibrated kinematics: the marker's position for each row of joint positions."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from torquefit.calibration.pose_files import is_motion, read_poses
from torquefit.calibration.scores import marker_frames
from torquefit.errors import notice
from torquefit.logs.formats.detect import open_tables
from torquefit.logs.read import LogSource
from torquefit.logs.recording import Recording
from torquefit.storage.model_file import CALIBRATION, ModelFile


def predict_pose(stored: ModelFile, source: LogSource, details: bool) -> dict[str, np.ndarray]:
    """x, y and z as the instrument would report them, and with `details` the quaternion.

    They are of the row's own marker, or else of the first. Of several, each has its columns too.
    """
    model = stored.kinematics
    assert model is not None and stored.robot is not None
    poses = read_poses(
        source, stored.robot, stored.setup, model.joints, model.moving, measured=False
    )
    if model.terms.keys() & {"expansion", "drift"} and np.isnan(poses.temperature).any():
        notice(f"{poses.files} lacks temperatures: {model.temperature:g} °C is assumed.")
    chosen = {"": poses}
    if len(model.markers) > 1:
        chosen |= {f"_{m}": replace(poses, marker=np.full(len(poses), m)) for m in model.markers}
    columns: dict[str, np.ndarray] = {}
    for ending, rows in chosen.items():
        frames = marker_frames(model, rows)
        frames = frames.inverse() if model.inverse else frames
        columns |= {axis + ending: x for axis, x in zip("xyz", frames.position.T, strict=True)}
        if details and not ending:
            known = np.isfinite(frames.rotation).all(axis=(1, 2))
            quaternions = np.full((len(rows), 4), np.nan)
            if known.any():
                quaternions[known] = Rotation.from_matrix(frames.rotation[known]).as_quat(True)
            columns |= {f"q{axis}": x for axis, x in zip("xyzw", quaternions.T, strict=True)}
    return columns


def gives_pose_alone(stored: ModelFile, source: LogSource) -> bool:
    """Whether there is no more to predict: nothing else was fitted, or these are mere poses."""
    if stored.family == CALIBRATION or isinstance(source, Recording):
        return stored.family == CALIBRATION
    return not is_motion(open_tables(source, stored.setup.log), stored.setup)
