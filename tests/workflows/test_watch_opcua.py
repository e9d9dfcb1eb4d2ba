"""Every server here is the test's own: on 127.0.0.1, on a free port, and bounded in time."""

import asyncio
import datetime
import itertools
import queue
import socket
import threading
from contextlib import contextmanager

import jax
import numpy as np
import pytest

from tests.warming import JOINTS, friction_error, warming_arm
from torquefit.errors import InputError, JobError
from torquefit.robot.setup.root import load_setup
from torquefit.storage.model_file import load
from torquefit.workflows.serve import serve
from torquefit.workflows.watch import watch

asyncua = pytest.importorskip("asyncua")


@pytest.fixture(scope="module")
def cold():
    with jax.enable_x64(True):
        return warming_arm().stored


@contextmanager
def serving(model, *runs):
    """One server after another on the same port; yields the URL."""
    urls = queue.Queue()

    def run():
        ports = [0]
        for options in runs:

            def ready(url):
                ports.append(int(url.rpartition(":")[2]))
                urls.put(url)

            serve(model, port=ports[-1], on_ready=ready, **options)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield urls.get(timeout=120)
    finally:
        thread.join(timeout=120)


def test_friction_is_followed_through_a_restart_and_nothing_is_written(
    cold, tmp_path, monkeypatch, caplog
):
    from asyncua.server.uaprocessor import UaProcessor

    requests, process = set(), UaProcessor._process_message

    def spy(self, kind, *arguments):
        requests.add(
            asyncua.ua.ObjectIdNames[kind.Identifier].removesuffix("Request_Encoding_DefaultBinary")
        )
        return process(self, kind, *arguments)

    monkeypatch.setattr(UaProcessor, "_process_message", spy)
    seen = []

    def check(state):
        share = 1 - 0.3 * min(state.last["time"] / 300, 1)
        seen.append((state.last["time"], friction_error(state.model.model, share)))
        if state.last["time"] > 120:
            raise KeyboardInterrupt

    runs = {"speed": 15, "duration": 45}, {"speed": 15, "since": 55, "duration": 90}
    with serving(cold, *runs) as url, pytest.raises(KeyboardInterrupt):
        assert url.startswith("opc.tcp://127.0.0.1:")
        watch(cold, source=url, out=tmp_path, idle=30, on_batch=check)
    times, errors = np.array(seen).T
    assert times.min() < 50
    assert errors.max() < 0.05 < friction_error(cold.model, 0.88)
    assert "lost the link" in caplog.text
    assert "connected again" in caplog.text
    sessions = {"CreateSession", "ActivateSession", "CloseSession", "CloseSecureChannel"}
    assert requests - sessions == {"Read"}


def certificate(folder, name):
    from asyncua.crypto import cert_gen
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    key, names = (
        cert_gen.generate_private_key(),
        [x509.UniformResourceIdentifier(f"urn:test:{name}")],
    )
    uses = [x509.ExtendedKeyUsageOID.CLIENT_AUTH, x509.ExtendedKeyUsageOID.SERVER_AUTH]
    signed = cert_gen.generate_self_signed_app_certificate(key, name, {}, names, uses)
    (folder / f"{name}.der").write_bytes(signed.public_bytes(Encoding.DER))
    (folder / f"{name}.pem").write_bytes(cert_gen.dump_private_key_as_pem(key))
    return {"certificate": str(folder / f"{name}.der"), "private_key": str(folder / f"{name}.pem")}


def test_credentials_and_certificates(cold, tmp_path, monkeypatch):
    monkeypatch.setenv("TORQUEFIT_PASSWORD", "right horse")
    server, client = certificate(tmp_path, "server"), certificate(tmp_path, "client")
    live = {"username": "ada", **client, "server_certificate": server["certificate"]}

    def attempt(out, **live):
        return watch(
            cold, source=url, out=tmp_path / out, setup={"live": live}, batch=2, batches=1, idle=20
        )

    with serving(cold, {"username": "ada", "speed": 2, "duration": 24, **server}) as url:
        with pytest.raises(InputError, match="refused the connection"):
            attempt("plain", username="ada", allow_insecure_password=True)
        with pytest.raises(InputError, match="refused the connection"):
            attempt("stranger", **live | {"username": "bob"})
        with pytest.raises(InputError, match=r"live\.nodes\.tau: ns=2;s=Torque answers BadNodeId"):
            attempt("typo", **live, nodes={"time": "ns=2;s=time", "tau": "ns=2;s=Torque"})
        assert attempt("good", **live).batches == 1
    assert load(tmp_path / "good/model.tqf").setup.live.username is None
    assert not any(b"right horse" in file.read_bytes() for file in (tmp_path / "good").iterdir())


@pytest.mark.parametrize(
    ("keys", "danger"),
    [
        ({}, "not encrypted"),
        ({"mode": "Sign", "server_certificate": "s.der"}, "not encrypted"),
        ({"mode": "SignAndEncrypt"}, "any server"),
    ],
)
def test_a_password_that_others_could_get_is_not_sent(cold, tmp_path, monkeypatch, keys, danger):
    monkeypatch.setenv("TORQUEFIT_PASSWORD", "right horse")
    live = {"username": "ada", **keys, **(certificate(tmp_path, "client") if keys else {})}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"opc.tcp://127.0.0.1:{listener.getsockname()[1]}"
        with pytest.raises(InputError, match=f"{danger}.*allow_insecure_password"):
            watch(cold, source=url, out=tmp_path / "out", setup={"live": live})
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_single_samples_with_units_and_a_clock_of_dates():
    from torquefit.workflows.live.opcua_client import Nodes

    async def snapshots():
        server = asyncua.Server()
        await server.init()
        server.set_endpoint("opc.tcp://127.0.0.1:0")
        server.set_security_policy([asyncua.ua.SecurityPolicyType.NoSecurity])
        index = await server.register_namespace("urn:plc")
        moment = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
        values = {"T": moment, "Ms": [1000, 1004, 1008], "Q": [10.0, 20.0], "M": 3}
        values["Block"] = [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]
        for name, value in values.items():
            await server.nodes.objects.add_variable(
                f"ns={index};s={name}", f"{index}:{name}", value
            )
        layouts = [
            {"time": "T", "q [deg]": "Q", "tau_elbow": "M"},
            {"time [ms]": "Ms", "q": "Block"},
        ]
        found = []
        async with server, asyncua.Client(f"opc.tcp://127.0.0.1:{server.bserver.port}") as client:
            for layout in layouts:
                nodes = Nodes({k: f"nsu=urn:plc;s={v}" for k, v in layout.items()}, JOINTS)
                await nodes.resolve(client)
                found.append({k: v.tolist() for k, v in (await nodes.snapshot(client)).items()})
        return found

    sample, block = asyncio.run(asyncio.wait_for(snapshots(), 60))
    assert sample == {
        "time": [1704067200],
        "q_shoulder [deg]": [10],
        "q_elbow [deg]": [20],
        "tau_elbow": [3],
    }
    assert block == {
        "time": pytest.approx([1, 1.004, 1.008]),
        "q_shoulder": [1, 3, 5],
        "q_elbow": [2, 4, 6],
    }


def test_a_port_that_does_not_listen_and_bad_addresses(cold, tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(JobError, match="no answer"):
            watch(cold, source=f"opc.tcp://{address}", out=tmp_path, idle=0.3)
        with pytest.raises(InputError, match=r"opc\.tcp://HOST:PORT"):
            watch(cold, source=f"http://{address}", out=tmp_path)
        with pytest.raises(InputError, match="keep credentials out") as error:
            watch(cold, source=f"opc.tcp://ada:secret@{address}", out=tmp_path)
    assert "secret" not in str(error.value)


def test_values_are_aligned_by_their_own_stamps_and_only_good_ones_count(cold, caplog):
    from torquefit.workflows.live.opcua_source import OpcuaSource
    from torquefit.workflows.live.source import BatchReader

    ua, start = asyncua.ua, datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
    live = {"nodes": {"q": "ns=1;s=q", "tau": "ns=1;s=tau"}}
    reader = BatchReader(None, load_setup({"live": live}), tuple(JOINTS), ("q", "tau"))

    async def batch():
        server = asyncua.Server()
        await server.init()
        server.set_endpoint("opc.tcp://127.0.0.1:0")
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        add = server.nodes.objects.add_variable
        q, tau = [await add(f"ns=1;s={name}", f"1:{name}", [0.0, 0.0]) for name in ("q", "tau")]

        async def write(node, time, value, status=ua.StatusCodes.Good):
            stamp = start + datetime.timedelta(seconds=time)
            data = ua.DataValue(
                ua.Variant([value] * 2), ua.StatusCode(status), SourceTimestamp=stamp
            )
            await server.write_attribute_value(node.nodeid, data)

        await write(q, 0, 0.0, ua.StatusCodes.BadWaitingForInitialData)
        await write(tau, 0, 0.0)
        async with server:
            url = f"opc.tcp://127.0.0.1:{server.bserver.port}"
            source = OpcuaSource(url, reader, 1.0, None)
            while "BadWaiting" not in caplog.text and source.poll() is None:
                await asyncio.sleep(0.02)
            for step in itertools.count(1):
                time, doubtful = step * 0.02, step % 20 > 16
                await write(q, time, time)
                status = (
                    ua.StatusCodes.UncertainLastUsableValue if doubtful else ua.StatusCodes.Good
                )
                await write(tau, time + 0.008, 99.0 if doubtful else time + 0.008, status)
                await asyncio.sleep(0.015)
                if recording := source.poll():
                    break
            await asyncio.to_thread(source.close)
            return recording

    recording = asyncio.run(asyncio.wait_for(batch(), 60))
    known = np.isfinite(recording.tau)
    assert known.sum() > 10 and "UncertainLastUsableValue" in caplog.text
    np.testing.assert_allclose(recording.tau[known], recording.q[known], atol=1e-4)
