import json

import torquefit


def test_the_hybrid_takes_up_what_makes_the_physical_fit_doubtful(tmp_path):
    result = torquefit.demo(out=tmp_path)
    physical = json.loads((tmp_path / "physical" / "metrics.json").read_text())
    assert not physical["verdict"]["values_believed"]
    assert result.verdict.startswith("Good fit: the hybrid") and "takes up" in result.verdict
    assert result.metrics["mean_nrmse"] < 0.6 * physical["mean_nrmse"]
