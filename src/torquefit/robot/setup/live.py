"""The `[live]` section of the setup file."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from torquefit.robot.setup.section import Section

LOGIN = (
    *("username", "certificate", "private_key", "server_certificate", "user_certificate"),
    *("user_key", "allow_insecure_password"),
)
"""The keys that belong to one user at one server. No model file remembers them."""


class LiveSetup(Section):
    """Where `watch` finds the signals, and how it judges a batch. docs/monitoring.md has each key.

    Attributes:
        nodes: OPC UA node ids by native column ("q_a1 [deg]"), or by quantity for all joints.
        joints: The order within a node that holds all joints; by default the model's.
        poll: Seconds between two reads.
        certificate: The client's, with its `private_key`; they switch encryption on.
        server_certificate: Trust only the server that has this one.
        user_certificate: With `user_key`, logs in instead of `username`.
        allow_insecure_password: Send it unencrypted, or to a server that is not known.
        min_speed: Slower rows are not used, in rad/s or m/s.
        tie: λ₄ of the thesis's (4.21): larger follows more slowly, and more smoothly.
        tolerance: A batch is refused if its error is this many times the usual one.
    """

    nodes: dict[str, str] = Field(default_factory=dict)
    joints: tuple[str, ...] | None = None
    poll: float | None = Field(default=None, ge=0.001, le=10)
    username: str | None = None
    certificate: str | None = None
    private_key: str | None = None
    server_certificate: str | None = None
    user_certificate: str | None = None
    user_key: str | None = None
    allow_insecure_password: bool = False
    policy: Literal["Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss"] = (
        "Basic256Sha256"
    )
    mode: Literal["SignAndEncrypt", "Sign"] = "SignAndEncrypt"
    min_speed: PositiveFloat = 0.02
    tie: NonNegativeFloat = 40.0
    tolerance: float = Field(default=2.5, gt=1)

    @model_validator(mode="after")
    def _check_pairs(self) -> Self:
        for one, other in (("certificate", "private_key"), ("user_certificate", "user_key")):
            if (getattr(self, one) is None) != (getattr(self, other) is None):
                raise ValueError(f"give both {one} and {other}, or neither")
        if self.server_certificate and not self.certificate:
            raise ValueError("server_certificate needs the client's certificate and private_key")
        return self
