import ctypes
import dataclasses
import re
import shutil
import subprocess

import jax.numpy as jnp
import numpy as np
import pytest

from tests.robots import TWO_LINK
from torquefit.errors import InputError, JobError
from torquefit.exports.c_check import self_test
from torquefit.exports.c_model import write_c
from torquefit.exports.c_package import CArray, CFunction, CSetting, write_package
from torquefit.logs.motion import Motion
from torquefit.mechanics.friction import Friction
from torquefit.models.nominal import nominal_model
from torquefit.robot.inertia import from_central
from torquefit.robot.setup.root import Setup
from torquefit.robot.urdf import parse_urdf

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

STRICT = ("-O2", "-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Werror")
ODD_NAME = 'é */ oops /* "x" ??/ \\\n%s {{ 1 }}'


@pytest.fixture(scope="module")
def model():
    escaped = ODD_NAME.replace('"', "&quot;").replace("\n", "&#10;")
    robot = parse_urdf(TWO_LINK.replace("elbow", escaped).replace("tool", "*/t"), "arm.urdf")
    friction = Friction.of(2, viscous=2.0, coulomb=1.0, memory=3.0, load=0.05)
    return dataclasses.replace(nominal_model(robot, Setup()), friction=friction)


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    write_c(model, folder, prefix="arm")
    return folder


@pytest.fixture(scope="module")
def library(folder):
    subprocess.run(
        ["cc", "-std=c99", "-shared", "-fPIC", "arm.c", "-o", "arm.so", "-lm"],
        cwd=folder,
        check=True,
    )
    return ctypes.CDLL(str(folder / "arm.so"))


def call(function, *arguments):
    return function(*[ctypes.c_double(x) if np.isscalar(x) else x.ctypes for x in arguments])


def test_the_self_test_passes_without_warnings(folder):
    times = self_test(folder, STRICT)
    assert set(times) == {"torque", "gravity", "mass_matrix", "payload_from", "guide"}


def test_the_self_test_notices_a_wrong_result(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    source = tmp_path / "arm.c"
    source.write_text(source.read_text().replace("9.81", "9.810001"))
    with pytest.raises(JobError, match="FAIL"):
        self_test(tmp_path, ())


def test_single_precision_uses_no_doubles(model, tmp_path):
    write_c(model, tmp_path, real="float")
    assert self_test(tmp_path, STRICT)
    command = "cc -std=c99 -Wdouble-promotion -Wfloat-conversion -Werror -fsyntax-only torquefit.c"
    subprocess.run(command.split(), cwd=tmp_path, check=True)


def test_c_follows_python_with_a_new_payload(model, library):
    rng, state = np.random.default_rng(0), np.zeros(100)
    tau, payload = np.ones(2), np.zeros(10)
    assert call(library.arm_gravity, state, np.zeros(2), tau) == 2
    call(library.arm_init, state)
    centre = np.array([0.1, 0.0, -0.05])
    call(library.arm_payload_from, state, 3.0, centre, np.array([1, 0, 1.5, 0, 0, 2]), payload)
    np.testing.assert_allclose(payload, from_central(3, centre, np.diag([1, 1.5, 2])), atol=1e-12)
    assert call(library.arm_set_payload, state, payload) == 0
    assert call(library.arm_set_payload, state, payload * np.nan) == 1
    loaded = model.with_payload(payload)
    for _ in range(2):
        memory = loaded.initial_state()
        for q, qd, qdd in rng.normal(size=(3, 3, 2)):
            before = state.copy()
            assert call(library.arm_torque, state, q, qd, qdd + np.inf, 1e-3, tau) == 1
            assert not tau.any() and state.tobytes() == before.tobytes()
            assert call(library.arm_torque, state, q, qd, qdd, 1e-3, tau) == 0
            memory, expected = loaded.step(memory, Motion(q, qd, qdd), 1e-3)
            np.testing.assert_allclose(tau, expected, rtol=1e-11)
        call(library.arm_reset, state)


def test_names_survive_as_text(library):
    width = len(ODD_NAME.encode()) + 1
    names = (ctypes.c_char * width * 2).in_dll(library, "arm_joint_names")
    assert [name.value.decode() for name in names] == ["shoulder", ODD_NAME]


def test_there_is_no_heap_and_no_mutable_global(folder):
    subprocess.run(["cc", "-std=c99", "-c", "arm.c"], cwd=folder, check=True)
    symbols = subprocess.check_output(["nm", "arm.o"], cwd=folder, text=True)
    assert not re.findall(r" [bBdDC] |alloc", symbols)
    assert all(name.startswith("arm_") for name in re.findall(r" [TR] _?(\w+)", symbols))


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_a_cpp_program_links(folder, library, tmp_path):
    subprocess.run(["c++", "-x", "c++", "-fsyntax-only", "arm.c"], cwd=folder, check=True)
    (tmp_path / "main.cpp").write_text(
        '#include "arm.h"\nint main() { arm_state s; arm_real q[ARM_JOINTS] = {0};\n'
        "arm_init(&s); return arm_gravity(&s, q, q) != ARM_OK || q[0] > -1; }\n"
    )
    command = ["c++", *STRICT, f"-I{folder}", "main.cpp", str(folder / "arm.so")]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 0


def test_whole_numbers_networks_and_unchecked_inputs(tmp_path):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(40, 5))

    def watch(settings, state, x, enabled, pick):
        bad = ~jnp.isfinite(x) & enabled
        state = {"faults": state["faults"] + bad.sum(), "last": x, "none": state["none"]}
        level = settings["gain"] * jnp.tanh(weights @ jnp.nan_to_num(x)) @ weights
        return state, {"bad": bad, "faults": state["faults"], "level": level[pick]}

    x = rng.normal(size=(6, 5))
    x[2, 1] = np.nan
    inputs = {
        "x": CArray("signal", x, checked=False),
        "enabled": CArray("switch", np.arange(6) > 0),
        "pick": CArray("indices", rng.integers(5, size=(6, 2))),
    }
    outputs = dict.fromkeys(("bad", "faults", "level"), "result")
    write_package(
        tmp_path,
        [CFunction("watch", "Watch.", watch, inputs, outputs, stateful=True)],
        prefix="m",
        title="A monitor.",
        state={"faults": 0, "last": np.zeros(5), "none": np.zeros(0)},
        settings={"gain": CSetting("Gain.", 2.0, 3.0)},
    )
    assert self_test(tmp_path, STRICT)


def test_an_unknown_primitive_is_named_and_nothing_is_written(tmp_path):
    body = lambda _, a: {"values": jnp.linalg.eigvalsh(a)}  # noqa: E731
    function = CFunction("f", "", body, {"a": CArray("", [np.eye(2)])}, {"values": ""})
    with pytest.raises(JobError, match="'eigh'"):
        write_package(tmp_path / "c", [function], prefix="p", title="")
    assert not (tmp_path / "c").exists()


@pytest.mark.parametrize("prefix", ["", "2arms", "my-arm", "a;b", "../a", "é", "a\n"])
def test_a_prefix_must_be_an_identifier(tmp_path, prefix):
    with pytest.raises(InputError, match="cannot be a C name"):
        write_package(tmp_path, [], prefix=prefix, title="")
