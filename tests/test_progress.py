import pytest

from torquefit.progress import overall


def test_repeated_and_unforeseen_stages_make_one_figure_that_never_falls():
    heard = []
    listen = overall(lambda _, figure: heard.append(figure), {"Fitting": 0.5})
    for stage in ("Fitting it", "Fitting it", "Other"):
        for fraction in (0.0, 0.5, 1.0):
            listen(stage, fraction)
    assert heard == pytest.approx([0, 0.25, 0.5, 0.5, 0.625, 0.75, 0.75, 0.8, 0.85])
