"""What the C packages offer a running controller: a new payload, hand guiding and a pose."""

import ctypes
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import torquefit
from tests.arms_in_motion import GEARBOX, arm
from tests.robots import two_link
from tests.tool_poses import Reference
from torquefit.codegen.toolchain import find_compiler
from torquefit.exports.c_check import self_test
from torquefit.exports.c_model import write_c
from torquefit.exports.controller import write_controller
from torquefit.workflows.sources import load_source, restated

pytestmark = pytest.mark.skipif(not find_compiler(), reason="needs a C compiler")


def opened(folder):
    """A function that calls the package by name, and returns its outputs of the given sizes."""
    build = ["-std=c99", "-O1", "-shared", "-fPIC", "torquefit.c", "-o", "c.so", "-lm"]
    subprocess.run([*find_compiler(), *build], cwd=folder, check=True)
    library, memory = ctypes.CDLL(str(folder / "c.so")), ctypes.create_string_buffer(1 << 14)
    library.torquefit_init(memory)

    def call(name, *inputs, outputs=(2,)):
        results = [np.zeros(size or 1, float if size else np.intc) for size in outputs]
        given = [x if np.isscalar(x) else np.ascontiguousarray(x, float) for x in inputs]
        arguments = (
            ctypes.c_double(x) if np.isscalar(x) else ctypes.c_void_p(x.ctypes.data)
            for x in (*given, *results)
        )
        assert getattr(library, f"torquefit_{name}")(memory, *arguments) == 0
        return results

    return call


def test_a_controller_that_is_told_its_payload_equals_one_exported_with_it(tmp_path):
    stored, payload = arm(elastic=GEARBOX), {"mass": 4.2, "centre": [0.03, 0, 0.1]}
    write_controller(stored, tmp_path / "bare")
    write_controller(restated(stored, {"payload": payload}), tmp_path / "loaded")
    bare, loaded = opened(tmp_path / "bare"), opened(tmp_path / "loaded")
    jet = np.random.default_rng(0).normal(size=(5, 2))
    wanted = loaded("feedforward", *jet, outputs=(2, 2, 2))
    (ten,) = bare("payload_from", 4.2, payload["centre"], np.zeros(6), outputs=(10,))
    bare("set_payload", ten, outputs=())
    np.testing.assert_allclose(bare("feedforward", *jet, outputs=(2, 2, 2)), wanted, atol=1e-9)


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    friction = {"coulomb": 10.0, "viscous": 8.0, "stribeck": 5.0}
    joints = {name: {"friction": friction} for name in ("shoulder", "elbow")}
    stored, folder = load_source(two_link(), {"joints": joints}), tmp_path_factory.mktemp("c")
    stored = replace(stored, about={"rmse": {"shoulder": 0.2, "elbow": 4.0}})
    write_c(stored.model, folder, stored=stored)
    assert self_test(folder)
    return opened(folder)


def test_guiding_cancels_less_friction_where_the_fit_is_less_sure(package):
    q = np.array([0.3, 0.5])
    weight = torquefit.dynamics(two_link()).gravity(q)

    def cancelled(speed):
        return package("guide", q, [speed, -speed])[0] - weight

    np.testing.assert_allclose(cancelled(0.001), 0, atol=1e-12)
    np.testing.assert_allclose(cancelled(0.05), [0.8 * 10.4, -(8.5 + 0.2 - 4)])
    np.testing.assert_allclose(cancelled(2.0), [8.5 + 8 - 0.2, -(8.5 + 8 - 4)])
    package("set_friction_share", [0.25], outputs=())
    np.testing.assert_allclose(cancelled(0.05), [2.6, -2.6])


def test_a_pose_is_solved_on_the_branch_of_the_start(package):
    reference, pose = Reference(two_link(), "tool"), torquefit.dynamics(two_link()).pose([0.3, 0.9])
    q, solved = package("ik", pose, [0.2, 1.1], outputs=(2, 0))
    np.testing.assert_allclose(reference.poses([q])[0, :3], pose[:3, 3], atol=1e-7)
    assert solved[0] == 1 and q == pytest.approx([0.3, 0.9], abs=1e-6)
    pose[0, 3] += 1
    assert package("ik", pose, q, outputs=(2, 0))[1][0] == 0
