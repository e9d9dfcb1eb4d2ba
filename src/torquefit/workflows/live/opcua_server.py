"""A simulated robot behind a real OPC UA server. No client can write to it."""

import asyncio
import hmac
import logging
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from asyncua import Server, ua
from asyncua.crypto.permission_rules import User, UserRole

from torquefit.errors import InputError
from torquefit.files import PathLike
from torquefit.workflows.live.opcua_client import application_uri
from torquefit.workflows.live.opcua_source import SERVED_NODES
from torquefit.workflows.live.simulated_robot import SimulatedRobot

NAMESPACE = "urn:torquefit:robot"
_TICK = 0.1
_BUFFERED = 1.0
"""The buffers span this many seconds on the wall clock, and at least two simulated ones."""
_QUIET = logging.NullHandler()


@dataclass(frozen=True)
class Access:
    """Who may read: anyone, or only `username` with `password`; encrypted if there is a key."""

    username: str | None = None
    password: str = ""
    certificate: PathLike | None = None
    private_key: PathLike | None = None

    def get_user(
        self, _: Any, username: Any = None, password: Any = None, **__: Any
    ) -> User | None:
        """The server's check of a login. Nobody is an administrator, who could write."""
        given, wanted = (
            f"{username}\0{password}".encode(),
            f"{self.username}\0{self.password}".encode(),
        )
        allowed = self.username is None or hmac.compare_digest(given, wanted)
        return User(role=UserRole.User) if allowed else None


async def run_server(
    robot: SimulatedRobot,
    host: str,
    port: int,
    access: Access,
    speed: float,
    until: float,
    on_ready: Callable[[str], None],
) -> None:
    """Serve until the robot's time is `until`, which passes `speed` times as fast as real time."""
    logging.getLogger("asyncua").addHandler(_QUIET)
    server = Server(user_manager=cast(Any, access))
    await server.init()
    address = f"[{host}]" if ":" in host else host
    server.set_endpoint(f"opc.tcp://{address}:{port}")
    server.set_server_name("torquefit simulated robot")
    await _secure(server, access)
    namespace = await server.register_namespace(NAMESPACE)
    folder = await server.nodes.objects.add_object(namespace, "Robot")
    ids = {name: ua.NodeId.from_string(text) for name, text in SERVED_NODES.items()}
    for name, node in ids.items():
        await folder.add_variable(
            node, f"{namespace}:{name}", ua.Variant([], ua.VariantType.Double)
        )
    joints = list(robot.stored.model.joints)
    await folder.add_variable(f"ns={namespace};s=joints", f"{namespace}:joints", joints)
    share = await folder.add_variable(f"ns={namespace};s=friction", f"{namespace}:friction", 1.0)

    first = robot.time
    chunks = [robot.advance()]
    buffer = deque(chunks, math.ceil(max(2.0, _BUFFERED * speed) / (robot.time - first)))
    try:
        await server.start()
    except OSError as error:
        raise InputError(
            f"Cannot listen on {address}:{port} ({error.strerror}). Change --port or --host."
        ) from None
    try:
        on_ready(f"opc.tcp://{address}:{cast(Any, server.bserver).port}")
        while True:
            began = time.monotonic()
            for name, node in ids.items():
                values = np.concatenate([chunk[name] for chunk in buffer]).ravel().tolist()
                await server.write_attribute_value(
                    node, ua.DataValue(ua.Variant(values, ua.VariantType.Double))
                )
            await share.write_value(robot.friction_share(robot.time))
            if robot.time >= until:
                await asyncio.sleep(_BUFFERED / 2)  # So that clients get the last rows.
                return
            before = robot.time
            while robot.time < min(before + _TICK * speed, until):
                buffer.append(robot.advance())
            await asyncio.sleep(max(0.01, began + (robot.time - before) / speed - time.monotonic()))
    finally:
        await server.stop()


async def _secure(server: Server, access: Access) -> None:
    kinds = ua.SecurityPolicyType
    policies = [kinds.NoSecurity]
    if access.certificate and access.private_key:
        try:
            await server.load_certificate(str(access.certificate))
            await server.load_private_key(str(access.private_key))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"{access.certificate} or {access.private_key}: cannot be read ({error}). Give "
                ".pem or .der files, the key without a password."
            ) from None
        if uri := application_uri(server.iserver.certificate):
            await server.set_application_uri(uri)
        policies = [
            kind for kind in kinds if kind.name.endswith("SignAndEncrypt") and "Sha256" in kind.name
        ]
    server.set_security_policy(policies)
    token = ua.AnonymousIdentityToken if access.username is None else ua.UserNameIdentityToken
    server.set_identity_tokens([token])
