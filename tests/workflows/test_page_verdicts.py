"""The verdicts at the top of the pages of `sweep` and `watch`."""

import numpy as np
import pytest

from torquefit.report import drift, sweep
from torquefit.tables import Table


def runs(**errors):
    """The validation logs favour the settings that the held-out rows do not."""
    return [
        {
            "size": size,
            "seed": seed,
            "held_out_nrmse": error,
            "validation_nrmse": error and 1 - error,
            "error": None if error else "diverged",
        }
        for size, values in errors.items()
        for seed, error in enumerate(values)
    ]


@pytest.mark.parametrize(
    ("small", "large", "words", "tone"),
    [
        ([0.3, 0.4], [0.1, 0.2], "beats each run of the next best, size = small", "good"),
        ([0.15, 0.4], [0.1, 0.2], "overlap", "fair"),
        ([0.3], [0.15], "One seed", "fair"),
        ([None, None], [0.1, 0.2], "2 of 4 runs failed", "fair"),
    ],
)
def test_a_sweep_chooses_on_held_out_rows_and_says_how_sure_that_is(small, large, words, tone):
    headline, detail, found = sweep.verdict(runs(small=small, large=large), ["size", "seed"])
    assert (headline, found) == ("Best settings: size = large.", tone)
    assert words in detail
    assert "rows is 0.150" in detail
    assert "validation logs it is 0.850" in detail


def test_a_sweep_without_a_held_out_error_chooses_nothing():
    assert sweep.verdict(runs(small=[None]), ["size"])[::2] == ("No run finished.", "poor")
    rows = [row | {"held_out_nrmse": None} for row in runs(small=[0.1], large=[0.2])]
    assert sweep.verdict(rows, ["size"])[0].startswith("No settings are chosen")


def test_a_watch_names_the_largest_drift_and_the_joints_that_were_not_refitted():
    table = Table("", ("joint", "change %"), [("a", np.nan), ("b", 4.0), ("c", -12.34)])
    last = {"status_a": "too little motion", "status_b": "worse fit", "status_c": "updated"}
    headline, detail, tone = drift.verdict(table, last)
    assert (headline, tone) == ("Friction has changed most at c: down by 12.3%.", "poor")
    assert "batch a moved too little" in detail
    assert "poorly at b:" in detail
