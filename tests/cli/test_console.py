import pytest
from rich.console import Console

from torquefit.cli import console
from torquefit.tables import Table


def test_a_wide_table_wraps_its_header_between_words(monkeypatch, capsys):
    monkeypatch.setattr(console, "_OUT", Console(width=80))
    header = ("Joint", "RMSE, Nm", "NRMSE", "In motion", "At rest", "Unfitted, Nm")
    header += ("Unfitted NRMSE", "90% interval covers")
    console.show(Table("Errors", header, [("shoulder", *[0.0718] * 7)]))
    words = capsys.readouterr().out.split()
    assert set(" ".join(header).split()) <= set(words)
    assert words.count("0.0718") == 7


@pytest.mark.parametrize("width", [30, 80])
def test_a_table_that_cannot_fit_runs_over_with_its_words_whole(monkeypatch, capsys, width):
    monkeypatch.setattr(console, "_OUT", Console(width=width))
    header = ("mode", *["iterations"] * 7, "remark")
    console.show(Table("Networks", header, [("jacobian", *[0.0718] * 7, "not converged")]))
    words = capsys.readouterr().out.split()
    assert {"jacobian", "converged"} <= set(words)
    assert words.count("0.0718") == words.count("iterations") == 7


def test_long_text_wraps_within_the_terminal(monkeypatch, capsys):
    monkeypatch.setattr(console, "_OUT", Console(width=60))
    path, advice = "/data" * 20, "Record a faster motion with more reversals. " * 3
    console.show(Table("Logs", ("log", "rows", "advice"), [(path, 12, advice)]))
    out = capsys.readouterr().out
    assert max(map(len, out.splitlines())) <= 60
    assert out.split().count("reversals.") == 3
    assert out.count("/") == 20
