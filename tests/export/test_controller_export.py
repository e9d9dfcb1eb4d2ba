import ctypes
import subprocess
from dataclasses import replace

import equinox as eqx
import numpy as np
import polars as pl
import pytest

from tests.arms_in_motion import GEARBOX, JOINTS, arm, swing
from tests.compatibility.record import FOLDER
from torquefit import load
from torquefit.codegen import native
from torquefit.codegen.toolchain import find_compiler
from torquefit.control.design import flexible_joint_model
from torquefit.errors import InputError
from torquefit.exports.c_check import self_test
from torquefit.exports.controller import write_controller
from torquefit.exports.table import write_feedforward_table
from torquefit.logs.motion import Motion
from torquefit.mechanics.stiffness import Elasticity
from torquefit.models.base import Predictor
from torquefit.robot.setup.drive import ElasticSetup
from torquefit.robot.setup.root import load_setup
from torquefit.simulation.loop import ClosedLoop
from torquefit.simulation.plant import Plant
from torquefit.simulation.simulator import Simulator
from torquefit.workflows.sources import load_source, restated

needs_c = pytest.mark.skipif(not find_compiler(), reason="needs a C compiler")
CONTROL = {"delay": 0.0003, "filter": 800, "notch": 200, "ramp": 0.1, "measured": ["gravity"]}


@needs_c
def test_the_exported_c_drives_the_plant_as_python_does(tmp_path):
    control = CONTROL | {"link_encoders": ["elbow"], "integral_time": 0.2}
    stored = arm(elastic=GEARBOX | {"damping": 3.0, "encoder_offset": 0.002}, control=control)
    motion = swing(1.0, size=0.5)
    design = write_controller(stored, tmp_path, prefix="arm", trajectory=motion)
    build = ["-std=c99", "-O1", "-shared", "-fPIC", "arm.c", "-o", "arm.so", "-lm"]
    subprocess.run([*find_compiler(), *build], cwd=tmp_path, check=True)
    library, memory = ctypes.CDLL(str(tmp_path / "arm.so")), ctypes.create_string_buffer(1 << 14)
    library.arm_init(memory)

    def call(name, *inputs, outputs=1, kind=float, status=0):
        arrays = [*map(np.ascontiguousarray, inputs), *np.zeros((outputs, 2), kind)]
        pointers = (ctypes.c_void_p(array.ctypes.data) for array in arrays)
        assert getattr(library, f"arm_{name}")(memory, *pointers) == status
        return arrays[-1]

    loop, seen = (
        ClosedLoop(Plant(flexible_joint_model(stored.model, stored.setup)), stored.setup),
        [],
    )
    outcome = Simulator(loop, motion).run(design, sinks=[lambda *both: seen.append(both)])
    ((block, _),) = seen
    first = (type(block.setpoint)(*(x[0] for x in block.setpoint)), block.reference.rows(0))
    state = native.function(lambda: loop.start(design.controller, *first)[0])()
    tick, positions, tripped = native.function(lambda x, tau: loop.tick(x, tau, 0.0)), [], 0
    # The simulator starts with the integrator loaded, and the C with an empty one.
    cycles = native.scan_rows(lambda _, x, row: loop.cycle(design.controller, x, row))
    rows = (block.time, block.reference.q, block.setpoint, None)
    python = cycles(None, (state, design.controller.start()), rows)[1]
    for row in range(len(block.time)):
        positions.append(state.plant.q)
        call("feedforward", *block.reference.rows(row)[:5], outputs=3)
        call("position", *state.reading)
        for step in range(4):
            tau = call("velocity", state.reading.motor_qd)
            if step == 0:
                tripped |= call("monitor", *state.reading, kind=np.intc)
            state = tick(state, tau)
    assert np.array(positions) == pytest.approx(python.q[:, 0], abs=1e-10)
    assert np.abs(python.q[:, 0] - block.reference.q).max() < 0.01
    assert {(fault.check, fault.joint) for fault in outcome.faults} == set()
    assert not tripped.any()

    broken = state.reading._replace(motor_q=np.array([np.nan, 3.0]))
    assert call("monitor", *broken, kind=np.intc).tolist() == [1, 32 | 128]
    assert not call("velocity", np.array([np.inf, 0]), status=1).any()


@needs_c
def test_exact_linearisation_exports_in_single_precision(tmp_path):
    write_controller(arm(elastic=None), tmp_path, real="float", feedback="linearising")
    assert set(self_test(tmp_path)) > {"feedforward", "position", "velocity", "monitor"}
    assert "no certified safety function" in (tmp_path / "torquefit.h").read_text()


@needs_c
def test_the_flat_controller_of_a_hybrid_exports_with_its_learned_torque(tmp_path):
    stored = load(FOLDER / "hybrid.tqf")
    gears = Elasticity.of([ElasticSetup(stiffness=1e8)] * len(stored.model.joints))
    physical = replace(stored.model.physical, elasticity=gears, rotor=np.full(2, 0.5))
    hybrid = eqx.tree_at(lambda model: model.physical, stored.model, physical)
    design = write_controller(replace(stored, model=hybrid), tmp_path, feedback="none")
    assert design.feedforward.kind == "flat" and "feedforward" in self_test(tmp_path)
    log = pl.read_csv(FOLDER / "robot.log.csv")
    jets, dt = [columns(log, "q")], np.diff(log["time"], prepend=0.0)
    jets += [np.gradient(jets[0], log["time"], axis=0)]
    motion = Motion(*jets, np.gradient(jets[1], log["time"], axis=0), *[0 * jets[0]] * 2)
    flatness = design.feedforward.flatness
    scan = native.scan_rows(lambda _, state, row: flatness.step(state, *row))
    flat = scan(None, flatness.start(), (motion, dt))[1].tau
    whole, part = (Predictor(model)(motion, dt) for model in (hybrid, physical))
    assert np.abs(flat - whole).max() < 0.1 * np.abs(part - whole).max()


def columns(table, prefix):
    return table.select(f"{prefix}_{joint}" for joint in JOINTS).to_numpy()


def test_a_rigid_table_holds_the_torque_of_a_moment_later(tmp_path):
    stored, motion = arm(elastic=None, control={"delay": 0.004}), swing()
    write_feedforward_table(stored, motion, tmp_path / "table.csv")
    table = pl.read_csv(tmp_path / "table.csv")
    later = Predictor(stored.model)(motion.at(motion.time + 0.004), 0 * motion.time)
    assert table["time"].to_numpy() == pytest.approx(motion.time)
    assert columns(table, "tau") == pytest.approx(later, abs=1e-4)
    assert columns(table, "shaft_tau") == pytest.approx(later / 100, abs=1e-6)


def test_a_flat_table_has_the_motors_reference_and_breaks_no_limit(tmp_path):
    stored, weak, motion = arm(), arm(joints={"shoulder": {"torque": 10.0}}), swing()
    with pytest.raises(InputError, match=r"monitor trips.*shoulder"):
        write_feedforward_table(weak, motion, tmp_path / "table.csv")
    assert not (tmp_path / "table.csv").exists()
    write_feedforward_table(stored, motion, tmp_path / "table.csv", rate=2000)
    table = pl.read_csv(tmp_path / "table.csv")
    target, speed = columns(table, "target_q"), columns(table, "target_qd")
    assert len(table) == 4001
    assert np.gradient(target, 5e-4, axis=0) == pytest.approx(speed, abs=1e-4)
    assert np.abs(target - columns(table, "q")).max() > 4e-4
    with pytest.raises(InputError, match="--trajectory"):
        write_feedforward_table(stored, None, tmp_path / "other.csv")


def test_an_unstable_controller_is_not_written(tmp_path):
    stored = arm(control={"position_gain": 3e4, "velocity_gain": 5e4})
    with pytest.raises(InputError, match="unstable"):
        write_controller(stored, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_gear_of_unknown_damping_is_given_a_usual_one(tmp_path, caplog):
    """These gains run stably in a simulation of this joint with a damping of 0.5 Nm s/rad."""
    (tmp_path / "joint.urdf").write_text(
        '<robot name="r"><link name="base"/><link name="arm"><inertial><mass value="1"/>'
        '<inertia ixx=".0064" iyy=".0064" izz=".0064"/></inertial></link><joint name="j" '
        'type="continuous"><parent link="base"/><child link="arm"/></joint></robot>'
    )
    control = {"position_cycle": 0.001, "velocity_cycle": 0.001, "delay": 0.002}
    control |= {"position_gain": 15, "velocity_gain": 25, "integral_time": 0.1}
    joint = {"gear": 100, "rotor_inertia": 2e-5, "elastic": {"stiffness": 5e3, "backlash": 1e-5}}
    stored = load_source(tmp_path / "joint.urdf", {"control": control, "joints": {"j": joint}})
    assert write_controller(stored, tmp_path / "out").margins.stable
    assert "damping is not known for j" in caplog.text
    fitted = replace(stored, setup=load_setup({"control": control}))
    undamped = restated(fitted, {"joints": {"j": {"elastic": {"damping": 0}}}})
    gears = undamped.model.elasticity
    assert (gears.stiffness[0], gears.backlash[0]) == (5e3, 1e-5)
    with pytest.raises(InputError, match="unstable"):
        write_controller(undamped, tmp_path / "other")
