"""Robots, logs and setups that are unusual but legal, and some that are not."""

import re
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.robots import TWO_LINK, random_urdf, two_link
from tests.simulated import simulated_log, true_model
from torquefit.errors import InputError
from torquefit.identify import prepare
from torquefit.mechanics.friction import Friction
from torquefit.models.nominal import nominal_model
from torquefit.robot.setup.root import Setup
from torquefit.robot.urdf import parse_urdf
from torquefit.storage.model_file import ModelFile
from torquefit.workflows.fit import fit
from torquefit.workflows.predict import predict


@pytest.fixture(scope="module")
def logs():
    return [simulated_log(true_model(), seed, seconds=15) for seed in (0, 1)]


@pytest.fixture(scope="module")
def stored():
    return ModelFile(true_model(), "physical", two_link())


def changed(log, prefix, change):
    return {name: change(x) if name.startswith(prefix) else x for name, x in log.items()}


def emptied(log, prefix, start, stop):
    inside = (start <= log["time"]) & (log["time"] < stop)
    return changed(log, prefix, lambda column: np.where(inside, np.nan, column))


def worst(result):
    return max(result.metrics["rmse"].values())


def test_a_tree_with_prismatic_and_mimic_joints_and_no_inertials():
    mimic = r'\1<mimic joint="j2" multiplier="-0.5" offset="0.1"/></joint>'
    text = re.sub('(<joint name="j4".*?)</joint>', mimic, random_urdf(3, 4, ("revolute",)))
    text = text.replace('"j3" type="revolute"', '"j3" type="prismatic"')
    truth = nominal_model(parse_urdf(text, "tree"), Setup())
    truth = replace(truth, friction=Friction.of(3, viscous=1.0, coulomb=0.5))
    bare = parse_urdf(text.replace("inertial>", "unused>"), "bare")
    result = fit(bare, simulated_log(truth, 0), validate=simulated_log(truth, 1, seconds=10))
    assert result.metrics["mean_nrmse"] < 0.03


def test_empty_stretches_cost_no_accuracy(logs):
    train = emptied(emptied(logs[0], "q_elbow", 2, 4), "tau", 9, 12)
    assert worst(fit(two_link(), train, validate=emptied(logs[1], "q", 3, 6))) < 0.05


def test_the_filter_is_chosen_on_rows_that_have_torques(logs, monkeypatch):
    monkeypatch.setattr(prepare, "_SEARCH_ROWS", 1000)
    train = emptied(simulated_log(true_model(), seconds=29), "tau", 0, 20)
    assert worst(fit(two_link(), train, validate=logs[1])) < 0.2


def test_a_constant_torque_has_no_nrmse_and_spoils_no_other_joint(logs):
    train, test = (changed(log, "tau_elbow", lambda x: 0 * x + 0.1) for log in logs)
    metrics = fit(two_link(), train, validate=test).metrics
    assert metrics["nrmse"]["elbow"] is None
    assert metrics["mean_nrmse"] < 0.01 and metrics["models"]["physical"]["fold_nrmse"] < 0.01


def test_zero_torques_and_a_noisy_standstill_are_refused(logs):
    with pytest.raises(InputError, match="every torque is constant"):
        fit(two_link(), changed(logs[0], "tau", np.zeros_like))
    rng = np.random.default_rng(0)
    with pytest.raises(InputError, match="stands still"):
        fit(two_link(), changed(logs[0], "q", lambda x: rng.normal(0.3, 1e-3, len(x))))


def test_the_shortest_log_is_still_fitted_when_part_of_it_is_held_out():
    assert worst(fit(two_link(), simulated_log(true_model(), seconds=3, rate=10))) < 1


def test_the_held_out_part_is_motion_and_not_a_long_rest(logs):
    log = {name: np.pad(column, (0, 2500), "edge") for name, column in logs[0].items()}
    result = fit(two_link(), log | {"time": np.arange(4000) / 100})
    assert result.metrics["scored_on"].startswith("9.0 s to 12.0 s")


def test_bounds_of_zero_switch_friction_off(logs):
    setup = {"fit": {"bounds": {"elbow.friction": (0, 0)}}}
    friction = fit(two_link(), logs[0], validate=logs[1], setup=setup).model.model.friction
    assert friction.viscous[1] == friction.coulomb[1] == 0 < friction.presliding[1]
    with pytest.raises(InputError, match="above 0"):
        fit(two_link(), logs[0], setup={"fit": {"bounds": {"presliding": (0, 0)}}})


def test_a_start_from_another_geometry_is_refused(stored, logs):
    longer = parse_urdf(TWO_LINK.replace("0.5 0 0", "0.7 0 0"), "longer.urdf")
    with pytest.raises(InputError, match=r"longer\.urdf"):
        fit(longer, logs[0], start=stored)


@pytest.mark.parametrize(
    "setup",
    [{"payload": {"mass": 2, "link": "upper", "centre": (0.1, 0, 0)}}, {"gravity": (9, 0, 0)}],
)
def test_a_new_setup_changes_the_model_as_it_would_the_description(stored, logs, setup):
    expected = predict(replace(stored, model=true_model(setup)), logs[0])
    assert_allclose(predict(stored, logs[0], setup=setup), expected, atol=1e-9)


def test_a_mass_of_zero_removes_a_fitted_payload(stored, logs):
    carrying = replace(stored, model=true_model({"payload": {"mass": 2}}))
    assert predict(carrying, logs[0], setup={"payload": {"mass": 0}}).equals(
        predict(stored, logs[0])
    )


def test_a_setup_that_cannot_take_effect_gets_a_notice(stored, logs, caplog):
    predict(stored, logs[0], setup={"joints": {"elbow": {"friction": {"viscous": 9}}}})
    assert "stays as fitted, whatever the setup's friction" in caplog.text


def test_predict_takes_a_few_rows_and_empty_torque_cells(stored, logs):
    few = changed(emptied(logs[0], "tau", 0, 99), "", lambda column: column[:5])
    assert_allclose(predict(stored, few)["tau_elbow"], logs[0]["tau_elbow"][:5], atol=0.2)


def test_rows_without_a_position_have_no_external_torque(stored, logs):
    external = predict(stored, emptied(logs[0], "q", 3, 6), external=True)["external_elbow"]
    assert np.isnan(external.to_numpy()).sum() == 300
    assert np.nanmax(np.abs(external.to_numpy())) < 0.5
