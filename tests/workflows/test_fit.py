"""Known parameters are recovered from simulated logs."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.robots import TWO_LINK, two_link
from tests.simulated import simulated_log, true_model
from torquefit.errors import InputError
from torquefit.estimation.parameters import ParameterSet
from torquefit.robot.inertia import is_consistent
from torquefit.robot.urdf import parse_urdf
from torquefit.workflows.fit import fit
from torquefit.workflows.predict import predict

PAYLOAD = {
    "payload": {"mass": 1.5, "centre": (0.05, 0, 0.02), "inertia": (0.01, 0, 0, 0.01, 0, 0.01)}
}


@pytest.fixture(scope="module")
def logs():
    return [simulated_log(true_model(), seed) for seed in (0, 1)]


@pytest.fixture(scope="module")
def result(logs):
    return fit(two_link(), logs[0], validate=logs[1])


def fit_to(truth, robot=None, **arguments):
    temperature = arguments.pop("temperature", None)
    train, test = (simulated_log(truth, seed, temperature=temperature) for seed in (0, 1))
    return fit(robot or two_link(), train, validate=test, **arguments)


def values_of(model):
    parameters = ParameterSet.of(model)
    return dict(zip(parameters.names, parameters.values, strict=True))


def test_friction_is_recovered_and_no_needless_term_is_kept(result):
    friction = result.model.model.friction
    assert_allclose(friction.viscous, [2.0, 1.0], rtol=0.01)
    assert_allclose(friction.coulomb, [1.5, 0.8], rtol=0.01)
    assert_allclose(friction.sharpness, 60, rtol=0.05)
    assert result.metrics["terms"] == {"shoulder": [], "elbow": []}
    assert max(result.metrics["rmse"].values()) < 0.05


@pytest.mark.usefixtures("patient_workers")
def test_a_fit_does_not_depend_on_the_workers(logs, tmp_path, monkeypatch):
    def written(threads):
        monkeypatch.setenv("TORQUEFIT_THREADS", threads)
        fit(two_link(), logs[0], out=tmp_path / threads)
        page = (tmp_path / threads / "report.html").read_text()
        return (tmp_path / threads / "model.tqf").read_bytes(), re.findall('id="data">(.*)<', page)

    alone = written("1")
    assert len(alone[1][0]) > 10_000
    assert written("2") == alone


def test_base_parameters_lie_within_their_standard_errors(result):
    truth, found = values_of(true_model()), result.metrics["base_parameters"]
    assert len(found) == 7  # Three per link of a planar arm, and the elbow's rotor.
    expected = {
        "upper.iyy + 0.25 lower.mass + shoulder.rotor": truth["upper.iyy"]
        + 0.25 * truth["lower.mass"]
        + 0.5,
        "upper.mx + 0.5 lower.mass": truth["upper.mx"] + 0.5 * truth["lower.mass"],
        **{name: truth[name] for name in ("lower.iyy", "lower.mx", "elbow.rotor")},
    }
    for name, value in expected.items():
        assert found[name]["from"] == "data"
        assert found[name]["standard_error"] < 0.03 * value
        assert abs(found[name]["value"] - value) < 4 * found[name]["standard_error"] + 2e-3 * value
    assert result.metrics["parameters"]["upper.ixx"]["from"] == "prior"
    assert all(map(is_consistent, result.model.model.inertia))


def test_validation_logs_choose_nothing(result, logs):
    other = {
        name: column * (3 if name.startswith("tau") else 1) for name, column in logs[1].items()
    }
    again = fit(two_link(), pd.DataFrame(logs[0]), validate=other)
    assert values_of(again.model.model) == values_of(result.model.model)
    assert again.metrics["mean_nrmse"] > 0.5


def test_without_validation_a_part_is_held_out_and_all_is_fitted(result, logs):
    alone = fit(two_link(), logs[0])
    assert "18.0 s to 24.0 s" in alone.verdict
    assert not alone.metrics["scored_on_validation_logs"]
    assert values_of(alone.model.model) == values_of(result.model.model)


def test_predict_reads_no_torque_and_the_rest_is_the_external_torque(result, logs):
    motion_only = {name: column for name, column in logs[1].items() if "tau" not in name}
    pushed = logs[1] | {"tau_elbow": logs[1]["tau_elbow"] + 3}
    plain, external = (
        predict(result.model, motion_only),
        predict(result.model, pushed, external=True),
    )
    assert plain.columns == ["time", "tau_shoulder", "tau_elbow"]
    assert plain.equals(external.select(plain.columns))
    assert external["external_elbow"].mean() == pytest.approx(3, abs=0.01)


def test_a_left_out_stretch_has_no_effect(logs):
    braked = logs[0] | {
        "tau_elbow": np.where(abs(logs[0]["time"] - 12) < 2, 9.0, logs[0]["tau_elbow"])
    }
    setup = {"log": {"leave_out": [{"time": [9.9, 14.1]}]}}
    assert (
        max(fit(two_link(), braked, validate=logs[1], setup=setup).metrics["rmse"].values()) < 0.05
    )


def test_a_description_without_inertias_fits_as_well():
    bare = parse_urdf(TWO_LINK.replace("inertial>", "unused>"), "bare.urdf")
    found = fit_to(true_model(), bare)
    assert max(found.metrics["rmse"].values()) < 0.05
    assert all(map(is_consistent, found.model.model.inertia))


def test_presliding_and_load_dependence_are_recovered():
    truth = true_model(coulomb=0.0, memory=1.2, memory_load=0.05, presliding=4e-3)
    friction = fit_to(truth).model.model.friction
    assert_allclose(friction.memory + friction.windup, 1.2, rtol=0.05)
    assert_allclose(friction.memory_load, 0.05, rtol=0.1)


def test_temperature_is_used_where_it_is_logged():
    truth = replace(true_model(viscous_temperature=-0.02), thermal=True)
    model = fit_to(truth, temperature=(20, 50)).model.model
    assert model.thermal
    assert_allclose(model.friction.viscous_temperature, -0.02, rtol=0.1)


def test_coupled_drives_and_a_spring_are_recovered():
    coupling = {"coupling": {"joints": ["shoulder", "elbow"], "matrix": [[1, 0], [1, 1]]}}
    truth = true_model(coupling | {"joints": {"elbow": {"spring": {"stiffness": 4.0}}}})
    model = fit_to(truth, setup=coupling).model.model
    assert_allclose(model.friction.viscous, [2.0, 1.0], rtol=0.02)
    assert_allclose(model.spring, [0, 4.0], atol=0.1)


@pytest.mark.parametrize("matrix", [[[1, 0], [1, 1]], [[1, 0], [-0.7, 1]], [[1, -1], [1, 1]]])
def test_coupled_drives_are_found_and_named(matrix):
    found = fit_to(true_model({"coupling": {"joints": ["shoulder", "elbow"], "matrix": matrix}}))
    assert_allclose(found.model.model.coupling, matrix, atol=0.03)
    assert "[coupling]" in found.metrics["notes"][0]


def test_no_coupling_is_made_up_or_put_in_place_of_a_stated_one(result):
    assert_allclose(result.model.model.coupling, np.eye(2))
    stated, true = (
        {"coupling": {"joints": ["shoulder", "elbow"], "matrix": [[1, 0], [ratio, 1]]}}
        for ratio in (0, 1)
    )
    assert_allclose(fit_to(true_model(true), setup=stated).model.model.coupling, np.eye(2))


def test_a_sensor_ripple_is_recovered(logs):
    def rippled(log):
        return log | {"tau_elbow": log["tau_elbow"] + 0.4 * np.cos(4 * log["q_elbow"])}

    model = fit(two_link(), rippled(logs[0]), validate=rippled(logs[1])).model.model
    assert_allclose(model.ripple, [[0, 0, 0, 0], [0, 0, 0, 0.4]], atol=0.02)


def test_a_counterbalance_is_recovered():
    def setup(pressure):
        geometry = {"anchor_distance": 0.4, "crank_radius": 0.1, "piston_area": 1e-4}
        cylinder = geometry | {"pressure": pressure, "gas_volume": 4e-5}
        return {"joints": {"shoulder": {"counterbalance": cylinder}}}

    model = fit_to(true_model(setup(2e6)), setup=setup(1.5e6)).model.model
    assert model.counterbalances[0].pressure == pytest.approx(2e6, rel=0.05)


def test_fixed_values_stay_and_bounds_hold(logs):
    setup = {"fit": {"bounds": {"elbow.viscous": (0, 0.5), "lower.mass": (3, 4)}}}
    model = fit(two_link(), logs[0], validate=logs[1], setup=setup, fixed="upper").model.model
    assert_array_equal(model.inertia[0], two_link().links["upper"].inertia)
    assert model.friction.viscous[1] <= 0.5
    assert 3 <= model.inertia[1, 0] <= 4


def test_a_payload_alone_is_refitted_from_an_earlier_model(result):
    before = values_of(result.model.model)
    found = fit_to(true_model(PAYLOAD), start=result.model, only="payload")
    after, payload = values_of(found.model.model), found.metrics["payload"]
    assert_allclose(payload["centre"][::2], PAYLOAD["payload"]["centre"][::2], atol=2e-3)
    assert payload["inertia"][3] == pytest.approx(0.01, rel=0.3)
    assert any("only as good as the drive gains" in table.note for table in found.tables)
    assert after["payload.mass"] == pytest.approx(1.5, rel=0.02)
    assert all(after[name] == before[name] for name in before if "payload" not in name)


def test_drive_gains_come_from_a_known_payload(logs):
    def misread(log):
        return log | {
            "tau_shoulder": log["tau_shoulder"] / 1.2,
            "tau_elbow": log["tau_elbow"] / 0.9,
        }

    loaded = misread(simulated_log(true_model(PAYLOAD), 2))
    found = fit(
        two_link(), misread(logs[0]), validate=misread(logs[1]), loaded=loaded, setup=PAYLOAD
    )
    assert_allclose(list(found.metrics["calibration"]["gains"].values()), [1.2, 0.9], rtol=0.02)
    assert (
        abs(predict(found.model, misread(logs[1]), external=True)["external_elbow"].mean()) < 0.02
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "physicl"}, "Did you mean 'physical'"),
        ({"only": "frictin"}, "Did you mean 'friction'"),
        ({"only": "gains"}, "--loaded"),
        (
            {"model": "neural", "options": {"ensemble": "many"}},
            "--set ensemble: .many. is not allowed. It should be a whole number.",
        ),
        ({"options": {"width": 3}}, "unknown option 'width'"),
    ],
)
def test_bad_arguments_name_the_remedy(logs, arguments, message):
    with pytest.raises(InputError, match=message):
        fit(two_link(), logs[0], validate=logs[1], **arguments)
