"""The `[log]` section: how a logger's files map to joints, and the corrections they need."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from torquefit.errors import unknown
from torquefit.robot.setup.section import Section

Column = str | Annotated[int, Field(ge=1)]
"""A column's name, or its number counted from 1."""

Selector = Column | list[Column]
"""One column per joint: a list, a range, a stem, a pattern or a template (see docs/logs.md)."""

Quantity = Literal[
    "q", "qd", "qdd", "qddd", "qdddd", "ref", "link_q", "motor_q", "motor_qd", "shaft_q",
    "shaft_qd", "tau", "motor_tau", "current", "drive_tau", "temperature", "gain", "enabled",
    "voltage", "ref_qd", "ref_tau",
]  # fmt: skip

_Level = PositiveFloat | dict[str, PositiveFloat]


class Stretch(Section):
    """Rows of the logs whose file name matches `log`, given in exactly one of three ways.

    `time` is in s from the first row and `rows` counts data rows from 1; both ends are included.
    `column` picks the rows in which that column is not zero.
    """

    log: str = "*"
    time: tuple[float, float] | None = None
    rows: tuple[int, int] | None = None
    column: Column | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if [self.time, self.rows, self.column].count(None) != 2:
            raise ValueError("give exactly one of time = [from, to], rows = [from, to] and column")
        span = self.time or self.rows
        if span and span[0] > span[1]:
            raise ValueError(f"{list(span)} ends before it starts; write [from, to]")
        return self


class Renaming(Section):
    """The file whose name is the log's, with `replace` changed to `by`."""

    replace: str = Field(min_length=1)
    by: str


class LogSetup(Section):
    """Everything is optional: a native CSV file needs none of it. docs/logs.md has each key."""

    joints: list[str] | None = None
    names: dict[str, str] = Field(default_factory=dict)
    columns: dict[Quantity, Selector] = Field(default_factory=dict)
    units: dict[Quantity, str | dict[str, str]] = Field(default_factory=dict)
    read_as: dict[Quantity, Quantity] = Field(default_factory=dict)

    wrap: dict[Quantity, _Level] = Field(default_factory=dict)
    sign_bit: dict[Quantity, _Level] = Field(default_factory=dict)
    scale: dict[Quantity, float | dict[str, float]] = Field(default_factory=dict)
    mix: dict[str, dict[str, float]] = Field(default_factory=dict)
    calibration: str | None = None
    range: dict[str, tuple[float, float]] = Field(default_factory=dict)

    time: Column | None = None
    time_unit: Literal["s", "ms", "us", "ns", "min", "h", "d"] | None = None
    rate: Annotated[float, Field(gt=0)] | None = None
    clock: Literal["auto", "steady", "logged"] = "auto"

    delimiter: Literal[",", ";", "\t", " ", "|"] | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    topics: list[str] | None = None
    width: PositiveInt | None = None
    torque_file: str | Renaming | None = None
    command_file: str | Renaming | None = None
    time_file: str | Renaming | None = None

    sign: dict[str, Literal[1, -1]] = Field(default_factory=dict)
    torque_sign: dict[str, Literal[1, -1]] = Field(default_factory=dict)
    offset: dict[str, float] = Field(default_factory=dict)
    torque_delay: float | dict[str, float] = 0.0
    repair: bool = True

    keep: list[Stretch] = Field(default_factory=list)
    leave_out: list[Stretch] = Field(default_factory=list)

    def delay(self, joint: str) -> float:
        """How much later than its position a joint's torque is logged, in s."""
        given = self.torque_delay
        return given.get(joint, 0.0) if isinstance(given, dict) else given

    @field_validator("scale")
    @classmethod
    def _check_not_zero(cls, scales: dict[str, Any]) -> dict[str, Any]:
        for name, given in scales.items():
            if 0 in (given.values() if isinstance(given, dict) else [given]):
                raise ValueError(f"the scale of {name} must not be zero")
        return scales

    @field_validator("columns", "units", "read_as", "wrap", "sign_bit", "scale", mode="before")
    @classmethod
    def _suggest_nearest_quantity(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in get_args(Quantity):
                raise unknown("key", str(key), get_args(Quantity))
        return values
