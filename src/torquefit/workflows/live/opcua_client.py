"""A client that only ever reads: connecting to an OPC UA server, and taking rows from snapshots."""

import datetime
import os
import re
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from asyncua import Client, ua
from asyncua.crypto import security_policies, uacrypto
from cryptography import x509

from torquefit.errors import InputError, notice
from torquefit.logs.units import to_si
from torquefit.logs.vocabulary import QUANTITIES
from torquefit.robot.setup.live import LiveSetup

_HOLD = 0.25
"""In s. A stamp tells when a value last changed, so one that is this old has stayed as it was."""

PASSWORD, KEY_PASSWORD = "TORQUEFIT_PASSWORD", "TORQUEFIT_KEY_PASSWORD"
_TIMEOUT = 5.0
_MISTAKES = (
    *("BadNodeIdUnknown", "BadNodeIdInvalid", "BadAttributeIdInvalid", "BadNotReadable"),
    *("BadUserAccessDenied", "BadSecurityModeInsufficient"),
)
"""The statuses that no waiting mends. Others pass, such as BadWaitingForInitialData."""
_COLUMN = re.compile(r"(.*?)\s*(?:\[(.*)\])?", re.DOTALL)


class Aligner:
    """Gives a row at each stamp of the signal `lead`, with the others interpolated to it.

    The positions lead, as they are differentiated, which would amplify an interpolation's error.
    """

    def __init__(self, keys: Iterable[str], lead: str) -> None:
        self._seen: dict[str, deque[tuple[float, np.ndarray]]] = {key: deque() for key in keys}
        self._lead, self._done = lead, -np.inf

    def add(
        self, stamps: Mapping[str, float], values: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Take one reading. Returns the times that it completes, and each signal's rows at them."""
        for key, seen in self._seen.items():
            if seen and stamps[key] < seen[-1][0]:  # The server's clock has started again.
                seen.clear()
                self._done = -np.inf
            if not seen or stamps[key] > seen[-1][0]:
                seen.append((stamps[key], values[key].ravel()))
        newest = max(stamps.values())
        known = max(min(stamps.values()), newest - _HOLD)
        first = max(seen[0][0] for seen in self._seen.values())
        times = [t for t, _ in self._seen[self._lead] if t > self._done and first <= t <= known]
        rows = {key: np.array([self._at(key, t) for t in times]) for key in self._seen}
        self._done = max([self._done, *times])
        for seen in self._seen.values():
            while len(seen) > 1 and seen[1][0] <= known:
                seen.popleft()
        return np.array(times), rows

    def _at(self, key: str, time: float) -> np.ndarray:
        earlier, value = next(pair for pair in reversed(self._seen[key]) if pair[0] <= time)
        later, coming = next((pair for pair in self._seen[key] if pair[0] > time), (np.inf, value))
        if later - earlier > _HOLD or coming.shape != value.shape:
            return value
        return value + (coming - value) * (time - earlier) / (later - earlier)


class NotGood(Exception):
    """A value's status is Bad or Uncertain for now. The text names the node and the status."""


async def make_client(url: str, settings: LiveSetup) -> Client:
    """A client with its credentials and certificates. Encryption contacts the server already."""
    client = Client(url, timeout=_TIMEOUT)
    client.name = client.description = "torquefit watch"
    client.session_timeout = 60_000
    if settings.username is not None:
        client.set_user(settings.username)
        client.set_password(_password(settings))
    if settings.user_certificate:
        client.user_certificate = await _loaded(settings, "user_certificate")
        client.user_private_key = await _loaded(settings, "user_key")
    if settings.certificate and settings.private_key:
        certificate = await _loaded(settings, "certificate")
        await _loaded(settings, "private_key")
        if settings.server_certificate:
            await _loaded(settings, "server_certificate")
        else:
            notice("Any server is trusted; set server_certificate under [live] to trust one only.")
        client.application_uri = application_uri(certificate) or client.application_uri
        await client.set_security(
            getattr(security_policies, f"SecurityPolicy{settings.policy}"),
            _path(settings.certificate),
            _path(settings.private_key),
            os.environ.get(KEY_PASSWORD),
            str(_path(settings.server_certificate)) if settings.server_certificate else None,
            ua.MessageSecurityMode[settings.mode],
        )
    return client


def _password(settings: LiveSetup) -> str:
    """The password, if it can reach only the server that the user has named."""
    if PASSWORD not in os.environ:
        raise InputError(f"setup, at live.username: put the password in the variable {PASSWORD}.")
    if settings.certificate is None or settings.mode != "SignAndEncrypt":
        danger = "over a channel that is not encrypted"
        remedy = 'certificate, private_key and server_certificate, with mode = "SignAndEncrypt"'
    elif settings.server_certificate is None:
        danger, remedy = "to any server that answers at that address", "server_certificate"
    else:
        return os.environ[PASSWORD]
    if not settings.allow_insecure_password:
        raise InputError(
            f"setup, at live.username: the password would be sent {danger}. Under [live], set "
            f"{remedy}; or accept the risk with allow_insecure_password = true."
        )
    return os.environ[PASSWORD]


def application_uri(certificate: x509.Certificate) -> str | None:
    """The URI that a certificate was issued to, which its holder must announce."""
    for extension in certificate.extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            return next(
                iter(extension.value.get_values_for_type(x509.UniformResourceIdentifier)), None
            )
    return None


def _path(name: str) -> Path:
    return Path(name).expanduser()


async def _loaded(settings: LiveSetup, key: str) -> Any:
    path = _path(getattr(settings, key))
    try:
        if key.endswith("certificate"):
            return await uacrypto.load_certificate(path)
        return await uacrypto.load_private_key(path, os.environ.get(KEY_PASSWORD))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"setup, at live.{key}: {path} cannot be read ({error}). Give a .pem or .der file, "
            f"and a key's password in the variable {KEY_PASSWORD}."
        ) from None


class Nodes:
    """The nodes of `names`, by column. Each holds one sample, or a buffer of the latest ones."""

    def __init__(self, names: dict[str, str], joints: tuple[str, ...]) -> None:
        self._names, self._joints = names, joints
        self._time = next((key for key in names if _split(key)[0] == "time"), None)
        self._ids: list[ua.NodeId] = []
        leads = (
            key for stem in ("q", "ref") for key in names if re.match(rf"{stem}\b|{stem}_", key)
        )
        self._aligner = Aligner(names, next(leads, next(iter(names))))
        self.buffered = False

    async def resolve(self, client: Client) -> None:
        """Look namespaces up again, as a server may number them differently after a restart."""
        self._ids = []
        for key, name in self._names.items():
            if name.startswith("nsu="):
                uri, _, rest = name.removeprefix("nsu=").rpartition(";")
                known = await client.get_namespace_array()
                if uri not in known:
                    raise InputError(f"setup, at live.nodes.{key}: the server has only {known}.")
                name = f"ns={known.index(uri)};{rest}"
            try:
                self._ids.append(ua.NodeId.from_string(name))
            except ua.UaError:
                raise InputError(
                    f"setup, at live.nodes.{key}: {name!r} is no node id. Write it as ns=2;s=Name."
                ) from None

    async def snapshot(self, client: Client) -> dict[str, np.ndarray] | None:
        """Native columns with the time in s; None if the buffers moved on while being read.

        Without a time node, they hold the rows that the values' own stamps have completed.
        """
        clock = list(self._names).index(self._time) if self._time else 0
        ids = [self._ids[clock], *self._ids, self._ids[clock]]
        request = ua.ReadParameters()
        request.TimestampsToReturn = ua.TimestampsToReturn.Both
        request.NodesToRead = [ua.ReadValueId(each, ua.AttributeIds.Value) for each in ids]
        first, *found, again = await client.uaclient.read(request)
        for key, data in zip(self._names, found, strict=True):  # Before any status that may pass.
            if data.StatusCode is not None and data.StatusCode.name in _MISTAKES:
                place = f"setup, at live.nodes.{key}: {self._names[key]}"
                raise InputError(
                    f"{place} answers {data.StatusCode.name}. Check its id and access."
                )
        values = {
            key: self._numbers(key, data) for key, data in zip(self._names, found, strict=True)
        }
        if self._time:
            place = f"setup, at live.nodes.{self._time}"
            time = (
                values.pop(self._time).ravel() * to_si(_split(self._time)[1], ("time",), place)[0]
            )
            self.buffered = len(time) != 1
            if len(time) > 1 and first.Value != again.Value:
                return None
        else:
            now = datetime.datetime.now(datetime.UTC)
            stamps = [(x.SourceTimestamp or x.ServerTimestamp or now).timestamp() for x in found]
            time, values = self._aligner.add(dict(zip(values, stamps, strict=True)), values)
        columns = {"time": time}
        for key, value in values.items():
            stem, unit = _split(key)
            names = [f"{stem}_{joint}" for joint in self._joints] if stem in QUANTITIES else [stem]
            if value.size != len(time) * len(names):
                raise InputError(
                    f"setup, at live.nodes.{key}: the node holds {value.size} numbers, not "
                    f"{len(time)} sample(s) of {len(names)}. Check it, time and live.joints."
                )
            by_joint = (
                self._time and value.shape == (len(names), len(time)) and len(names) != len(time)
            )
            table = value if by_joint else value.reshape(len(time), len(names)).T
            columns |= {
                f"{n} [{unit}]" if unit else n: c for n, c in zip(names, table, strict=True)
            }
        return columns

    def _numbers(self, key: str, data: Any) -> np.ndarray:
        place = f"setup, at live.nodes.{key}: {self._names[key]}"
        # The top two bits give the severity: 0 is Good, 1 Uncertain and 2 Bad.
        if data.StatusCode is not None and data.StatusCode.value >> 30:
            raise NotGood(f"{self._names[key]} answers {data.StatusCode.name}")
        value = data.Value.Value
        try:
            if isinstance(
                np.ravel(value[:1] if isinstance(value, list) else value)[0], datetime.datetime
            ):
                value = [moment.timestamp() for moment in np.ravel(value)]
            return np.asarray(value, float)
        except IndexError:
            return np.zeros(0)
        except (TypeError, ValueError):
            raise InputError(f"{place} holds no numbers. Name a numeric variable.") from None


def _split(column: str) -> tuple[str, str]:
    """A column's name and its unit."""
    match: Any = _COLUMN.fullmatch(column.strip())
    return match[1], match[2] or ""
