"""What the verdict and `export` say of a result, on scores that the tests make up."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import torquefit
from tests.compatibility.record import FOLDER
from tests.robots import two_link
from torquefit.exports.provenance import Provenance
from torquefit.identify.comparison import Comparison, Entry, Export, fit_all
from torquefit.identify.families import FamilyChoice
from torquefit.identify.physical.fit import fit_physical, physical
from torquefit.identify.problem import Fitted, Problem
from torquefit.logs.conditioning import Conditioning
from torquefit.logs.recording import Finding
from torquefit.models.nominal import nominal_model
from torquefit.report.files import file_sentences
from torquefit.report.fit_tables import Outcome
from torquefit.report.verdict import verdict
from torquefit.robot.setup.root import Setup
from torquefit.workflows.sources import restated


def score(*nrmse):
    return SimpleNamespace(nrmse=np.resize(nrmse, 2), rmse=np.resize(nrmse, 2), coverage=None)


def outcome_of(entry):
    problem = SimpleNamespace(robot=two_link(), joints=("shoulder", "elbow"), scale=1.0)
    return Outcome(
        Comparison(problem, [entry], SimpleNamespace(lively=np.ones(2, bool))),
        "check.csv",
        True,
        (),
        None,
        "",
    )


@pytest.fixture
def model():
    return replace(nominal_model(two_link(), Setup()), rotor=np.array([0.6, 0.2]))


def test_an_unexplained_joint_is_named_once_beside_other_warnings(model):
    left_out = Finding("joint-left-out", "warning", "the fit", "Left out.", "", ("shoulder",))
    entry = Entry("physical", "", Fitted(model, (), findings=(left_out,)), 0, 0.1, score(1.0))
    found = verdict(outcome_of(entry), entry).findings
    assert [each.joints for each in found] == [("shoulder",), ("elbow",)]


@pytest.mark.parametrize(("urdf", "mjcf", "warnings"), [(0.4, 0.1, 0), (0.8, 0.3, 1)])
def test_the_verdict_names_a_file_for_each_use(model, urdf, mjcf, warnings):
    pairs = {"urdf": urdf, "mjcf": mjcf}.items()
    exports = {key: Export(model, score(x), score(0.8)) for key, x in pairs}
    entry = Entry("physical", "", Fitted(model, ()), 0, 0.1, score(0.1), exports=exports)
    said = verdict(outcome := outcome_of(entry), entry)
    assert said.tone == "good" and "for a controller, the C code (0.100)" in str(said)
    assert (
        f"`export --to mjcf` ({mjcf:.3f}); for Pinocchio and ROS, robot.urdf ({urdf:.3f})"
        in str(said)
    )
    assert ("--to mujoco" in str(said)) == (mjcf > 0.1)
    assert len(file_sentences(outcome.comparison, entry)[1]) == warnings


def test_only_a_family_that_builds_on_the_physical_fit_has_its_warnings(model):
    problem = Problem(two_link(), Setup(), (), (), Conditioning())
    problem.shared_fits[fit_physical] = Fitted(
        model, (), findings=(Finding("masses", "warning", "", "", ""),)
    )
    fits = {
        "physical": physical,
        "apart": lambda problem: Fitted(replace(model), ()),
        "on top": lambda problem: Fitted(replace(physical(problem).model), ()),
    }
    entries = fit_all(
        problem, [FamilyChoice(name, "", (), fit) for name, fit in fits.items()]
    ).entries
    assert [len(entry.fitted.findings) for entry in entries] == [1, 0, 1]


@pytest.mark.parametrize(
    ("name", "key"), [("physical", "mean_nrmse"), ("servo", "mean_position_error")]
)
def test_a_new_load_ends_the_score(name, key):
    stored = torquefit.load(FOLDER / f"{name}.tqf")
    stored = replace(stored, about={"scored_on": "a.csv", key: 0.1})
    assert "no score" not in str(Provenance.of(restated(stored, stored.setup.stated())))
    for setup in ({"payload": {"mass": 1.5}}, {"gravity": [0, 0, -1.6]}):
        assert "no score" in str(Provenance.of(restated(stored, setup)))


def test_an_option_that_the_format_does_not_take_is_named(tmp_path, caplog):
    torquefit.export(two_link(), to="urdf", out=tmp_path / "a.urdf", rate=10, real="float")
    ignored = [line.split()[0] for line in caplog.messages if "no effect" in line]
    assert ignored == ["--real", "--rate"]
