"""FMPy validates each FMU, builds its sources, and steps it to the values of `predict`."""

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import fmpy
import numpy as np
import polars as pl
import pytest
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu

import torquefit
from tests.compatibility.c.exports import CONTROL
from tests.compatibility.record import FOLDER
from tests.simulated import waves
from torquefit.logs.write import joint_columns
from torquefit.workflows.sources import load_source

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

JOINTS = ("shoulder", "elbow")


@contextmanager
def opened(path, start=0.0):
    """The instance, and functions that set and get its variables by name."""
    assert validate_fmu(str(path)) == []
    description = fmpy.read_model_description(path)
    folder = fmpy.extract(path, path.with_suffix(""))
    references = {x.name: x.valueReference for x in description.modelVariables}
    fmu = fmpy.instantiate_fmu(str(folder), description)
    fmu.enterInitializationMode(startTime=start)
    fmu.exitInitializationMode()

    def put(row):
        known = {references[name]: x for name, x in row.items() if name != "time"}
        fmu.setFloat64(list(known), list(known.values()))

    yield fmu, put, lambda names: fmu.getFloat64([references[name] for name in names])
    fmu.terminate()
    fmu.freeInstance()


def stepped(path, log, outputs, inputs_first):
    """FMI has a row's inputs set before the step that leads to it. Some masters do so after."""
    found, before = [], log["time"][0]
    with opened(path, before) as (fmu, put, get):
        for row in log.iter_rows(named=True):
            if inputs_first:
                put(row)
            if found:
                fmu.doStep(before, row["time"] - before)
            if not inputs_first:
                put(row)
            found.append(get(outputs))
            before = row["time"]
    return np.array(found)


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    path = tmp_path_factory.mktemp("fmu") / "arm.fmu"
    assert torquefit.export(FOLDER / "physical.tqf", to="fmu", out=path) == []
    return path


@pytest.mark.parametrize("inputs_first", [False, True])
def test_a_torque_model_with_memory_gives_the_torques_of_predict(tmp_path, inputs_first):
    friction = {"friction": {"memory": 2.0, "presliding": 0.05}}
    urdf, setup = tmp_path / "arm.urdf", {"joints": dict.fromkeys(JOINTS, friction)}
    urdf.write_text(torquefit.load(FOLDER / "physical.tqf").robot.document.text)
    model = load_source(urdf, setup)
    torquefit.export(model, to="fmu", out=tmp_path / "arm.fmu")
    time = 5 + np.cumsum(np.random.default_rng(0).uniform(0.01, 0.03, 150))
    motion = dict(zip(("q", "qd", "qdd"), waves(time, 0), strict=False))
    log = pl.DataFrame({"time": time, **joint_columns(motion, JOINTS)})
    expected = torquefit.predict(model, log, setup={"log": {"clock": "logged"}}).drop("time")
    found = stepped(tmp_path / "arm.fmu", log, expected.columns, inputs_first)
    np.testing.assert_allclose(found, expected.to_numpy(), atol=1e-9)


@pytest.mark.parametrize("name", ["learn-state-space", "learn-narx"])
def test_a_learned_system_runs_free_as_in_predict(tmp_path, name):
    torquefit.export(FOLDER / f"{name}.tqf", to="fmu", out=tmp_path / "plant.fmu", prefix="plant")
    log = pl.read_csv(FOLDER / "system.log.csv").select("time", "u")
    expected = torquefit.predict(FOLDER / f"{name}.tqf", log)["y"]
    found = stepped(tmp_path / "plant.fmu", log, ["y"], inputs_first=True)
    np.testing.assert_allclose(found[:, 0], expected, atol=1e-6)


def test_the_controller_gives_the_torques_of_its_c_package(tmp_path):
    """The inputs are those of the program in tests/compatibility/c, and so are the torques."""
    path, setup = tmp_path / "drive.fmu", {"control": CONTROL}
    torquefit.export(FOLDER / "physical.tqf", to="fmu", out=path, setup=setup, feedforward="flat")
    given = {
        "ref_q": [0.3, -0.7],
        "ref_qd": [0.5, -0.2],
        "ref_qdd": [1, 2],
        "motor_qd": [0.5, -0.2],
    }
    given |= dict.fromkeys(("link_q", "motor_q"), (0.29, -0.5))
    gains = dict.fromkeys(("position_gain", "velocity_gain", "integral_rate"), (15, 25))
    outputs = ("tau_shoulder", "tau_elbow", "faults_elbow")
    with opened(path) as (fmu, put, get):
        put({f"{k}_{j}": x for k, pair in given.items() for j, x in zip(JOINTS, pair, strict=True)})
        fmu.doStep(0, 0.0015)
        assert get(outputs) == pytest.approx([-13.7056217, -80, 520])
        put({f"{k}_{j}": x for k, pair in gains.items() for j, x in zip(JOINTS, pair, strict=True)})
        fmu.doStep(0.0015, 0.002)
        assert get(outputs) == pytest.approx([-20.3807074, -80, 520])


def test_a_saved_state_repeats_and_bad_calls_are_refused(arm):
    with opened(arm) as (fmu, put, get):
        put({"qd_elbow": 0.3})
        fmu.doStep(0, 0.01)
        saved, torque = fmu.serializeFMUState(fmu.getFMUState()), get(["tau_elbow"])
        for bad in ({"tau_elbow": 1}, {"q_elbow": np.nan}):
            with pytest.raises(FMICallException):
                put(bad)
                get(["tau_elbow"])
        fmu.setFMUState(fmu.deserializeFMUState(saved))
        assert get(["tau_elbow"]) == torque
    assert len(fmpy.simulate_fmu(str(arm), stop_time=0.01)["tau_elbow"]) > 1


def test_the_sources_define_every_function_of_the_standards_headers(arm, tmp_path):
    headers, folder = Path(fmpy.__file__).with_name("c-code"), Path(fmpy.extract(arm, tmp_path))
    build = f"cc -std=c99 -Wall -Wextra -Werror -shared -fPIC -I{headers} sources/*.c -lm -o"
    for end in ("linked.so", "shared.so -DFMI3_OVERRIDE_FUNCTION_PREFIX"):
        subprocess.run(f"{build} {end}", shell=True, cwd=folder, check=True)
    declared = (headers / "fmi3Functions.h").read_text().split("FMI3_Export fmi3")[1:]
    prefix = fmpy.read_model_description(arm).coSimulation.modelIdentifier + "_"
    for library in (folder / "linked.so", folder / "shared.so", *folder.glob("binaries/*/*")):
        symbols = subprocess.check_output(["nm", "-g", library], text=True)
        start = f" {prefix * (library.name == 'linked.so')}fmi3"
        missing = [line for line in declared if f"{start}{line.split('TYPE')[0]}\n" not in symbols]
        assert len(declared) == 75 and not missing
