"""The facts that a model file keeps about its fit, as far as other commands read them.

They are plain JSON, and `metrics.json` has most of them too. Error bars are read through
`ModelFile.posterior`.
"""

from typing import Any, TypedDict

ByJoint = dict[str, float | None]


class Information(TypedDict):
    """Σ w JᵀJ of the parameters `names`, from so many `seconds` of logs."""

    names: list[str]
    matrix: list[list[float]]
    seconds: float


class Watched(TypedDict, total=False):
    """The digest of the model that `watch` began with, and the parameters that it has tracked."""

    origin: str
    tracked: list[str]


class Facts(TypedDict, total=False):
    """A file has those that its command and family give.

    Attributes:
        scored_on: Words for the held-out data, from which the four errors below come.
        score_outdated: Whether the model has changed since.
        terms: The optional terms in use: by joint, or for servos one list.
        contact: The thresholds of `detect`, by what they take the speed from.
        interval: A servo's errors, for its prediction interval.
        exports: The scores of the written descriptions, by format.
        export_values: By how much their values differ from the model's.
        elasticity: Each gearbox's figures, with `ringing` for the modes beyond the gearboxes.
        closed_loop: The drive's fitted gains.
        payload: What a wrist sensor has weighed.
        kinematics: All that `calibrate` found.
        outputs: The names of a learned system's outputs, with `validation` for its scores.
    """

    command: str
    scored_on: str
    mean_nrmse: float | None
    rmse: ByJoint
    mean_position_error: float | None
    position_error: ByJoint
    score_outdated: bool
    terms: dict[str, list[str]] | list[str]
    information: Information
    misfit: dict[str, dict[str, Any]]
    contact: dict[str, dict[str, Any]]
    interval: dict[str, list[float]]
    exports: dict[str, dict[str, Any]]
    export_values: dict[str, Any]
    elasticity: dict[str, dict[str, Any]]
    ringing: list[dict[str, Any]]
    closed_loop: dict[str, Any]
    payload: dict[str, Any]
    kinematics: dict[str, Any]
    watch: Watched
    outputs: list[str]
    validation: dict[str, Any] | None
