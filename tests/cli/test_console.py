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
